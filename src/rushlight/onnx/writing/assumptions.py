"""What tracing assumed about sizes and data. A file cannot be traced again, so it checks them as it runs."""

from __future__ import annotations

from collections.abc import Sequence

from rushlight import primitives
from rushlight.core import dtypes, expressions
from rushlight.core.expressions import Index
from rushlight.core.graph import Graph, Node
from rushlight.core.guards import Guard, SizeEnvironment
from rushlight.onnx.writing.shaping import Shaper
from rushlight.onnx.writing.values import Value


def worth_checking(graph: Graph, environment: SizeEnvironment) -> list[Guard]:
    """Return the guards but for those that a Conv checks itself. Other operators take any size in silence."""
    convolutions = [node for node in graph.nodes if node.primitive is primitives.convolution]
    return _not_implied_by(convolutions, graph.guards, environment)


def _not_implied_by(
    nodes: Sequence[Node], guards: Sequence[Guard], environment: SizeEnvironment
) -> list[Guard]:
    """Leave out the guards without which these nodes would have no meaning."""
    required: set[Index] = {
        0,
        *(size for node in nodes for size in _never_negative(node) if not isinstance(size, int)),
    }

    def is_implied(guard: Guard) -> bool:
        difference = environment.resolve(guard.difference)
        return guard.relation == ">=" and (
            difference in required or any(expressions.is_nonnegative(difference - size) for size in required)
        )

    return [guard for guard in guards if not is_implied(guard)]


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


def worth_reporting(guards: Sequence[Guard], graph: Graph, environment: SizeEnvironment) -> list[Guard]:
    """Leave out the guards that only rule out invalid, empty or enormous tensors.

    A 0 that is read from data may be a false flag, so it is reported.
    """
    from_data = {node.attributes["symbol"] for node in graph.nodes if node.primitive is primitives.read_size}
    not_empty = {Guard(size - 1, ">=") for node in graph.nodes for size in node.shape}
    return [
        guard
        for guard in _not_implied_by(graph.nodes, guards, environment)
        if expressions.symbols_of(guard.difference) & from_data
        or not (guard in not_empty or _excludes_only_extremes(guard))
    ]


def _excludes_only_extremes(guard: Guard) -> bool:
    """Whether it holds whenever no size is 0, or only says that a size fits in 32 bits."""
    if guard.relation == ">=" and expressions.terms_of(guard.difference).get((), 0) >= 2**31 - 2:
        return True
    shifted = {symbol: symbol.expression + 1 for symbol in expressions.symbols_of(guard.difference)}
    difference = expressions.substitute(guard.difference, shifted)
    if guard.relation == "!=":
        return any(expressions.is_nonnegative(sign * difference - 1) for sign in (1, -1))
    return guard.relation == ">=" and expressions.is_nonnegative(difference)


def signs(graph: Graph) -> list[Guard]:
    """A size that is read from data is assumed to keep its sign. A count always does."""
    reads = [node for node in graph.nodes if node.primitive is primitives.read_size]
    return [
        Guard(node.attributes["symbol"].expression, ">=") for node in reads if not _is_count(node.operands[0])
    ]


def _is_count(node: Node) -> bool:
    passing = ("cast", "copy", "reshape", "slice", "reduce_sum", "unbundle")
    while node.primitive.name in passing and node.dtype is dtypes.int64:
        node = node.operands[0]
    return node.dtype is dtypes.bool or node.primitive.name in ("bundled_shape", "loop")


def checked(build: Shaper, outputs: Sequence[Value], guards: Sequence[Guard]) -> list[Value]:
    """The outputs, made to depend on a node for each guard that fails, and names it, if it does not hold."""
    if not guards:
        return list(outputs)
    zero = build.constant([0])
    for guard in guards:
        difference = build.size(guard.difference)
        broken = build("Less" if guard.relation == ">=" else "Equal", difference, 0)
        broken = build("Not", broken) if guard.relation == "==" else broken
        # ONNX has no assertion, but an index of 1 into one element is an error.
        inputs = [zero, build.cast(broken, dtypes.int64)]
        (zero,) = build.results("Gather", inputs, [dtypes.int64], {}, name=f"assumes {guard}")
    results = [build("Reshape", x, build("Add", build.shape_of(x), zero), allowzero=1) for x in outputs]
    for result, output in zip(results, outputs):
        result.shape = output.shape
    return results
