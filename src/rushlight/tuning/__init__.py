"""Choosing each layer's precision from sample inputs and an error budget."""

from rushlight.tuning.search import Tuning, tune

__all__ = ["Tuning", "tune"]
