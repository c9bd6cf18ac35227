"""Tools around a model."""

from rushlight.utils import data, dlpack

__all__ = ["data", "dlpack"]
