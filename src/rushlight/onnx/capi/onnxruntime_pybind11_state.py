"""The names of ONNX Runtime's extension module."""

# ruff: noqa: F401, F403
from rushlight.core.statuses import *
from rushlight.onnx.descriptions import ModelMetadata
from rushlight.onnx.environment import *
from rushlight.onnx.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from rushlight.onnx.providers import get_all_providers, get_available_providers, get_device
from rushlight.onnx.session import InferenceSession, NodeArg
from rushlight.onnx.values import OrtDevice, OrtValue
