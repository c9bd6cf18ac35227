"""`rushlight run`."""

from pathlib import Path
from typing import Annotated

import typer

from rushlight.cli import options, printing


def run(
    model: options.Model,
    inputs: options.Inputs = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            parser=options.path,
            metavar="OUT.npz",
            help="Where to write the outputs, by name.",
        ),
    ] = None,
    threads: options.Threads = None,
    strict: options.Strict = False,
    precision: options.Precision = "float32",
    device: options.Device = options.DeviceName.cpu,
) -> None:
    """Run a model once. Save its outputs, or without -o print a summary of them."""
    from rushlight.cli import files
    from rushlight.cli.inputs import read_inputs
    from rushlight.cli.summaries import print_summary
    from rushlight.cli.watching import Watcher
    from rushlight.compiler.observation import observing
    from rushlight.onnx import InferenceSession
    from rushlight.runtime.threads import set_num_threads

    if threads is not None:
        set_num_threads(threads)
    with printing.progress() as show_step, observing(Watcher(show_step)):
        show_step("reading the model")
        session = InferenceSession(model, providers=device.providers, strict=strict, precision=precision)
        options.require_tensors(session.get_inputs())
        given = read_inputs(inputs, session._interface.required, session._interface.overridable)
        if output is not None:
            files.check_destination(output, sources=[model, *given.paths])
        names = [declared.name for declared in session.get_outputs()]
        results = files.as_arrays(dict(zip(names, session.run(None, given.arrays))))
    if output is None:
        print_summary("Outputs", results)
    else:
        files.write_arrays(output, results)
        printing.print_arrays(f"Wrote {output}", results)
