"""Reading and writing elements at indices that are tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rushlight import functions
from rushlight.core import dtypes
from rushlight.core.errors import ShapeError
from rushlight.core.sizes import Size, provably_equal
from rushlight.functions.checks import check
from rushlight.functions.indexing.subscripts import setitem
from rushlight.pytorch.operators.gradients import transposed
from rushlight.pytorch.registry import operator, same_as_aten
from rushlight.tensors.tensor import Tensor

same_as_aten(functions, "index_add index_copy index_select masked_select nonzero")
same_as_aten(functions, "take tril triu")
same_as_aten(functions, "index_fill", "int_Scalar int_Tensor")
same_as_aten(functions, "repeat_interleave", "Tensor")
same_as_aten(functions, "scatter", "src value reduce value_reduce")
same_as_aten(functions, "scatter_reduce", "two")


def _key(indices: Sequence[Tensor | None]) -> tuple[Any, ...]:
    """Return ATen's indices as a subscript. Unlike in Python, a 0-d index has a say in where the axes go."""
    has_axes = any(index is not None and index.ndim for index in indices)

    def item(index: Tensor) -> Tensor:
        if index.dtype in (dtypes.bool, dtypes.uint8):
            return index.bool()
        return index.reshape(1) if has_axes and not index.ndim else index

    return tuple(slice(None) if index is None else item(index) for index in indices)


@operator("aten.index.Tensor", "aten._unsafe_index.Tensor")
def index(x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    result = x[_key(indices)]
    return result if any(index is not None and index.ndim for index in indices) else result.clone()


@operator("aten.index_put.default", "aten._unsafe_index_put.default")
def index_put(x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool) -> Tensor:
    result = x.clone()
    setitem(result, _key(indices), values, accumulate=accumulate)
    return result


def _is_empty(index: Tensor) -> bool:
    """ATen checks neither the rank nor the dtype of an index with no elements."""
    return provably_equal(index.numel(), 0)


@operator("aten.gather.default")
def gather(x: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    return x.new_zeros(index.shape) if _is_empty(index) else functions.gather(x, dim, index)


@operator("aten.scatter_add.default")
def scatter_add(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return x.clone() if _is_empty(index) else functions.scatter_add(x, dim, index, source)


@operator("aten.put.default")
def put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool) -> Tensor:
    return index_put(x.flatten(), [index.flatten()], source.flatten(), accumulate).reshape(x.shape)


@operator("aten.masked_scatter.default")
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """Find each element's source by counting, so that no size depends on the mask."""
    x, mask = functions.broadcast_tensors(x, mask)
    check(mask.sum() <= source.numel(), ShapeError, "masked_scatter's mask chooses more than its source has")
    places = functions.where(mask, mask.flatten().cumsum(0).reshape(mask.shape), 0)
    # The place before the first gives the other elements something to read.
    return functions.where(mask, functions.pad(source.flatten(), (1, 0))[places.clamp(max=source.numel())], x)


@operator("aten.masked_scatter_backward.default")
def masked_scatter_backward(grad: Tensor, mask: Tensor, shape: Sequence[Size]) -> Tensor:
    return transposed(lambda source: masked_scatter(functions.zeros_like(grad), mask, source), grad, shape)
