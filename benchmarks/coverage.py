"""Real models beside ONNX Runtime: the error, the compilations, and the time outside generated code.

Each model runs at several shapes. Times are those of a second pass over them all, once it is compiled.
"""

import argparse
import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from unittest import mock

import onnxruntime

import rushlight as rl
from benchmarks import scenarios, workloads
from rushlight.cli.printing import format_duration, print_table, progress
from rushlight.runtime.driver import Driver


@dataclass
class Stopwatch:
    seconds: float = 0.0

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds += time.perf_counter() - start


@contextlib.contextmanager
def timing_generated_code() -> Iterator[Stopwatch]:
    """Count the time that programs' drivers run for."""
    stopwatch, run = Stopwatch(), Driver.run

    def timed_run(*arguments):
        stopwatch.seconds -= time.perf_counter()
        run(*arguments)
        stopwatch.seconds += time.perf_counter()

    with mock.patch.object(Driver, "run", timed_run):
        yield stopwatch


def seconds_of(run: Callable[..., object], calls: list[scenarios.Feed]) -> float:
    stopwatch = Stopwatch()
    with stopwatch.running():
        for feed in calls:
            run(None, feed)
    return stopwatch.seconds


def measure(scenario: scenarios.Scenario, rounds: int) -> tuple[str, ...]:
    path, calls = scenario.model(), list(scenario.calls())
    session = rl.onnx.InferenceSession(path)
    first = seconds_of(session.run, calls[:1])
    results = [session.run(None, feed) for feed in calls]
    passes = []
    for _ in range(rounds):
        with timing_generated_code() as inside:
            passes.append((seconds_of(session.run, calls), inside.seconds))
    whole, native = min(passes)
    # Made only now, since its idle threads spin.
    peer = onnxruntime.InferenceSession(path)
    error = max(scenarios.relative_error(ours, peer.run(None, feed)) for ours, feed in zip(results, calls))
    theirs = min(seconds_of(peer.run, calls) for _ in range(rounds))
    durations = map(format_duration, (first, whole, theirs))
    return f"{error:.1e}", str(session.stats.compilations), f"{1 - native / whole:.1%}", *durations


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="run the models whose names contain this")
    parser.add_argument("--rounds", type=workloads.positive_integer, default=3, help="the best one counts")
    arguments = parser.parse_args()
    chosen = {name: each for name, each in scenarios.every_scenario().items() if arguments.filter in name}
    if not chosen:
        parser.error(f"the models are {', '.join(scenarios.every_scenario())}")

    rows = [("model", "error", "compilations", "outside", "first call", "rushlight", workloads.PEER)]
    with progress() as show_step:
        for name, scenario in chosen.items():
            show_step(name)
            rows.append((name, *measure(scenario, arguments.rounds)))
    print_table(
        f"Real models ({workloads.describe_processor()}, onnxruntime {onnxruntime.__version__})", rows
    )


if __name__ == "__main__":
    main()
