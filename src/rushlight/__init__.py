"""Rushlight: write, train, compile and ship neural networks, in pure Python."""
