"""Real packages, unchanged, on Rushlight and on ONNX Runtime, over streams of inputs of many sizes.

Each starts with an empty cache. No input is given twice, and any compiling after the first answer counts.
"""

import argparse
import os
import statistics
import tempfile
import time

import numpy as np

from benchmarks import publishing
from benchmarks.package_jobs import JOBS
from benchmarks.package_worker import Answer, assert_agreement, started

_TURNS = 4
# Long enough for the other runtime's threads to stop spinning.
_PAUSE_SECONDS = 0.2


def measure(package: str) -> tuple[list[Answer], list[Answer]]:
    """Return our answers and ONNX Runtime's. The two take turns, so that both meet the same noise."""
    with started(package, on_rushlight=False) as peer, started(package, on_rushlight=True) as worker:
        ours, theirs = [], []
        for numbers in [[0], *np.array_split(range(1, worker.input_count), _TURNS)]:
            for answers, runtime in ((theirs, peer), (ours, worker)):
                time.sleep(_PAUSE_SECONDS)
                answers += runtime.answers(numbers)
    assert_agreement([answer.result for answer in ours], [answer.result for answer in theirs])
    return ours, theirs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="PACKAGE", help=f"any of {', '.join(JOBS)}")
    publishing.add_option(parser)
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - JOBS.keys():
        parser.error(f"there is no job for {', '.join(sorted(unknown))}")
    heading = "package", "inputs", "first answer, s", "programs", "ms an input", "sessions", "whole job"
    rows, ratios = [heading], []
    for package in arguments.names or JOBS:
        with tempfile.TemporaryDirectory() as os.environ["RUSHLIGHT_CACHE_DIR"]:
            (first, *ours), (_, *theirs) = measure(package)
        times = [np.mean([(x.session_seconds, x.seconds) for x in each], axis=0) for each in (ours, theirs)]
        ratios.append(times[1] / times[0])
        programs = f"{first.compilations} + {ours[-1].compilations - first.compilations}"
        figures = f"{first.seconds:.1f}", programs, f"{times[0][1] * 1e3:.1f}"
        rows.append((package, str(len(ours)), *figures, *(f"{ratio:.2f}" for ratio in ratios[-1])))
    means = (f"{statistics.geometric_mean(column):.2f}" for column in zip(*ratios))
    rows.append(("geometric mean", "", "", "", "", *means))
    notes = [
        "The last two columns are ONNX Runtime's time over ours, after the first answer: inside the "
        "sessions, and with the package's own work. Programs are those compiled for the first answer, and "
        "after it. silero-vad asks for one thread."
    ]
    title, peers = "Packages beside ONNX Runtime", ["onnxruntime", *(arguments.names or JOBS)]
    publishing.report("packages", title, rows, publish=arguments.publish, notes=notes, packages=peers)


if __name__ == "__main__":
    main()
