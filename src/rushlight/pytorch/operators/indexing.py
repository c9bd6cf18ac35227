"""Reading and writing elements at indices that are tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rushlight import functions
from rushlight.core import dtypes
from rushlight.core.sizes import Size
from rushlight.functions import embedding
from rushlight.functions.indexing.subscripts import setitem
from rushlight.pytorch.operators.gradients import transposed
from rushlight.pytorch.registry import operator, same_as_aten
from rushlight.tensors.tensor import Tensor

for function in (
    *(
        functions.index_add,
        functions.index_copy,
        functions.index_select,
        functions.masked_scatter,
        functions.masked_select,
        functions.nonzero,
    ),
    *(functions.scatter_add, functions.take, functions.tril, functions.triu),
):
    same_as_aten(function)

same_as_aten(functions.index_fill, "int_Scalar", "int_Tensor")
same_as_aten(functions.repeat_interleave, "Tensor")
same_as_aten(functions.scatter, "src", "value", "reduce", "value_reduce")
same_as_aten(functions.scatter_reduce, "two")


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


@operator("aten.gather.default")
def gather(x: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    return functions.gather(x, dim, index)


@operator("aten.embedding.default")
def embed(
    weight: Tensor, indices: Tensor, padding_idx: int, scale_grad_by_freq: bool, sparse: bool
) -> Tensor:
    padding = None if padding_idx < 0 else int(padding_idx)
    return embedding(indices, weight, padding, scale_grad_by_freq=scale_grad_by_freq)


@operator("aten.embedding_dense_backward.default")
def embedding_backward(
    grad: Tensor, indices: Tensor, rows: Size, padding_idx: int, scale_grad_by_freq: bool
) -> Tensor:
    def forward(weight: Tensor) -> Tensor:
        return embed(weight, indices, padding_idx, scale_grad_by_freq, False)

    return transposed(forward, grad, (rows, grad.shape[-1]))
