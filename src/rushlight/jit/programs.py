"""The programs of one function: finding the one for a recording, and running it on real arrays."""

from __future__ import annotations

import weakref
from collections.abc import Collection, Hashable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from rushlight import primitives
from rushlight.compiler import building
from rushlight.compiler.observation import Stats
from rushlight.compiler.pipeline import compile_graph
from rushlight.core import forks, gpu, loading
from rushlight.core.devices import CUDA, Device
from rushlight.core.dtypes import Array
from rushlight.core.errors import RushlightError
from rushlight.core.expressions import Symbol
from rushlight.core.graph import Graph, SecretOrigin
from rushlight.core.precision import Precision
from rushlight.core.streams import borrowed
from rushlight.functions.randomness.generator import is_stream
from rushlight.jit.following import Memo, Segment
from rushlight.jit.packed_weights import PackedWeights, WeightPool
from rushlight.kernels.gpu.target import GPU
from rushlight.kernels.target import Target, host_target
from rushlight.runtime import cache, threads
from rushlight.runtime.executable import Executable
from rushlight.runtime.memory import dense
from rushlight.tensors.captures import Memory
from rushlight.tensors.size_tensors import constant
from rushlight.tensors.tensor import Tensor
from rushlight.tensors.tracing import resolved
from rushlight.tensors.versions import Version

# Past this many, a family goes unless this call or the last has used it.
_MOST_FAMILIES = 64
# How many models with the same code one program keeps packed.
_MOST_MODELS = 64
# Past this many nodes that no program needs, all are forgotten.
_MOST_OBJECTS = 1 << 21


def _for_gpu() -> tuple[Any, Target]:
    with loading.one_at_a_time:
        from rushlight.runtime.gpu.executable import GpuExecutable

    return GpuExecutable, GPU


class Program:
    """A compiled segment. Its inputs are the memories and numbers that change. It packs other memories."""

    def __init__(self, executable: Executable, segment: Segment, inputs: Sequence[int]) -> None:
        self.executable = executable
        #: The values of the symbols when it was made, for `explain`.
        self.hints = dict(segment.environment.hints)
        self.inputs = inputs
        #: The place among the inputs of each memory that it overwrites, and that memory's number.
        places = {number: place for place, number in enumerate(inputs)}
        self.written = [(places[number], number) for number, _ in segment.writes]
        #: Those of them that have the shape of a generator's state.
        self.possible_streams = [
            (place, n) for place, n in self.written if segment.placeholders[n].shape == (2,)
        ]
        self.uses_gpu = segment.uses_gpu
        self.writes_on_host = any(x.primitive is primitives.assign for x in executable.program.operations)
        self._packed: dict[Hashable, PackedWeights] = {}

    def packed(self, memories: Sequence[Memory], pool: WeightPool) -> PackedWeights:
        """Return this program's packed weights for these memories, which are one model's."""
        key = tuple([(id(memory.array), id(memory.version)) for memory in memories])
        if key not in self._packed:
            self._packed = {key: old for key, old in self._packed.items() if old.is_in_use()}
            for stale in list(self._packed)[:-_MOST_MODELS]:
                del self._packed[stale]
            self._packed[key] = PackedWeights(self.executable, memories, pool)
        return self._packed[key]


