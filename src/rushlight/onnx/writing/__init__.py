"""Writing ONNX files. Only `exporting` may be imported early: the rest import onnx, which is slow."""
