"""`rushlight build`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from rushlight.cli import options, printing


def build(
    model: Annotated[
        Path,
        typer.Argument(
            metavar="MODEL",
            parser=lambda text: options.model_path(text, (".onnx", ".pt2")),
            help="An ONNX file, a .pt2 file from torch.export, or a folder that holds one.",
        ),
    ],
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
    from rushlight.cli.watching import Watcher
    from rushlight.compiler.observation import observing
    from rushlight.deploy.building import LibraryBuilder
    from rushlight.deploy.folders import label_lines
    from rushlight.deploy.tracing import trace_converted, trace_onnx
    from rushlight.jit.torch_models import from_torch, is_exported_program
    from rushlight.onnx import load
    from rushlight.onnx.descriptions import ValueDefinition

    builder = LibraryBuilder(folder, name, limits, target, precision)
    if is_exported_program(model):
        module = from_torch(model)
        declared = [
            ValueDefinition(
                name, "tensor", getattr(example, "dtype", None), (None,) * getattr(example, "ndim", 0)
            )
            for name, example in module._example_inputs().items()
        ]
        builder.take_limits_of(module)
    else:
        module = load(model)
        declared = [*module._inputs.required, *module._inputs.overridable]
    given = read_inputs(inputs, declared).arrays
    with printing.progress() as show_step, observing(Watcher(show_step)):
        trace = trace_converted if is_exported_program(model) else trace_onnx
        tables = builder.write(trace(module, builder.limits, sizes, given))

    for title, ports in (("Inputs", tables.inputs), ("Outputs", tables.outputs)):
        printing.print_table(title, ((port.name, port.dtype.name, port.shape_text) for port in ports))
    if tables.labels:
        printing.print_table("Labels", ([line] for line in label_lines(tables)))
    if tables.assumptions:
        printing.print_table("A run fails unless", ([text] for text in tables.assumptions))
    print(printing.printable(f"Wrote {name} to {folder}. Link it with: make -C {shlex.quote(str(folder))}"))
