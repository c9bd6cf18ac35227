"""The speed of `precision="int8"` and `"bfloat16"`, beside the peers' and beside our own float32.

The peers have no such switch for int8, so they run files from ONNX Runtime's quantiser, with dynamic and with
static scales, and the fastest counts. Those have a scale for each channel, and on x86 without VNNI weights of
7 bits, since the peers' sums would saturate.
"""

import contextlib
import statistics
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import methodcaller
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np

from benchmarks import model_store, models, publishing, samples, workloads
from benchmarks.inference import PEERS
from benchmarks.workloads import Workload
from rushlight.cli.printing import format_duration, progress
from rushlight.core.precision import PRECISIONS
from rushlight.kernels.language.dots import SMALL_BYTES, integer_dot
from rushlight.kernels.target import host_target
from rushlight.measurement import runtimes
from rushlight.measurement.errors import MeasurementError
from rushlight.measurement.timing import take_turns
from rushlight.measurement.worker import Worker
from rushlight.runtime.threads import get_num_threads

#: LLVM's names for the extensions that multiply each narrow type.
_EXTENSIONS = {"bfloat16": ("avx512bf16", "bf16"), "int8": ("avx512vnni", "avxvnni", "dotprod")}
#: Our results' relative error, above which nothing is timed.
_MOST_ERROR = 0.05


def _photograph() -> dict[str, np.ndarray]:
    return samples.image_feed(samples.photographs()[:1])


def _passages(count: int) -> dict[str, np.ndarray]:
    return samples.minilm_feed(samples.passages(models.MINILM_REPOSITORY, count, 128))


def _prompt(length: int) -> dict[str, np.ndarray]:
    tokens = samples.passages(models.DISTILGPT2_REPOSITORY, 1, length)
    return {"input_ids": tokens, "attention_mask": np.ones_like(tokens)}


WORKLOADS = [
    replace(workloads.minilm(1, 128), given=partial(_passages, 1)),
    replace(workloads.minilm(16, 128), given=partial(_passages, 16)),
    replace(workloads.resnet50(1), given=_photograph),
    replace(workloads.VIT, given=_photograph),
    replace(workloads.WHISPER, given=lambda: samples.whisper_feed(samples.speech())),
    replace(workloads.distilgpt2(1, 128), given=partial(_prompt, 128)),
    replace(workloads.distilgpt2(1, 1), given=partial(_prompt, 1)),
]


def _quantised(workload: Workload, scales: str) -> Path:
    """Return the model with its products by weights in int8. The timed input itself sets static scales."""
    is_reduced = integer_dot(host_target(), has_small_weights=True) == SMALL_BYTES

    def write(path: Path) -> None:
        import onnx.version_converter
        from onnxruntime import quantization

        class Reader(quantization.CalibrationDataReader):
            get_next = partial(next, iter([workload.inputs()]), None)

        model = onnx.load(workload.model())
        if model.opset_import[0].version < 13:  # The first with a scale for each channel.
            model = onnx.version_converter.convert_version(model, 13)
        del model.graph.value_info[:]  # The quantiser transposes Gemm's weights, and leaves their old shapes.
        options = {"per_channel": True, "reduce_range": is_reduced}
        if scales == "dynamic":
            quantization.quantize_dynamic(model, path, ["MatMul"], **options)
        else:
            is_convolutional = sum(node.op_type == "Conv" for node in model.graph.node) > 2
            kinds = None if is_convolutional else ["MatMul", "Gemm"]
            quantization.quantize_static(model, path, Reader(), op_types_to_quantize=kinds, **options)

    return model_store.cached(f"{workload.name.rpartition('-')[0]}-{scales}{'-reduced' * is_reduced}", write)


def _contenders(workload: Workload) -> dict[str, Callable[[], runtimes.Runtime]]:
    model, threads = workload.model(), get_num_threads()
    found = {name: partial(runtimes.Rushlight, model, None, True, name) for name in PRECISIONS}
    for scales in ("dynamic", "static"):
        path = _quantised(workload, scales)
        found |= {
            f"{name}, {scales}": partial(runtimes.PEERS[peer], path, threads) for peer, name in PEERS.items()
        }
    return found | {"OpenVINO": partial(runtimes.OpenVino, model, threads, "bf16")}


def measure(workload: Workload, seconds: float, rounds: int) -> tuple[dict[str, float], dict[str, float]]:
    """Return each contender's time, and the relative error of its first output beside our float32's."""
    inputs = workload.inputs()
    with contextlib.ExitStack() as stack:
        show_step = stack.enter_context(progress())
        workers = {
            name: stack.enter_context(contextlib.closing(Worker(name, opener, show_step)))
            for name, opener in _contenders(workload).items()
        }
        outputs = {name: worker.call(methodcaller("run", inputs))[0] for name, worker in workers.items()}
        exact = outputs["float32"]
        errors = {name: np.linalg.norm(x - exact) / np.linalg.norm(exact) for name, x in outputs.items()}
        if not all(errors[name] < _MOST_ERROR for name in PRECISIONS):
            raise MeasurementError(f"{workload.name} is too far from float32: {errors}")
        turns = {
            name: partial(worker.call, runtimes.Runtime.time, inputs, seconds / rounds)
            for name, worker in workers.items()
        }
        timings = take_turns(turns, rounds, show_step)
    return {name: timing.median for name, timing in timings.items()}, errors


def _table(precision: str, results: dict[str, tuple[dict[str, float], dict[str, float]]]) -> list[list[str]]:
    rows = [
        [
            "workload",
            "Rushlight",
            "error",
            "times float32",
            "fastest peer",
            "its time",
            "its error",
            "times as fast",
        ]
    ]
    ratios = []
    for name, (times, errors) in results.items():
        peer = (
            min((x for x in times if "," in x), key=times.__getitem__) if precision == "int8" else "OpenVINO"
        )
        ours, theirs = ([format_duration(times[x]), f"{errors[x]:.1%}"] for x in (precision, peer))
        ratios.append([times[x] / times[precision] for x in ("float32", peer)])
        rows.append([name, *ours, f"{ratios[-1][0]:.2f}", peer, *theirs, f"{ratios[-1][1]:.2f}"])
    own, beside = (f"{statistics.geometric_mean(column):.2f}" for column in zip(*ratios))
    return [*rows, ["geometric mean", "", "", own, "", "", "", beside]]


def main() -> None:
    parser = workloads.argument_parser(__doc__, WORKLOADS, rounds=7, seconds=1.4, choices=WORKLOADS)
    arguments = parser.parse_args()
    results = {each.name: measure(each, arguments.seconds, arguments.rounds) for each in arguments.workloads}
    for precision in ("int8", "bfloat16"):
        found = ", ".join(filter(llvm.get_host_cpu_features().get, _EXTENSIONS[precision])) or "none"
        publishing.report(
            precision,
            f"Median time of one run in {precision}",
            _table(precision, results),
            publish=arguments.publish,
            notes=[f"This processor's dot-product instructions for {precision}: {found}."],
            packages=PEERS,
        )


if __name__ == "__main__":
    main()
