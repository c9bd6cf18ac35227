"""Naming the files that people most often give in place of an ONNX model."""

from __future__ import annotations

import re

from rushlight.onnx.compiled import MAGIC, SUFFIX
from rushlight.onnx.model_files import LFS_POINTER

#: How much of a file's start tells them apart.
HEAD_BYTES = 512

_FROM_PYTORCH = "Make the model in PyTorch, and give it to `rushlight.from_torch` or `torch.onnx.export`"
# A FlatBuffer has its identifier after a small offset. A zip archive names its first member at byte 30.
_BEGINNINGS = {
    re.escape(LFS_POINTER): "is a Git LFS pointer, not the model itself: fetch it with `git lfs pull`",
    re.escape(MAGIC): (
        "is a compiled file, not an ONNX model. It holds machine code, so only a session opens it, "
        f"and only by a path that ends in {SUFFIX}"
    ),
    rb"..\0\0ORTM": "is in ONNX Runtime's own .ort format, not ONNX: use the .onnx file it was made from",
    rb"..\0\0TFL3": "is a TensorFlow Lite model, not an ONNX model: convert it with `tf2onnx --tflite`",
    rb'.{4}\0{4}\{\s*["}]': (
        "is a safetensors file, not an ONNX model. It has weights but no graph: `rushlight.load` reads it"
    ),
    rb"GGUF": "is a GGUF file, not an ONNX model: `rushlight chat` and `rushlight.llm.load` take it",
    rb"PK\x03\x04.{26}[^/]*/(?:archive_format|models/|data/(?:weights|constants|sample_inputs)/)": (
        "is a .pt2 file from torch.export, not an ONNX model: "
        "`rushlight build` and `rushlight.from_torch` take it"
    ),
    rb"PK\x03\x04.{26}[^/]*/(?:data\.pkl|data/\d)|\x80\x02\x8a\x0a\x6c\xfc\x9c\x46": (
        f"is a PyTorch checkpoint or TorchScript file, not an ONNX model. {_FROM_PYTORCH}"
    ),
    rb"PK\x03\x04": "is a zip archive, such as a PyTorch checkpoint or an .npz file, not an ONNX model",
    rb"\x93NUMPY": "is a NumPy array, not an ONNX model",
    rb"\x89HDF": "is an HDF5 file, such as Keras writes, not an ONNX model: convert it with `tf2onnx`",
    rb"<!DOCTYPE": "is a web page, not an ONNX model",
}


def other_format(head: bytes) -> str | None:
    """Return what to say, after its name, of a file that begins like one of those."""
    return next((text for start, text in _BEGINNINGS.items() if re.match(start, head, re.DOTALL)), None)
