"""Facts about a graph's nodes that several passes need."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable
from typing import Any, NoReturn

from rushlight import primitives
from rushlight.compiler.building import scalar_value, typical
from rushlight.core.graph import Graph, Node
from rushlight.kernels.arithmetic import operations
from rushlight.primitives import Family, Primitive, control

# Work on weights is done ahead of time unless that makes far more data than it reads. Packing one
# column for the widest vector takes 16 times the room.
_ALWAYS_FOLDED_ELEMENTS = 1 << 16
_MOST_GROWTH = 16

_SUMS = (Family.CONTRACTION, Family.REDUCTION)

#: These have a kernel to themselves, into which only their operands are fused.
OWN_KERNELS = (
    primitives.scatter,
    primitives.scan,
    primitives.nonzero,
    primitives.argsort,
    primitives.suppress_overlaps,
    primitives.decision_trees,
)


def only_compiled(*_: Any, **__: Any) -> NoReturn:
    """Stand in for the shape rule and the definition of a primitive that exists only in the compiler."""
    raise AssertionError("this primitive has no definition outside generated code")


def compiled_primitive(name: str, family: Family, /, **attributes: Any) -> Primitive:
    """Define a primitive that exists only inside the compiler, from the types of its attributes."""
    return Primitive(name, family, only_compiled, only_compiled, attributes=attributes)


#: Memory in the arena that one launch has to itself. It is among that launch's buffers, and in no graph.
workspace = compiled_primitive("workspace", Family.OTHER)


def static_nodes(graph: Graph) -> set[Node]:
    """Return the nodes that depend only on weights and constants, and are worth computing once."""
    read = {node: typical(node.count) for node in graph.weights}
    read |= {node: typical(node.count) for node in graph.nodes if node.primitive is primitives.constant}
    everything, outputs = sum(read.values()), {*graph.outputs, *first_states(graph)}
    #: Broadcasts that are not worth storing, though what is made from them may be.
    spread: list[Node] = []
    is_known = read.__contains__
    for node in graph.nodes:
        if not all(map(is_known, node.operands)) or node in read or node.has_effect or node.regions:
            continue
        # Each call gets its own copy of an output, and each loop of its states.
        if (
            node.primitive.reference is only_compiled
            or node.symbols
            or (node.primitive is primitives.copy and node in outputs)
        ):
            continue
        sources = min(everything, sum(read[operand] for operand in node.operands))
        if node.primitive is control.result or (_is_small_beside(node, sources) and not _is_fill(node)):
            read[node] = sources
        elif (is_view(node) or node.primitive is primitives.cast) and _is_small_beside(node, everything):
            read[node] = sources
            spread.append(node)
    static, users = set(read), graph.users() if spread else {}
    for node in reversed(spread):
        if node in outputs or not static.issuperset(users[node]):
            static.remove(node)
    return static


def first_states(graph: Graph) -> list[Node]:
    """Return the nodes with which the graph's loops start."""
    loops = (node for node in graph.nodes if node.primitive is control.loop)
    return [state for loop in loops for state in loop.operands[: loop.attributes["state_count"]]]


def static_in_stage(graph: Graph, required: Iterable[Node] = ()) -> set[Node]:
    """Return `static_nodes`, the nodes that are `required` or have no kernel, and their ancestors.

    Cutting and packing change the sizes that `static_nodes` weighs, after a pass has relied on its answer.
    """
    needed = {x for x in graph.nodes if not is_native(x) and x.primitive.reference is not only_compiled}
    needed.update(required)
    for node in reversed(graph.nodes):
        if node in needed:
            needed.update(node.operands)
    return static_nodes(graph) | needed


def _is_small_beside(node: Node, sources: int) -> bool:
    return typical(node.count) <= max(_ALWAYS_FOLDED_ELEMENTS, _MOST_GROWTH * sources)


def _is_fill(node: Node) -> bool:
    while is_view(node) and node.primitive is not primitives.expand:
        node = node.operands[0]
    return node.primitive is primitives.expand and scalar_value(node.operands[0]) is not None


def dynamic_nodes(graph: Graph) -> set[Node]:
    """Return the inputs, and the nodes that depend on one."""
    dynamic = set(graph.inputs)
    for node in graph.nodes:
        if not dynamic.isdisjoint(node.operands):
            dynamic.add(node)
    return dynamic


def exact_nodes(graph: Graph) -> set[Node]:
    """Return the floating-point work that feeds a floor, a ceiling or a cast to an integer.

    There the last bit picks another index, so it is computed as written and correctly rounded. The
    search stops at sums, whose order is ours anyway, and at rounding to the nearest.
    """
    exact: set[Node] = set()
    cast, roundings = primitives.cast, {primitives.floor, primitives.ceil, primitives.trunc}
    for node in reversed(graph.nodes):
        primitive = node.primitive
        truncates = primitive in roundings or (primitive is cast and node.dtype.is_integer)
        if truncates or (
            node in exact and primitive.family not in _SUMS and primitive is not primitives.rint
        ):
            exact.update(operand for operand in node.operands if operand.dtype.is_floating_point)
    return exact


def compared_nodes(graph: Graph, tests: Iterable[Node] | None = None) -> set[Node]:
    """Return the floating-point work that feeds these tests for equality, or any, back to the nearest sums.

    There equal windows must give equal results, as they do in a direct sum.
    """
    starts = set(equality_tests(graph) if tests is None else tests)
    compared: set[Node] = set()
    for node in reversed(graph.nodes) if starts else ():
        stops = node.primitive.family is Family.CONTRACTION or node.primitive is primitives.reduce_sum
        if node in starts or (node in compared and not stops):
            compared.update(operand for operand in node.operands if operand.dtype.is_floating_point)
    return compared


def equality_tests(graph: Graph) -> list[Node]:
    """Return the tests for equality that a difference in the last bit could change."""
    nodes = graph.nodes if graph.has(primitives.equal) else ()
    return [x for x in nodes if x.primitive is primitives.equal and not _looks_for_special_value(*x.operands)]


def _looks_for_special_value(left: Node, right: Node) -> bool:
    """Return whether a test for equality only finds NaN or infinity."""
    return left is right or any(scalar_value(side) in (math.inf, -math.inf) for side in (left, right))


def is_native(node: Node) -> bool:
    """Return whether generated code can compute the node."""
    for part in (node, *node.operands):
        if part.dtype not in operations.DTYPES:
            return False
    if node.primitive.family is Family.ELEMENTWISE:
        return node.primitive.name in operations.NAMES or node.primitive.name in ("check", "look_up")
    return node.primitive.family is not Family.OTHER or node.primitive in (*OWN_KERNELS, primitives.assign)


def checked_operands(node: Node) -> tuple[Node, ...]:
    """Return the operands whose values can make the node fail: indices, a divisor or a condition."""
    primitive = node.primitive
    is_division = primitive in (primitives.quotient, primitives.remainder) and node.dtype.is_integer
    if is_division or primitive is primitives.gather:
        return node.operands[1:]
    if primitive is primitives.scatter:
        return node.operands[2:]
    return node.operands if primitive is primitives.check else ()


def can_fail(node: Node) -> bool:
    """Return whether the node raises an error for some values."""
    return bool(checked_operands(node))


def is_view(node: Node) -> bool:
    return node.primitive.family is Family.VIEW


def sole_user(node: Node, users: dict[Node, list[Node]], outputs: Collection[Node]) -> Node | None:
    return users[node][0] if len(users[node]) == 1 and node not in outputs else None
