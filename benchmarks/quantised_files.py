"""Files with static int8 scales, as ONNX Runtime's quantiser writes them, beside ONNX Runtime and OpenVINO.

Without VNNI the peers add pairs of products in 16 bits, which saturate unless the file was made with
`reduce_range`. So each model is measured in both forms, with each runtime's distance from the file's own
arithmetic: that of its nodes run one by one.
"""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import model_store, models, publishing, samples, workloads
from benchmarks.inference import PEERS
from rushlight.cli.printing import format_duration, progress
from rushlight.core.dtypes import Array
from rushlight.measurement.comparison import Comparison
from rushlight.measurement.errors import MeasurementError

Feed = dict[str, Array]
_CALIBRATION_SAMPLES = 4


def _images() -> list[Feed]:
    photographs = samples.photographs()[::4][: _CALIBRATION_SAMPLES + 1]
    return [samples.image_feed(image[None]) for image in photographs]


def _passages() -> list[Feed]:
    passages = samples.passages(models.MINILM_REPOSITORY, _CALIBRATION_SAMPLES + 1, 128)
    return [samples.minilm_feed(tokens[None]) for tokens in passages]


@dataclass(frozen=True)
class QuantisedFile:
    family: str
    original: Callable[[], Path]
    #: The first is timed, and the others calibrate.
    feeds: Callable[[], list[Feed]]
    #: Further arguments of the quantiser.
    settings: dict[str, Any]
    reduce_range: bool

    @property
    def name(self) -> str:
        return f"{self.family}-qdq{'-reduced' * self.reduce_range}"

    def model(self) -> Path:
        return model_store.cached(self.name, self._write)

    def _write(self, path: Path) -> None:
        from onnxruntime import quantization

        class Reader(quantization.CalibrationDataReader):
            get_next = partial(next, iter(self.feeds()[1:]), None)

        quantization.quantize_static(
            self.original(),
            path,
            Reader(),
            reduce_range=self.reduce_range,
            # ONNX Runtime is fastest with these on x86.
            activation_type=quantization.QuantType.QUInt8,
            **self.settings,
        )


# With one scale for each tensor, a transformer cannot bear more than this.
_ONLY_BY_WEIGHTS = {
    "op_types_to_quantize": ["MatMul"],
    "extra_options": {"MatMulConstBOnly": True, "OpTypesToExcludeOutputQuantization": ["MatMul"]},
}
_MODELS = (
    ("resnet50", models.resnet50, _images, {"per_channel": True}),
    ("mobilenetv2", partial(models.mobilenet, "dynamo"), _images, {"per_channel": True}),
    ("minilm", models.minilm, _passages, _ONLY_BY_WEIGHTS),
)
FILES = [QuantisedFile(*model, reduce_range) for model in _MODELS for reduce_range in (False, True)]


def node_by_node(model: Path, feed: Feed) -> Array:
    """Return the first output as ONNX Runtime gives it with no optimisation, so with float32 products."""
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, settings).run(None, feed)[0]


def _distance(actual: Array, expected: Array) -> float:
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def measure(file: QuantisedFile, seconds: float, rounds: int) -> tuple[float, list[str]]:
    """Return how many times as fast as the faster peer we are, and the table's row."""
    model, feed = file.model(), file.feeds()[0]
    expected = node_by_node(model, feed)
    with (
        progress() as show_step,
        Comparison(model, list(PEERS), threads=None, strict=True, show_step=show_step) as comparison,
    ):
        outputs = comparison.outputs(feed)
        errors = {name: _distance(next(iter(found.values())), expected) for name, found in outputs.items()}
        # A last bit can move a code by a whole step, and the layers add those up, though to less than this.
        if errors["rushlight"] > _distance(expected, node_by_node(file.original(), feed)):
            raise MeasurementError(f"we are further from {file.name} than it is from its float32 original")
        timings = comparison.time(feed, seconds=seconds, rounds=rounds)
    ratio = min(timings[peer].median for peer in PEERS) / timings["rushlight"].median
    times = (format_duration(timings[name].median) for name in errors)
    return ratio, [file.name, *times, f"{ratio:.2f}", ", ".join(f"{error:.1%}" for error in errors.values())]


def main() -> None:
    parser = workloads.argument_parser(__doc__, FILES, rounds=9, seconds=2.0, choices=FILES)
    arguments = parser.parse_args()
    ratios, rows = zip(*(measure(file, arguments.seconds, arguments.rounds) for file in arguments.workloads))
    publishing.report(
        "quantised_files",
        "Median time of one run of a QDQ file",
        [
            ["file", "Rushlight", *PEERS.values(), "times as fast as the faster", "error of each"],
            *rows,
            ["geometric mean", "", "", "", f"{statistics.geometric_mean(ratios):.2f}", ""],
        ],
        publish=arguments.publish,
        packages=PEERS,
    )


if __name__ == "__main__":
    main()
