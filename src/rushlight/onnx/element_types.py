"""ONNX's numbers and names for element types."""

from __future__ import annotations

from rushlight.core import dtypes
from rushlight.core.dtypes import DType
from rushlight.core.errors import ModelError

# In the order of `TensorProto.DataType`, from 1.
_NAMES = dict(
    enumerate(
        [
            *("float", "uint8", "int8", "uint16", "int16", "int32", "int64", "string", "bool", "float16"),
            *("double", "uint32", "uint64", "complex64", "complex128", "bfloat16", "float8e4m3fn"),
            *("float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz", "uint4", "int4", "float4e2m1"),
            *("float8e8m0", "uint2", "int2", "float6e2m3", "float6e3m2"),
        ],
        start=1,
    )
)
_OUR_NAMES = {
    "float": "float32",
    "double": "float64",
    "float8e4m3fn": "float8_e4m3fn",
    "float8e4m3fnuz": "float8_e4m3fnuz",
    "float8e5m2": "float8_e5m2",
    "float8e5m2fnuz": "float8_e5m2fnuz",
    "float8e8m0": "float8_e8m0fnu",
    "float6e2m3": "float6_e2m3fn",
    "float6e3m2": "float6_e3m2fn",
    "float4e2m1": "float4_e2m1fn",
}


def name_of(number: int) -> str:
    if number not in _NAMES:
        raise ModelError(f"{number} is not the number of an ONNX element type")
    return _NAMES[number]


def dtype_of(number: int) -> DType:
    name = name_of(number)
    return dtypes.BY_NAME[_OUR_NAMES.get(name, name)]


def number_of(dtype: DType) -> int:
    return next(number for number, name in _NAMES.items() if _OUR_NAMES.get(name, name) == dtype.name)
