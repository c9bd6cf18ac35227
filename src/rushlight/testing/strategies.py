"""Hypothesis strategies for tensors. They need the `testing` extra."""

from __future__ import annotations

from typing import Any, TypeVar

from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_strategies

from rushlight.core import devices as device_table
from rushlight.core import dtypes as dtype_table
from rushlight.core.devices import Device
from rushlight.core.dtypes import DType
from rushlight.tensors.tensor import Tensor, placed

__all__ = ["broadcastable_shapes", "devices", "dtypes", "shapes", "tensors"]

_Value = TypeVar("_Value")
_DTYPES = {
    "float": ("float32", "float64", "float16", "bfloat16"),
    "signed": ("int64", "int32", "int16", "int8"),
    "unsigned": ("uint8", "uint16", "uint32", "uint64"),
    "bool": ("bool",),
    "complex": ("complex64", "complex128"),
}


def dtypes(*kinds: str) -> st.SearchStrategy[DType]:
    """Dtypes of the kinds "float", "signed", "unsigned", "bool" and "complex"; by default all but complex."""
    if unknown := set(kinds) - _DTYPES.keys():
        raise ValueError(f"the kinds of dtype are {', '.join(_DTYPES)}, got {sorted(unknown)}")
    kinds = kinds or ("float", "signed", "unsigned", "bool")
    return st.sampled_from([dtype_table.named(name) for kind in kinds for name in _DTYPES[kind]])


def devices() -> st.SearchStrategy[Device]:
    """The devices that this machine has, the reference device included."""
    return st.sampled_from(device_table.available())


def shapes(
    *, min_dims: int = 0, max_dims: int = 4, min_side: int = 0, max_side: int = 5
) -> st.SearchStrategy[tuple[int, ...]]:
    """Shapes. By default they include those of scalars and of empty tensors."""
    return numpy_strategies.array_shapes(
        min_dims=min_dims, max_dims=max_dims, min_side=min_side, max_side=max_side
    )


def broadcastable_shapes(
    count: int = 2, *, min_dims: int = 0, max_dims: int = 4, min_side: int = 0, max_side: int = 5
) -> st.SearchStrategy[tuple[tuple[int, ...], ...]]:
    """Tuples of `count` shapes that broadcast together."""
    return numpy_strategies.mutually_broadcastable_shapes(
        num_shapes=count, min_dims=min_dims, max_dims=max_dims, min_side=min_side, max_side=max_side
    ).map(lambda drawn: drawn.input_shapes)


def tensors(
    shape: tuple[int, ...] | st.SearchStrategy[tuple[int, ...]] | None = None,
    dtype: DType | st.SearchStrategy[DType] = dtype_table.float32,
    device: str | Device | st.SearchStrategy[Device] = "cpu",
    *,
    elements: st.SearchStrategy[Any] | None = None,
) -> st.SearchStrategy[Tensor]:
    """Tensors. `shape`, `dtype` and `device` are each a value or a strategy; the default shape is `shapes()`.

    `elements` draws the values, which are rounded to the dtype. By default floats lie in [-10, 10], and
    integers take their whole range.
    """

    def filled(choice: tuple[tuple[int, ...], DType, str | Device]) -> st.SearchStrategy[Tensor]:
        sizes, kind, place = choice
        # Hypothesis refuses values that an array would round, and does not know bfloat16.
        wide = "complex128" if kind.is_complex else "float64" if kind.is_floating_point else kind.numpy
        arrays = numpy_strategies.arrays(
            wide, sizes, elements=_elements(kind) if elements is None else elements
        )
        return arrays.map(lambda array: placed(array.astype(kind.numpy), device_table.resolve(place)))

    choices = _strategy(shapes() if shape is None else shape), _strategy(dtype), _strategy(device)
    return st.tuples(*choices).flatmap(filled)


def _strategy(value: _Value | st.SearchStrategy[_Value]) -> st.SearchStrategy[Any]:
    return value if isinstance(value, st.SearchStrategy) else st.just(value)


def _elements(dtype: DType) -> st.SearchStrategy[Any] | None:
    if dtype.is_complex:
        return st.complex_numbers(max_magnitude=10)
    return st.floats(-10, 10) if dtype.is_floating_point else None
