"""Choosing the plan for a run: one that is loaded, else one from the cache, else a new one."""

from __future__ import annotations

import gc
import os
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from rushlight.compiler.explanation import explain
from rushlight.compiler.observation import TRACES_BEFORE_WARNING, Stats, current_observer
from rushlight.core import forks, loading
from rushlight.core.dtypes import Array, DType, get_default_dtype
from rushlight.core.errors import DeviceError, OutOfMemoryError, UnsupportedError
from rushlight.core.precision import Precision
from rushlight.kernels.gpu.target import GPU
from rushlight.kernels.target import host_target
from rushlight.onnx.inputs import Inputs
from rushlight.onnx.running.model_cache import ModelCache
from rushlight.onnx.running.pinned_files import SMALL, PinnedFiles
from rushlight.onnx.running.plans import LoadedPlan
from rushlight.runtime import threads
from rushlight.runtime.executable import Executable
from rushlight.runtime.shared_weights import SharedWeights

if TYPE_CHECKING:
    from rushlight.onnx.running.planning import Planner

# For one signature, and of signatures. The oldest go first.
_MOST_PLANS = 64


class Runner:
    """A compiled model, with NumPy arrays in and out. Many threads may run it at once."""

    def __init__(
        self, source: object, thread_count: int | None, *, strict: bool, precision: Precision
    ) -> None:
        self.stats = Stats()
        self._thread_count, self._strict, self._precision = thread_count, strict, precision
        self._target = host_target()
        self._planner: Planner | None = None
        #: Where to read the model again, for another program. None for a `ModelProto`, which may change.
        self._source: PinnedFiles | bytes | None = None
        #: A model that did not come from the disk may be secret, and so is kept from it.
        self._cache: ModelCache | None = None
        if isinstance(source, str | os.PathLike):
            self._source = PinnedFiles(source)
            self._cache = ModelCache(self._source, repr((self._target, strict, precision)))
        elif isinstance(source, bytes | bytearray | memoryview):
            self._source = bytes(source)  # This copies only what its owner could change.
        interface = self._cache.read_interface() if self._cache else None
        if interface is None:
            interface = self._load(source if self._source is None else self._source).interface
            if self._cache:
                self._cache.write_interface(interface)
        self.interface = interface
        self._inputs = Inputs(interface.required, interface.overridable)
        self._streams = [stream.copy() for stream in interface.streams]
        self._weights = SharedWeights(self._cache.key() if self._cache else "")
        #: Whether the file's weights stay once they are packed: they are few, or cannot be read again.
        size = self._source.size if isinstance(self._source, PinnedFiles) else len(self._source or b"")
        self._keeps_planner = size <= SMALL
        #: By signature, the newest first. Callers hold a list without the lock, so none is ever changed.
        self._plans: dict[str, list[LoadedPlan]] = {}
        #: The sizes first seen with each signature, by input and rank. None marks an axis that has changed.
        self._seen: dict[str, dict[tuple[int, int], list[int | None]]] = {}
        self._planning = forks.new_lock()
        self.on_gpu = self._may_fall_back = False

    def move(self, on_gpu: bool, may_fall_back: bool = False) -> None:
        """Choose the device of later runs, and whether the CPU takes over if the GPU fails."""
        with self._planning:
            if on_gpu != self.on_gpu:
                self._plans = {}
            self.on_gpu, self._may_fall_back = on_gpu, on_gpu and may_fall_back

    def run(self, feed: Mapping[str, Any]) -> list[Any]:
        signature, template, inputs = self._bind(feed)
        pool, may_fall_back = threads.pool(self._thread_count), self._may_fall_back
        known = self._plans.get(signature, [])
        try:
            for plan in known:
                if (outputs := plan.run(inputs, self._streams, pool)) is not None:
                    return outputs
            return self._run_another(signature, template, inputs, list(known), pool)
        except (DeviceError, OutOfMemoryError) as error:
            if not may_fall_back:
                raise
            warnings.warn(f"the session runs on the CPU from now on: {error}", RuntimeWarning, stacklevel=3)
        self.move(on_gpu=False)
        return self.run(feed)

    def compile(self, feed: Mapping[str, Any]) -> None:
        """Make a plan for these inputs, and do not run it."""
        signature, template, inputs = self._bind(feed)
        with self._planning:
            size_names = self._size_names(signature, template, inputs)
            self._add(signature, self._compile(signature, template, inputs, size_names))

    def _bind(self, feed: Mapping[str, Any]) -> tuple[str, dict[str, Any], list[Array]]:
        """What kind of input this is, where each array goes in it, and the arrays."""
        inputs: list[Array] = []

        def number(value: Any, dtype: DType) -> int:
            inputs.append(value if isinstance(value, np.ndarray) else value.detach().cpu()._data)
            return len(inputs) - 1

        template = self._inputs.bind((), feed, number)
        return f"{template} {get_default_dtype().name}", template, inputs

    def explain(self) -> list[str]:
        plans = [loaded.plan for plans in list(self._plans.values()) for loaded in plans]
        return [explain(plan.program, plan.hints) for plan in reversed(plans)]

    def _run_another(
        self,
        signature: str,
        template: dict[str, Any],
        inputs: list[Array],
        tried: list[LoadedPlan],
        pool: threads.Pool,
    ) -> list[Any]:
        while True:
            with self._planning:
                # Another thread may have added one meanwhile.
                plan = next((plan for plan in self._plans.get(signature, []) if plan not in tried), None)
                is_fetched = is_compiled = False
                if plan is None:
                    size_names = self._size_names(signature, template, inputs)
                    plan = self._fetch(signature, inputs, tried)
                    is_fetched, is_compiled = plan is not None, plan is None
                    plan = plan or self._compile(signature, template, inputs, size_names)
                    self._add(signature, plan)
            if (outputs := plan.run(inputs, self._streams, pool)) is not None:
                return outputs
            if is_compiled:
                raise UnsupportedError(
                    "a size that depends on data came out differently in compiled code and in the reference"
                )
            if is_fetched:
                self._retract(signature, plan)
            tried.append(plan)

    def _add(self, signature: str, plan: LoadedPlan) -> None:
        if not self._keeps_planner:
            self._planner = None
        self._plans[signature] = [plan, *self._plans.pop(signature, [])][:_MOST_PLANS]
        for stale in list(self._plans)[:-_MOST_PLANS]:
            del self._plans[stale]
            self._seen.pop(stale, None)
        self.stats.compilations += 1

    def _retract(self, signature: str, plan: LoadedPlan) -> None:
        """A plan from the cache was for other data, so a session with no cache would not have made it."""
        with self._planning:
            self._plans[signature] = [other for other in self._plans.get(signature, []) if other is not plan]
            self.stats.compilations -= 1

    def _fetch(self, signature: str, inputs: list[Array], tried: list[LoadedPlan]) -> LoadedPlan | None:
        if self._cache is None or self.on_gpu or current_observer().wants_artifacts:
            return None
        return self._cache.fetch(signature, inputs, {plan.slot for plan in tried}, self._weights)

    def _load(self, source: object) -> Planner:
        with loading.one_at_a_time:
            from rushlight.onnx.running.planning import Planner

        self._planner = Planner(source)
        return self._planner

    def _compile(
        self, signature: str, template: dict[str, Any], inputs: list[Array], size_names: list[dict[int, str]]
    ) -> LoadedPlan:
        self._warn_if_restless(signature, inputs)
        plan, sources, needs_planner = (self._planner or self._load(self._source)).draft(
            template,
            inputs,
            size_names,
            self._streams,
            GPU if self.on_gpu else self._target,
            strict=self._strict,
            precision=self._precision,
        )
        self._keeps_planner |= needs_planner
        if not self._keeps_planner:
            # With nothing else to hold them, the file's weights go one by one as they are packed.
            self._planner = None
            gc.collect()
        if self.on_gpu:
            with loading.one_at_a_time:
                from rushlight.onnx.running.gpu_plans import GpuPlan

            return GpuPlan(plan, sources)
        executable = Executable(plan.program)
        packed = list(executable.contents(executable.prepare(sources.pop(0) for _ in range(len(sources)))))
        shared = iter(self._weights.share([array for array in packed if array.dtype != object]))
        weights = [array if array.dtype == object else next(shared) for array in packed]
        plan = plan._replace(program=replace(plan.program, preparation=()))  # It may hold constants.
        loaded = LoadedPlan(plan, Executable(plan.program), weights)
        if self._cache and not needs_planner:
            loaded.slot = self._cache.store(signature, loaded, self._weights)
        return loaded

    def _size_names(
        self, signature: str, template: dict[str, Any], inputs: list[Array]
    ) -> list[dict[int, str]]:
        """For each input, the symbolic axes: those that the file names, and those seen to change."""
        names: list[dict[int, str]] = [{} for _ in inputs]
        for name, axes in self._inputs.size_names().items():
            if axes:
                names[template[name]] = axes
        seen = self._seen.setdefault(signature, {})
        for number, array in enumerate(inputs):
            first = seen.setdefault((number, array.ndim), list(array.shape))
            for axis, size in enumerate(array.shape):
                if first[axis] != size:
                    first[axis] = None
                    names[number].setdefault(axis, f"input{number}_size{axis}")
        return names

    def _warn_if_restless(self, signature: str, inputs: list[Array]) -> None:
        if self.stats.compilations + 1 != TRACES_BEFORE_WARNING:
            return
        if plans := self._plans.get(signature):
            guards = ", ".join(map(str, plans[0].plan.program.guards)) or "fixed sizes"
            reason = f"the sizes {[x.shape for x in inputs]} or the data do not fit its guards ({guards})"
        else:
            reason = "a sequence has a new length, or other inputs are given"
        message = f"the model keeps being compiled again, this time because {reason}"
        warnings.warn(message, RuntimeWarning, stacklevel=6)
