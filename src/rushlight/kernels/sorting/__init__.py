"""Sorts, top-k and non-maximum suppression."""
