"""Running the step as one native call.

Batch, length and capacity are symbolic and the settings are inputs, so one program reads prompts, decodes and
checks drafts. The disk cache holds it without its weights, under the network's structure.
"""

from __future__ import annotations

import time
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from rushlight.compiler.explanation import explain
from rushlight.compiler.observation import current_observer
from rushlight.core import loading
from rushlight.core.devices import CPU
from rushlight.core.dtypes import Array, get_default_dtype
from rushlight.core.errors import DeviceError, UnsupportedError
from rushlight.core.expressions import Symbol
from rushlight.kernels.target import host_target
from rushlight.llm.snapshots import Snapshot
from rushlight.llm.steps import step
from rushlight.llm.storage import Storage
from rushlight.runtime import cache, threads
from rushlight.runtime.driver import binder
from rushlight.runtime.executable import Executable, Prepared
from rushlight.runtime.families import DECLINED, ProgramFamily
from rushlight.runtime.packed_weights import PackedWeight, WeightStore
from rushlight.runtime.program import Program
from rushlight.saving.mapping import release_pages
from rushlight.tensors.grad_mode import no_grad
from rushlight.tensors.state import autocasting
from rushlight.tensors.tensor import Tensor, wrap
from rushlight.tensors.versions import apart

#: The first three of `step`'s tensors, as a list for each row: the ids, the places and the seeds.
StepInputs = Sequence[Sequence[Sequence[int]]]

# Longer steps seldom repeat, and their logits can be large.
_MOST_REPEATED_LENGTH = 8


class StepPlan(NamedTuple):
    """A step's program, as plain data."""

    program: Program
    #: Each of its weights: a number among the snapshot's tensors, or an array that the trace made.
    weights: tuple[int | Array, ...]
    hints: dict[Symbol, int]


class _LoadedStep:
    def __init__(self, plan: StepPlan, slot: int | None) -> None:
        #: The slot is where the disk cache has it, if it does.
        self.plan, self.slot, self.executable = plan, slot, Executable(plan.program)

    def run(self, bound: BoundStep, shape: tuple[int, ...], inputs: StepInputs) -> Any:
        if (call := bound.calls.get((self, shape))) is None:
            arrays = bound.arrays_for(inputs)
            if (sizes := self.executable.bind(tuple(array.shape for array in arrays))) is None:
                return DECLINED
            run = self.executable.repeatable(bound.stepper.prepared(self), sizes, arrays, threads.pool())
            if shape[0] > _MOST_REPEATED_LENGTH:
                bound.calls.clear()
            call = bound.calls[self, shape] = run, *arrays[:3]
        run, ids, places, seeds = call
        ids[:], places[:], seeds[:] = inputs
        start = time.perf_counter()
        outputs = run()
        bound.seconds = time.perf_counter() - start
        return outputs or DECLINED


def _source(tensor: Tensor) -> Array:
    """Return a tensor's array for packing. If it is mapped from a file, its pages go once it is packed."""
    view = apart(tensor._data)
    weakref.finalize(view, release_pages, tensor).atexit = False
    return view


class Stepper:
    """The step for one state of a network's weights. Many threads may use it at once."""

    def __init__(self, snapshot: Snapshot, earlier: Stepper | None) -> None:
        """It takes over the programs of an `earlier` one whose network differed only in its values."""
        if devices := {str(tensor.device) for tensor in snapshot.tensors} - {"cpu"}:
            raise DeviceError(f"generation runs on the CPU, but the model has weights on {min(devices)}")
        self.snapshot = snapshot
        self.plans: ProgramFamily[_LoadedStep] = ProgramFamily()
        #: Whether the network's Python has to run in each step. That is quicker eagerly than under `compile`.
        self.is_eager = snapshot.has_users_code
        if earlier is not None and earlier.snapshot.matches(snapshot, in_values=False):
            self.plans = earlier.plans
        #: The cache of the last generation, until another takes it.
        self.idle: list[Storage] = []
        self._store, self._packed = WeightStore(), dict[_LoadedStep, tuple[Prepared, list[PackedWeight]]]()

    def prepared(self, loaded: _LoadedStep) -> Prepared:
        """Return a plan's weights, of which all plans share one packed copy."""
        with self._store.lock:
            if loaded not in self._packed:
                current_observer().step("Packing the weights")
                weights, tensors = loaded.plan.weights, self.snapshot.tensors
                names = [str(x) if isinstance(x, int) else f"array {id(x)}" for x in weights]
                sources = (_source(tensors[x]) if isinstance(x, int) else x for x in weights)
                packed = self._store.pack(loaded.plan.program, sources, names)
                self._packed[loaded] = loaded.executable.prepare([weight.array for weight in packed]), packed
                for tensor in tensors:  # An embedding that is tied to the head stays in use, but sparsely.
                    release_pages(tensor)
            return self._packed[loaded][0]

    def explain(self) -> list[str]:
        return [explain(loaded.plan.program, loaded.plan.hints) for loaded in self.plans]

    def candidates(self, model: Any, inputs: list[Array]) -> Iterator[_LoadedStep]:
        """Yield the plans that the disk cache has for inputs of these shapes, and then compile others."""
        snapshot, shapes, key = self.snapshot, tuple(array.shape for array in inputs), None
        if snapshot.is_portable and not current_observer().wants_artifacts:
            key = cache.key_for(
                "step", repr(host_target()), get_default_dtype().name, repr(snapshot.structure)
            )
            held = {loaded.slot for loaded in self.plans}
            for plan, _, slot in self.plans.fetch(key, held, lambda x: bool(binder(x.program)(shapes))):
                yield _LoadedStep(plan, slot)
        with loading.one_at_a_time:
            from rushlight.llm.planning import plan_step

        for is_general in (False,) if self.plans[None] else (True, False):
            if not snapshot.matches(Snapshot(model), in_values=True):
                raise UnsupportedError("the model was changed during this generation: start another")
            if (plan := plan_step(model, snapshot, inputs, is_general=is_general)) is None:
                self.is_eager = True
                return
            stored = self.plans.store_weights(plan, []) if key else None
            yield _LoadedStep(plan, self.plans.store(key, plan, stored))


class BoundStep:
    """A step with its settings and some rows of a cache, whose addresses are looked up only once."""

    def __init__(self, model: Any, stepper: Stepper, arrays: Sequence[Array]) -> None:
        self._model, self.stepper, self._arrays = model, stepper, arrays
        #: For each plan, length and count of kept positions: its call, and the arrays that take the inputs.
        self.calls: dict[Any, Any] = {}
        #: How long the last step ran.
        self.seconds = 0.0

    def __call__(self, *inputs: Any) -> list[Array]:
        """Return the tokens and the logits, until the next call. The inputs are `StepInputs`."""
        stepper = self.stepper
        if not stepper.is_eager:
            arguments = self, (len(inputs[0][0]), len(inputs[2][0])), inputs
            outputs = stepper.plans.run(
                None, arguments, lambda: stepper.candidates(self._model, self.arrays_for(inputs))
            )
            if outputs is not DECLINED:
                return outputs
        start = time.perf_counter()
        with no_grad(), autocasting(()):
            results = step(self._model, [wrap(array, CPU) for array in self.arrays_for(inputs)])
        self.seconds = time.perf_counter() - start
        return [tensor._data for tensor in results]

    def arrays_for(self, inputs: StepInputs) -> list[Array]:
        return [*(np.array(rows, np.int64) for rows in inputs), *self._arrays]
