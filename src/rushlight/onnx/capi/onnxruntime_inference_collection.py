"""The classes that ONNX Runtime writes in Python."""

from rushlight.onnx.binding import IOBinding
from rushlight.onnx.session import InferenceSession
from rushlight.onnx.values import OrtDevice, OrtValue

Session = InferenceSession

__all__ = ["IOBinding", "InferenceSession", "OrtDevice", "OrtValue", "Session"]
