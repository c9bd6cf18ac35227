"""Tools around a model."""

from rushlight.utils import checkpoint, data, dlpack

__all__ = ["checkpoint", "data", "dlpack"]
