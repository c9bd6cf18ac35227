"""Branches and loops: how often they compile, and their time beside a peer once the results agree."""

from __future__ import annotations

import argparse
import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime
import torch

import rushlight as rl
from benchmarks import publishing, workloads
from rushlight.cli.printing import format_duration, progress
from rushlight.measurement.timing import median_duration, take_turns, wait_until_idle

GENERATOR = np.random.default_rng(0)
WIDTH = 64


class Case(NamedTuple):
    name: str
    peer: str
    #: Each takes one of the `inputs`, and gives a list of arrays.
    ours: Callable[[Any], Sequence[Any]]
    theirs: Callable[[Any], Sequence[Any]]
    inputs: list[Any]
    stats: Any


def beside_onnx_runtime(name: str, text: str, feeds: list[dict[str, Any]]) -> Case:
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 18]> model {text}')
    weight = GENERATOR.standard_normal((WIDTH, WIDTH), np.float32) / 8
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = rl.get_num_threads(), 3
    ours, theirs = (
        rl.onnx.InferenceSession(model),
        onnxruntime.InferenceSession(model.SerializeToString(), options),
    )
    return Case(name, "ONNX Runtime", partial(ours.run, None), partial(theirs.run, None), feeds, ours.stats)


def independent_ifs(count: int) -> Case:
    nodes = "\n".join(
        f"""i{n} = Constant <value = int64 {{{n}}}> ()
            c{n} = Gather(flags, i{n})
            x{n + 1} = If(c{n}) <
                then_branch = yes () => (float[1, {WIDTH}] y) {{ p = MatMul(x{n}, w) y = Tanh(p) }},
                else_branch = no () => (float[1, {WIDTH}] y) {{ y = Neg(x{n}) }}
            >"""
        for n in range(count)
    )
    text = f"(bool[{count}] flags, float[1, {WIDTH}] x0) => (float[1, {WIDTH}] x{count}) {{ {nodes} }}"
    feeds = [
        {"flags": GENERATOR.random(count) < 0.5, "x0": GENERATOR.standard_normal((1, WIDTH), np.float32)}
        for _ in range(128)
    ]
    return beside_onnx_runtime(f"{count} independent Ifs, set in 128 ways", text, feeds)


def growing_loop() -> Case:
    text = f"""(int64 count, float[1, {WIDTH}] x) => (float[?, {WIDTH}] all) {{
        go = Constant <value = bool {{1}}> ()
        last, all = Loop(count, go, x, x) <
            body = step (int64 i, bool on, float[1, {WIDTH}] h, float[?, {WIDTH}] rows)
                => (bool more, float[1, {WIDTH}] g, float[?, {WIDTH}] longer) {{
                more = Identity(on)
                p = MatMul(h, w)
                g = Tanh(p)
                longer = Concat <axis = 0> (rows, g)
            }}
        >
    }}"""
    x = GENERATOR.standard_normal((1, WIDTH), np.float32)
    feeds = [{"count": np.array(count), "x": x} for count in (100, 101, 200)]
    return beside_onnx_runtime("a Loop whose state grows, for 100, 101 and 200 steps", text, feeds)


def recurrent_training(kind: str, batch: int, width: int) -> Case:
    ours, theirs = (getattr(library.nn, kind)(width, width) for library in (rl, torch))
    ours.load_state_dict({name: rl.tensor(x.numpy()) for name, x in theirs.state_dict().items()})

    def gradients(layer: Any, x: Any) -> list[Any]:
        layer.zero_grad()
        layer(x)[0].square().mean().backward()
        return [parameter.grad for parameter in layer.parameters()]

    fast = rl.compile(lambda x: gradients(ours, x), [{0: "length"}])
    inputs = [GENERATOR.standard_normal((length, batch, width), np.float32) for length in (30, 50, 100)]
    return Case(
        f"{kind} of width {width} and its gradients, batch {batch}, lengths 30, 50 and 100",
        "PyTorch",
        lambda x: [grad.numpy() for grad in fast(rl.from_numpy(x))],
        lambda x: [grad.numpy() for grad in gradients(theirs, torch.from_numpy(x))],
        inputs,
        fast.stats,
    )


def cases() -> Iterator[Case]:
    yield independent_ifs(12)
    yield growing_loop()
    for kind, (batch, width) in itertools.product(("LSTM", "GRU"), [(1, 64), (32, 256)]):
        yield recurrent_training(kind, batch, width)


def measure(case: Case, seconds: float, rounds: int) -> tuple[str, ...]:
    for given in case.inputs * 3:
        for ours, theirs in zip(case.ours(given), case.theirs(given), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-3 * np.abs(theirs).max())

    def time(run: Callable[[Any], object]) -> float:
        wait_until_idle()
        return median_duration(lambda: list(map(run, case.inputs)), seconds / rounds) / len(case.inputs)

    with progress() as show_step:
        turns = {"ours": partial(time, case.ours), "theirs": partial(time, case.theirs)}
        ours, theirs = (timing.median for timing in take_turns(turns, rounds, show_step).values())
    times = format_duration(ours), f"{case.peer}: {format_duration(theirs)}"
    return case.name, str(case.stats.compilations), *times, f"{theirs / ours:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    publishing.add_option(parser)
    parser.add_argument("--seconds", type=float, default=2.0, help="time for each side on each workload")
    parser.add_argument("--rounds", type=workloads.positive_integer, default=8)
    arguments = parser.parse_args()
    torch.set_num_threads(rl.get_num_threads())
    rows = [("workload", "programs", "Rushlight", "peer", "times as fast")]
    rows += [measure(case, arguments.seconds, arguments.rounds) for case in cases()]
    publishing.report(
        "control-flow",
        "Mean time of one call",
        rows,
        publish=arguments.publish,
        packages=("onnxruntime", "torch"),
    )


if __name__ == "__main__":
    main()
