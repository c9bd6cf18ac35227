"""Tensors and their functions, tracing and `compile`."""

from rushlight.eager import copying, creation_methods, memory_methods, methods
from rushlight.eager.autograd import methods as autograd_methods

methods.attach()
autograd_methods.attach()
creation_methods.attach()
memory_methods.attach()
copying.attach()
