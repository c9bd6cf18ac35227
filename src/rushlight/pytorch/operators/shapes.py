"""Views, joins, and copies with one view replaced."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from rushlight import functions
from rushlight.core.dtypes import DType
from rushlight.core.sizes import Size
from rushlight.functions import slice_axis
from rushlight.functions.shaping import slicing
from rushlight.pytorch.operators.gradients import transposed
from rushlight.pytorch.registry import operator, same_as_aten
from rushlight.tensors.tensor import Tensor

same_as_aten(functions, "cat diagonal flip permute roll stack t unsqueeze repeat")
same_as_aten(slicing, "unfold")
same_as_aten(functions, "select transpose unbind", "int")
same_as_aten(functions, "split", "Tensor")
same_as_aten(functions, "squeeze", "default dim dims")
operator("aten.split_with_sizes.default")(functions.split)
operator("aten.slice.Tensor")(slice_axis)
# Our tensors need not lie as PyTorch's do, so a view may have to copy.
operator("aten.view.default", "aten._unsafe_view.default")(functions.reshape)
operator("aten.detach.default")(Tensor.detach)
operator("aten.sym_size.int")(Tensor.size)
operator("aten.sym_numel.default")(Tensor.numel)


@operator("aten.alias.default")
def alias(x: Tensor) -> Tensor:
    return x


@operator("aten.expand.default")
def expand(x: Tensor, size: Sequence[Size], *, implicit: bool = False) -> Tensor:
    return x.expand(size)


@operator("aten.view.dtype")
def view_as_dtype(x: Tensor, dtype: DType) -> Tensor:
    return x.contiguous().view(dtype)


def _replaced(x: Tensor, source: Tensor, view: Callable[[Tensor], Tensor]) -> Tensor:
    result = x.clone()
    view(result).copy_(source)
    return result


@operator("aten.slice_scatter.default")
def slice_scatter(
    x: Tensor, source: Tensor, dim: int, start: Size | None, end: Size | None, step: Size
) -> Tensor:
    return _replaced(x, source, lambda x: slice_axis(x, dim, start, end, step))


@operator("aten.select_scatter.default")
def select_scatter(x: Tensor, source: Tensor, dim: int, index: Size) -> Tensor:
    return _replaced(x, source, lambda x: x.select(dim, index))


@operator("aten.diagonal_scatter.default")
def diagonal_scatter(x: Tensor, source: Tensor, offset: int, dim1: int, dim2: int) -> Tensor:
    return _replaced(x, source, lambda x: x.diagonal(offset, dim1, dim2))


@operator("aten.slice_backward.default")
def slice_backward(
    grad: Tensor, shape: Sequence[Size], dim: int, start: Size, end: Size, step: Size
) -> Tensor:
    return transposed(lambda x: slice_axis(x, dim, start, end, step), grad, shape)


@operator("aten.select_backward.default")
def select_backward(grad: Tensor, shape: Sequence[Size], dim: int, index: Size) -> Tensor:
    return transposed(lambda x: x.select(dim, index), grad, shape)


@operator("aten.unfold_backward.default")
def unfold_backward(grad: Tensor, shape: Sequence[Size], dim: int, size: int, step: int) -> Tensor:
    return transposed(lambda x: x.unfold(dim, size, step), grad, shape)
