"""The time of a whole process that imports a runtime, opens a model and computes one answer."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import workloads
from benchmarks.workloads import PEER, TOLERANCE, WORKLOADS, Workload
from rushlight.cli.files import write_arrays
from rushlight.cli.printing import format_duration, print_table, progress
from rushlight.measurement.agreement import require_agreement
from rushlight.measurement.timing import Timing, median_duration, take_turns

# What a user would write, and the same for both runtimes. The peer's process imports nothing of ours.
PROGRAM = """
import sys
import numpy
from {module} import InferenceSession

model, inputs, outputs = sys.argv[1:]
numpy.savez(outputs, *InferenceSession(model).run(None, dict(numpy.load(inputs))))
"""
MODULES = {"rushlight": "rushlight.onnx", PEER: PEER}


def measure(workload: Workload, rounds: int, folder: Path) -> dict[str, Timing]:
    model, inputs, outputs = workload.model(), folder / "inputs.npz", folder / "outputs.npz"
    write_arrays(inputs, workload.inputs())

    def launch(runtime: str, cache: Path) -> float:
        command = [sys.executable, "-c", PROGRAM.format(module=MODULES[runtime]), model, inputs, outputs]
        environment = {**os.environ, "RUSHLIGHT_CACHE_DIR": str(cache)}
        return median_duration(lambda: subprocess.run(command, env=environment, check=True), seconds=0)

    def launch_with_empty_cache() -> float:
        with tempfile.TemporaryDirectory(dir=folder) as cache:
            return launch("rushlight", Path(cache))

    def results(runtime: str) -> dict[str, np.ndarray]:
        launch(runtime, folder / "cache")
        with np.load(outputs) as archive:
            return dict(archive)

    with progress() as show_step:
        # These runs also fill our cache, and bring each side's files into memory.
        show_step("comparing the results")
        expected = results(PEER)
        for _cache_state in ("empty", "filled"):
            require_agreement(results("rushlight"), expected, PEER, TOLERANCE)
        contenders = {
            PEER: lambda: launch(PEER, folder / "cache"),
            "rushlight, empty cache": launch_with_empty_cache,
            "rushlight, filled cache": lambda: launch("rushlight", folder / "cache"),
        }
        return take_turns(contenders, rounds, show_step)


def main() -> None:
    arguments = workloads.argument_parser(__doc__, WORKLOADS[:1], rounds=5).parse_args()
    for workload in arguments.workloads:
        with tempfile.TemporaryDirectory() as folder:
            timings = measure(workload, arguments.rounds, Path(folder))
        rows = [("runtime", "median", "fastest", "slowest", "times as long")]
        for name, timing in timings.items():
            median, fastest, slowest = map(format_duration, (timing.median, timing.fastest, timing.slowest))
            rows.append((name, median, fastest, slowest, f"{timing.median / timings[PEER].median:.2f}"))
        print_table(
            f"A whole process, to the first answer of {workload.name} ({workloads.describe_processor()})",
            rows,
        )


if __name__ == "__main__":
    main()