class Launch:
    """A program with the weights and the numbers of one recording. Many threads may run it at once."""

    def __init__(
        self, program: Program, weights: PackedWeights, numbers: list[Array], streams: list[int]
    ) -> None:
        self.program, self.weights = program, weights
        self._numbers = numbers
        #: The places among the inputs of the states of generators.
        self._streams = streams

    def run(
        self, arrays: Sequence[Any], versions: Sequence[Version], bindings: Mapping[Symbol, int]
    ) -> list[Any] | None:
        """Return the outputs, or None if a guard on data failed. The first two go by the memory's number."""
        program = self.program
        inputs = [arrays[number] for number in program.inputs]
        inputs += self._numbers
        if not program.written:
            return self._execute(inputs, bindings)
        for _, number in program.written:
            if versions[number].keepers is not None:
                versions[number].before_write()
        if not self._streams:
            return self._update(inputs, versions, bindings)
        with ExitStack() as loans:
            for place in self._streams:
                inputs[place] = loans.enter_context(borrowed(inputs[place]))
            return self._update(inputs, versions, bindings)

    def _update(self, inputs: list[Any], versions: Sequence[Version], bindings: Any) -> list[Any] | None:
        """`_execute`, for a program that overwrites some of its inputs."""
        program = self.program
        # A program for the GPU writes to any layout.
        written = () if program.uses_gpu else program.written
        awkward = [(place, inputs[place]) for place, _ in written if not inputs[place].flags.carray]
        for place, array in awkward:
            inputs[place] = dense(array)
        try:
            if (outputs := self._execute(inputs, bindings)) is None:
                return None
            for place, array in awkward:
                np.copyto(array, inputs[place])
        except BaseException as error:
            if isinstance(error, RushlightError) and error.is_clean:
                if not program.writes_on_host:
                    raise
                error.is_clean = False
            self._count_writes(versions)  # So that no program goes on with weights packed before.
            if len(program.written) > len(self._streams):
                error.add_note("The compiled function was cut short: its updates in place may be half done.")
            raise
        self._count_writes(versions)
        return outputs

    def _count_writes(self, versions: Sequence[Version]) -> None:
        for _, number in self.program.written:
            versions[number].count += 1

    def _execute(self, inputs: list[Any], bindings: Any) -> list[Any] | None:
        return self.program.executable.run(self.weights.current(), bindings, inputs, threads.pool())


def on_devices(outputs: list[Any], devices: Sequence[Device], uses_gpu: bool) -> list[Any]:
    """A program runs on one device, so what is to be on the CPU comes back from the GPU."""
    if not uses_gpu:
        return outputs
    return [array if device is CUDA else gpu.download(array) for array, device in zip(outputs, devices)]


class _Family:
    """The programs for one computation. They differ in which of its values they take for fixed."""

    def __init__(self, segment: Segment) -> None:
        graph = Graph([], [], list(dict.fromkeys(segment.nodes)), [])
        self._ends = [*segment.outputs, *(value for _, value in segment.writes)]
        self._nodes = graph.with_outputs(self._ends).nodes
        read = {*self._ends, *(operand for node in self._nodes for operand in node.operands)}
        read.update(segment.placeholders[number] for number, _ in segment.writes)
        self._nodes = [node for node in self._nodes if node.primitive is not primitives.placeholder]
        self._memories = [number for number, node in enumerate(segment.placeholders) if node in read]
        #: The constants that have had one value so far, and those that have become inputs.
        self._fixed = {number: value for number, (node, value) in enumerate(segment.numbers) if node in read}
        self.changing: tuple[int, ...] = ()
        #: For each memory that may be packed, a weak reference to its last version, or None once it changed.
        self._last: dict[int, Any] = {}
        self.programs: dict[Hashable, Program] = {}
        self.last_call = 0

    def notice_numbers(self, numbers: Sequence[tuple[Any, Array]]) -> None:
        changed = [
            number
            for number, old in self._fixed.items()
            if (new := numbers[number][1]) is not old and new.tobytes() != old.tobytes()
        ]
        if changed:
            self._fixed = {number: old for number, old in self._fixed.items() if number not in changed}
            self.changing = tuple(sorted({*self.changing, *changed}))

    def weights(self, memories: Sequence[Memory], steady: Collection[int]) -> tuple[int, ...]:
        """Return the memories to pack. One that was another tensor last time is an input from now on."""
        last = self._last
        if not steady:
            return ()
        steady = [n for n in self._memories if n in steady and last.get(n, True)]
        last.update((n, weakref.ref(memories[n].version)) for n in steady if n not in last)
        others = [n for n in steady if last[n]() is not memories[n].version]
        # Other parameters mean another model with the same code, whose buffers are others too.
        is_other_model = any(type(memories[number].tensor) is not Tensor for number in others)
        for number in others:
            last[number] = weakref.ref(memories[number].version) if is_other_model else None
        return tuple([number for number in steady if last[number] is not None] if others else steady)

    def graph(self, segment: Segment, weights: Sequence[int]) -> tuple[Graph, list[int]]:
        """Return the graph with its fixed numbers written in, and the memories that are its inputs."""
        given, packed = segment.placeholders, set(weights)
        inputs = [number for number in self._memories if number not in packed]
        count = len(segment.outputs)
        assignments = [
            building.derive(primitives.assign, [given[number], value], given[number].shape)
            for number, value in segment.writes
        ]
        graph = Graph(
            [*(given[n] for n in inputs), *(segment.numbers[n][0] for n in self.changing)],
            [given[number] for number in weights],
            [*self._nodes, *assignments],
            self._ends[:count],
            list(segment.guards_on_data()),
        )
        constants = {segment.numbers[n][0]: constant(value, None) for n, value in self._fixed.items()}
        return resolved(graph.substitute(constants), segment.environment), inputs


