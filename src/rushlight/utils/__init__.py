"""Tools around a model."""

from rushlight.utils import data

__all__ = ["data"]
