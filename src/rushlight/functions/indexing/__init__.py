"""Reading and writing elements at indices that are tensors."""
