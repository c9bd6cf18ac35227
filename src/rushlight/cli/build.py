"""`rushlight build`."""

import shlex
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rushlight.cli import options, printing
from rushlight.core.errors import RushlightError

if TYPE_CHECKING:
    from rushlight.deploy.tracing import TracedModel


def _error_text(model: "TracedModel", precision: options.Precision, given: Collection[str]) -> str:
    """Run the traced call on this processor, and say how far the precision moves it from float32."""
    from rushlight.tuning.trials import Traced, deviation_at

    try:
        deviation = deviation_at(precision, Traced.of(model.source, model.recording), model.inputs)
    except RushlightError as error:
        return (
            f"The error beside float32 is unknown: give inputs that the model can run, with --input. {error}"
        )
    return printing.format_deviation(deviation, are_inputs_real=set(model.input_names) <= set(given))


def build(
    model: options.TracedModel,
    folder: Annotated[
        Path,
        typer.Option("--output", "-o", parser=options.folder, metavar="DIR", help="The folder to write."),
    ],
    name: Annotated[
        str, typer.Option("--name", metavar="NAME", help="What the library's files and functions start with.")
    ] = "model",
    bounds: Annotated[
        list[str] | None,
        typer.Option("--max", metavar="DIM=N", help="The most that a dynamic size can be. Repeat for each."),
    ] = None,
    target: Annotated[
        str,
        typer.Option(
            metavar="T",
            help="host, x86-64-v2, x86-64-v3, x86-64-v4, aarch64 or wasm32. Extensions follow a plus, as in "
            "aarch64+dotprod+bf16.",
        ),
    ] = "host",
    precision: options.Precision = "float32",
    dimensions: options.Dimensions = None,
    inputs: options.Inputs = None,
) -> None:
    """Write a model as a C library or a WebAssembly module, for `make` to link.

    The model is traced once, on made-up inputs or on a .pt2 file's examples. Where those do not suit it,
    --dim sets their sizes and --input their values.
    """
    limits, sizes = options.parse_dimensions(bounds, "--max"), options.parse_dimensions(dimensions)

    from rushlight.cli.inputs import read_inputs
    from rushlight.cli.models import open_module
    from rushlight.cli.watching import Watcher
    from rushlight.compiler.observation import observing
    from rushlight.deploy.building import LibraryBuilder
    from rushlight.deploy.folders import label_lines
    from rushlight.deploy.tracing import trace_converted, trace_onnx
    from rushlight.jit.torch_models import is_exported_program

    builder = LibraryBuilder(folder, name, limits, target, precision)
    module, required, overridable = open_module(model)
    builder.take_limits_of(module)
    given = read_inputs(inputs, required, overridable).arrays
    with printing.progress() as show_step, observing(Watcher(show_step)):
        trace = trace_converted if is_exported_program(model) else trace_onnx
        traced = trace(module, builder.limits, sizes, given)
        tables = builder.write(traced)
        error = None if precision == "float32" else _error_text(traced, precision, given)

    for title, ports in (("Inputs", tables.inputs), ("Outputs", tables.outputs)):
        printing.print_table(title, ((port.name, port.dtype.name, port.shape_text) for port in ports))
    if tables.labels:
        printing.print_table("Labels", ([line] for line in label_lines(tables)))
    if tables.assumptions:
        printing.print_table("A run fails unless", ([text] for text in tables.assumptions))
    if error is not None:
        print(printing.printable_lines(error))
    print(printing.printable(f"Wrote {name} to {folder}. Link it with: make -C {shlex.quote(str(folder))}"))
