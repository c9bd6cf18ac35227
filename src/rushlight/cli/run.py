"""`rushlight run`."""

from pathlib import Path
from typing import Annotated

import typer

from rushlight.cli import options, printing


def run(
    model: options.Model,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="OUT.npz", help="Where to write the outputs, by name.")
    ],
    inputs: options.Inputs = None,
    threads: options.Threads = None,
    strict: options.Strict = False,
    precision: options.Precision = "float32",
    device: options.Device = options.DeviceName.cpu,
) -> None:
    """Run a model on .npy files and save its outputs."""
    from rushlight.cli import files
    from rushlight.cli.watching import Watcher
    from rushlight.compiler.observation import observing
    from rushlight.onnx import InferenceSession
    from rushlight.runtime.threads import set_num_threads

    if threads is not None:
        set_num_threads(threads)
    with printing.progress() as show_step, observing(Watcher(show_step)):
        show_step("reading the model")
        session = InferenceSession(model, providers=device.providers, strict=strict, precision=precision)
        options.require_tensors((*session.get_inputs(), *session.get_outputs()))
        paths = options.parse_inputs(inputs, [declared.name for declared in session.get_inputs()])
        arrays = files.read_arrays(paths)
        files.check_destination(output, sources=[model, *paths.values()])
        names = [declared.name for declared in session.get_outputs()]
        results = dict(zip(names, session.run(None, arrays)))
    files.write_arrays(output, results)
    printing.print_arrays(f"Wrote {output}", results)
