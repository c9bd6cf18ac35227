"""Back ends: all that differs between compiling for a processor and for a GPU."""

from __future__ import annotations

import abc
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rushlight.compiler.driver import DriverWriter
from rushlight.compiler.fusion import Group
from rushlight.compiler.lowering import Launch
from rushlight.compiler.object_files import ObjectFiles
from rushlight.compiler.observation import Dump
from rushlight.compiler.pass_manager import Pass
from rushlight.compiler.passes.layout import Layout
from rushlight.compiler.term_building import StageFacts
from rushlight.core.expressions import Index, Symbol
from rushlight.core.graph import Graph, Node
from rushlight.kernels.language import Module
from rushlight.kernels.target import Target
from rushlight.runtime.program import BufferPlan, ContextLayout, PlacedShapes, StageCode


@dataclass(frozen=True)
class LoweredStage:
    """A stage's launches, and where their tensors lie."""

    graph: Graph
    symbols: tuple[Symbol, ...]
    launches: list[Launch]
    results: list[Node]
    #: For each tensor, its place among the stage's inputs, weights, results and parts of the arena.
    places: dict[Node, int]
    part_bytes: tuple[Index, ...]
    #: The tensors that are stored into inputs.
    updates: set[Node]


class WrittenStage(NamedTuple):
    #: Of each launch's kernel.
    names: list[str]
    scratch_bytes: Index = 0
    gpu_code: bytes = b""


class CodeWriter(abc.ABC):
    """Writes one program: its stages in order, and then its driver."""

    #: What the host's processor runs.
    module: Module

    @abc.abstractmethod
    def write_stage(self, stage: LoweredStage, slots: Sequence[int]) -> WrittenStage:
        """Write a stage's kernels. `slots` has, for each of its places, the slot with that address."""

    def title_of(self, definition: str) -> str:
        """Return the name by which people know one of the module's definitions."""
        return definition

    @abc.abstractmethod
    def driver(self, buffers: BufferPlan, stages: Sequence[StageCode], checked: PlacedShapes) -> DriverWriter:
        """Return the writer of the driver. The host checks the `checked` shapes."""


class Backend(abc.ABC):
    def __init__(self, target: Target) -> None:
        self.target = target

    def has_kernel(self, fused: Node) -> bool:
        """Return whether the passes take a fused primitive's node whole."""
        return False

    @abc.abstractmethod
    def passes(self) -> Mapping[str, Pass]:
        """Return, by name, the passes that fit a simplified graph to the target."""

    @abc.abstractmethod
    def pack(self, graph: Graph, is_in_loop: bool) -> Graph:
        """Rewrite a stage's products for the code that computes them."""

    @abc.abstractmethod
    def after_layout(self, graph: Graph, layout: Layout, result_count: int) -> Graph:
        """Rewrite a stage once its orders are known. Outputs after its results are assigned to inputs."""

    @abc.abstractmethod
    def lower(self, group: Group, facts: StageFacts) -> list[Launch]:
        """Describe the launches of one fused group."""

    @abc.abstractmethod
    def combine(
        self, launches: list[Launch], homes: Mapping[Node, Node], results: Sequence[Node]
    ) -> list[Launch]:
        """Return the launches as they are to run. `homes` has the nodes that use another's memory."""

    @abc.abstractmethod
    def writer(self, layout: ContextLayout, dump: Dump, files: ObjectFiles) -> CodeWriter:
        """Begin a program. The writer may have `files` start on the functions that it has completed."""
