"""Bidirectional recurrent layers at the sizes of OCR and speech models, beside ONNX Runtime."""

from __future__ import annotations

import argparse
import statistics
from collections.abc import Callable
from functools import partial

import numpy as np
import onnx
import onnxruntime

import rushlight as rl
from benchmarks import publishing, workloads
from rushlight.cli.printing import progress
from rushlight.measurement.timing import median_duration, take_turns, wait_until_idle

GENERATOR = np.random.default_rng(0)
STEPS = 64
BATCHES = (1, 2, 4, 8)
WIDTHS = (64, 128, 256, 512)
GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}


def layer(kind: str, width: int) -> bytes:
    """Return a layer as PyTorch exports it, with as many features as hidden units."""
    reset = ", linear_before_reset = 1" * (kind == "GRU")
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : 18]>
        layer (float[steps, batch, {width}] x, int32[batch] lengths) => (float[steps, batch, 2, {width}] y) {{
            sides = {kind} <direction = "bidirectional", hidden_size = {width}{reset}> (x, w, r, b, lengths)
            y = Transpose <perm = [0, 2, 1, 3]> (sides)
        }}""")
    rows = GATES[kind] * width
    for name, shape in {"w": (2, rows, width), "r": (2, rows, width), "b": (2, 2 * rows)}.items():
        weight = GENERATOR.uniform(-1, 1, shape) / np.sqrt(width)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight.astype(np.float32), name))
    return model.SerializeToString()


def ratios(kind: str, width: int, seconds: float, rounds: int) -> list[float]:
    """Return how many times as fast we are, for each batch."""
    model, options = layer(kind, width), onnxruntime.SessionOptions()
    options.intra_op_num_threads = rl.get_num_threads()
    sessions = rl.onnx.InferenceSession(model, strict=True), onnxruntime.InferenceSession(model, options)

    def time(run: Callable[[], object]) -> float:
        wait_until_idle()
        return median_duration(run, seconds / rounds)

    found = []
    for batch in BATCHES:
        x = GENERATOR.standard_normal((STEPS, batch, width), np.float32)
        feeds = {"x": x, "lengths": np.full(batch, STEPS, np.int32)}
        ours, theirs = (partial(session.run, None, feeds) for session in sessions)
        np.testing.assert_allclose(ours(), theirs(), rtol=0, atol=1e-4)
        with progress() as show_step:
            turns = {"ours": partial(time, ours), "theirs": partial(time, theirs)}
            timings = take_turns(turns, rounds, show_step)
        found.append(timings["theirs"].median / timings["ours"].median)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    publishing.add_option(parser)
    parser.add_argument("--seconds", type=float, default=0.4, help="time for each side on each workload")
    parser.add_argument("--rounds", type=workloads.positive_integer, default=4)
    arguments = parser.parse_args()
    found = {
        f"{kind} of width {width}": ratios(kind, width, arguments.seconds, arguments.rounds)
        for kind in GATES
        for width in WIDTHS
    }
    mean = statistics.geometric_mean(ratio for row in found.values() for ratio in row)
    publishing.report(
        "recurrent",
        f"Times as fast as ONNX Runtime, for a bidirectional layer over {STEPS} steps",
        [
            ("layer", *(f"batch {batch}" for batch in BATCHES)),
            *((name, *(f"{ratio:.2f}" for ratio in row)) for name, row in found.items()),
        ],
        publish=arguments.publish,
        notes=[f"The geometric mean is {mean:.2f}."],
        packages=("onnxruntime",),
    )


if __name__ == "__main__":
    main()
