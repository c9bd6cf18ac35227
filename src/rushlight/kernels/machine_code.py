"""From LLVM IR to an object file."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager

import llvmlite.binding as llvm

from rushlight.kernels.target import Target

_OPTIMISATION_LEVEL = 2


@functools.cache
def _machine(target: Target) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    # A WebAssembly module is linked whole. Position-independent code there would need a dynamic loader.
    relocation = "static" if target.is_wasm else "pic"
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=_OPTIMISATION_LEVEL, reloc=relocation, codemodel="small"
    )


@contextmanager
def _optimised(source: str, target: Target) -> Iterator[llvm.ModuleRef]:
    """Kernels are written vectorised and unrolled, so a few clean-up passes do all that is needed."""
    machine = _machine(target)
    # A context keeps every constant and type that it has met, so each module has its own.
    with llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
        module.data_layout = str(machine.target_data)
        module.verify()
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_sccp_pass()
        passes.add_simplify_cfg_pass()
        passes.add_aggressive_dce_pass()
        passes.run(
            module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=1))
        )
        yield module


def object_code(source: str, target: Target) -> bytes:
    with _optimised(source, target) as module:
        return _machine(target).emit_object(module)


def assembly(source: str, target: Target) -> str:
    with _optimised(source, target) as module:
        return _machine(target).emit_assembly(module)
