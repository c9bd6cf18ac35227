"""What is measured, and the arguments and heading that the benchmarks share."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import llvmlite.binding as llvm

from benchmarks import models
from rushlight.core.dtypes import Array
from rushlight.kernels.target import host_target
from rushlight.onnx.outline import Outline
from rushlight.onnx.sample_inputs import sample_inputs

PEER = "onnxruntime"
TOLERANCE = 1e-4


@dataclass(frozen=True)
class Workload:
    name: str
    model: Callable[[], Path]
    sizes: dict[str, int]

    def inputs(self) -> dict[str, Array]:
        return sample_inputs(Outline(self.model()), self.sizes)


WORKLOADS = [
    Workload("minilm-1x16", models.minilm, {"batch_size": 1, "sequence_length": 16}),
    Workload("minilm-1x128", models.minilm, {"batch_size": 1, "sequence_length": 128}),
    Workload("minilm-16x128", models.minilm, {"batch_size": 16, "sequence_length": 128}),
    Workload("resnet50-1", models.resnet50, {"batch": 1}),
]


def argument_parser(description: str | None, default: list[Workload], rounds: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "workloads",
        nargs="?",
        type=_matching,
        default=default,
        metavar="FILTER",
        help="measure the workloads whose names contain this",
    )
    parser.add_argument("--rounds", type=positive_integer, default=rounds, help="turns for each runtime")
    return parser


def positive_integer(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not positive")
    return int(text)


def _matching(text: str) -> list[Workload]:
    if found := [workload for workload in WORKLOADS if text in workload.name]:
        return found
    raise argparse.ArgumentTypeError(f"the workloads are {', '.join(each.name for each in WORKLOADS)}")


def describe_processor() -> str:
    return f"{llvm.get_host_cpu_name()}, code for {host_target().name}"
