"""Operators that ONNX Runtime had before ONNX did, or has under a second name."""

from __future__ import annotations

from rushlight import functions
from rushlight.core import dtypes
from rushlight.onnx.operators import generators, indexing, sampling, shapes
from rushlight.onnx.operators.arguments import single
from rushlight.onnx.operators.microsoft.common import microsoft
from rushlight.onnx.operators.microsoft.products import fused_matmul
from rushlight.onnx.registry import Sizes
from rushlight.tensors.tensor import Tensor

microsoft("GatherND")(indexing.gather_nd)
microsoft("GridSample")(sampling.grid_sample_of_planes)
microsoft("TransposeMatMul")(fused_matmul)
microsoft("Trilu")(indexing.trilu)


@microsoft("ExpandDims")
def expand_dims(x: Tensor, axis: Sizes) -> Tensor:
    return shapes.unsqueeze(x, (single("axis", axis),))


@microsoft("Range")
def arange(start: Tensor, limit: Tensor, delta: Tensor | None = None) -> Tensor:
    return generators.arange(start, limit, start.new_ones(()) if delta is None else delta)


@microsoft("MatMulInteger16")
def matmul_integer_16(a: Tensor, b: Tensor) -> Tensor:
    dtype = dtypes.int32 if a.dtype.is_signed or b.dtype.is_signed else dtypes.uint32
    return functions.matmul(a.to(dtype), b.to(dtype))
