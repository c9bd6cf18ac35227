"""What is measured, and the arguments that the benchmarks share."""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import models, publishing, samples
from benchmarks.publishing import describe_processor as describe_processor
from rushlight.core.dtypes import Array
from rushlight.onnx.outline import Outline
from rushlight.onnx.sample_inputs import sample_inputs

PEER = "onnxruntime"
TOLERANCE = 1e-4
#: For a model that magnifies rounding until the peers' own results lie over TOLERANCE from float64's.
SENSITIVE_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Workload:
    name: str
    model: Callable[[], Path]
    sizes: dict[str, int] = field(default_factory=dict)
    #: Inputs that must mean something. The rest are made up.
    given: Callable[[], dict[str, Array]] = dict
    #: Whether it rounds its activations as it runs, so that no two runtimes agree closely.
    is_quantised: bool = False
    #: Whether all of it must run as generated code.
    is_strict: bool = True
    tolerance: float = TOLERANCE

    def inputs(self) -> dict[str, Array]:
        return sample_inputs(Outline(self.model()), self.sizes, given=self.given())


def _phonemes(count: int) -> dict[str, Array]:
    """The scales turn off both kinds of noise, so that every runtime makes the same sound."""
    return {
        "input": np.random.default_rng(0).integers(1, 130, (1, count)),
        "input_lengths": np.array([count]),
        "scales": np.array([0, 1, 0], np.float32),
    }


def minilm(batch: int, length: int) -> Workload:
    return Workload(
        f"minilm-{batch}x{length}", models.minilm, {"batch_size": batch, "sequence_length": length}
    )


def distilgpt2(batch: int, length: int) -> Workload:
    model = partial(models.distilgpt2, "dynamo")
    return Workload(f"distilgpt2-{batch}x{length}", model, {"batch": batch, "length": length})


def resnet50(batch: int) -> Workload:
    return Workload(f"resnet50-{batch}", models.resnet50, {"batch": batch})


VIT = Workload("vit-base-1", partial(models.vit, "dynamo"), {"batch": 1})
WHISPER = Workload(
    "whisper-encoder-1",
    partial(models.whisper_encoder, "dynamo"),
    {"batch": 1},
    tolerance=SENSITIVE_TOLERANCE,
)

WORKLOADS = [
    minilm(1, 16),
    minilm(1, 128),
    minilm(16, 128),
    Workload(
        "minilm-int8-1x128",
        models.minilm_quantized,
        given=partial(samples.minilm_passage, 128),
        is_quantised=True,
    ),
    resnet50(1),
    VIT,
    WHISPER,
    distilgpt2(1, 1),
    distilgpt2(1, 64),
    Workload(
        "piper-60",
        models.piper,
        given=partial(_phonemes, 60),
        is_strict=False,
        tolerance=SENSITIVE_TOLERANCE,
    ),
]


def argument_parser(
    description: str | None,
    default: list[Workload],
    rounds: int,
    *,
    seconds: float | None = None,
    choices: Sequence[Workload] = WORKLOADS,
) -> argparse.ArgumentParser:
    """A filter leaves out rows, so it cannot go with `--publish`."""
    parser = argparse.ArgumentParser(description=description)
    either = parser.add_mutually_exclusive_group()
    either.add_argument(
        "workloads",
        nargs="?",
        type=partial(_matching, choices),
        default=default,
        metavar="FILTER",
        help="measure the workloads whose names contain this",
    )
    publishing.add_option(either)
    add_timing_options(parser, rounds, seconds)
    return parser


def add_timing_options(parser: argparse.ArgumentParser, rounds: int, seconds: float | None) -> None:
    parser.add_argument("--rounds", type=positive_integer, default=rounds, help="turns for each contender")
    if seconds is not None:
        parser.add_argument(
            "--seconds", type=float, default=seconds, help="time for each contender in each row"
        )


def positive_integer(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not positive")
    return int(text)


def _matching(choices: Sequence[Workload], text: str) -> list[Workload]:
    if found := [workload for workload in choices if text in workload.name]:
        return found
    raise argparse.ArgumentTypeError(f"the workloads are {', '.join(each.name for each in choices)}")