class Programs:
    """All that one function has compiled."""

    def __init__(self, *, strict: bool = False, precision: Precision = "float32") -> None:
        self.memo = Memo()
        self.precision = precision
        self.stats = Stats()
        #: Whether a backward pass has come for a call that did not expect one.
        self.has_met_backward = False
        #: How often the function's Python has run.
        self.calls = 0
        self._strict, self._is_secret = strict, False
        self._target = host_target()
        self._families: dict[Hashable, _Family] = {}
        self._pool = WeightPool(packs_loans=precision != "float32")
        self._lock = forks.new_lock()

    def all(self) -> list[Program]:
        return [program for family in list(self._families.values()) for program in family.programs.values()]

    def launch_for(self, segment: Segment, memories: Sequence[Memory], steady: Collection[int]) -> Launch:
        """Find or compile the segment's program. It may pack the memories with the `steady` numbers."""
        key = segment.key()
        with self._lock:  # No run holds it, since one may be long.
            family = self._families.pop(key, None) or self._new_family(segment)
            self._families[key], family.last_call = family, self.calls
            family.notice_numbers(segment.numbers)
            weights = family.weights(memories, steady)
            program = family.programs.get((weights, family.changing))
            if program is None:
                program = self._compile(family, segment, weights)
            packed = program.packed([memories[number] for number in weights], self._pool)
            numbers = [segment.numbers[number][1] for number in family.changing]
        streams = [place for place, number in program.possible_streams if is_stream(memories[number].tensor)]
        return Launch(program, packed, numbers, streams)

    def _new_family(self, segment: Segment) -> _Family:
        if len(self.memo.objects) > _MOST_OBJECTS:
            self.memo, self._families = Memo(), {}
        while len(self._families) >= _MOST_FAMILIES:
            key, oldest = next(iter(self._families.items()))
            if oldest.last_call >= self.calls - 1:
                break
            del self._families[key]
        return _Family(segment)

    def _compile(self, family: _Family, segment: Segment, weights: tuple[int, ...]) -> Program:
        graph, inputs = family.graph(segment, weights)
        kind, target = _for_gpu() if segment.uses_gpu else (Executable, self._target)
        # A backward pass has a secret model's scalars too, though its nodes do not say where they came from.
        self._is_secret = self._is_secret or any(isinstance(x.origin, SecretOrigin) for x in segment.nodes)
        with cache.read_only(when=self._is_secret):
            compiled = compile_graph(graph, target, strict=self._strict, precision=self.precision)
        program = Program(kind(compiled), segment, inputs)
        self.stats.compilations += 1
        # A number never becomes fixed again.
        family.programs = {key: old for key, old in family.programs.items() if key[1] == family.changing}  # type: ignore[index]
        family.programs[weights, family.changing] = program
        return program
