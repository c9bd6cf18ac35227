"""PyTorch's older way to name a dtype: `FloatTensor`, `LongTensor` and the like, and `Tensor.type`."""

from __future__ import annotations

from typing import Any

from rushlight.core import dtypes
from rushlight.core.dtypes import DType
from rushlight.core.errors import ArgumentError
from rushlight.functions.arguments.options import Place
from rushlight.functions.creation.conversion import to
from rushlight.functions.methods.construction import typed
from rushlight.tensors.tensor import Tensor

_STEMS = {dtype: dtype.name.capitalize().replace("Uint", "UInt") for dtype in dtypes.BY_NAME.values()} | {
    dtypes.uint8: "Byte",
    dtypes.int8: "Char",
    dtypes.int16: "Short",
    dtypes.int32: "Int",
    dtypes.int64: "Long",
    dtypes.float16: "Half",
    dtypes.bfloat16: "BFloat16",
    dtypes.float32: "Float",
    dtypes.float64: "Double",
    dtypes.complex64: "ComplexFloat",
    dtypes.complex128: "ComplexDouble",
}
_BY_NAME = {
    f"{library}.{stem}Tensor": dtype for dtype, stem in _STEMS.items() for library in ("rushlight", "torch")
}


class TensorType(type):
    """Calling one makes a tensor of its dtype, and every such tensor counts as its instance."""

    dtype: DType

    def __call__(cls, *args: Any, device: Place = None) -> Tensor:
        return typed(args, cls.dtype, device)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor) and instance.dtype is cls.dtype


def _tensor_type(dtype: DType) -> TensorType:
    summary = f"Make a tensor of {dtype.name} from a list or an array, or an uninitialised one from sizes."
    namespace = {"dtype": dtype, "__doc__": summary, "__module__": "rushlight"}
    return TensorType(f"{_STEMS[dtype]}Tensor", (), namespace)


BoolTensor = _tensor_type(dtypes.bool)
ByteTensor = _tensor_type(dtypes.uint8)
CharTensor = _tensor_type(dtypes.int8)
ShortTensor = _tensor_type(dtypes.int16)
IntTensor = _tensor_type(dtypes.int32)
LongTensor = _tensor_type(dtypes.int64)
HalfTensor = _tensor_type(dtypes.float16)
BFloat16Tensor = _tensor_type(dtypes.bfloat16)
FloatTensor = _tensor_type(dtypes.float32)
DoubleTensor = _tensor_type(dtypes.float64)


def tensor_type(
    input: Tensor, dtype: DType | TensorType | str | None = None, non_blocking: bool = False
) -> Any:
    """Convert to a dtype, or to a type such as `FloatTensor` or its name. With neither, give that name."""
    if dtype is None:
        return f"rushlight.{_STEMS[input.dtype]}Tensor"
    if isinstance(dtype, str):
        if dtype not in _BY_NAME:
            raise ArgumentError(f"{dtype!r} is not a tensor type's name, as 'rushlight.FloatTensor' is")
        dtype = _BY_NAME[dtype]
    elif dtype is Tensor:
        dtype = dtypes.get_default_dtype()
    return to(input, dtype=dtype.dtype if isinstance(dtype, TensorType) else dtype)
