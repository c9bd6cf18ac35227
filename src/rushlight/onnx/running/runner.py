"""Choosing the plan for a run: one that is loaded, else one from the cache, else a new one."""

from __future__ import annotations

import functools
import gc
import operator
import os
from collections import OrderedDict
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from rushlight.compiler.observation import current_observer
from rushlight.core import loading
from rushlight.core.background import in_background
from rushlight.core.collector import collector_paused
from rushlight.core.dtypes import Array, DType, get_default_dtype
from rushlight.core.errors import DeviceError, OutOfMemoryError, UnsupportedError
from rushlight.core.precision import Precision
from rushlight.kernels.target import host_target
from rushlight.onnx.environment import warn
from rushlight.onnx.free_dimensions import Overrides, overridden
from rushlight.onnx.inputs import Inputs, holds_only_text
from rushlight.onnx.running.model_cache import ModelCache
from rushlight.onnx.running.pinned_files import SMALL, PinnedFiles
from rushlight.onnx.running.plans import Delivery, LoadedPlan, Settings
from rushlight.runtime import threads
from rushlight.runtime.driver import REMEMBERED_SHAPES
from rushlight.runtime.families import COMPILATIONS_BEFORE_WARNING, DECLINED, ProgramFamily
from rushlight.runtime.packed_weights import names_by_content

if TYPE_CHECKING:
    from rushlight.onnx.running.planning import Draft, Planner

_NONE: Mapping[int, Any] = MappingProxyType({})
_layout_of = operator.attrgetter("__class__", "dtype", "shape")


