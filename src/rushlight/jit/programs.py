"""The programs of one function: finding or compiling the one for a recording."""

from __future__ import annotations

import weakref
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from rushlight import primitives
from rushlight.compiler import building
from rushlight.compiler.pipeline import compile_graph
from rushlight.core.dtypes import Array
from rushlight.core.graph import Graph, SecretOrigin
from rushlight.core.precision import Precision
from rushlight.functions.randomness.generator import is_stream
from rushlight.jit.following import Memo, Segment
from rushlight.jit.launching import BoundProgram, SegmentProgram
from rushlight.jit.watched_weights import Copies, WatchedWeights
from rushlight.jit.weight_names import names_for
from rushlight.kernels.gpu.target import GPU
from rushlight.kernels.target import host_target
from rushlight.runtime import cache
from rushlight.runtime.executable import load
from rushlight.runtime.families import ProgramFamily
from rushlight.tensors.captures import Memory
from rushlight.tensors.size_tensors import constant
from rushlight.tensors.tensor import Tensor
from rushlight.tensors.tracing import resolved

# Past this many nodes that no program needs, all are forgotten.
_MOST_OBJECTS = 1 << 21


class _Specialiser:
    """Decides which of a segment's numbers and memories its program takes for fixed, from earlier calls."""

    def __init__(self, segment: Segment) -> None:
        graph = Graph([], [], list(dict.fromkeys(segment.nodes)), [])
        ends = [*segment.outputs, *(value for _, value in segment.writes)]
        self._nodes = graph.with_outputs(ends).nodes
        read = {*ends, *(operand for node in self._nodes for operand in node.operands)}
        read.update(segment.placeholders[number] for number, _ in segment.writes)
        self._nodes = [node for node in self._nodes if node.primitive is not primitives.placeholder]
        self._memories = [number for number, node in enumerate(segment.placeholders) if node in read]
        #: The constants that have had one value so far, and those that have become inputs.
        self._fixed = {number: value for number, (node, value) in enumerate(segment.numbers) if node in read}
        self.changing: tuple[int, ...] = ()
        #: For each memory that may be packed, a weak reference to its last version, or None once it changed.
        self._last: dict[int, Any] = {}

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
        stores = [building.assignment(given[number], value) for number, value in segment.writes]
        graph = Graph(
            [*(given[n] for n in inputs), *(segment.numbers[n][0] for n in self.changing)],
            [given[number] for number in weights],
            [*self._nodes, *stores],
            list(segment.outputs),
            list(segment.guards_on_data()),
        )
        constants = {segment.numbers[n][0]: constant(value, None) for n, value in self._fixed.items()}
        graph = graph.substitute(constants)
        return resolved(graph, segment.environment) if segment.environment.hints else graph, inputs


class _Variant(NamedTuple):
    #: The numbers that are inputs, the memories that are packed, and the ids of those: one model's.
    changing: tuple[int, ...]
    packed: tuple[int, ...]
    model: list[tuple[int, int]]
    program: SegmentProgram
    weights: WatchedWeights


class Programs(ProgramFamily[_Variant]):
    """All that one function has compiled. A signature is a segment's key, and a call a run of its Python."""

    def __init__(self, *, strict: bool = False, precision: Precision = "float32", model: Any = None) -> None:
        """`model` is the module whose weights a precision plan names."""
        super().__init__()
        self.memo = Memo()
        self.precision, self._model = precision, model
        #: Whether a backward pass has come for a call that did not expect one.
        self.has_met_backward = False
        self._strict, self._is_secret = strict, False
        self._target = host_target()
        self._copies: Copies | None = None if precision == "float32" else {}

    def all(self) -> list[SegmentProgram]:
        return list(dict.fromkeys(variant.program for variant in self))

    def program_for(
        self, segment: Segment, memories: Sequence[Memory], steady: Collection[int]
    ) -> BoundProgram:
        """Find or compile the segment's program. It may pack the memories with the `steady` numbers."""
        key = segment.key()
        with self.lock:
            if len(self.memo.objects) > _MOST_OBJECTS and not self[key]:
                self.memo = Memo()
                self.clear()
            row = self.row(key)
            specialiser = row.history = row.history or _Specialiser(segment)
            specialiser.notice_numbers(segment.numbers)
            changing, packed = specialiser.changing, specialiser.weights(memories, steady)
            model = [(id(memories[number].array), id(memories[number].version)) for number in packed]
            for variant in row.variants:
                if variant[:3] == (changing, packed, model):
                    break
            else:
                # A number never becomes fixed again, and models with the same code share a program.
                kept = [old for old in row.variants if old.changing == changing]
                program = next((old.program for old in kept if old.packed == packed), None)
                sources = [memories[number] for number in packed]
                program = program or self._compile(segment, sources, *specialiser.graph(segment, packed))
                weights = WatchedWeights(program.executable, sources, self.weights, self._copies)
                variant = _Variant(changing, packed, model, program, weights)
                self.add(
                    key, variant, [old for old in kept if old.packed != packed or old.weights.is_in_use()]
                )
        numbers = [segment.numbers[number][1] for number in changing]
        streams = [place for place, n in variant.program.possible_streams if is_stream(memories[n].tensor)]
        return BoundProgram(variant.program, variant.weights, numbers, streams)

    def _compile(
        self, segment: Segment, weights: Sequence[Memory], graph: Graph, inputs: list[int]
    ) -> SegmentProgram:
        target = GPU if segment.uses_gpu else self._target
        # A backward pass has a secret model's scalars too, though its nodes do not say where they came from.
        self._is_secret = self._is_secret or any(isinstance(x.origin, SecretOrigin) for x in segment.nodes)
        names = names_for(self.precision, self._model, (memory.tensor for memory in weights))
        with cache.read_only(when=self._is_secret):
            executable = load(
                compile_graph(
                    graph, target, strict=self._strict, precision=self.precision, weight_names=names
                )
            )
        self.stats.compilations += 1
        return SegmentProgram(executable, segment, inputs)
