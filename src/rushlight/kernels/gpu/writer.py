"""One stage's GPU kernels, and their way from LLVM IR to PTX."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import llvmlite.binding as llvm

from rushlight.core.errors import UnsupportedError
from rushlight.core.expressions import Symbol
from rushlight.kernels.frame import Nest
from rushlight.kernels.gpu import double_precision
from rushlight.kernels.gpu.elementwise import write_loop, write_transposing
from rushlight.kernels.gpu.frame import GridFrame
from rushlight.kernels.gpu.launching import MOST_PARAMETERS, Argument, Shape
from rushlight.kernels.gpu.rows import write_rows
from rushlight.kernels.gpu.sequential import write_scan, write_scatter
from rushlight.kernels.language.grid import BLOCK, GridModule
from rushlight.kernels.loops.elementwise import LoopNest
from rushlight.kernels.loops.rows import RowNest
from rushlight.kernels.loops.sequential import ScanNest, ScatterNest
from rushlight.kernels.loops.transposes import TransposingNest
from rushlight.kernels.target import Target


@dataclass(frozen=True)
class Bundle:
    """Independent nests of fixed sizes in one launch, each with the buffers of each of its runs."""

    parts: tuple[tuple[Nest, tuple[tuple[int, ...], ...]], ...]


def _write_bundle(frame: GridFrame, bundle: Bundle) -> Shape:
    for nest, runs in bundle.parts:
        with frame.part(runs):
            _WRITERS[type(nest)](frame, nest)
    return Shape(frame.blocks_taken, BLOCK)


_WRITERS: dict[type, Callable[[GridFrame, Any], Shape]] = {
    Bundle: _write_bundle,
    LoopNest: write_loop,
    TransposingNest: write_transposing,
    RowNest: write_rows,
    ScatterNest: write_scatter,
    ScanNest: write_scan,
}


@dataclass(frozen=True)
class GpuKernel:
    name: str
    shape: Shape
    arguments: tuple[Argument, ...]


class GpuWriter:
    def __init__(self, target: Target, symbols: Sequence[Symbol]) -> None:
        self.module = GridModule(target)
        self._symbols = symbols
        self._kernels: dict[tuple[Nest, bool], GpuKernel] = {}

    def kernel(self, kind: str, nest: Nest, buffer_count: int, *, is_guarded: bool) -> GpuKernel:
        """The kernel for a nest, written once. A guarded one does nothing once a check has failed."""
        if (nest, is_guarded) not in self._kernels:
            with self.module.entry(f"{kind}_{len(self._kernels)}") as k:
                frame = GridFrame(k, self._symbols, buffer_count)
                if is_guarded:
                    frame.stop_after_failure()
                shape = _WRITERS[type(nest)](frame, nest)
            if len(k.parameters) > MOST_PARAMETERS:
                raise UnsupportedError(
                    f"one operation reads {buffer_count} tensors, but a GPU kernel takes at most "
                    f"{MOST_PARAMETERS} parameters"
                )
            for name, library_name in k.functions_called.items():
                double_precision.define(self.module, name, library_name)
            self._kernels[nest, is_guarded] = GpuKernel(k.name, shape, tuple(frame.arguments))
        return self._kernels[nest, is_guarded]

    @property
    def names(self) -> list[str]:
        return [kernel.name for kernel in self._kernels.values()]

    def source(self, only: str | None = None) -> str:
        """The IR of every kernel, or of one, with the functions that they call."""
        module, others = copy.copy(self.module), set(self.names) - {only} if only else set()
        module.definitions = {name: text for name, text in module.definitions.items() if name not in others}
        return str(module)


@functools.cache
def _machine(target: Target) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, codemodel="default"
    )


def ptx(source: str, target: Target) -> str:
    """The whole pipeline runs: it unrolls short sweeps, and so keeps a row in registers between them."""
    machine = _machine(target)
    module = llvm.parse_assembly(source)
    module.data_layout = str(machine.target_data)
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = False
    builder = llvm.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)
    return machine.emit_assembly(module)
