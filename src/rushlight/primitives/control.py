"""Primitives whose result is a tuple: branches, loops, and NumPy code that no composition can express.

`core.graph.Node` describes the attributes that they share.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, NotRequired

import numpy as np

from rushlight.core import dtypes, expressions
from rushlight.core.capacity import check_memory
from rushlight.core.dtypes import Array, DType
from rushlight.core.expressions import Index, Symbol
from rushlight.core.graph import TUPLE, Binding, Graph, TensorLayout
from rushlight.primitives.evaluation import FailedGuardError, run_graph, sizes_of
from rushlight.primitives.primitive import Extent, Extents, Family, Integers, Primitive, TensorType

_Sizes = Mapping[Symbol, int]
_Bindings = tuple[Binding, ...]
_TUPLE_ATTRIBUTES = {"results": tuple[tuple[Extents, DType], ...], "binds": _Bindings}


def _tuple_type(*_: Any, **__: Any) -> TensorType:
    return (), TUPLE


#: One tensor of a tuple.
result = Primitive(
    "result",
    Family.OTHER,
    infer=lambda source, *, position: source.results[position],
    reference=lambda source, *, position: source[position],
    attributes={"position": int},
)


def _call(
    *arrays: Array,
    function: Callable[..., Sequence[Array]],
    results: Sequence[TensorLayout],
    binds: Sequence[Binding],
    sizes: _Sizes,
    **_: Any,
) -> tuple[Array, ...]:
    made = [np.asarray(array, dtype.numpy) for array, (_, dtype) in zip(function(*arrays), results)]
    found = {position for _, position, _ in binds}
    return tuple(
        array if position in found else array.reshape([expressions.evaluate(size, sizes) for size in shape])
        for position, (array, (shape, _)) in enumerate(zip(made, results))
    )


#: `function` takes arrays and gives a tuple of them. It is pure, and changes none of its arguments.
host_call = Primitive(
    "host_call",
    Family.OTHER,
    _tuple_type,
    _call,
    attributes={**_TUPLE_ATTRIBUTES, "name": str, "function": Callable},
)


def _branch(
    flag: Array, *arrays: Array, regions: Sequence[Graph], sizes: _Sizes, **_: Any
) -> tuple[Array, ...]:
    return tuple(run_graph(regions[0 if flag else 1], arrays, sizes))


#: Runs the first region if the first operand, a bool scalar, is true, and else the second. Both take all
#: the other operands.
cond = Primitive(
    "cond",
    Family.OTHER,
    _tuple_type,
    _branch,
    attributes={**_TUPLE_ATTRIBUTES, "regions": tuple[Graph, Graph], "in_place": NotRequired[Integers]},
)


def _fail(*, reason: str) -> NoReturn:
    raise FailedGuardError(reason)


#: The only node of a side that could not be traced. Running it fails as a guard does.
untraced = Primitive(
    "untraced",
    Family.OTHER,
    lambda *, reason: ((), dtypes.bool),
    _fail,
    has_effect=True,
    attributes={"reason": str},
)


#: Stands for a loop's state while its body is traced. Its operand is that state in some step, as an example.
carried = Primitive(
    "carried",
    Family.OTHER,
    lambda x, **_: (x.shape, x.dtype),
    lambda x, **_: x,
    attributes={"position": int, "depth": int},
)


#: Give this symbol a value to limit how many steps NumPy takes of a conditional loop.
PATIENCE = Symbol("patience", extent=1 << 62)


class EndlessLoopError(Exception):
    """A loop's condition still holds after `PATIENCE` steps."""


def _loop(
    *arrays: Array,
    regions: Sequence[Graph],
    count: Index,
    state_count: int,
    conditional: bool,
    carries: Sequence[Binding],
    results: Sequence[TensorLayout],
    sizes: _Sizes,
    **_: Any,
) -> tuple[Array, ...]:
    (body,), most = regions, expressions.evaluate(count, sizes)
    states, captured = list(arrays[:state_count]), arrays[state_count:]
    steps: list[list[Array]] = []
    while len(steps) < most and (not conditional or states[1]):
        if conditional and len(steps) == sizes.get(PATIENCE):
            raise EndlessLoopError
        outputs = run_graph(body, [*states, *captured], {**sizes, **sizes_of(carries, states)})
        states = outputs[:state_count]
        steps.append(outputs[state_count:])
        check_memory(sum(row.nbytes for row in steps[-1]), "what a loop stacks")
    stacks = [
        np.array([step[place] for step in steps], dtype.numpy).reshape(
            len(steps), *(expressions.evaluate(size, sizes) for size in shape[1:])
        )
        for place, (shape, dtype) in enumerate(results[state_count:])
    ]
    return (*states, *stacks)


#: Runs its region `count` times. That takes the states and then the other operands, and gives the next
#: states and then values to be stacked. The results are the last states and the stacks.
#:
#: State 0 is the number of the step, and its last value binds `symbol`, if there is one. A `conditional`
#: loop also ends when state 1 is false. `carries` binds, for each step, the states' sizes that change.
loop = Primitive(
    "loop",
    Family.OTHER,
    _tuple_type,
    _loop,
    attributes={
        **_TUPLE_ATTRIBUTES,
        "regions": tuple[Graph],
        "count": Extent,
        "state_count": int,
        "conditional": bool,
        "carries": _Bindings,
        "symbol": Symbol | None,
        "in_place": NotRequired[Integers],
    },
)
