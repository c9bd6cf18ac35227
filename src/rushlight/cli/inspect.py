"""`rushlight inspect`."""

from pathlib import Path
from typing import Annotated

import typer

from rushlight.cli import options, printing

# Above 1, because a size of 1 broadcasts and would show a plan that is not the general one.
_MADE_UP_SIZE = 8


def inspect(
    model: options.Model,
    dimensions: options.Dimensions = None,
    inputs: options.Inputs = None,
    dump: Annotated[
        Path | None,
        typer.Option(metavar="DIR", file_okay=False, help="Write each pass's graph and each kernel's code."),
    ] = None,
    strict: options.Strict = False,
    precision: options.Precision = "float32",
    device: options.Device = options.DeviceName.cpu,
) -> None:
    """Show a model's inputs, outputs, operators and compiled plan.

    The model is run once, or for --device cuda only compiled, which needs no GPU. Inputs that --input does
    not give are made up. Dimensions that --dim does not set are 8.
    """
    sizes = options.parse_dimensions(dimensions)

    from rushlight.cli import files
    from rushlight.cli.watching import Watcher
    from rushlight.compiler.observation import observing
    from rushlight.onnx.outline import Outline
    from rushlight.onnx.running.runner import Runner
    from rushlight.onnx.sample_inputs import sample_inputs

    # The outline comes first: it is most wanted when the model then fails to compile.
    outline = Outline(model)
    for title, values in (("Inputs", outline.inputs), ("Outputs", outline.outputs)):
        printing.print_table(
            title,
            (
                (name, value.dtype.name if value.dtype else value.type, printing.format_shape(value.shape))
                for name, value in values.items()
            ),
        )
    counts = outline.operator_counts()
    printing.print_table(
        f"Operators ({counts.total()} nodes)", ((name, str(count)) for name, count in counts.most_common())
    )

    options.require_tensors(outline.inputs.values())
    given = files.read_arrays(options.parse_inputs(inputs, outline.inputs))
    arrays = sample_inputs(outline, sizes, default_size=_MADE_UP_SIZE, given=given)
    if dump is not None:
        dump.mkdir(parents=True, exist_ok=True)
    with printing.progress() as show_step:
        watcher = Watcher(show_step, dump)
        with observing(watcher):
            runner = Runner(model, None, strict=strict, precision=precision)
            if device is options.DeviceName.cuda:
                runner.move(on_gpu=True)
                plans = [runner.explain_unrun(arrays)]
            else:
                runner.run(arrays)
                plans = runner.explain()

    printing.print_arrays("Traced with", arrays)
    print("Compiled plan")
    print(printing.printable_lines("\n\n".join(plans)))
    if dump is not None:
        print(printing.printable(f"Wrote {watcher.files_written} files to {dump}"))
