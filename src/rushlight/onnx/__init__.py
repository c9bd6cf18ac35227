"""ONNX models as modules, and ONNX Runtime's interface to run them."""

import importlib
from typing import Any

from rushlight.onnx.definitions import ModelMetadata
from rushlight.onnx.module import load
from rushlight.onnx.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    get_available_providers,
)
from rushlight.onnx.session import InferenceSession, NodeArg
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


def __getattr__(name: str) -> Any:
    """`backend` loads on first use, since it imports onnx, which is slow."""
    if name != "backend":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.backend")
