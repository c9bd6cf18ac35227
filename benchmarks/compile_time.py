"""Compile time with an empty cache: `python -m benchmarks.compile_time [NAME ...]`.

Two real programs are timed to their first result, each in a new process. To show how the time grows, each
shape of graph is then opened, compiled and run at one size and at ten times that. That time is the
processor's, so other work on the machine matters little.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import onnx

import rushlight as rl
from benchmarks import publishing
from benchmarks.first_calls import PROGRAMS
from benchmarks.workloads import WORKLOADS
from rushlight.cli.printing import progress
from rushlight.measurement.agreement import require_agreement

_OPSETS = 'opset_import: ["" : 21, "local" : 1]'
_UNARY = ["Tanh", "Neg", "Abs", "Sigmoid"]


def _model(
    nodes: Iterable[str], outputs: Iterable[str], inputs: Iterable[str] = ("v0",), functions: str = ""
) -> onnx.ModelProto:
    given = ", ".join(f"float[n, 8] {name}" for name in inputs)
    made = ", ".join(f"float {name}" for name in outputs)
    graph = f"model ({given}) => ({made}) {{ {' '.join(nodes)} }}"
    return onnx.parser.parse_model(f"<ir_version: 10, {_OPSETS}> {graph} {functions}")


def _scaled(count: int) -> list[str]:
    return [f"c{i} = Constant<value_float = {i}.5>() p{i} = Mul(v0, c{i})" for i in range(count)]


def _names(letter: str, count: int) -> list[str]:
    return [f"{letter}{i}" for i in range(count)]


def chain(count: int) -> onnx.ModelProto:
    return _model((f"v{i + 1} = {_UNARY[i % 4]}(v{i})" for i in range(count)), [f"v{count}"])


def layers(count: int) -> onnx.ModelProto:
    nodes = (
        f"a{i} = MatMul(v{i}, w{i}) b{i} = Softmax(a{i}) v{i + 1} = Add(b{i}, v{i})" for i in range(count)
    )
    model = _model(nodes, [f"v{count}"])
    weight = np.eye(8, dtype=np.float32)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(weight, name) for name in _names("w", count))
    return model


def wide(count: int) -> onnx.ModelProto:
    """Many tensors that are all alive at once."""
    nodes = [f"s{i} = Softmax(p{i})" for i in range(count)]
    return _model([*_scaled(count), *nodes, f"y = Sum({', '.join(_names('s', count))})"], ["y"])


def inputs(count: int) -> onnx.ModelProto:
    return _model([f"y = Sum({', '.join(_names('v', count))})"], ["y"], _names("v", count))


def unnamed_sizes(count: int) -> onnx.ModelProto:
    """Inputs whose sizes are not declared to be equal."""
    model = inputs(count)
    for value in model.graph.input:
        value.type.tensor_type.shape.dim[0].Clear()
    return model


def outputs(count: int) -> onnx.ModelProto:
    return _model((f"v{i + 1} = Tanh(v{i})" for i in range(count)), _names("v", count + 1)[1:])


def kernels(count: int) -> onnx.ModelProto:
    """No two alike."""
    return _model(_scaled(count), _names("p", count))


def concat(count: int) -> onnx.ModelProto:
    return _model([*_scaled(count), f"y = Concat<axis = 1>({', '.join(_names('p', count))})"], ["y"])


def concat_of_inputs(count: int) -> onnx.ModelProto:
    return _model([f"y = Concat<axis = 0>({', '.join(_names('v', count))})"], ["y"], _names("v", count))


def slices(count: int) -> onnx.ModelProto:
    """Each size follows from the one before."""
    bounds = "first = Constant<value_ints = [1]>() last = Constant<value_ints = [100000]>()"
    nodes = (f"s{i} = Slice(v{i}, first, last) v{i + 1} = Tanh(s{i})" for i in range(count))
    return _model([bounds, *nodes], [f"v{count}"])


def stages(count: int) -> onnx.ModelProto:
    """Each size depends on data."""
    start = "axes = Constant<value_ints = [1]>()"
    nodes = (
        f"m{i} = ReduceMax<keepdims = 0>(v{i}, axes) k{i} = Cast<to = 9>(m{i}) "
        f"v{i + 1} = Compress<axis = 0>(v{i}, k{i})"
        for i in range(count)
    )
    return _model([start, *nodes], [f"v{count}"])


def loops(count: int) -> onnx.ModelProto:
    """Each with a weight of its own."""
    nodes = (
        f'v{i + 1} = Loop(twice, "", v{i}) <body = b (int64 step, bool c, float s) => (bool d, float t) '
        f"<float[8] w = {{{', '.join('12345678')}}}> {{ d = Identity(c) t = Add(s, w) }}>"
        for i in range(count)
    )
    return _model(["twice = Constant<value_int = 2>()", *nodes], [f"v{count}"])


def subgraphs(depth: int) -> onnx.ModelProto:
    """Branches inside branches, with 20 nodes in each."""
    inner = f"y{depth} = Neg(v{20 * depth})"
    for level in reversed(range(depth)):
        nodes = " ".join(f"v{i + 1} = {_UNARY[i % 4]}(v{i})" for i in range(20 * level, 20 * level + 20))
        inner = (
            f"{nodes} y{level} = If(yes) <then_branch = a () => (float y{level + 1}) {{ {inner} }}, "
            f"else_branch = b () => (float z{level}) {{ z{level} = Neg(v0) }}>"
        )
    return _model(["yes = Constant<value = bool {1}>()", inner], ["y0"])


def functions(depth: int) -> onnx.ModelProto:
    """Functions that call each other, with 20 nodes in each."""
    nodes = " ".join(f"v{i + 1} = {_UNARY[i % 4]}(v{i})" for i in range(20))
    calls = [*(f"local.F{level}" for level in range(1, depth)), "Neg"]
    texts = (
        f'<domain: "local", {_OPSETS}> F{level} (v0) => (y) {{ {nodes} y = {call}(v20) }}'
        for level, call in enumerate(calls)
    )
    return _model(["y = local.F0(v0)"], ["y"], functions=" ".join(texts))


#: Each with the smaller of its two sizes.
SHAPES: dict[Callable[[int], onnx.ModelProto], int] = {
    chain: 1000,
    layers: 100,
    wide: 100,
    inputs: 500,
    unnamed_sizes: 200,
    outputs: 500,
    kernels: 100,
    concat: 200,
    concat_of_inputs: 300,
    slices: 30,
    stages: 20,
    loops: 20,
    subgraphs: 3,
    functions: 6,
}


def compile_and_run(model: onnx.ModelProto) -> None:
    feeds = {value.name: np.ones((4, 8), np.float32) for value in model.graph.input}
    rl.onnx.InferenceSession(model).run(None, feeds)


def seconds(model: onnx.ModelProto) -> float:
    with tempfile.TemporaryDirectory() as os.environ["RUSHLIGHT_CACHE_DIR"]:
        start = time.process_time()
        compile_and_run(model)
        return time.process_time() - start


def first_call(name: str, folder: Path, source: Path) -> tuple[float, float, np.ndarray]:
    """Return the time on the clock, the processor's time and the result, with the package in `source`."""
    with tempfile.TemporaryDirectory() as empty:
        environment = os.environ | {
            "RUSHLIGHT_CACHE_DIR": empty,
            "PYTHONPATH": str(source),
            "PYTHONPYCACHEPREFIX": str(folder / "bytecode"),
            "PYTHONDONTWRITEBYTECODE": "",
        }
        command = [sys.executable, "-m", "benchmarks.first_calls", name, folder]
        elapsed, spent = map(float, subprocess.check_output(command, env=environment).split())
    return elapsed, spent, np.load(folder / "result.npy")


