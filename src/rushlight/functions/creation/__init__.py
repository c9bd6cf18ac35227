"""Making tensors: from data, from other tensors, and over other libraries' memory."""
