"""What it costs a compiled training step to run its Python at each call, as a random draw makes it."""

from __future__ import annotations

import argparse
import contextlib
import functools
import tempfile
from typing import Any

import numpy as np

from benchmarks import publishing, workloads
from benchmarks.training import TOLERANCE, Trainer
from rushlight.cli.printing import format_duration, progress
from rushlight.measurement.timing import take_turns
from rushlight.measurement.worker import Worker

#: In a larger one the Python takes no time to speak of.
SMALL_NETWORKS = ("mlp", "cnn", "gpt")
#: Each step's contender, and whether it draws.
STEPS = {
    "skipped": ("rushlight compiled", False),
    "runs": ("rushlight compiled", True),
    "eager": ("rushlight", True),
}


def measure(network: str, seconds: float, rounds: int) -> tuple[str, ...]:
    with contextlib.ExitStack() as stack:
        show_step, cache = stack.enter_context(progress()), stack.enter_context(tempfile.TemporaryDirectory())
        workers: dict[str, Any] = {}
        for name, (contender, draws) in STEPS.items():
            opener: Any = functools.partial(Trainer, contender, network, cache, draws)
            workers[name] = stack.enter_context(contextlib.closing(Worker(name, opener, show_step)))
        losses = {name: worker.call(Trainer.first_losses)[0] for name, worker in workers.items()}
        if not np.allclose(losses["runs"], losses["eager"], rtol=TOLERANCE, atol=0):
            raise SystemExit(f"the losses of {network} disagree: {losses}")
        turns = {
            name: functools.partial(x.call, Trainer.time, seconds / rounds) for name, x in workers.items()
        }
        skipped, runs, eager = (timing.median for timing in take_turns(turns, rounds, show_step).values())
    return (
        network,
        *map(format_duration, (skipped, runs, eager)),
        f"{skipped / runs:.2f}",
        f"{eager / runs:.2f}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    publishing.add_option(parser)
    parser.add_argument("--seconds", type=float, default=6.0, help="time for each step on each network")
    parser.add_argument("--rounds", type=workloads.positive_integer, default=20)
    arguments = parser.parse_args()
    heading = (
        "network",
        "Python skipped",
        "Python runs",
        "eager",
        "speed beside skipped",
        "speed beside eager",
    )
    rows = [heading, *(measure(network, arguments.seconds, arguments.rounds) for network in SMALL_NETWORKS)]
    publishing.report("recording", "Median time of one AdamW step", rows, publish=arguments.publish)


if __name__ == "__main__":
    main()
