"""How much arithmetic and memory traffic each launch needs, for the profiler to set its time against."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Iterator
from typing import Any

from rushlight import primitives
from rushlight.compiler.analysis import workspace
from rushlight.compiler.attention import ATTENTION, shape_of_scores
from rushlight.compiler.lowering import Launch
from rushlight.core import dtypes
from rushlight.core.expressions import Index, Symbol, minimum, product, symbols_of
from rushlight.core.graph import MERGED_WITH, Node
from rushlight.kernels.attention.heads import Head
from rushlight.kernels.convolutions.tiles import Tiles
from rushlight.kernels.frame import Multiplying
from rushlight.kernels.terms import Load, Lookup, Store, Term, walk
from rushlight.primitives import Family
from rushlight.primitives.formulas import Formula
from rushlight.runtime.program import Work

# A maximum, a difference, a power, a sum and a product.
_SOFTMAX_STEPS = 5


def work_of(launches: Iterable[Launch], weights: Collection[Node]) -> list[Work]:
    """Return each launch's work."""
    amounts: dict[Hashable, Work] = {}
    result = []
    for launch in launches:
        nodes = dict.fromkeys([*launch.computed, *launch.group.members])
        # Launches with the very same nest were lowered from the same structure.
        key = id(launch.nest), *map(weights.__contains__, launch.buffers)
        if key not in amounts:
            amounts[key] = _amounts(launch, nodes, weights)
        named = [
            launch.group.anchor,
            *(x for x in nodes if x.origin and x.primitive.family is not Family.SOURCE),
        ]
        origins = (origin for node in named if node.origin for origin in node.origin.split(MERGED_WITH))
        result.append(amounts[key]._replace(origins=tuple(dict.fromkeys(origins))))
    return result


def _amounts(launch: Launch, nodes: Collection[Node], weights: Collection[Node]) -> Work:
    nest = launch.nest
    count, dtype = nest.multiply_adds() if isinstance(nest, Multiplying) else (0, dtypes.float32)
    read, written = _traffic(launch)
    return Work(
        multiply_adds=count,
        operand_dtype=dtype,
        operations=_operations_of(launch, nodes),
        weight_bytes=sum(size for node, size in read.items() if node in weights),
        read_bytes=sum(size for node, size in read.items() if node not in weights),
        written_bytes=sum(written.values()),
        origins=(),
        may_skip=any(node.primitive in ATTENTION for node in nodes),
    )


def _operations_of(launch: Launch, nodes: Collection[Node]) -> Index:
    """Count a node that is computed where it is read only for the elements that a slice or a lookup takes."""
    if not any(node.primitive in (primitives.slice, primitives.gather) for node in nodes):
        return sum(map(_operations, nodes))
    anchor, members = launch.group.anchor, set(launch.group.members)
    most = _operations(anchor) or anchor.count
    return sum(_operations(x) if x in members else minimum(_operations(x), most) for x in nodes)


def _operations(node: Node) -> Index:
    if node.primitive in ATTENTION:
        formulas = (x for x in node.attributes.values() if isinstance(x, Formula))
        steps = sum(len(formula.steps) for formula in formulas) + _SOFTMAX_STEPS * bool(
            node.attributes["softmax"]
        )
        return steps * product(shape_of_scores(node))
    if node.primitive.family is Family.REDUCTION:
        return node.operands[0].count
    is_arithmetic = node.primitive.family is Family.ELEMENTWISE and node.primitive is not primitives.copy
    return node.count if is_arithmetic else 0


def _traffic(launch: Launch) -> tuple[dict[Node, Index], dict[Node, Index]]:
    """Return the bytes read and written of each buffer. No element counts twice: the caches keep it."""
    parts = list(_parts(vars(launch.nest).values()))
    stores = [part for part in parts if isinstance(part, Store)]
    terms = list(walk(part.value if isinstance(part, Store) else part for part in parts))
    lookups = {term.symbol: term.index for term in terms if isinstance(term, Lookup)}

    def loops(symbols: Iterable[Symbol]) -> Iterator[Symbol]:
        """A lookup reaches as many places as it has indices, however large its table."""
        for symbol in symbols:
            yield from loops(lookups[symbol].symbols) if symbol in lookups else [symbol]

    def reached(accesses: Iterable[Load | Store]) -> dict[Node, Index]:
        counts: dict[Node, Index] = {}
        for access in accesses:
            node, variables = launch.buffers[access.buffer], set(loops(symbols_of(access.offset)))
            extents = (variable.extent for variable in variables if variable.extent is not None)
            counts[node] = counts.get(node, 0) + product(extents)
        return {node: minimum(count, node.count) * node.dtype.itemsize for node, count in counts.items()}

    read, written = reached(term for term in terms if isinstance(term, Load)), reached(stores)
    # What no term names, such as a matmul's operands, the kernel goes through whole.
    for node in launch.buffers:
        if node not in read and node not in written and node.primitive is not workspace:
            (written if node in launch.group.outputs else read)[node] = node.count * node.dtype.itemsize
    return read, written


def _parts(fields: Iterable[Any]) -> Iterator[Term | Store]:
    for field in fields:
        if isinstance(field, Term | Store):
            yield field
        elif isinstance(field, tuple):
            yield from _parts(field)
        elif isinstance(field, Head | Tiles):
            yield from _parts(vars(field).values())
