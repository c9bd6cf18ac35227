"""New tensors, copies and conversions. An "empty" tensor holds zeros."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rushlight import functions
from rushlight.core.devices import Device
from rushlight.core.dtypes import DType
from rushlight.core.sizes import Size
from rushlight.functions.creation import factories
from rushlight.pytorch.registry import operator, same_as_aten
from rushlight.tensors.promotion import Scalar, TensorOrScalar, cast, cast_stored
from rushlight.tensors.tensor import Tensor

same_as_aten(functions, "clone full full_like ones ones_like zeros zeros_like")
same_as_aten(factories, "scalar_tensor")
operator("aten.empty.memory_format")(functions.zeros)
operator("aten.empty_like.default")(functions.zeros_like)
operator("aten.lift_fresh_copy.default")(functions.clone)
operator("aten.new_zeros.default", "aten.new_empty.default")(Tensor.new_zeros)


@operator("aten.empty_strided.default", "aten.empty_permuted.default")
def empty_strided(size: Sequence[Size], order: Sequence[Size], **options: Any) -> Tensor:
    return functions.zeros(size, **options)


@operator("aten.new_empty_strided.default")
def new_empty_strided(x: Tensor, size: Sequence[Size], stride: Sequence[Size], **options: Any) -> Tensor:
    return x.new_zeros(size, **options)


@operator("aten.arange.default", "aten.arange.start", "aten.arange.start_step")
def arange(*bounds: Scalar, dtype: DType | None = None, device: Device) -> Tensor:
    return functions.arange(*bounds, dtype=dtype, device=device)


@operator("aten._to_copy.default")
def to_copy(x: Tensor, *, dtype: DType | None = None, device: Device) -> Tensor:
    return x.to(dtype=dtype, copy=True)


@operator("prims.convert_element_type.default")
def convert_element_type(x: Tensor, dtype: DType) -> Tensor:
    return x.to(dtype=dtype, copy=True)


@operator("aten.copy.default")
def copy(x: Tensor, source: TensorOrScalar, non_blocking: bool) -> Tensor:
    return cast(source, x.dtype).to(x.device).expand(x.shape).clone()


@operator("aten.fill.Scalar", "aten.fill.Tensor")
def fill(x: Tensor, value: TensorOrScalar) -> Tensor:
    return copy(x, cast_stored(value, x.dtype), False)
