"""The inner modules of ONNX Runtime from which programs import its exceptions and classes."""

from rushlight.onnx.capi import _pybind_state, onnxruntime_inference_collection, onnxruntime_pybind11_state

__all__ = ["_pybind_state", "onnxruntime_inference_collection", "onnxruntime_pybind11_state"]
