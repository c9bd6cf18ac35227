"""Element types."""

from __future__ import annotations

import builtins
import functools
from typing import Any, Literal

import numpy as np
import numpy.typing as npt

from rushlight.core.errors import DTypeError

Array = npt.NDArray[Any]
Kind = Literal["bool", "signed", "unsigned", "float", "complex", "string"]

BY_NAME: dict[str, DType] = {}


class DType:
    """An element type. There is one object for each, so they compare by identity."""

    def __init__(self, name: str, kind: Kind, bits: int, *, builtin: builtins.bool = True) -> None:
        self.name = name
        self.kind = kind
        self.bits = bits
        #: Bytes in memory. Types narrower than a byte take a whole one.
        self.itemsize = max(1, bits // 8)
        self.is_floating_point = kind == "float"
        self.is_complex = kind == "complex"
        self.is_integer = kind in ("signed", "unsigned")
        self.is_signed = kind in ("signed", "float", "complex")
        self._builtin = builtin
        BY_NAME[name] = self

    @functools.cached_property
    def numpy(self) -> np.dtype[Any]:
        if self._builtin:
            return np.dtype(object if self.kind == "string" else self.name)
        import ml_dtypes  # Slow to import, and most programs never need it.

        return np.dtype(getattr(ml_dtypes, self.name))

    @staticmethod
    def of_python(kind: object) -> DType:
        """The dtype that `bool`, `int`, `float` or `complex` stands for."""
        for python, dtype in ((builtins.bool, bool), (int, int64), (float, float64), (complex, complex128)):
            if kind is python:
                return dtype
        raise DTypeError(f"dtype must be one such as rushlight.float32, got {kind!r}")

    def __repr__(self) -> str:
        return f"rushlight.{self.name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return named, (self.name,)


bool = DType("bool", "bool", 8)
int8 = DType("int8", "signed", 8)
int16 = DType("int16", "signed", 16)
int32 = DType("int32", "signed", 32)
int64 = DType("int64", "signed", 64)
uint8 = DType("uint8", "unsigned", 8)
uint16 = DType("uint16", "unsigned", 16)
uint32 = DType("uint32", "unsigned", 32)
uint64 = DType("uint64", "unsigned", 64)
float16 = DType("float16", "float", 16)
bfloat16 = DType("bfloat16", "float", 16, builtin=False)
float32 = DType("float32", "float", 32)
float64 = DType("float64", "float", 64)
complex64 = DType("complex64", "complex", 64)
complex128 = DType("complex128", "complex", 128)
string = DType("string", "string", 64)


def named(name: str) -> DType:
    return BY_NAME[name]


@functools.cache
def from_numpy(dtype: np.dtype[Any]) -> DType:
    if dtype.kind in "OUST":
        return string
    if dtype.name not in BY_NAME:
        raise DTypeError(f"NumPy's {dtype} has no tensor dtype")
    return BY_NAME[dtype.name]


def extremes(dtype: DType) -> tuple[Any, Any]:
    """The least and the greatest value, infinities included: the identities of max and min."""
    if dtype.is_floating_point:
        return -np.inf, np.inf
    if dtype.kind == "signed":
        return -(1 << (dtype.bits - 1)), (1 << (dtype.bits - 1)) - 1
    return (False, True) if dtype is bool else (0, (1 << dtype.bits) - 1)


def significand_bits(dtype: DType) -> int:
    """The binary digits of a float, the leading one included."""
    return {float16: 11, bfloat16: 8, float32: 24, float64: 53}[dtype]


_default = float32


def get_default_dtype() -> DType:
    """The dtype of Python's floats, and of a new tensor when nothing else decides."""
    return _default
