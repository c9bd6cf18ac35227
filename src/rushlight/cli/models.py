"""Opening an ONNX file or a .pt2 file as a module, for the commands that trace one."""

from pathlib import Path
from typing import Any

from rushlight.jit.torch_models import from_torch, is_exported_program
from rushlight.onnx import load
from rushlight.onnx.descriptions import ValueDefinition


def open_module(path: Path) -> tuple[Any, list[ValueDefinition]]:
    """Return the module and its inputs."""
    if not is_exported_program(path):
        module = load(path)
        return module, [*module._inputs.required, *module._inputs.overridable]
    converted = from_torch(path)
    return converted, [
        ValueDefinition(
            name, "tensor", getattr(example, "dtype", None), (None,) * getattr(example, "ndim", 0)
        )
        for name, example in converted._example_inputs().items()
    ]
