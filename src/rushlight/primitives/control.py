"""Primitives with several results: loops, and calls of NumPy code that no composition can express.

Such a node's value is a bundle, a 0-d object array that holds a tuple of arrays.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from rushlight.core import dtypes
from rushlight.core.dtypes import Array
from rushlight.core.graph import Graph
from rushlight.primitives.evaluation import run_reference
from rushlight.primitives.primitive import Family, Primitive, TensorType


def bundled(arrays: Sequence[Any]) -> Array:
    bundle = np.empty((), object)
    bundle[()] = tuple(map(np.asarray, arrays))
    return bundle


def _bundle_type(*_: Any, **__: Any) -> TensorType:
    return (), dtypes.string


unbundle = Primitive(
    "unbundle",
    Family.OTHER,
    infer=lambda bundle, *, position, shape, dtype: (shape, dtype),
    reference=lambda bundle, *, position, shape, dtype: (
        bundle[()][position].astype(dtype.numpy, copy=False).reshape(shape)
    ),
)

#: The shape of one result, for sizes that depend on data.
bundled_shape = Primitive(
    "bundled_shape",
    Family.OTHER,
    infer=lambda bundle, *, position, rank: ((rank,), dtypes.int64),
    reference=lambda bundle, *, position, rank: np.array(bundle[()][position].shape, np.int64).reshape(rank),
)


def _call(*arrays: Array, name: str, function: Callable[..., Sequence[Array]]) -> Array:
    return bundled(function(*arrays))


#: `function` takes arrays and gives a tuple of them. It is pure, and changes none of its arguments.
host_call = Primitive("host_call", Family.OTHER, _bundle_type, _call)


class DependsOnStepError(BaseException):
    """A loop's body cannot be traced once for all steps. No `except Exception` in the body may swallow it."""


def _unknown(**_: Any) -> NoReturn:
    raise DependsOnStepError


#: Stands for a carried value while a loop's body is traced.
loop_state = Primitive("loop_state", Family.OTHER, _unknown, _unknown)


def _loop(*arrays: Array, body: Graph, count: int, state_count: int, conditional: bool) -> Array:
    states, captured = list(arrays[:state_count]), arrays[state_count:]
    steps: list[list[Array]] = []
    while len(steps) < count and (not conditional or states[1]):
        values = dict(zip(body.inputs, (*states, *captured)))
        for node in body.nodes:
            operands = [values[operand] for operand in node.operands]
            values[node] = run_reference(node.primitive, operands, node.attributes, {}, node.origin)
        results = [values[output] for output in body.outputs]
        states = results[:state_count]
        steps.append(results[state_count:])
    stacks = [
        np.array([step[place] for step in steps], output.dtype.numpy).reshape(len(steps), *output.shape)
        for place, output in enumerate(body.outputs[state_count:])
    ]
    return bundled([*states, *stacks])


#: Runs `body` `count` times. Its inputs are the states and then the other operands; its outputs are the
#: next states and then values to be stacked. State 0 is the number of the step. If the loop is
#: `conditional`, it also ends when state 1 is false. The results are the last states and the stacks.
loop = Primitive("loop", Family.OTHER, _bundle_type, _loop)
