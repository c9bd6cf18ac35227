"""ONNX models as modules, and ONNX Runtime's interface to run them."""

import importlib
from typing import TYPE_CHECKING, Any

from rushlight.core import loading
from rushlight.onnx.descriptions import ModelMetadata
from rushlight.onnx.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from rushlight.onnx.providers import get_available_providers
from rushlight.onnx.session import InferenceSession, NodeArg

if TYPE_CHECKING:
    from rushlight.onnx.module import load
    from rushlight.onnx.writing.exporting import export

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "RunOptions",
    "SessionOptions",
    "export",
    "get_available_providers",
    "load",
]

_DEFERRED = {"export": "writing.exporting", "load": "module"}


def __getattr__(name: str) -> Any:
    """What a session does not need loads on first use: it imports tensors, the operators or onnx."""
    if name != "backend" and name not in _DEFERRED:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with loading.one_at_a_time:
        module = importlib.import_module(f"{__name__}.{_DEFERRED.get(name, name)}")
    return module if name == "backend" else getattr(module, name)


def __dir__() -> list[str]:
    return [*__all__, "backend"]
