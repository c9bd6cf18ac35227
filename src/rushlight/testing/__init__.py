"""Assertions for testing functions of tensors. Each failure is an AssertionError with the worst element."""

import importlib as _importlib
from types import ModuleType as _ModuleType

from rushlight.testing.closeness import assert_close
from rushlight.testing.gradients import assert_gradients
from rushlight.testing.onnx_operators import operator
from rushlight.testing.results import assert_devices, assert_reference

__all__ = ["assert_close", "assert_devices", "assert_gradients", "assert_reference", "operator"]


def __getattr__(name: str) -> _ModuleType:
    """Import `strategies` on first use, since it alone needs Hypothesis."""
    if name == "strategies":
        return _importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
