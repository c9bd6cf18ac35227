"""Reshaping, slicing and joining."""
