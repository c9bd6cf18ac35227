"""Recording operations, and differentiating them in reverse."""
