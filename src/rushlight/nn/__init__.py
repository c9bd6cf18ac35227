"""Neural networks as PyTorch spells them."""

from rushlight.nn.module import Module, Parameter

__all__ = ["Module", "Parameter"]
