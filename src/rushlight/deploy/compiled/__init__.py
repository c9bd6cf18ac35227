"""Writing compiled files, which `onnx/compiled/` opens."""
