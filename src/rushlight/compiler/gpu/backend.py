"""Compiling for a GPU: products go to cuBLAS, other kernels are PTX, and the driver runs on the host."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from rushlight.compiler.backends import Backend, CodeWriter, LoweredStage, WrittenStage
from rushlight.compiler.driver import DriverWriter
from rushlight.compiler.fusion import Group
from rushlight.compiler.gpu.bundles import bundle_small_launches
from rushlight.compiler.gpu.driver import GpuDriverWriter
from rushlight.compiler.gpu.emission import gpu_code
from rushlight.compiler.gpu.host_work import leave_to_host
from rushlight.compiler.gpu.library import library_product
from rushlight.compiler.gpu.matrices import lower_product, with_readable_matrices
from rushlight.compiler.gpu.pack import pack_for_gpu
from rushlight.compiler.lowering import Launch, lower
from rushlight.compiler.object_files import ObjectFiles
from rushlight.compiler.observation import Dump
from rushlight.compiler.pass_manager import Pass
from rushlight.compiler.passes.layout import Layout
from rushlight.compiler.passes.transpose_products import transpose_products
from rushlight.compiler.term_building import StageFacts
from rushlight.core.errors import UnsupportedError
from rushlight.core.graph import Graph, Node
from rushlight.core.precision import Precision
from rushlight.kernels.language import Module
from rushlight.kernels.target import Target, host_target
from rushlight.runtime.program import BufferPlan, ContextLayout, PlacedShapes, StageCode


class GpuBackend(Backend):
    def __init__(self, target: Target, precision: Precision) -> None:
        if precision != "float32":
            raise UnsupportedError(
                f"precision={precision!r} is not supported on the GPU: "
                "convert the model to float16 or bfloat16 instead"
            )
        super().__init__(target)

    def passes(self) -> Mapping[str, Pass]:
        return {"transpose_products": transpose_products, "leave_to_host": leave_to_host}

    def pack(self, graph: Graph, is_in_loop: bool) -> Graph:
        return pack_for_gpu(graph)

    def after_layout(self, graph: Graph, layout: Layout, result_count: int) -> Graph:
        return with_readable_matrices(graph, layout)

    def lower(self, group: Group, facts: StageFacts) -> list[Launch]:
        is_call = group.anchor.primitive is library_product
        return [lower_product(group, facts)] if is_call else lower(group, facts, self.target)

    def combine(
        self, launches: list[Launch], homes: Mapping[Node, Node], results: Sequence[Node]
    ) -> list[Launch]:
        return bundle_small_launches(launches, homes)

    def writer(self, layout: ContextLayout, dump: Dump, files: ObjectFiles) -> CodeWriter:
        return _Writer(self.target, layout, dump)


class _Writer(CodeWriter):
    def __init__(self, target: Target, layout: ContextLayout, dump: Dump) -> None:
        self.module = Module(host_target())
        self._target, self._layout, self._dump = target, layout, dump

    def write_stage(self, stage: LoweredStage, slots: Sequence[int]) -> WrittenStage:
        names, code = gpu_code(
            stage.launches, stage.places, stage.updates, stage.symbols, self._target, self._dump
        )
        return WrittenStage(names, gpu_code=code)

    def driver(self, buffers: BufferPlan, stages: Sequence[StageCode], checked: PlacedShapes) -> DriverWriter:
        return GpuDriverWriter(self.module, self._layout)
