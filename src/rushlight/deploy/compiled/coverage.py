"""Tracing a model often enough that its programs together serve all that it allows.

A trace holds under its guards. So each guard in turn is broken, by other sizes of the inputs or by another
value for a size from data, and the model is traced there too, as in concolic testing. What is then still left
out is put into words.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rushlight import primitives
from rushlight.core import expressions, guards
from rushlight.core.dtypes import Array
from rushlight.core.errors import RushlightError, UnsupportedError
from rushlight.core.expressions import Index, Symbol, symbols_of
from rushlight.core.graph import Node
from rushlight.core.guards import Guard
from rushlight.deploy.compiled.counterexamples import ORDINARY_SIZE, Sizes, counterexamples
from rushlight.deploy.limits import listed
from rushlight.deploy.messages import place_text
from rushlight.jit.recordings import Recording
from rushlight.onnx.inputs import Inputs
from rushlight.onnx.outline import Outline
from rushlight.onnx.running.planning import Planner
from rushlight.onnx.sample_inputs import sample_inputs
from rushlight.primitives import Family, control

#: Beyond those for the examples. Each program adds its time to compile, but no weights.
MOST_FURTHER_PROGRAMS = 12
_MOST_FURTHER_TRACES = 48
# A trace may compute on its inputs with NumPy, so those that are made up stay small.
_MOST_ELEMENTS = 1 << 22
# A branch that the sizes at hand do not suit is tried at others, up to this.
_LARGEST_TRIED_SIZE = 1024
# For the first axes, and for the others. Most models take the first pair, at which no size is special.
_FIRST_SIZES = ((5, ORDINARY_SIZE), (8, 8), (5, 256), (5, 512), (64, 64), (256, 256), (512, 512), (1, 1))

#: For each input, a name for each axis whose size may vary. Axes of one name and one size share a symbol.
_AxisNames = list[dict[int, str]]


class Variant:
    """One trace of the model."""

    def __init__(self, recording: Recording, inputs: list[Array], names: _AxisNames) -> None:
        self.recording, self.inputs, self.names, graph = recording, inputs, names, recording.graph
        self.patterns: list[tuple[Index, ...]] = [
            node.attributes.get("declared", node).shape for node in graph.inputs[: len(inputs)]
        ]
        self.given = {x for pattern in self.patterns for size in pattern for x in symbols_of(size)}
        #: The place in the model that binds each size from data.
        self.origins = {x: node.origin for node in graph.walk() for x in node.bound_symbols}

    def serves(self, shapes: Sequence[Sequence[int]], found: Mapping[Symbol, int]) -> bool:
        """Say whether no guard fails for inputs of these shapes, and these first sizes from data."""
        sizes = guards.bind(self.patterns, shapes, (), found)
        decided = (x for x in self.recording.graph.guards if symbols_of(x.difference) <= (sizes or {}).keys())
        return sizes is not None and all(guard.holds(sizes) for guard in decided)

    def fixes(self, symbols: frozenset[Symbol]) -> bool:
        return any(_is_fixing(x) and symbols_of(x.difference) == symbols for x in self.recording.graph.guards)


def _shared(names: _AxisNames) -> list[str]:
    return [name for name, count in Counter(x for axes in names for x in axes.values()).items() if count > 1]


def _is_fixing(guard: Guard) -> bool:
    """Say whether the guard gives a symbol one value."""
    lone = [symbol.expression for symbol in symbols_of(guard.difference)]
    differences = (guard.difference - lone[0], guard.difference + lone[0]) if len(lone) == 1 else ()
    return guard.relation == "==" and any(isinstance(each, int) for each in differences)


class _Case(NamedTuple):
    """Sizes that break one guard of a variant."""

    variant: Variant
    guard: Guard
    sizes: Sizes

    @property
    def symbols(self) -> frozenset[Symbol]:
        return symbols_of(self.guard.difference)

    @property
    def is_of_data(self) -> bool:
        return not self.symbols <= self.variant.given


class Coverage:
    def __init__(self, planner: Planner) -> None:
        self._planner, self._outline = planner, Outline.of(planner.module)
        self._inputs = Inputs(planner.interface.required, ())
        self.variants: list[Variant] = []
        #: By guard or by branch, the words for what no variant serves.
        self._gaps: dict[object, str] = {}
        self._agreements: dict[Guard, None] = {}

    @property
    def gaps(self) -> list[str]:
        gaps = list(dict.fromkeys(self._gaps.values()))
        if shared := list(dict.fromkeys(x for variant in self.variants for x in _shared(variant.names))):
            gaps.append(f"axes of one name that differ in size, unless an example's do too: {listed(shared)}")
        if unshaped := [name for name, value in self._outline.inputs.items() if value.shape is None]:
            gaps.append(f"other ranks than the examples have for {listed(unshaped)}")
        if self._agreements:
            gaps.append(f"sizes from data that disagree, against {', '.join(map(str, self._agreements))}")
        return gaps

    def add_example(self, example: Mapping[str, Any], sizes: Mapping[str, int]) -> None:
        """Trace on these inputs, and on made-up ones for the rest, at the first sizes that suit the model."""
        given, failure = {name: np.asarray(value) for name, value in example.items()}, None
        for attempt, chosen in enumerate(self._sizes_to_try(given, sizes)):
            if attempt and self._count(chosen, given) > _MOST_ELEMENTS:
                continue
            feed = sample_inputs(self._outline, chosen, given=given) | dict(example)
            inputs = list(self._inputs.bind((), feed, lambda value, _: np.asarray(value)).values())
            try:
                return self._keep(self._trace(inputs, self._axis_names(inputs)))
            except UnsupportedError:
                raise
            except RushlightError as error:
                failure = failure or error
        assert failure is not None
        if self._outline.inputs.keys() - given.keys():
            advice = "the inputs were made up: give ones that fit with --dim or --input, or in `examples`"
            failure.args = (f"{failure.args[0]}\n  {advice}",)
        raise failure

    def _sizes_to_try(self, given: Mapping[str, Array], sizes: Mapping[str, int]) -> Iterator[dict[str, int]]:
        shapes = {name: value.shape or () for name, value in self._outline.inputs.items()}
        settled = {*sizes, *(size for name in given for size in shapes.get(name, ()))}
        free = [x for shape in shapes.values() for x in shape if isinstance(x, str) and x not in settled]
        leading = {shape[0] for shape in shapes.values() if shape and shape[0] not in shape[1:]}
        choices = [{x: first if x in leading else other for x in free} for first, other in _FIRST_SIZES]
        # One length may be the sum of two, as a mask covers the cache and the new tokens.
        choices[2:2] = (choices[0] | {x: 2 * ORDINARY_SIZE} for x in free if x not in leading)
        for choice in dict.fromkeys(tuple(each.items()) for each in choices):
            yield {**dict(choice), **sizes}

    def _count(self, sizes: Mapping[str, int], given: Mapping[str, Array]) -> int:
        shapes = (value.shape or () for name, value in self._outline.inputs.items() if name not in given)
        return sum(math.prod(x if isinstance(x, int) else sizes.get(str(x), 1) for x in y) for y in shapes)

    def _axis_names(self, inputs: list[Array]) -> _AxisNames:
        """Name the axes as the model does, but part those of one name whose sizes it never compares.

        Some exporters give every dynamic axis the same name, such as "?".
        """
        declared = [
            {
                axis: size
                for axis, size in enumerate(value.shape or (f"{name}[{n}]" for n in range(array.ndim)))
                if isinstance(size, str)
            }
            for (name, value), array in zip(self._outline.inputs.items(), inputs)
        ]
        if not _shared(declared):
            return declared
        own = [{axis: f"{name}[{axis}]" for axis in x} for name, x in zip(self._outline.inputs, declared)]
        graph = self._trace(inputs, own).recording.graph
        # What a branch or a loop compares does not show in the shapes of the inputs.
        if any(x.primitive is control.untraced or any(y.guards for y in x.regions) for x in graph.walk()):
            return declared
        groups: dict[str, dict[Index, str]] = defaultdict(dict)
        for node, axes, own_axes in zip(graph.inputs, declared, own):
            for axis, name in axes.items():
                group = groups[name]
                axes[axis] = group.setdefault(node.shape[axis], own_axes[axis] if group else name)
        return declared

    def _trace(
        self, inputs: list[Array], names: _AxisNames, assumed: Mapping[Symbol, int] | None = None
    ) -> Variant:
        template = {name: number for number, name in enumerate(self._outline.inputs)}
        bounds = {size: _LARGEST_TRIED_SIZE for axes in names for size in axes.values()}
        recording = self._planner.record(template, inputs, names, size_bounds=bounds, assumed_sizes=assumed)
        return Variant(recording, inputs, names)

    def _keep(self, variant: Variant) -> None:
        if all(str(variant.recording.graph) != str(other.recording.graph) for other in self.variants):
            self.variants.append(variant)

    def complete(self) -> None:
        """Trace the model where the variants so far do not serve it, the simplest cases first."""
        most_variants, traces_left = len(self.variants) + MOST_FURTHER_PROGRAMS, _MOST_FURTHER_TRACES
        cases = deque(case for variant in self.variants for case in self._cases(variant))
        tried: set[object] = set()
        while cases:
            case = cases.popleft()
            shapes = [tuple(expressions.evaluate(x, case.sizes) for x in y) for y in case.variant.patterns]
            found = _found_sizes(case)
            key = tuple(shapes), tuple(found.items())
            if key in tried or any(variant.serves(shapes, found) for variant in self.variants):
                continue
            tried.add(key)
            grown = sum(map(math.prod, shapes)) - sum(array.size for array in case.variant.inputs)
            if len(self.variants) >= most_variants or not traces_left or grown > _MOST_ELEMENTS:
                self._note(case, "no example has them")
                continue
            traces_left -= 1
            inputs = list(map(np.resize, case.variant.inputs, shapes))
            assumed = {x: size for x, size in case.sizes.items() if x not in case.variant.given}
            try:
                variant = self._trace(inputs, case.variant.names, assumed if case.is_of_data else None)
            except (RushlightError, ArithmeticError) as error:
                self._note(case, f"the model fails there: {str(error).splitlines()[0]}")
                continue
            if _is_fixing(case.guard) and variant.fixes(case.symbols):
                self._note(case, "each value needs a program, and so an example, of its own")
            elif not variant.serves(shapes, found):
                self._note(case, "no example has them")
            else:
                self.variants.append(variant)
                cases += self._cases(variant)
        for variant in self.variants:
            self._note_regions(variant)

    def _cases(self, variant: Variant) -> list[_Case]:
        graph, cases = variant.recording.graph, []
        for place, guard in enumerate(graph.guards):
            symbols = symbols_of(guard.difference)
            is_of_data = not symbols <= variant.given
            earlier, later = (
                [x for x in part if is_of_data or symbols_of(x.difference) <= variant.given]
                for part in (graph.guards[:place], graph.guards[place + 1 :])
            )
            found = [_Case(variant, guard, x) for x in counterexamples(guard, earlier, later, graph.hints)]
            # Sizes from data that must agree with others nearly always do, by the model's own logic.
            if is_of_data and len(symbols) > 1:
                self._agreements |= dict.fromkeys(case.guard for case in found)
            else:
                cases += found
        return sorted(cases, key=lambda case: len(case.symbols))

    def _note(self, case: _Case, reason: str) -> None:
        if case.is_of_data:
            newest = max(case.symbols, key=list(case.sizes).index)
            text = f"data against {case.guard}{place_text(case.variant.origins.get(newest))}"
        else:
            notable = sorted(x for x in case.variant.given if x in case.symbols or case.sizes[x] <= 1)
            text = f"sizes such as {', '.join(f'{x}={case.sizes[x]}' for x in notable)}, against {case.guard}"
        self._gaps.setdefault((case.guard, reason.partition(":")[0]), f"{text}: {reason}")

    def _note_regions(self, variant: Variant) -> None:
        """Put into words what the sides of branches and the bodies of loops assume."""
        graph = variant.recording.graph
        for node in graph.walk():
            if node.primitive is control.untraced:
                reason = node.attributes["reason"].splitlines()[0]
                self._gaps[node] = f"inputs that take a branch{place_text(node.origin)}: {reason}"
            for region in node.regions:
                for place, guard in enumerate(region.guards):
                    earlier = [x for x in (*graph.guards, *region.guards[:place]) if x.holds(graph.hints)]
                    if counterexamples(guard, earlier, (), graph.hints):
                        text = f"inputs against {guard} inside a branch or a loop{place_text(node.origin)}"
                        self._gaps.setdefault(guard, text)
        if any(map(_reads_signed_size, graph.walk())):
            self._gaps[primitives.read_size] = "data that gives a size another sign than the examples did"


def _reads_signed_size(node: Node) -> bool:
    """Say whether the node reads a size that could be negative, as a count or a branch's condition cannot."""
    if node.primitive is not primitives.read_size:
        return False
    source, keeping_sign = node.operands[0], (primitives.cast, primitives.reduce_sum)
    while source.dtype.is_signed and (
        source.primitive in keeping_sign or source.primitive.family is Family.VIEW
    ):
        source = source.operands[0]
    return source.dtype.is_signed


def _found_sizes(case: _Case) -> Sizes:
    """Return the sizes from data, up to the one that the case is about."""
    found = [x for x in case.sizes if x not in case.variant.given]
    last = max((place for place, x in enumerate(found, 1) if x in case.symbols), default=0)
    return {x: case.sizes[x] for x in found[:last]}
