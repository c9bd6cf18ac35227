"""The arguments that several commands share, and how their text is read."""

import enum
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rushlight.core.errors import PlanError, UnsupportedError

if TYPE_CHECKING:
    from rushlight.onnx.descriptions import ValueDefinition
    from rushlight.onnx.session import NodeArg

Model = Annotated[Path, typer.Argument(metavar="MODEL", exists=True, dir_okay=False, help="An ONNX file.")]
Inputs = Annotated[
    list[str] | None,
    typer.Option("--input", "-i", metavar="NAME=FILE.npy", help="One input's values. Repeat for each."),
]
Dimensions = Annotated[
    list[str] | None,
    typer.Option("--dim", metavar="NAME=N", help="The size of one dynamic dimension. Repeat for each."),
]
Threads = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="How many threads to use; all cores by default.")
]
Strict = Annotated[
    bool, typer.Option("--strict", help="Refuse a model of which any part would run outside generated code.")
]


def _parse_precision(text: str) -> object:
    from rushlight.core.precision import checked_precision

    try:
        return checked_precision(text)
    except (UnsupportedError, PlanError) as error:
        raise typer.BadParameter(str(error)) from None


#: A precision's name, or a `PrecisionPlan`.
Precision = Annotated[
    Any,
    typer.Option(
        parser=_parse_precision,
        metavar="NAME|PLAN.json",
        help="How exactly to multiply by weights: float32, bfloat16, int8, or a plan from `tune`.",
    ),
]


class DeviceName(enum.StrEnum):
    cpu = "cpu"
    cuda = "cuda"

    @property
    def providers(self) -> list[str]:
        """What makes a session run there. With no such device, it says why."""
        from rushlight.core import devices

        devices.resolve(self.value)
        return [f"{self.upper()}ExecutionProvider"]


Device = Annotated[DeviceName, typer.Option(help="Where to run: on the processor, or on an NVIDIA GPU.")]


def parse_dimensions(settings: Sequence[str] | None, option: str = "--dim") -> dict[str, int]:
    sizes: dict[str, int] = {}
    for setting in settings or ():
        name, _, size = setting.rpartition("=")
        # The length check keeps the number inside 64 bits.
        if not (name and size.isdecimal() and len(size) < 19):
            raise typer.BadParameter(
                f"expected NAME=N, with N a whole number of up to 18 digits, got {setting!r}",
                param_hint=option,
            )
        if name in sizes:
            raise typer.BadParameter(f"{name!r} is given twice", param_hint=option)
        sizes[name] = int(size)
    return sizes


def parse_inputs(settings: Sequence[str] | None, input_names: Collection[str]) -> dict[str, Path]:
    """Both a name and a path may hold "=", so the longest of the model's names that fits decides."""
    paths: dict[str, Path] = {}
    for setting in settings or ():
        fitting = (name for name in input_names if setting.startswith(f"{name}="))
        name = max(fitting, key=len, default=setting.partition("=")[0])
        path = setting[len(name) + 1 :]
        if not (name and path):
            raise typer.BadParameter(f"expected NAME=FILE.npy, got {setting!r}", param_hint="--input")
        if name in paths:
            raise typer.BadParameter(f"{name!r} is given twice", param_hint="--input")
        paths[name] = Path(path)
    return paths


def require_tensors(values: Iterable["NodeArg | ValueDefinition"]) -> None:
    """The commands read, write and compare arrays, which a sequence, a map or an optional is not."""
    for value in values:
        if not value.type.startswith(("tensor", "undefined")):
            raise UnsupportedError(
                f'"{value.name}" is of type {value.type}, and this command handles only tensors: '
                "use rushlight.onnx.InferenceSession"
            )
