"""The size and the speed of built libraries, beside `rl.compile` in one process, once the results agree."""

import ctypes
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

import rushlight as rl
from benchmarks import publishing, workloads
from benchmarks.workloads import Workload
from rushlight.cli.printing import format_duration, format_size, progress
from rushlight.core.allocation import aligned_bytes
from rushlight.measurement.timing import median_duration, take_turns, wait_until_idle

WORKLOADS = [
    workloads.minilm(1, 16),
    workloads.minilm(1, 128),
    workloads.minilm(16, 128),
    workloads.resnet50(1),
]
BOUNDS = {"batch_size": 16, "sequence_length": 512, "batch": 16}
#: As in rushlight.h.
DTYPES = {"float32": 1, "int64": 7}
Sizes = ctypes.c_int64 * 16


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("capacity", ctypes.c_size_t),
        ("dtype", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("shape", Sizes),
        ("strides", Sizes),
        ("deleter", ctypes.c_void_p),
        ("deleter_context", ctypes.c_void_p),
    )


def _tensors(arrays: list[np.ndarray]) -> tuple[ctypes.Array, ctypes.c_size_t]:
    tensors = [
        Tensor(
            x.ctypes.data,
            x.nbytes,
            DTYPES[x.dtype.name],
            x.ndim,
            x.shape,
            tuple(n // x.itemsize for n in x.strides),
        )
        for x in arrays
    ]
    return (Tensor * len(tensors))(*tensors), ctypes.c_size_t(len(tensors))


def _memory(array: np.ndarray) -> tuple[ctypes.c_void_p, ctypes.c_size_t]:
    return ctypes.c_void_p(array.ctypes.data), ctypes.c_size_t(array.nbytes)


@contextmanager
def opened(folder: Path, inputs: list[np.ndarray], outputs: list[np.ndarray]) -> Iterator[Callable[[], None]]:
    """A function that runs the library. Its weights are in the same kind of memory as `compile`'s."""
    library, error = ctypes.CDLL(str(folder / "libmodel.so")), ctypes.create_string_buffer(512)

    def call(name: str, *arguments: object) -> None:
        if getattr(library, f"model_{name}")(*arguments, error):
            raise RuntimeError(error.value.decode())

    size, instance, threads = ctypes.c_size_t(), ctypes.c_void_p(), rl.get_num_threads()
    call("arena_size", *_tensors(inputs), threads, ctypes.byref(size))
    arena, weights = aligned_bytes(size.value), aligned_bytes((folder / "model.weights").stat().st_size)
    with (folder / "model.weights").open("rb") as file:
        file.readinto(weights)
    call("open", ctypes.byref(instance), *_memory(weights), *_memory(arena), threads)
    try:
        yield partial(call, "run", instance, *_tensors(inputs), *_tensors(outputs))
    finally:
        library.model_close(instance)


def _output(*command: object) -> str:
    return subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True).stdout


def _time(run: Callable[[], object], seconds: float) -> float:
    wait_until_idle()
    run()
    return median_duration(run, seconds)


@rl.no_grad()
def row(workload: Workload, folder: Path, seconds: float, rounds: int) -> tuple[str, ...]:
    model, arrays = rl.onnx.load(workload.model()), list(workload.inputs().values())
    rl.deploy.build(model, folder, max_sizes={name: BOUNDS[name] for name in workload.sizes})
    _output("make", "-C", folder, "libmodel.so")
    compiled = partial(rl.compile(model, strict=True), *map(rl.from_numpy, arrays))
    expected = compiled().numpy()
    result = aligned_bytes(expected.nbytes).view(expected.dtype).reshape(expected.shape)
    with opened(folder, arrays, [result]) as run, progress() as show_step:
        run()
        np.testing.assert_array_equal(result, expected)
        turns = {
            "library": partial(_time, run, seconds / rounds),
            "compile": partial(_time, compiled, seconds / rounds),
        }
        ours, theirs = (timing.median for timing in take_turns(turns, rounds, show_step).values())
    headers = (line.split() for line in _output("objdump", "-p", folder / "libmodel.so").splitlines())
    needed = ", ".join(words[1] for words in headers if words[:1] == ["NEEDED"])
    size = format_size((folder / "libmodel.so").stat().st_size)
    return workload.name, size, needed, format_duration(ours), format_duration(theirs), f"{theirs / ours:.2f}"


def runtime_size(folder: Path) -> str:
    """The code and data of a library for the smallest model, less those of its driver and kernel."""
    rl.deploy.build(rl.relu, folder, rl.ones(1))
    _output("make", "-C", folder, "libmodel.so")
    listing = _output("size", folder / "libmodel.so", folder / "kernels/program.o")
    whole, kernel = (int(line.split()[3]) for line in listing.splitlines()[1:])
    return format_size(whole - kernel)


def main() -> None:
    parser = workloads.argument_parser(__doc__, WORKLOADS, rounds=15, seconds=3.0, choices=WORKLOADS)
    arguments = parser.parse_args()
    rows = [("workload", "libNAME.so", "needs", "library", "rl.compile", "times as fast")]
    with tempfile.TemporaryDirectory() as folder:
        for workload in arguments.workloads:
            rows.append(row(workload, Path(folder, workload.name), arguments.seconds, arguments.rounds))
            Path(folder, workload.name, "model.weights").unlink()
        note = f"The runtime without kernels has {runtime_size(Path(folder, 'smallest'))} of code and data."
    publishing.report(
        "deploy", "Built libraries beside rl.compile", rows, publish=arguments.publish, notes=[note]
    )


if __name__ == "__main__":
    main()
