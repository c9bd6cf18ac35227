"""`rushlight compile`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from rushlight.cli import options, printing


def compile(
    model: options.OnnxModel,
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", parser=options.path, metavar="FILE.rushlight", help="The file to write."
        ),
    ],
    targets: Annotated[
        list[str] | None,
        typer.Option(
            "--target",
            metavar="T",
            help="x86-64-v2, x86-64-v3, x86-64-v4, aarch64 or host. Extensions follow a plus, as in "
            "x86-64-v4+avx512vnni. Repeat for each. By default, the best that this processor runs.",
        ),
    ] = None,
    precision: options.Precision = "float32",
    dimensions: options.Dimensions = None,
    inputs: options.Inputs = None,
    examples: Annotated[
        list[str] | None,
        typer.Option(
            "--example", metavar="FILE.npz", help="Inputs that the file must serve. Repeat for each."
        ),
    ] = None,
) -> None:
    """Write a model's machine code and packed weights as one file, which sessions open without compiling.

    The file holds machine code, so it opens only under a name that ends in .rushlight. The model is traced
    on made-up inputs. Where those do not suit it, --dim sets their sizes and --input their values.
    """
    sizes = options.parse_dimensions(dimensions)

    from rushlight.cli import files
    from rushlight.cli.inputs import read_inputs
    from rushlight.cli.inspect import print_compiled
    from rushlight.cli.watching import Watcher
    from rushlight.compiler.observation import observing
    from rushlight.deploy import compile_to_file
    from rushlight.onnx.outline import Outline

    declared = list(Outline(model).inputs.values()) if inputs or examples else []
    given = [
        read_inputs([*(inputs or ()), *each], declared) for each in [[x] for x in examples or ()] or [[]]
    ]
    files.check_destination(output, sources=[model, *(path for each in given for path in each.paths)])
    with printing.progress() as show_step, observing(Watcher(show_step)):
        compile_to_file(
            model,
            output,
            targets=[name for each in targets or () for name in each.split(",")],
            precision=precision,
            examples=[each.arrays for each in given],
            sizes=sizes,
        )
    print_compiled(output)
    size = printing.format_size(output.stat().st_size)
    print(
        printing.printable(
            f"Wrote {output} ({size}). Try it with: rushlight bench {shlex.quote(str(output))}"
        )
    )
