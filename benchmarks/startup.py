"""Time and peak memory of a process that imports a runtime, opens a model and computes one answer."""

import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks import publishing, workloads
from benchmarks.workloads import WORKLOADS, Workload
from rushlight.cli.files import write_arrays
from rushlight.cli.printing import format_duration, progress
from rushlight.deploy import compile_to_file
from rushlight.measurement.agreement import require_agreement
from rushlight.measurement.timing import take_turns

# What a user would write, and the same for both runtimes. The peer's process imports nothing of ours.
# It prints its own peak: `ru_maxrss` would count what its parent held when it was started.
PROGRAM = """
import sys
import numpy
from {module} import InferenceSession

model, inputs, outputs = sys.argv[1:]
numpy.savez(outputs, *InferenceSession(model).run(None, dict(numpy.load(inputs))))
print(*(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""
PEER, EMPTY, FILLED = "onnxruntime", "rushlight, empty cache", "rushlight, filled cache"
COMPILED = "rushlight, compiled file, no cache"
DEFAULT = [workload for workload in WORKLOADS if workload.name in ("minilm-1x16", "piper-60")]


def measure(workload: Workload, rounds: int, folder: Path) -> list[tuple[str, ...]]:
    model, inputs, outputs = workload.model(), folder / "inputs.npz", folder / "outputs.npz"
    write_arrays(inputs, workload.inputs())
    compiled = folder / "model.rushlight"
    # Each side gets compiled bytecode, as after an installation by pip.
    environment = {
        **os.environ,
        "PYTHONPYCACHEPREFIX": str(folder / "bytecode"),
        "PYTHONDONTWRITEBYTECODE": "",
    }
    peaks: dict[str, list[float]] = defaultdict(list)

    def launch(name: str) -> float:
        source = PROGRAM.format(module=PEER if name == PEER else "rushlight.onnx")
        with tempfile.TemporaryDirectory(dir=folder) as empty:
            cache = {"RUSHLIGHT_CACHE_DIR": str(folder / "cache") if name == FILLED else empty}
            start = time.perf_counter()
            command = [sys.executable, "-c", source, compiled if name == COMPILED else model, inputs, outputs]
            printed = subprocess.check_output(command, env=environment | cache)
            duration = time.perf_counter() - start
        peaks[name].append(int(printed) / 1024)
        return duration

    def results(name: str) -> dict[str, np.ndarray]:
        launch(name)
        with np.load(outputs) as archive:
            return dict(archive)

    with progress() as show_step:
        show_step("compiling the file")
        compile_to_file(model, compiled)
        # These runs also fill our cache, and bring each side's files into memory.
        show_step("comparing the results")
        expected = results(PEER)
        for name in (FILLED, FILLED, COMPILED):
            require_agreement(results(name), expected, PEER, workload.tolerance)
        peaks.clear()
        contenders = {name: lambda name=name: launch(name) for name in (PEER, EMPTY, FILLED, COMPILED)}
        timings = take_turns(contenders, rounds, show_step)
    return [
        (
            workload.name,
            name,
            *map(format_duration, (timing.median, timing.fastest, timing.slowest)),
            f"{timing.median / timings[PEER].median:.2f}",
            f"{max(peaks[name]):.0f} MiB",
            f"{max(peaks[name]) / max(peaks[PEER]):.2f}",
        )
        for name, timing in timings.items()
    ]


def main() -> None:
    arguments = workloads.argument_parser(__doc__, DEFAULT, rounds=5).parse_args()
    heading = (
        "workload",
        "runtime",
        "median",
        "fastest",
        "slowest",
        "times as long",
        "peak memory",
        "times as much",
    )
    rows = []
    for workload in arguments.workloads:
        with tempfile.TemporaryDirectory() as folder:
            rows += measure(workload, arguments.rounds, Path(folder))
    title = "A whole process, to its first answer"
    publishing.report("startup", title, [heading, *rows], publish=arguments.publish, packages=[PEER])


if __name__ == "__main__":
    main()
