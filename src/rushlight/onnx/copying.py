"""`SessionOptions.optimized_model_filepath`: a copy of the model, which no session rewrites."""

from __future__ import annotations

import io
import shutil
from pathlib import Path
from typing import Any

from rushlight.core.errors import UnsupportedError
from rushlight.core.files import replacing
from rushlight.onnx.compiled import is_compiled_file
from rushlight.onnx.model_files import SERIALISED, ModelFiles


def save_copy(source: Any, destination: str, *, has_external_data: bool) -> None:
    files = ModelFiles(source)
    if is_compiled_file(source):
        raise UnsupportedError("optimized_model_filepath needs an ONNX model, not a compiled file")
    if Path(destination).suffix == ".ort":
        raise UnsupportedError(f"optimized_model_filepath must name an ONNX file, got {destination}")
    if has_external_data and files.path and not files.path.parent.samefile(Path(destination).parent):
        raise UnsupportedError(
            f"optimized_model_filepath must be in {files.path.parent}, with the model's external data"
        )
    model = files.open() if isinstance(source, SERIALISED) else io.BytesIO(source.SerializeToString())
    with model, replacing(destination) as copy:
        shutil.copyfileobj(model, copy)
