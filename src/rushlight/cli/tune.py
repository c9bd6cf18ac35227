"""`rushlight tune`."""

import math
import shlex
from pathlib import Path
from typing import Annotated

import typer

from rushlight.cli import options, printing


def tune(
    model: options.TracedModel,
    samples: Annotated[
        Path,
        typer.Option(
            parser=options.path,
            metavar="FILE.npz",
            help="Real inputs by name, with the samples along each array's first axis.",
        ),
    ],
    max_error: Annotated[
        float,
        typer.Option(min=0, metavar="E", help="The largest relative error beside float32, such as 0.02."),
    ],
    output: Annotated[
        Path,
        typer.Option("--output", "-o", parser=options.path, metavar="PLAN.json", help="The plan to write."),
    ],
    threads: options.Threads = None,
) -> None:
    """Choose each layer's precision within an error budget, and write a plan for --precision.

    A third of the samples are held out, to check the plan.
    """
    if not math.isfinite(max_error):
        raise typer.BadParameter(f"{max_error} is not a finite number", param_hint="--max-error")

    from rushlight import tuning
    from rushlight.cli import files
    from rushlight.cli.inputs import read_file
    from rushlight.cli.models import open_module
    from rushlight.cli.watching import Watcher
    from rushlight.compiler.observation import observing
    from rushlight.runtime.threads import set_num_threads

    files.check_destination(output, sources=[model, samples])
    if threads is not None:
        set_num_threads(threads)
    with printing.progress() as show_step, observing(Watcher(show_step)):
        show_step("reading the model")
        module, required, overridable = open_module(model)
        result = tuning.tune(module, read_file(samples, required, overridable), max_error)
    result.plan.save(output)
    print(result)
    print(printing.printable(f"Wrote {output}. Use it with: --precision {shlex.quote(str(output))}"))
