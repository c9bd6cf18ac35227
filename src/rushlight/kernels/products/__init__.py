"""Matmul, and convolution as a matmul of windows."""
