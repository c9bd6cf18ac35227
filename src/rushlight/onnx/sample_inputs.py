"""Makes up inputs that a model accepts, from its declarations and from how its graph uses them.

Floats are random in [0, 1). Integers that index a table are random within it. Other integers and booleans
are 1, which is valid as a mask, a length, a count and a divisor.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
import onnx

from rushlight.core import dtypes
from rushlight.core.dtypes import Array
from rushlight.core.errors import InputError, ModelError
from rushlight.onnx.outline import Declaration, Outline, declaration, nested_graphs

#: The most elements of one made-up input, so that a slip in a size does not exhaust the memory.
MAXIMUM_ELEMENTS = 1 << 28

#: Operators whose second input indexes their first, along the attribute `axis`.
_INDEXING = frozenset({"Gather", "GatherElements", "Scatter", "ScatterElements"})
#: Operators whose outputs hold only values of their first input. Concat's hold those of all its inputs.
_REARRANGING = frozenset(
    {"Cast", "CastLike", "Expand", "Flatten", "Gather", "GatherElements", "Identity", "Reshape", "Slice"}
    | {"Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"}
)


def sample_inputs(
    outline: Outline,
    sizes: Mapping[str, int],
    *,
    default_size: int = 1,
    given: Mapping[str, Array] | None = None,
) -> dict[str, Array]:
    """All the inputs of a model: those `given`, and the rest made up, the same at every call.

    A dynamic dimension takes its size from `sizes`, from a given input, or else from `default_size`.
    """
    given = given or {}
    if unknown := [name for name in given if name not in outline.inputs]:
        raise InputError(f"the model has no input {unknown[0]!r}; its inputs are {list(outline.inputs)}")
    all_sizes = _settle_sizes(outline, sizes, default_size, given)
    bounds = _index_bounds(outline.model, all_sizes)
    generator = np.random.default_rng(0)
    return {
        name: given[name]
        if name in given
        else _make_up(name, declared, all_sizes, bounds.get(name), generator)
        for name, declared in outline.inputs.items()
    }


def _settle_sizes(
    outline: Outline, chosen: Mapping[str, int], default_size: int, given: Mapping[str, Array]
) -> dict[str, int]:
    sizes = {
        size: default_size
        for declared in outline.inputs.values()
        for size in declared.shape or ()
        if isinstance(size, str)
    }
    if unknown := [name for name in chosen if name not in sizes]:
        known = f"they are {list(sizes)}" if sizes else "it has none"
        raise InputError(f"{unknown[0]!r} is not a dynamic dimension of the model's inputs; {known}")
    sizes.update(chosen)
    for name, array in given.items():
        for size, actual in zip(outline.inputs[name].shape or (), array.shape):
            if isinstance(size, str):
                if chosen.get(size, actual) != actual:
                    raise InputError(
                        f"dimension {size!r} is set to {chosen[size]}, but is {actual} in {name!r}"
                    )
                sizes[size] = actual
    return sizes


def _make_up(
    name: str,
    declared: Declaration,
    sizes: Mapping[str, int],
    bound: int | None,
    generator: np.random.Generator,
) -> Array:
    if declared.shape is None:
        raise InputError(
            f"cannot make up the input {name!r}, which declares no tensor shape; give its values"
        )
    shape = tuple(sizes[size] if isinstance(size, str) else size for size in declared.shape)
    if math.prod(max(size, 1) for size in shape) > MAXIMUM_ELEMENTS or len(shape) > 64:
        raise InputError(
            f"cannot make up the input {name!r} of shape {shape}: "
            f"the limits are {MAXIMUM_ELEMENTS} elements and 64 axes"
        )
    dtype = dtypes.from_numpy(onnx.helper.tensor_dtype_to_np_dtype(declared.element_type))
    if dtype is dtypes.string:
        return np.full(shape, "1", dtype.numpy)
    if dtype.is_floating_point or dtype.is_complex:
        return generator.random(shape, np.float32).astype(dtype.numpy, copy=False)
    if dtype.is_integer and bound is not None:
        end = max(1, min(bound, dtypes.extremes(dtype)[1] + 1))
        return generator.integers(end, size=shape).astype(dtype.numpy, copy=False)
    return np.ones(shape, dtype.numpy)


def _index_bounds(model: onnx.ModelProto, sizes: Mapping[str, int]) -> dict[str, int]:
    """For each value whose elements end up as indices, the size of the smallest axis that they index."""
    try:
        graphs = list(nested_graphs(onnx.shape_inference.infer_shapes(model).graph))
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise ModelError(f"the model is not valid: {error}") from error
    shapes: dict[str, tuple[int | str, ...]] = {}
    for graph in graphs:
        for value in (*graph.input, *graph.value_info, *graph.output):
            shapes[value.name] = declaration(value).shape or ()
        shapes.update((weight.name, tuple(weight.dims)) for weight in graph.initializer)

    bounds: dict[str, int] = {}

    def limit(name: str, bound: int) -> None:
        bounds[name] = min(bound, bounds.get(name, bound))

    # Backwards, so that every use of a value is seen before the node that makes it.
    for node in reversed([node for graph in graphs for node in graph.node]):
        if node.op_type in _INDEXING and len(node.input) > 1:
            shape = shapes.get(node.input[0], ())
            axis = next((attribute.i for attribute in node.attribute if attribute.name == "axis"), 0)
            # Only 0 is sure to be inside an axis of unknown size.
            size = shape[axis] if -len(shape) <= axis < len(shape) else 1
            limit(node.input[1], sizes.get(size, 1) if isinstance(size, str) else size)
        if node.op_type in _REARRANGING or node.op_type == "Concat":
            for bound in [bounds[name] for name in node.output if name in bounds]:
                for name in node.input if node.op_type == "Concat" else node.input[:1]:
                    limit(name, bound)
    return bounds