def report_programs(names: Iterable[str], other: Path | None, publish: bool) -> None:
    sources = [Path(rl.__file__).parent.parent, *([other / "src"] if other else [])]
    rows = [("program", "seconds", "processor's seconds", *(("other release", "ratio") if other else ()))]
    (piper,) = (workload for workload in WORKLOADS if workload.name.startswith("piper"))
    with tempfile.TemporaryDirectory() as path, progress() as show_step:
        folder = Path(path)
        (folder / "model.txt").write_text(str(piper.model()))
        np.savez(folder / "inputs.npz", **piper.inputs())
        for name in names:
            show_step(name)
            # The faster of two rounds counts. The first also compiles Python's bytecode.
            rounds = [[first_call(name, folder, source) for source in sources] for _ in range(2)]
            ours, *others = (min(calls, key=lambda call: call[0]) for calls in zip(*rounds))
            row = [name, f"{ours[0]:.2f}", f"{ours[1]:.2f}"]
            for elapsed, _, result in others:
                require_agreement({name: ours[2]}, {name: result}, "the other release", piper.tolerance)
                row += [f"{elapsed:.2f}", f"{ours[0] / elapsed:.2f}"]
            rows.append(tuple(row))
    title = "Time to the first result of Piper, and of a training step of 48 layers, with an empty cache"
    publishing.report("first-calls", title, rows, publish=publish)


def report_shapes(shapes: Iterable[Callable[[int], onnx.ModelProto]], publish: bool) -> None:
    seconds(layers(1))  # Imports, and the start of LLVM.
    rows = [("graph", "count", "seconds", "at ten times the count", "ratio")]
    with progress() as show_step:
        for shape in shapes:
            show_step(name := shape.__name__)
            small, large = (seconds(shape(SHAPES[shape] * scale)) for scale in (1, 10))
            rows.append((name, f"{SHAPES[shape]:,}", f"{small:.2f}", f"{large:.2f}", f"{large / small:.1f}"))
    title = "Processor time to open, compile and run each shape of graph with an empty cache"
    publishing.report("compile-time", title, rows, publish=publish, page="reliability.md")


def main() -> None:
    named = {shape.__name__: shape for shape in SHAPES}
    known = [*PROGRAMS, *named]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=known, metavar="NAME", help=f"of {', '.join(known)}")
    parser.add_argument(
        "--beside", type=Path, metavar="CHECKOUT", help="also time another release's programs"
    )
    publishing.add_option(parser)
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in known]:
        parser.error(f"there is no program or shape {unknown[0]!r}")
    if programs := [name for name in arguments.names if name in PROGRAMS]:
        report_programs(programs, arguments.beside, arguments.publish)
    if shapes := [named[name] for name in arguments.names if name in named]:
        report_shapes(shapes, arguments.publish)


if __name__ == "__main__":
    main()
