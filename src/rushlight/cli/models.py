"""Opening an ONNX file or a .pt2 file as a module, for the commands that trace one."""

from pathlib import Path
from typing import Any

from rushlight.cli.inputs import Declared
from rushlight.jit.torch_models import from_torch, is_exported_program
from rushlight.onnx import load
from rushlight.onnx.descriptions import ValueDefinition


def open_module(path: Path) -> tuple[Any, Declared, Declared]:
    """Return the module, the inputs that it requires, and the initializers that an input may replace."""
    if not is_exported_program(path):
        module = load(path)
        return module, module._inputs.required, module._inputs.overridable
    converted = from_torch(path)
    required = [
        ValueDefinition(
            name, "tensor", getattr(example, "dtype", None), (None,) * getattr(example, "ndim", 0)
        )
        for name, example in converted._example_inputs().items()
    ]
    return converted, required, ()
