"""PyTorch's `torch.cpu`."""

from rushlight.cpu import amp

__all__ = ["amp"]
