"""Compiling for a processor: every kernel is ours, and is linked with the driver."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial, reduce

from rushlight import primitives
from rushlight.compiler.attention import ATTENTION, fits_kernel
from rushlight.compiler.backends import Backend, CodeWriter, LoweredStage, WrittenStage
from rushlight.compiler.cpu.chains import chain_launches
from rushlight.compiler.cpu.driver import CpuDriverWriter
from rushlight.compiler.driver import DriverWriter
from rushlight.compiler.fusion import Group
from rushlight.compiler.layers import Layers
from rushlight.compiler.lowering import Launch, lower
from rushlight.compiler.object_files import ObjectFiles
from rushlight.compiler.observation import Dump, current_observer
from rushlight.compiler.pass_manager import Pass
from rushlight.compiler.passes.keep_codebooks import keep_codebooks
from rushlight.compiler.passes.keep_codes import keep_codes
from rushlight.compiler.passes.keep_narrow import keep_narrow
from rushlight.compiler.passes.layout import Layout
from rushlight.compiler.passes.lower_precision import lower_precision
from rushlight.compiler.passes.multiply_bfloat16 import multiply_bfloat16
from rushlight.compiler.passes.pack import pack
from rushlight.compiler.passes.place_results import place_results
from rushlight.compiler.passes.raise_attention import raise_attention
from rushlight.compiler.passes.raise_quantised import raise_quantised
from rushlight.compiler.passes.raise_recurrence import raise_recurrence
from rushlight.compiler.passes.rotate_products import rotate_products
from rushlight.compiler.passes.round_activations import fits_block_kernel, round_activations
from rushlight.compiler.passes.round_attention import round_attention
from rushlight.compiler.passes.split_sums import split_sums
from rushlight.compiler.passes.spread_taps import spread_taps
from rushlight.compiler.passes.store_slopes import store_slopes
from rushlight.compiler.passes.tabulate_codes import tabulate_codes
from rushlight.compiler.passes.transform_training import transform_training
from rushlight.compiler.passes.transpose_products import transpose_products
from rushlight.compiler.passes.use_static_scales import use_static_scales
from rushlight.compiler.passes.widen import widen
from rushlight.compiler.term_building import StageFacts
from rushlight.core.expressions import maximum
from rushlight.core.graph import Graph, Node
from rushlight.kernels.language import Module
from rushlight.kernels.launching import KernelWriter
from rushlight.kernels.target import Target
from rushlight.runtime.program import BufferPlan, ContextLayout, PlacedShapes, StageCode


class CpuBackend(Backend):
    def __init__(self, target: Target, layers: Layers) -> None:
        super().__init__(target)
        self._layers = layers

    def has_kernel(self, fused: Node) -> bool:
        if fused.primitive is primitives.block_matmul:
            return fits_block_kernel(fused)
        return fused.primitive not in ATTENTION or fits_kernel(fused)

    def passes(self) -> Mapping[str, Pass]:
        return {
            "widen": widen,
            "transpose_products": transpose_products,
            "raise_quantised": raise_quantised,
            "keep_codebooks": keep_codebooks,
            "keep_narrow": partial(keep_narrow, target=self.target),
            "use_static_scales": partial(use_static_scales, target=self.target, layers=self._layers),
            "lower_precision": partial(lower_precision, target=self.target, layers=self._layers),
            "round_activations": partial(round_activations, target=self.target),
            "keep_codes": keep_codes,
            "raise_attention": raise_attention,
            "round_attention": partial(round_attention, precision=self._layers.precision),
            "raise_recurrence": partial(raise_recurrence, target=self.target),
            "spread_taps": partial(spread_taps, target=self.target),
            "tabulate_codes": tabulate_codes,
            "split_sums": split_sums,
        }

    def pack(self, graph: Graph, is_in_loop: bool) -> Graph:
        graph = multiply_bfloat16(transform_training(graph, self.target), self.target)
        return store_slopes(pack(rotate_products(graph, self.target), self.target, is_in_loop))

    def after_layout(self, graph: Graph, layout: Layout, result_count: int) -> Graph:
        return place_results(graph, layout, result_count)

    def lower(self, group: Group, facts: StageFacts) -> list[Launch]:
        return lower(group, facts, self.target)

    def combine(
        self, launches: list[Launch], homes: Mapping[Node, Node], results: Sequence[Node]
    ) -> list[Launch]:
        return chain_launches(launches, homes, results, self.target)

    def writer(self, layout: ContextLayout, dump: Dump, files: ObjectFiles) -> CodeWriter:
        return _Writer(self.target, layout, files)


class _Writer(CodeWriter):
    def __init__(self, target: Target, layout: ContextLayout, files: ObjectFiles) -> None:
        self.module, self._layout, self._files = Module(target), layout, files
        self._kernels, self._symbol_slots = KernelWriter(self.module), layout.symbol_slots()

    def write_stage(self, stage: LoweredStage, slots: Sequence[int]) -> WrittenStage:
        symbols = {symbol: self._symbol_slots[symbol] for symbol in stage.symbols}
        kernels = []
        for launch in stage.launches:
            buffers = [slots[stage.places[node]] for node in launch.buffers]
            kernels.append(self._kernels.launch(launch.group.kind, launch.nest, buffers, symbols))
            self._files.start_new(self.module)
        scratch_bytes = reduce(maximum, dict.fromkeys([0, *(kernel.scratch_bytes for kernel in kernels)]))
        return WrittenStage([kernel.name for kernel in kernels], scratch_bytes)

    def title_of(self, definition: str) -> str:
        return self._kernels.names.get(definition, definition)

    def driver(self, buffers: BufferPlan, stages: Sequence[StageCode], checked: PlacedShapes) -> DriverWriter:
        self._kernels.finish()
        current_observer().step(f"Generating machine code for {len(self._kernels.names)} kernels")
        return CpuDriverWriter(self.module, self._layout, buffers, stages, checked)
