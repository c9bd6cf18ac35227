"""ONNX models as modules, and ONNX Runtime's interface to run them."""

from rushlight.onnx.module import load
from rushlight.onnx.session import InferenceSession, NodeArg

__all__ = ["InferenceSession", "NodeArg", "load"]
