"""Tensors and their functions, tracing and `compile`."""

from rushlight.eager import methods

methods.attach()
