"""`assert_close`: comparing two values."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rushlight.core import dtypes
from rushlight.tensors.tensor import Tensor
from rushlight.testing.calling import array_of
from rushlight.testing.differences import OF_VALUES, Tolerance, difference, given_tolerance, loosest

_NUMBERS = (bool, int, float, complex)
_ARRAYS = (Tensor, np.ndarray, np.generic)


def assert_close(
    actual: Any,
    expected: Any,
    *,
    allow_subclasses: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    msg: str | Callable[[str], str] | None = None,
) -> None:
    """Assert that `|actual - expected| <= atol + rtol * |expected|` for every element.

    Each side is a tensor, a NumPy array, a number, or a sequence or mapping of them. The default
    tolerances are PyTorch's for the dtype. Infinities must be equal, and NaN is close to nothing unless
    `equal_nan`. `msg` replaces the message, or is a function that is given it. Every tensor is strided,
    so `check_layout` always holds.
    """
    __tracebackhide__ = True
    checks = _Checks(
        allow_subclasses, given_tolerance(rtol, atol), equal_nan, check_device, check_dtype, check_stride
    )
    for place, complaint in checks.complaints(actual, expected, ""):
        message = f"the values{place and ' at ' + place} are not close: {complaint}"
        raise AssertionError(message if msg is None else msg if isinstance(msg, str) else msg(message))


@dataclass(frozen=True)
class _Checks:
    allow_subclasses: bool
    tolerance: Tolerance | None
    equal_nan: bool
    device: bool
    dtype: bool
    stride: bool

    def complaints(self, actual: Any, expected: Any, place: str) -> Iterator[tuple[str, str]]:
        if isinstance(actual, Mapping) and isinstance(expected, Mapping):
            if actual.keys() != expected.keys():
                yield place, f"the keys are {list(actual)}, expected {list(expected)}"
            for key in expected:
                yield from self.complaints(actual[key], expected[key], f"{place}[{key!r}]")
        elif _is_sequence(actual) and _is_sequence(expected):
            if len(actual) != len(expected):
                yield place, f"the length is {len(actual)}, expected {len(expected)}"
            for position, pair in enumerate(zip(actual, expected)):
                yield from self.complaints(*pair, place=f"{place}[{position}]")
        elif actual is None or expected is None:
            if actual is not expected:
                yield place, f"got {actual!r}, expected {expected!r}"
        elif complaint := self._compare(actual, expected):
            yield place, complaint

    def _compare(self, actual: Any, expected: Any) -> str | None:
        sides = actual, expected
        if not all(isinstance(side, _ARRAYS + _NUMBERS) for side in sides) or (
            not self.allow_subclasses and type(actual) is not type(expected)
        ):
            raise TypeError(f"cannot compare {type(actual).__name__} with {type(expected).__name__}")
        tensors = isinstance(actual, Tensor) and isinstance(expected, Tensor)
        if self.device and tensors and actual.device != expected.device:
            return f"the device is {actual.device}, expected {expected.device}"
        got, wanted = array_of(actual), array_of(expected)
        # A Python number has no dtype to set against a tensor's.
        typed = isinstance(actual, _ARRAYS) == isinstance(expected, _ARRAYS)
        if self.dtype and typed and got.dtype != wanted.dtype:
            return f"the dtype is {got.dtype}, expected {wanted.dtype}"
        if self.stride:
            strides = [tuple(step // array.itemsize for step in array.strides) for array in (got, wanted)]
            if strides[0] != strides[1]:
                return f"the strides are {strides[0]}, expected {strides[1]}"
        tolerance = self.tolerance or loosest(OF_VALUES, map(dtypes.from_numpy, (got.dtype, wanted.dtype)))
        return difference(got, wanted, tolerance, equal_nan=self.equal_nan)


def _is_sequence(value: Any) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)
