"""Checking an operation's results against NumPy's, and on every device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rushlight.core import devices, dtypes
from rushlight.core.devices import CPU, REFERENCE, Device
from rushlight.core.dtypes import Array, DType
from rushlight.jit.compiled import compile
from rushlight.tensors.grad_mode import no_grad
from rushlight.testing.calling import (
    Inputs,
    Operation,
    array_of,
    arrays_of,
    outputs_of,
    placed,
    repeatable,
    tensors_of,
)
from rushlight.testing.differences import OF_OPERATIONS, Tolerance, difference, given_tolerance, loosest


def assert_reference(
    op: Operation,
    inputs: Inputs,
    reference: Callable[..., Any],
    *,
    rtol: float | None = None,
    atol: float | None = None,
    check_dtype: bool = False,
) -> None:
    """Assert that `op`, a function of tensors, gives what `reference`, a function of NumPy arrays, does.

    `inputs` is a list of arrays or tensors, and is not changed. Shapes must be equal, and NaN must be in
    the same places. Dtypes may differ unless `check_dtype`, since NumPy readily widens to float64.
    """
    __tracebackhide__ = True
    tolerance = given_tolerance(rtol, atol)
    arrays = arrays_of(inputs)
    # The inputs set the precision, so that an operation cannot loosen its test by narrowing its result.
    precisions = [_dtype(array) for array in arrays if array is not None and _dtype(array) in OF_OPERATIONS]
    with no_grad():
        actual = _arrays(op(*tensors_of(inputs)))
    expected = _arrays(reference(*arrays))
    if not expected:
        raise ValueError("the reference returned nothing to compare with")
    _assert_same(actual, expected, "output", "differs from the reference", tolerance, check_dtype, precisions)


def assert_devices(
    op: Operation, inputs: Inputs, *, rtol: float | None = None, atol: float | None = None
) -> None:
    """Assert that `op` gives the reference device's results on every other device, and when compiled.

    What `op` writes to its inputs is compared too. Every run gets its own copies of `inputs`, and draws
    the same random numbers.
    """
    __tracebackhide__ = True
    tolerance = given_tolerance(rtol, atol)
    expected = _run(placed(op, REFERENCE), inputs, REFERENCE)
    runs = [(f"on {each}", placed(op, each), each) for each in devices.available() if each is not REFERENCE]
    runs.append(("in compiled code", compile(placed(op, CPU)), CPU))
    for where, function, device in runs:
        try:
            actual = _run(function, inputs, device)
        except Exception as error:
            raise AssertionError(
                f"the operation runs on the reference device, but {where} it raises {error!r}"
            ) from error
        for noun, got, wanted in zip(("output", "input"), actual, expected):
            _assert_same(got, wanted, noun, f"{where} differs from the reference device's", tolerance, True)


def _run(op: Operation, inputs: Inputs, device: Device) -> tuple[list[Array], list[Array]]:
    """The outputs, and the inputs as the call left them."""
    tensors = tensors_of(inputs, device)
    with repeatable(), no_grad():
        return _arrays(op(*tensors)), _arrays(tensors)


def _arrays(result: Any) -> list[Array]:
    return [array_of(output) for output in outputs_of(result)]


def _dtype(array: Array) -> DType:
    return dtypes.from_numpy(array.dtype)


def _assert_same(
    actual: Sequence[Array],
    expected: Sequence[Array],
    noun: str,
    complaint: str,
    tolerance: Tolerance | None,
    check_dtype: bool,
    precisions: Sequence[DType] = (),
) -> None:
    __tracebackhide__ = True
    if len(actual) != len(expected):
        raise AssertionError(
            f"the result {complaint}: it has {len(actual)} outputs, expected {len(expected)}"
        )
    for position, (got, wanted) in enumerate(zip(actual, expected)):
        # Integers and bools agree exactly, whatever they were computed from.
        inexact = [_dtype(wanted), *(precisions or [_dtype(got)])] if _dtype(got) in OF_OPERATIONS else []
        found = difference(got, wanted, tolerance or loosest(OF_OPERATIONS, inexact))
        if check_dtype and got.dtype != wanted.dtype:
            found = f"the dtype is {got.dtype}, expected {wanted.dtype}"
        if found:
            raise AssertionError(f"{noun} {position} {complaint}: {found}")
