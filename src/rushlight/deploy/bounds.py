"""The most that each size can be: as the user says, or as follows from how it is computed.

A library checks each size against its bound when it reads it, and lays out its memory for no more.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator, Mapping

from rushlight import primitives
from rushlight.core import dtypes, expressions
from rushlight.core.capacity import MOST_ELEMENTS
from rushlight.core.errors import ArgumentError, UnsupportedError
from rushlight.core.expressions import Atom, Index, Operation, Symbol, symbols_of
from rushlight.core.graph import Node
from rushlight.core.guards import Guard
from rushlight.deploy.tracing import TracedModel
from rushlight.primitives import Family, control

#: The least and the greatest value.
Span = tuple[Index, Index]

_LARGEST_SIZE = 1 << 62


def checked_limits(limits: Mapping[str, int]) -> dict[str, int]:
    for name, limit in limits.items():
        if isinstance(limit, bool) or not hasattr(limit, "__index__") or not 1 <= limit <= _LARGEST_SIZE:
            raise ArgumentError(f"the bound of {name!r} must be a whole number from 1 to 2^62, got {limit!r}")
    return {name: int(limit) for name, limit in limits.items()}


class Bounds:
    def __init__(self, model: TracedModel, limits: Mapping[str, int]) -> None:
        graph = model.recording.graph
        #: Every symbol, in the order in which they are bound, and what a user calls it.
        self.names: dict[Symbol, str] = {}
        #: Each is in terms of earlier symbols.
        self.formulas: dict[Symbol, Index] = {}
        self._most: dict[Symbol, float] = {}
        #: For one that depends on data, the place in the model that computes it.
        self.origins: dict[Symbol, str | None] = {}
        for node, axes in zip(graph.inputs, model.size_names):
            shape = node.attributes.get("declared", node).shape
            self.names |= {symbol: axes[axis] for axis in sorted(axes) for symbol in symbols_of(shape[axis])}
        missing = [name for name in dict.fromkeys(self.names.values()) if name not in limits]
        reads = {
            node.attributes["symbol"]: node for node in graph.nodes if node.primitive is primitives.read_size
        }
        self.names |= _names_of_read_sizes(model, reads, taken=set(self.names.values()))
        if unknown := [name for name in limits if name not in self.names.values()]:
            raise ArgumentError(
                f"there is no dynamic size {_listed(unknown)}: the model has {_listed(self.names.values())}"
            )
        if missing:
            raise ArgumentError(
                f"each dynamic size needs a bound, and {_listed(missing)} has none: {_ADVICE}"
            )
        _refuse_fixed_sizes(model, limits)

        spans = _spans(graph.nodes, [node.operands[0] for node in reads.values()])
        for symbol, name in self.names.items():
            candidates: list[Index] = [limits[name]] if name in limits else []
            if symbol in reads:
                self.origins[symbol] = reads[symbol].origin
                span = spans.get(reads[symbol].operands[0])
                derived = [*(span[1:] if span else ()), *self._guarded(symbol, graph.guards)]
                # Exporters write a huge number for "no limit".
                candidates += (x for x in derived if not MOST_ELEMENTS <= self.reach(x)[1] < math.inf)
            self._most[symbol] = min((max(self.reach(x)[1], 0) for x in candidates), default=math.inf)
            if candidates:
                self.formulas[symbol] = functools.reduce(expressions.minimum, candidates)

    def _guarded(self, symbol: Symbol, guards: Iterable[Guard]) -> Iterator[Index]:
        for guard in guards:
            parts = expressions.split_linear(guard.difference, symbol) if guard.relation == ">=" else None
            if parts and parts[0] == -1 and symbols_of(parts[1]) <= self._most.keys():
                yield parts[1]

    def reach(self, size: Index) -> tuple[float, float]:
        """Two numbers that the size lies between, either of which may be infinite."""
        low: float = 0
        high: float = 0
        for monomial, coefficient in expressions.terms_of(size).items():
            ends: tuple[float, ...] = (coefficient,)
            for factor in map(self._reach_of_atom, monomial):
                corners = [x * y if x and y else 0 for x in ends for y in factor]
                ends = min(corners), max(corners)
            low, high = low + min(ends), high + max(ends)
        return low, high

    def _reach_of_atom(self, atom: Atom) -> tuple[float, float]:
        if isinstance(atom, Symbol):
            return 0, self._most[atom]
        assert isinstance(atom, Operation)
        left, right = self.reach(atom.left), self.reach(atom.right)
        if atom.kind != "floor_divide":
            pick = min if atom.kind == "min" else max
            return pick(left[0], right[0]), pick(left[1], right[1])
        corners = [x if abs(x) == math.inf else x // max(y, 1) for x in left for y in right]
        return min(corners), max(corners)

    def prove(self, guard: Guard) -> bool:
        """Whether the guard holds for all sizes within the bounds."""
        # Told the bounds, the algebra cancels such forms as `min(n, 512) - n`.
        limited = {
            symbol: Symbol(symbol.name, int(self._most[symbol]) + 1).expression
            for symbol in symbols_of(guard.difference)
            if self._most[symbol] < math.inf
        }
        simpler = expressions.substitute(guard.difference, limited)
        low, high = self.reach(simpler if isinstance(simpler, int) else guard.difference)
        return {">=": low >= 0, "==": low == high == 0, "!=": low > 0 or high < 0}[guard.relation]

    def require(
        self, shapes: Iterable[tuple[tuple[Index, ...], str | None]], byte_counts: Iterable[Index] = ()
    ) -> None:
        """Refuse unless all are bounded and no offset can overflow. Each shape comes with its place."""
        unbounded: set[Symbol] = set()
        demands = [(shape, place, MOST_ELEMENTS, "elements") for shape, place in dict(shapes).items()]
        demands += [((count,), None, _LARGEST_SIZE, "bytes") for count in dict.fromkeys(byte_counts)]
        for shape, place, limit, unit in demands:
            sizes = [max(self.reach(size)[1], 1) for size in shape]  # An empty tensor still has strides.
            if math.inf in sizes:
                unbounded.update(*map(self._causes, shape))
            elif math.prod(sizes) > limit:
                raise ArgumentError(
                    f"the bounds are too large: with them, a tensor of {' x '.join(map(str, sizes))} {unit} "
                    f"is past the limit of 2**{limit.bit_length() - 1}" + (f"\n  in {place}" if place else "")
                )
        lines = [
            f'\n  "{name}"' + (f", in {self.origins[symbol]}" if self.origins[symbol] else "")
            for symbol, name in self.names.items()
            if symbol in unbounded
        ]
        if lines:
            raise UnsupportedError(f"these sizes depend on data and have no bound; {_ADVICE}{''.join(lines)}")

    def _causes(self, size: Index) -> set[Symbol]:
        """The symbols that leave a size with no bound, and that nothing before them would bound."""
        endless = (symbol for symbol in symbols_of(size) if self._most[symbol] == math.inf)
        return set().union(*(self._causes(self.formulas[s]) if s in self.formulas else {s} for s in endless))


_ADVICE = "give one with --max NAME=N, or in `max_sizes`"


def _listed(names: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' for name in dict.fromkeys(names)) or "none"


def _refuse_fixed_sizes(model: TracedModel, limits: Mapping[str, int]) -> None:
    """`compile` would trace again for each other value. A library would fail for them."""
    for node, axes in zip(model.recording.graph.inputs, model.size_names):
        for axis, name in axes.items():
            if isinstance(size := node.shape[axis], int) and size != limits[name]:
                raise UnsupportedError(
                    f'"{name}" cannot stay dynamic: the model fixes it at {size} while it is traced, as a '
                    "Python loop over it does. For a library of one size, make that size the bound"
                )


def _names_of_read_sizes(model: TracedModel, symbols: Iterable[Symbol], taken: set[str]) -> dict[Symbol, str]:
    """One that is a whole axis of an output goes by the name that an ONNX file gives that axis."""
    names = {symbol: symbol.name for symbol in symbols}
    whole: dict[Index, Symbol] = {symbol.expression: symbol for symbol in names}
    for node, declared in zip(model.recording.graph.outputs, model.declared_shapes):
        for size, name in zip(node.shape, declared):
            if size in whole and isinstance(name, str) and name not in {*taken, *names.values()}:
                names[whole.pop(size)] = name
    return names


def _spans(nodes: list[Node], wanted: list[Node]) -> dict[Node, Span]:
    """What can be said of the values of the integer tensors that lead to `wanted`, whatever the data."""
    needed = set(wanted)
    for node in reversed(nodes):
        if node in needed and node.dtype.is_integer:
            needed.update(node.operands)
    spans: dict[Node, Span] = {node: (0, 1) for node in needed if node.dtype is dtypes.bool}
    for node in nodes:
        if (
            node in needed
            and node.dtype.is_integer
            and (span := _span(node, [*map(spans.get, node.operands)]))
        ):
            spans[node] = span
    return spans


def _hull(spans: Iterable[Span | None]) -> Span | None:
    every = list(spans)
    if not every or None in every:
        return None
    lows, highs = zip(*filter(None, every))
    return functools.reduce(expressions.minimum, lows), functools.reduce(expressions.maximum, highs)


_SELECTING = (primitives.cast, primitives.composition, primitives.copy, primitives.gather)


def _span(node: Node, operands: list[Span | None]) -> Span | None:
    primitive, attributes = node.primitive, node.attributes
    if primitive is primitives.constant:
        value = attributes["value"]
        return (int(value.min()), int(value.max())) if value.size else (0, 0)
    if primitive is primitives.from_sizes:
        return _hull((size, size) for size in attributes["values"])
    if primitive is primitives.iota:
        return 0, attributes["size"] - 1
    if primitive in (primitives.nonzero, primitives.argsort):
        return _hull((0, size - 1) for size in (1, *node.operands[0].shape))
    if primitive is control.result:
        source = node.operands[0]
        counts_steps = source.primitive is control.loop and attributes["position"] == 0
        return (0, source.attributes["count"]) if counts_steps else None
    if primitive.family is Family.VIEW or primitive in (
        *_SELECTING,
        primitives.reduce_max,
        primitives.reduce_min,
    ):
        return operands[0]
    if primitive in (primitives.concatenate, primitives.pad, primitives.update_slice, primitives.where):
        return _hull(operands[primitive is primitives.where :])
    if primitive in (primitives.minimum, primitives.maximum):
        return _clamped(node, operands)
    known = [span for span in operands if span]
    return _arithmetic(node, *known) if known and len(known) == len(operands) else None


def _clamped(node: Node, operands: list[Span | None]) -> Span | None:
    """A clamp is what bounds an integer that may be anything."""
    left, right = (span or dtypes.extremes(node.dtype) for span in operands)
    pick = expressions.minimum if node.primitive is primitives.minimum else expressions.maximum
    is_open = None in operands and node.primitive is primitives.maximum
    return None if is_open else (pick(left[0], right[0]), pick(left[1], right[1]))


def _arithmetic(node: Node, first: Span, second: Span = (0, 0), *_: Span) -> Span | None:
    primitive, (low, high) = node.primitive, first
    if primitive is primitives.add:
        return low + second[0], high + second[1]
    if primitive is primitives.subtract and node.dtype.is_signed:
        return low - second[1], high - second[0]
    if primitive is primitives.multiply:
        return _hull((x * y, x * y) for x in first for y in second)
    if primitive is primitives.quotient and all(map(expressions.is_nonnegative, (low, second[0]))):
        return 0, high // expressions.maximum(second[0], 1)
    if primitive is primitives.reduce_sum:
        count = expressions.product(node.operands[0].shape[axis] for axis in node.attributes["axes"])
        return low * count, high * count
    if primitive is primitives.scan and node.attributes["combine"] == "add":
        count = node.shape[node.attributes["axis"]]
        return _hull([first, (low * count, high * count)])
    return None
