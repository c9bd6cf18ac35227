"""ONNX Runtime's execution providers: which device a session runs on."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from rushlight.core import gpu
from rushlight.core.errors import InputError, UnsupportedError
from rushlight.core.precision import Precision

CPU_PROVIDER = "CPUExecutionProvider"
CUDA_PROVIDER = "CUDAExecutionProvider"
Providers: TypeAlias = Sequence[str | tuple[str, Mapping[str, Any]]]

# The options that only tune ONNX Runtime, or permit what need not be done.
_TUNING_CPU_OPTIONS = frozenset({"arena_extend_strategy", "enable_cpu_mem_arena", "use_arena"})
_TUNING_CUDA_OPTIONS = frozenset(
    {
        "arena_extend_strategy",
        "cudnn_conv1d_pad_to_nc1d",
        "cudnn_conv_algo_search",
        "cudnn_conv_use_max_workspace",
        "do_copy_in_default_stream",
        "enable_cuda_graph",
        "prefer_nhwc",
    }
)


class Choice(NamedTuple):
    on_gpu: bool
    #: Whether a failure of the GPU moves the session to the CPU.
    may_fall_back: bool


def get_available_providers() -> list[str]:
    """The execution providers that a session can use: CUDA's if there is a GPU, and the CPU's."""
    return [CPU_PROVIDER] if gpu.absence() else [CUDA_PROVIDER, CPU_PROVIDER]


def get_all_providers() -> list[str]:
    """Return the execution providers that Rushlight has, whether or not this machine can use them."""
    return [CUDA_PROVIDER, CPU_PROVIDER]


def get_device() -> str:
    """Return "GPU" if a session can use one, and otherwise "CPU"."""
    return "CPU" if gpu.absence() else "GPU"


def choose(
    providers: Providers | None,
    options: Sequence[Mapping[str, Any]] | None,
    precision: Precision,
    *,
    forbids_cpu: bool = False,
) -> Choice:
    """Return the first of the providers that can serve, or the CPU's if the machine has none of them."""
    listed = _by_name(providers, options) or {CPU_PROVIDER: {}}
    if unknown := listed.get(CPU_PROVIDER, {}).keys() - _TUNING_CPU_OPTIONS:
        warnings.warn(f"the options {sorted(unknown)} mean nothing to {CPU_PROVIDER}", stacklevel=3)
    obstacle = _obstacle(listed[CUDA_PROVIDER], precision) if CUDA_PROVIDER in listed else None
    usable = [name for name in listed if name == CPU_PROVIDER or (name == CUDA_PROVIDER and not obstacle)]
    why = f". For {CUDA_PROVIDER}, {obstacle}" if obstacle else ""
    if forbids_cpu:
        usable = [name for name in usable if name != CPU_PROVIDER]
    elif not usable and (CUDA_PROVIDER not in listed or gpu.absence()):
        usable = [CPU_PROVIDER]
    if not usable:
        other = "the CPU's is forbidden" if forbids_cpu else f"{CPU_PROVIDER} is not listed"
        raise UnsupportedError(f"none of the providers {list(listed)} can be used, and {other}{why}")
    if others := [name for name in listed if name not in usable]:
        warnings.warn(f"{', '.join(others)} is not available, so {usable[0]} is used{why}", stacklevel=3)
    return Choice(usable[0] == CUDA_PROVIDER, CPU_PROVIDER in usable)


def _obstacle(options: Mapping[str, Any], precision: Precision) -> str | None:
    """Why the GPU cannot serve a session that asks for this."""
    if absence := gpu.absence():
        return absence
    if precision != "float32":
        return f"the only precision is 'float32', got {precision!r}"
    refused = {
        name: value
        for name, value in options.items()
        if name not in _TUNING_CUDA_OPTIONS and (name, str(value)) != ("device_id", "0")
    }
    return f"these options are not supported: {refused}" if refused else None


def _by_name(
    providers: Providers | None, options: Sequence[Mapping[str, Any]] | None
) -> dict[str, Mapping[str, Any]]:
    entries: Sequence[Any] = [providers] if isinstance(providers, str) else providers or ()
    if options:
        if len(options) != len(entries) or not all(isinstance(entry, str) for entry in entries):
            raise InputError("provider_options must have one dict for each name in providers")
        entries = list(zip(entries, options))
    chosen: dict[str, Mapping[str, Any]] = {}
    for entry in entries:
        match entry:
            case str():
                chosen.setdefault(entry, {})
            case (str() as name, Mapping() as settings):
                chosen.setdefault(name, settings)
            case _:
                raise InputError(f"providers must hold names, or pairs of a name and a dict, got {entry!r}")
    return chosen
