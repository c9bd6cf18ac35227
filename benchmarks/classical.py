"""Trees, a support vector machine and a text pipeline, beside ONNX Runtime. ZipMap's dicts are included."""

from __future__ import annotations

import argparse
import itertools
from functools import partial
from typing import Any

import numpy as np
import onnxruntime

import rushlight as rl
from benchmarks import publishing, workloads
from benchmarks.classical_models import MODELS, ROWS
from rushlight.cli.printing import progress
from rushlight.measurement.agreement import require_agreement
from rushlight.measurement.timing import median_duration, take_turns, wait_until_idle


def duration(session: Any, feeds: list[dict[str, np.ndarray]], seconds: float) -> float:
    """Return the median time of a run. The feeds take turns, so that no branch predictor learns one row."""
    turns = itertools.cycle(feeds)
    wait_until_idle()
    return median_duration(lambda: session.run(None, next(turns)), seconds)


def measure(name: str, seconds: float, rounds: int) -> list[str]:
    model, rows = MODELS[name]()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = rl.get_num_threads()
    options.log_severity_level = 3  # LightGBM's converter declares one label, whatever the rows.
    sessions = {
        "ours": rl.onnx.InferenceSession(model.SerializeToString()),
        "theirs": onnxruntime.InferenceSession(model.SerializeToString(), options),
    }
    names = [output.name for output in model.graph.output]
    ours, theirs = (dict(zip(names, session.run(None, {"X": rows}))) for session in sessions.values())
    require_agreement(ours, theirs, "onnxruntime", 1e-4)
    cells = []
    for count in (1, ROWS):
        feeds = [{"X": rows[start : start + count]} for start in range(0, ROWS, count)]
        turns = {side: partial(duration, x, feeds, seconds / rounds) for side, x in sessions.items()}
        with progress() as show_step:
            timings = take_turns(turns, rounds, show_step)
        own, other = timings["ours"].median, timings["theirs"].median
        cells += [f"{own * 1e6:,.0f}", f"{other * 1e6:,.0f}", f"{other / own:.2f}"]
    return [name, *cells]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    publishing.add_option(parser)
    parser.add_argument("--seconds", type=float, default=0.6, help="time for each side on each workload")
    parser.add_argument("--rounds", type=workloads.positive_integer, default=4)
    arguments = parser.parse_args()
    sizes = ("one row", f"{ROWS:,} rows")
    publishing.report(
        "classical",
        "Microseconds for a run of a classical model",
        [
            ("model", *(cell for size in sizes for cell in (size, "ONNX Runtime", "times as fast"))),
            *(measure(name, arguments.seconds, arguments.rounds) for name in MODELS),
        ],
        publish=arguments.publish,
        notes=[
            "Each ensemble has its library's default size: 100 trees, and for XGBoost 100 for each class."
        ],
        packages=("onnxruntime", "skl2onnx", "onnxmltools"),
    )


if __name__ == "__main__":
    main()