class Runner:
    """A compiled model, with NumPy arrays in and out. Many threads may run it at once."""

    def __init__(
        self,
        source: object,
        thread_count: int | None,
        *,
        strict: bool,
        precision: Precision,
        overrides: Overrides | None = None,
        log_severity: int = -1,
    ) -> None:
        self._warn = functools.partial(warn, category=RuntimeWarning, severity=log_severity)
        self._plans = ProgramFamily[LoadedPlan]()
        self.stats = self._plans.stats
        self._thread_count, self._settings = thread_count, Settings(host_target(), strict, precision)
        self._planner: Planner | None = None
        #: Where to read the model again, for another program. None for a `ModelProto`, which may change.
        self._source: PinnedFiles | bytes | None = None
        #: A model that did not come from the disk may be secret, and so is kept from it.
        self._cache: ModelCache | None = None
        if isinstance(source, str | os.PathLike):
            self._source = PinnedFiles(source)
            self._cache = ModelCache(self._source)
        elif isinstance(source, bytes | bytearray | memoryview):
            self._source = bytes(source)  # This copies only what its owner could change.
        interface = self._cache.read_interface() if self._cache else None
        if interface is None:
            interface = self._load(source if self._source is None else self._source).interface
            if self._cache:
                self._cache.write_interface(interface)
        #: What sets this session's plans apart from others of the same model and settings.
        self._fixed_inputs = ""
        if overrides is not None and any(overrides):
            interface = overridden(interface, source, overrides)
            self._fixed_inputs = repr([value.shape for value in interface.required])
        self.interface = interface
        self.inputs = Inputs(interface.required, interface.overridable)
        #: By the names and layouts of arrays that have passed the checks as they are, what `_check` found,
        #: and which of them hold objects. Those may be anything, next time.
        self._checked = OrderedDict[tuple[Any, ...], tuple[str, dict[str, Any], list[str]]]()
        #: The positions of the outputs that no run has wanted. None before the first run.
        self._omitted: tuple[int, ...] | None = None
        self._streams = [stream.copy() for stream in interface.streams]
        #: Whether the file's weights stay once they are packed: they are few, or cannot be read again.
        size = self._source.size if isinstance(self._source, PinnedFiles) else len(self._source or b"")
        self._keeps_planner = size <= SMALL
        self.on_gpu = self._may_fall_back = False

    @property
    def has_external_data(self) -> bool:
        return isinstance(self._source, PinnedFiles) and bool(self._source.external_digests)

    def move(self, on_gpu: bool, may_fall_back: bool = False) -> None:
        """Choose the device of later runs, and whether the CPU takes over if the GPU fails."""
        with self._plans.lock:
            if on_gpu != self.on_gpu:
                self._plans.clear()
            self.on_gpu, self._may_fall_back = on_gpu, on_gpu and may_fall_back

    def run(
        self,
        feed: Mapping[str, Any],
        destinations: Mapping[int, Array] = _NONE,
        updates: Mapping[int, str] = _NONE,
        *,
        wanted: Collection[int] | None = None,
    ) -> list[Any]:
        """Return the outputs. Where it can, a run stores one in memory that is offered for its position.

        `destinations` are dense arrays that overlap nothing. `updates` name dense inputs to overwrite.
        With `wanted`, the outputs at other positions may be None.
        """
        signature, template, inputs = self._bind(feed)
        if self.on_gpu:
            destinations = updates = _NONE
        omitted = () if self._omitted == () else self._omit(wanted)
        if updates or omitted:
            signature += f" {updates or ''} {omitted}"
        arguments = inputs, self._streams, threads.pool(self._thread_count), destinations
        may_fall_back = self._may_fall_back
        try:
            outputs = self._plans.run(
                signature,
                arguments,
                lambda: self._make(signature, template, inputs, Delivery(updates, omitted)),
            )
        except (DeviceError, OutOfMemoryError) as error:
            if not may_fall_back:
                raise
            self._warn(f"the session runs on the CPU from now on: {error}", stacklevel=3)
        else:
            if outputs is not DECLINED:
                for position in updates:
                    outputs[position] = feed[updates[position]]
                return outputs
            raise UnsupportedError(
                "a size that depends on data came out differently in compiled code and in the reference"
            )
        self.move(on_gpu=False)
        return self.run(feed, wanted=wanted)

    def _omit(self, wanted: Collection[int] | None) -> tuple[int, ...]:
        """Return the outputs that the first run did not want. Once any is wanted, all are computed for good.

        So asking for each in turn compiles twice, and not once for each.
        """
        if wanted is None:
            omitted: tuple[int, ...] = ()
        elif (known := self._omitted) is None:
            omitted = tuple(sorted(set(range(len(self.interface.outputs))).difference(wanted)))
        else:
            omitted = known if set(known).isdisjoint(wanted) else ()
        self._omitted = omitted
        return omitted

    def explain(self) -> list[str]:
        return [loaded.plan.explain() for loaded in self._plans]

    def explain_unrun(self, feed: Mapping[str, Any]) -> str:
        """Compile a plan for these inputs and explain it. Nothing is loaded, so this needs no GPU."""
        signature, template, inputs = self._bind(feed)
        with self._plans.lock:
            size_names = self._size_names(signature, template, inputs)
            return self._draft(template, inputs, size_names, Delivery()).plan.explain()

    def _bind(self, feed: Mapping[str, Any]) -> tuple[str, dict[str, Any], list[Array]]:
        """Return the signature of these inputs, where each array goes in them, and the arrays."""
        try:
            layouts = (get_default_dtype(), *feed, *map(_layout_of, feed.values()))
            known = self._checked.get(layouts)
        except (AttributeError, TypeError):  # Not all are arrays.
            return self._check(feed)
        if known is not None:
            signature, template, texts = known
            if not texts or all(map(holds_only_text, map(feed.__getitem__, texts))):
                return signature, template, [feed[name] for name in template]
        signature, template, inputs = self._check(feed)
        if len(feed) == len(template) == len(inputs) and all(
            type(number) is int and inputs[number] is feed.get(name) for name, number in template.items()
        ):
            if len(self._checked) >= REMEMBERED_SHAPES:
                self._checked.popitem(last=False)
            self._checked[layouts] = signature, template, [x for x in template if feed[x].dtype == object]
        return signature, template, inputs

    def _check(self, feed: Mapping[str, Any]) -> tuple[str, dict[str, Any], list[Array]]:
        inputs: list[Array] = []

        def number(value: Any, dtype: DType) -> int:
            inputs.append(value if isinstance(value, np.ndarray) else value.detach().cpu()._data)
            return len(inputs) - 1

        template = self.inputs.bind((), feed, number)
        return f"{template} {get_default_dtype().name}", template, inputs

    def _make(
        self, signature: str, template: dict[str, Any], inputs: list[Array], delivery: Delivery
    ) -> Iterator[LoadedPlan]:
        """Yield the plans that the disk cache has for inputs of these shapes, and then compile one."""
        plans, size_names = self._plans, self._size_names(signature, template, inputs)
        if (key := self._key(signature)) and not current_observer().wants_artifacts:
            held = {loaded.slot for loaded in plans[signature]}
            for plan, weights, slot in plans.fetch(key, held, lambda plan: plan.bind(inputs) is not None):
                if not self._keeps_planner:
                    self._planner = None
                yield LoadedPlan(plan._replace(hints=plan.hints | plan.bind(inputs)), weights, slot)
        self._warn_if_restless(signature, inputs)
        with collector_paused(), ExitStack() as generating:
            plan, sources, needs_planner = self._draft(template, inputs, size_names, delivery, generating)
            names = names_by_content(sources)
            weights = plans.weights.pack(plan.program, (sources.pop(0) for _ in names), names)
            plan = plan._replace(program=replace(plan.program, preparation=()))  # It may hold constants.
            key = None if needs_planner else self._key(signature)
            stored = plans.store_weights(plan, weights) if key else None
        yield LoadedPlan(plan, weights, plans.store(key, plan, stored))

    def _key(self, signature: str) -> str | None:
        """Return the disk cache's key for this signature's plans. For the GPU, it holds only machine code."""
        if self._cache is None or self.on_gpu:
            return None
        return self._cache.key(repr(self._settings), self._fixed_inputs, signature)

    @collector_paused()
    def _load(self, source: object) -> Planner:
        with loading.one_at_a_time:
            from rushlight.onnx.reader import read_model

        # Reading a large file needs little of the GIL, and the first import of the compiler takes as long.
        is_large = isinstance(source, PinnedFiles) and source.size > SMALL
        model = in_background(lambda: read_model(source, may_borrow=True), when=is_large)
        with loading.one_at_a_time:
            from rushlight.onnx.running.planning import Planner

        self._planner = Planner(model())
        return self._planner

    def _draft(
        self,
        template: dict[str, Any],
        inputs: list[Array],
        size_names: list[dict[int, str]],
        delivery: Delivery,
        finish_in: ExitStack | None = None,
    ) -> Draft:
        planner = self._planner or self._load(self._source)
        draft = planner.draft(
            template,
            inputs,
            size_names,
            self._streams,
            self._settings,
            on_gpu=self.on_gpu,
            delivery=delivery,
            finish_in=finish_in,
        )
        del planner
        self._keeps_planner |= draft.needs_planner
        if not self._keeps_planner:
            # With nothing else to hold them, the file's weights go one by one as they are packed.
            self._planner = None
            gc.collect()
        return draft

    def _size_names(
        self, signature: str, template: dict[str, Any], inputs: list[Array]
    ) -> list[dict[int, str]]:
        """Return each input's symbolic axes: those that the file names, and those seen to change."""
        names: list[dict[int, str]] = [{} for _ in inputs]
        for name, axes in self.inputs.size_names().items():
            if axes:
                names[template[name]] = axes
        # The history has the sizes first seen, by input and rank. None marks an axis that has changed.
        row = self._plans.row(signature)
        seen = row.history = row.history or {}
        for number, array in enumerate(inputs):
            first = seen.setdefault((number, array.ndim), list(array.shape))
            for axis, size in enumerate(array.shape):
                if first[axis] != size:
                    first[axis] = None
                    names[number].setdefault(axis, f"input{number}_size{axis}")
        return names

    def _warn_if_restless(self, signature: str, inputs: list[Array]) -> None:
        if self.stats.compilations + 1 != COMPILATIONS_BEFORE_WARNING:
            return
        if plans := self._plans[signature]:
            guards = ", ".join(map(str, plans[0].plan.program.guards)) or "fixed sizes"
            reason = f"the sizes {[x.shape for x in inputs]} or the data do not fit its guards ({guards})"
        else:
            reason = "a sequence has a new length, or other inputs are given"
        message = f"the model keeps being compiled again, this time because {reason}"
        self._warn(message, stacklevel=7)
