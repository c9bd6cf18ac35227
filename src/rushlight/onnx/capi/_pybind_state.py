"""ONNX Runtime's second name for its extension module."""

from rushlight.onnx.capi.onnxruntime_pybind11_state import *  # noqa: F403
