"""Keeping 16-bit floats in float32 between nodes, as ONNX Runtime does on the CPU.

Models that were converted to float16 rely on it: the sum of squares inside a norm easily passes 65,504.
So operators compute on float32, and each result remembers the dtype that the model gives it. It is rounded
to that only where the dtype shows, as at a Cast or an output of the graph.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from rushlight.core import dtypes
from rushlight.core.devices import Device
from rushlight.core.dtypes import DType
from rushlight.onnx.definitions import NodeDefinition
from rushlight.tensors.promotion import cast
from rushlight.tensors.tensor import Tensor

#: A session traces with tensors on the host, whichever device its program is for.
is_for_gpu = ContextVar("is_for_gpu", default=False)

_HALVES = (dtypes.float16, dtypes.bfloat16)


def _names(default: str, microsoft: str = "") -> frozenset[str]:
    return frozenset([*default.split(), *(f"com.microsoft.{name}" for name in microsoft.split())])


#: These take the model's own dtypes. Their results depend on those, or they store values for later.
_ROUNDING = _names(
    "BitCast IsInf Unique QuantizeLinear DequantizeLinear MelWeightMatrix "
    "EyeLike Bernoulli RandomNormalLike RandomUniformLike "
    "Loop Scan Optional SequenceConstruct SequenceInsert SplitToSequence SequenceMap "
    "ai.onnx.preview.training.Gradient",
    "QuantizeLinear DequantizeLinear",
)
#: On a GPU these do too: its tensor cores multiply 16-bit operands, and sum them in float32.
_PRODUCTS = _names(
    "MatMul Gemm Einsum Conv ConvTranspose Attention",
    "FusedMatMul FusedGemm FusedConv Attention MultiHeadAttention GroupQueryAttention",
)
#: These compute no new number, so weights pass through them at 16 bits.
_MOVES = _names(
    "Identity Shape Size Reshape Flatten Squeeze Unsqueeze Transpose Expand Tile Slice Split Concat "
    "Gather GatherElements GatherND OptionalHasElement OptionalGetElement"
)
#: The inputs that are tables, of which the operator widens only the rows that it reads.
_TABLES = {
    "RotaryEmbedding": (1, 2),
    "com.microsoft.RotaryEmbedding": (2, 3),
    "com.microsoft.MRotaryEmbedding": (2, 3),
    "com.microsoft.GroupQueryAttention": (3, 4, 7, 8),
    "com.microsoft.GatherBlockQuantized": (2,),
    "com.microsoft.MatMulNBits": (2,),
    "com.microsoft.MoE": (2, 4, 6),
    "com.microsoft.QMoE": (3, 6, 9),
    "com.microsoft.EmbedLayerNormalization": (2, 3, 4),
}
#: For each result, the input whose dtype it has, or None if it has its own. The last serves any further
#: results. Those of any other operator have the dtype of its first floating input.
_TYPED_LIKE: dict[str, tuple[int | None, ...]] = {
    "OneHot": (2,),
    "Attention": (0, 0, 2, 0),
    "LinearAttention": (0, 3),
    "com.microsoft.LinearAttention": (0, 3),
    "BatchNormalization": (0, 3),
    "LayerNormalization": (0, None),
    "RMSNormalization": (1,),
    "SimplifiedLayerNormalization": (1, None),
    "com.microsoft.SkipLayerNormalization": (0, None, None, 0),
    "com.microsoft.SkipSimplifiedLayerNormalization": (0, None, None, 0),
}


@dataclass(frozen=True, slots=True)
class Wide:
    """A float32 tensor that has a 16-bit dtype in the model."""

    tensor: Tensor
    dtype: DType


def rounded(value: Any) -> Any:
    """Return the value in the dtype that it has in the model."""
    return cast(value.tensor, value.dtype) if type(value) is Wide else value


def widened(value: Any) -> Any:
    """Return a 16-bit float as float32, and any other value as it is."""
    value = _as_held(value)
    return cast(value, dtypes.float32) if _dtype_of(value) in _HALVES else value


def as_wide(value: Any) -> Any:
    """Return a 16-bit float as `Wide`, so that the two sides of a branch give it alike."""
    return Wide(widened(value), value.dtype) if _dtype_of(value) in _HALVES else value


def with_results(
    convert: Callable[[Any], Any], run: Callable[[Any], list[Any]]
) -> Callable[[Any], list[Any]]:
    return lambda inputs: list(map(convert, run(inputs)))


def _as_held(value: Any) -> Any:
    return value.tensor if type(value) is Wide else value


def _dtype_of(value: Any) -> DType | None:
    return getattr(value, "dtype", None)


def has_halves(values: Sequence[Any]) -> bool:
    return any(_dtype_of(value) in _HALVES for value in values)


def operands_for(node: NodeDefinition, inputs: Sequence[Any], device: Device) -> list[Any]:
    """Return the tensors that the node's operator computes on."""
    name = node.full_operator
    if name in _ROUNDING or (_is_for_tensor_cores(node) and (device.type == "cuda" or is_for_gpu.get())):
        return list(map(rounded, inputs))
    if name in ("Cast", "CastLike"):
        return [*map(_as_held, inputs[:1]), *map(rounded, inputs[1:])]
    if name in _MOVES and not any(type(value) is Wide for value in inputs):
        return list(inputs)
    tables = _TABLES.get(name, ())
    return [_as_held(value) if place in tables else widened(value) for place, value in enumerate(inputs)]


def has_narrow_tables(node: NodeDefinition, operands: Sequence[Any]) -> bool:
    """Tell whether the operands may differ in dtype where the operator's schema allows only one."""
    return node.full_operator in _TABLES and has_halves(operands)


def _is_for_tensor_cores(node: NodeDefinition) -> bool:
    """A product that is then scaled could overflow before that."""
    return node.full_operator in _PRODUCTS and node.attributes.get("alpha", 1) == 1


def marked(node: NodeDefinition, inputs: Sequence[Any], results: Sequence[Any]) -> list[Any]:
    """Return the operator's results, with those that stand for 16-bit floats as `Wide`."""
    name = node.full_operator
    if name in _ROUNDING or name in ("Cast", "CastLike"):
        return list(results)
    given = list(map(_dtype_of, inputs))
    first = next(place for place, dtype in enumerate(given) if dtype and dtype.is_floating_point)
    places = _TYPED_LIKE.get(name, (first,))

    def mark(number: int, result: Any) -> Any:
        place = places[min(number, len(places) - 1)]
        if place is None or _dtype_of(result) is not dtypes.float32:
            return result
        dtype = (given[place] if place < len(given) else None) or given[first]
        return Wide(result, dtype) if dtype in _HALVES else result

    return [mark(number, result) for number, result in enumerate(results)]
