"""ONNX Runtime's options. Those that only tune how it works are accepted, and have no effect."""

from __future__ import annotations

import enum
import operator
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NoReturn

from rushlight.core.errors import ArgumentError, TerminatedError, UnsupportedError
from rushlight.onnx.environment import warn
from rushlight.runtime.cancellation import Cancellation

FORBIDS_CPU = "session.disable_cpu_ep_fallback"
# How the entries begin that bear on speed and memory, or permit a shortcut that need not be taken.
_TUNING_ENTRIES = (
    "disable_synchronize_execution_providers",
    "gpu_graph_id",
    "memory.",
    "mlas.",
    "optimization.",
    "session.allow_released_opsets_only",
    "session.disable_",
    "session.dynamic_block_base",
    "session.enable_dq_matmulnbits_fusion",
    "session.enable_quant_qdq_cleanup",
    "session.external_data_loader.",
    "session.force_spinning_stop",
    "session.graph_optimizations_loop_level",
    "session.inter_op.",
    "session.intra_op.",
    "session.intra_op_thread_affinities",
    "session.load_model_format",
    "session.prepack.",
    "session.qdq",
    "session.set_denormal_as_zero",
    "session.strict_shape_type_inference",
    "session.use_",
    "session.x64quantprecision",
)


class GraphOptimizationLevel(enum.IntEnum):
    """How much ONNX Runtime rewrites a graph. Rushlight's compiler does the same at every level."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    """Whether ONNX Runtime runs several nodes at once. Rushlight gives all threads to one kernel."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    """How ONNX Runtime orders nodes. Rushlight's compiler chooses its own order."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(kw_only=True, slots=True)
class _Options:
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def _add_entry(self, key: str, value: str) -> None:
        if not key.startswith(_TUNING_ENTRIES):
            warn(
                f"the entry {key!r} has no effect in Rushlight",
                severity=self.log_severity_level,
                stacklevel=3,
            )
        self._entries[key] = value

    def _entry(self, key: str) -> str:
        if key not in self._entries:
            raise ArgumentError(f"{type(self).__name__} has no entry {key!r}")
        return self._entries[key]


def _refuse(what: str) -> NoReturn:
    raise UnsupportedError(f"SessionOptions does not support {what}")


def _checked_size(size: int) -> int:
    if operator.index(size) < 0:
        raise ArgumentError(f"a dimension's size must not be negative, got {size}")
    return operator.index(size)


@dataclass(kw_only=True, slots=True)
class SessionOptions(_Options):
    """Options of an `InferenceSession`. `intra_op_num_threads` sets its threads; 0 follows `set_num_threads`.

    `optimized_model_filepath` gets the model as it is, since Rushlight optimises only while it compiles.
    Profiling is refused. The others tune ONNX Runtime's optimiser and allocator, and have no effect here.
    """

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    _named_sizes: dict[str, int] = field(default_factory=dict, init=False, repr=False)
    _denoted_sizes: dict[str, int] = field(default_factory=dict, init=False, repr=False)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "enable_profiling" and value:
            _refuse("enable_profiling: use `rushlight bench MODEL --profile`")
        object.__setattr__(self, name, value)

    def add_free_dimension_override_by_name(self, name: str, size: int, /) -> None:
        """Fix the size of the dimensions that have this name. The model is compiled for just that size."""
        self._named_sizes[name] = _checked_size(size)

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int, /) -> None:
        """Fix the size of the dimensions that have this denotation, such as "DATA_BATCH"."""
        self._denoted_sizes[denotation.lower()] = _checked_size(size)

    def register_custom_ops_library(self, path: str, /) -> NoReturn:
        """Refuse a library of operators, which only ONNX Runtime can load."""
        _refuse(f"libraries of custom operators, such as {path}")

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Set an entry. One that does more in ONNX Runtime than tune it gives a warning."""
        self._add_entry(key, value)

    def get_session_config_entry(self, key: str) -> str:
        """The value that an entry was given."""
        return self._entry(key)


@dataclass(kw_only=True, slots=True)
class RunOptions(_Options):
    """Options of a run, of which only `terminate` has an effect here.

    Setting it, from any thread, ends every run that has these options with a `TerminatedError`.
    """

    _runs: set[Cancellation] = field(default_factory=set, init=False, repr=False, compare=False)
    terminate: bool = False
    only_execute_path_to_fetches: bool = False

    def __setattr__(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)
        if name == "terminate" and value:
            for run in list(getattr(self, "_runs", ())):  # A copy has its fields set in any order.
                run.request()

    @contextmanager
    def _in_force(self) -> Iterator[None]:
        self._runs.add(run := Cancellation())
        try:
            if self.terminate:
                raise TerminatedError("the run was not started, since RunOptions.terminate is set")
            with run.active():
                yield
        finally:
            self._runs.discard(run)

    def add_run_config_entry(self, key: str, value: str) -> None:
        """Set an entry that only tunes ONNX Runtime, such as "memory.enable_memory_arena_shrinkage"."""
        self._add_entry(key, value)

    def get_run_config_entry(self, key: str) -> str:
        """The value that an entry was given."""
        return self._entry(key)
