"""Graph-to-graph passes, one for each file."""
