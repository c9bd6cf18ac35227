"""What tracing assumed about sizes and data. A file cannot be traced again, so it checks them as it runs."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from types import FrameType

from rushlight import primitives
from rushlight.core import dtypes, expressions, guards, sizes
from rushlight.core.expressions import Index
from rushlight.core.graph import Graph, Node
from rushlight.core.guards import Guard, SizeEnvironment
from rushlight.functions.control.regions import is_true
from rushlight.onnx.writing.shaping import Shaper
from rushlight.onnx.writing.values import Value, needed_by


class WatchedEnvironment(SizeEnvironment):
    """Tells the guards that chose a path through the model from those that an operation needs to be valid."""

    def __init__(self) -> None:
        super().__init__()
        self.choices: set[Guard] = set()

    def assume(self, guard: Guard, eliminates: bool) -> None:
        super().assume(guard, eliminates)
        if _is_asked_by_model(sys._getframe(1)):
            self.choices.add(guard)


def _is_asked_by_model(frame: FrameType | None) -> bool:
    """Return whether the model's own code compares sizes here, or one of its branches is being decided."""
    while frame is not None and frame.f_globals.get("__name__") in (guards.__name__, sizes.__name__):
        frame = frame.f_back
    if frame is not None and not str(frame.f_globals.get("__name__")).startswith("rushlight."):
        return True
    while frame is not None and frame.f_code is not is_true.__code__:
        frame = frame.f_back
    return frame is not None


@dataclass(frozen=True)
class Assumption:
    """One fact that tracing relied on, and that the file checks."""

    text: str
    #: Whether valid inputs may well break it, so that export warns.
    is_reported: bool
    #: For a side of a branch that could not be traced, why not.
    error: str | None = None


class Assumptions:
    """Writes the checks of one file, each in the graph or the subgraph where it must hold."""

    def __init__(self, build: Shaper, graph: Graph, environment: WatchedEnvironment) -> None:
        self._build, self._environment = build, environment
        self._from_data = {
            x.attributes["symbol"] for x in graph.walk() if x.primitive is primitives.read_size
        }
        self._checks: dict[Value, Assumption] = {}

    def needed_by(self, outputs: Sequence[Value]) -> list[Assumption]:
        """Return the checks that a file with these outputs holds."""
        needed = set(needed_by(outputs))
        return list(dict.fromkeys(check for value, check in self._checks.items() if value in needed))

    def checked(self, graph: Graph, outputs: Sequence[Value]) -> list[Value]:
        """Return the graph's outputs, made to depend on a check of each of its guards."""
        # A Conv checks its own sizes. Other operators take any size in silence.
        convolutions = [node for node in graph.nodes if node.primitive is primitives.convolution]
        kept = self._not_implied_by(convolutions, graph.guards)
        reported, where = (
            self._worth_reporting(graph, kept),
            " in a branch or a loop" * bool(self._build.depth),
        )
        checks = [
            (self._is_broken(x), Assumption(f"{x}{where}", x in reported)) for x in (*kept, *_signs(graph))
        ]
        return self._after(outputs, checks)

    def unreachable(self, outputs: Sequence[Value], is_taken: Value, error: str) -> list[Value]:
        """Return outputs that fail when they are computed.

        The check reads the branch's flag, since a runtime would fold a constant one as it loads the file.
        """
        is_taken = self._build("Unsqueeze", is_taken, self._build.constant([0]))
        return self._after(
            outputs, [(is_taken, Assumption("that an untraced branch is not taken", True, error))]
        )

    def _is_broken(self, guard: Guard) -> Value:
        build = self._build
        broken = build("Less" if guard.relation == ">=" else "Equal", build.size(guard.difference), 0)
        return build("Not", broken) if guard.relation == "==" else broken

    def _after(self, outputs: Sequence[Value], checks: Sequence[tuple[Value, Assumption]]) -> list[Value]:
        """Return the outputs, made to depend on a node for each check that fails if its flag is set."""
        if not checks:
            return list(outputs)
        build = self._build
        zero = build.constant([0])
        for is_broken, check in checks:
            # ONNX has no assertion, but an index of 1 into one element is an error.
            inputs = [zero, build.cast(is_broken, dtypes.int64)]
            (zero,) = build.results("Gather", inputs, [dtypes.int64], {}, name=f"assumes {check.text}")
            self._checks[zero] = check
        results = [build("Reshape", x, build("Add", build.shape_of(x), zero), allowzero=1) for x in outputs]
        for result, output in zip(results, outputs):
            result.shape = output.shape
        return results

    def _not_implied_by(self, nodes: Sequence[Node], guards: Sequence[Guard]) -> list[Guard]:
        """Return the guards that chose a path, or that valid shapes of these nodes do not already imply."""
        required: set[Index] = {
            0,
            *(size for node in nodes for size in _never_negative(node) if not isinstance(size, int)),
        }

        def is_implied(guard: Guard) -> bool:
            difference = self._environment.resolve(guard.difference)
            return guard.relation == ">=" and (
                difference in required
                or any(expressions.is_nonnegative(difference - size) for size in required)
            )

        return [guard for guard in guards if guard in self._environment.choices or not is_implied(guard)]

    def _worth_reporting(self, graph: Graph, guards: Sequence[Guard]) -> list[Guard]:
        """Leave out the guards by which operations only rule out invalid, empty or enormous tensors.

        A 0 that is read from data may be a false flag, so it is reported.
        """
        not_empty = {Guard(size - 1, ">=") for node in graph.nodes for size in node.shape}
        return [
            guard
            for guard in self._not_implied_by(graph.nodes if guards else (), guards)
            if guard in self._environment.choices
            or expressions.symbols_of(guard.difference) & self._from_data
            or not (guard in not_empty or _excludes_only_extremes(guard))
        ]


def _never_negative(node: Node) -> list[Index]:
    found, attributes = list(node.shape), node.attributes
    if node.primitive is primitives.windows or node.primitive is primitives.convolution:
        # Each window fits.
        window = attributes.get("window") or node.operands[1].shape[2:]
        extents, none = node.operands[0].shape[-len(window) :], [0] * len(window)
        pads = attributes.get("before", none), attributes.get("after", none)
        for extent, size, dilation, low, high in zip(extents, window, attributes["dilations"], *pads):
            found.append(low + extent + high - (size - 1) * dilation - 1)
    return found


def _excludes_only_extremes(guard: Guard) -> bool:
    """Return whether the guard holds whenever no size is 0, or only says that a size fits in 32 bits."""
    if guard.relation == ">=" and expressions.terms_of(guard.difference).get((), 0) >= 2**31 - 2:
        return True
    shifted = {symbol: symbol.expression + 1 for symbol in expressions.symbols_of(guard.difference)}
    difference = expressions.substitute(guard.difference, shifted)
    if guard.relation == "!=":
        return any(expressions.is_nonnegative(sign * difference - 1) for sign in (1, -1))
    return guard.relation == ">=" and expressions.is_nonnegative(difference)


def _signs(graph: Graph) -> list[Guard]:
    """Return that each size that is read from data keeps its sign. A count always does."""
    reads = [node for node in graph.nodes if node.primitive is primitives.read_size]
    return [
        Guard(node.attributes["symbol"].expression, ">=") for node in reads if not _is_count(node.operands[0])
    ]


def _is_count(node: Node) -> bool:
    passing = ("cast", "copy", "reshape", "slice", "reduce_sum")
    while node.primitive.name in passing and node.dtype is dtypes.int64:
        node = node.operands[0]
    return node.dtype is dtypes.bool
