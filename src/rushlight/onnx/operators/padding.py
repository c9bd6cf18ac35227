"""Pad, in each of its modes."""

from __future__ import annotations

import numpy as np

from rushlight import functions
from rushlight.core import dtypes, sizes
from rushlight.core.errors import ShapeError
from rushlight.core.sizes import Size, normalise_axis
from rushlight.functions.spatial.padding import pad_axes
from rushlight.onnx.operators.arguments import choose, scalar
from rushlight.onnx.registry import Sizes, operator
from rushlight.tensors.tensor import Tensor, literal

_MODES = {"constant": "constant", "edge": "replicate", "reflect": "reflect", "wrap": "circular"}


@operator("Pad", since=11)
def pad(
    data: Tensor,
    pads: Sizes,
    constant_value: Tensor | None = None,
    axes: Sizes | None = None,
    *,
    mode: str = "constant",
) -> Tensor:
    """`pads` holds the amounts before each axis, then those after. A negative amount crops."""
    chosen = [normalise_axis(int(axis), data.ndim) for axis in (range(data.ndim) if axes is None else axes)]
    if len(pads) != 2 * len(chosen):
        raise ShapeError(f"Pad needs two amounts for each of the axes {chosen}, got {pads}")
    before: list[Size] = [0] * data.ndim
    after: list[Size] = [0] * data.ndim
    # As in ONNX Runtime, an axis that is named twice takes its last amounts.
    for axis, (low, high) in dict(zip(chosen, zip(pads, pads[len(chosen) :]))).items():
        if mode != "constant" and not all(map(sizes.provably_nonnegative, (low, high))):
            # What is cropped away is not there to be copied.
            cut = sizes.maximum(-low, 0), sizes.maximum(-high, 0)
            data = functions.narrow(data, axis, cut[0], data.shape[axis] - cut[0] - cut[1])
            low, high = sizes.maximum(low, 0), sizes.maximum(high, 0)
        before[axis], after[axis] = low, high
    if constant_value is None:
        blank = "" if data.dtype is dtypes.string else 0
        constant_value = literal(np.array(blank, data.dtype.numpy), data.device)
    return pad_axes(
        data, before, after, choose("mode", mode, _MODES), scalar("constant_value", constant_value)
    )


@operator("Pad", since=2)
def pad_by_attributes(
    data: Tensor, *, pads: tuple[int, ...], mode: str = "constant", value: float = 0.0
) -> Tensor:
    return pad(data, pads, functions.full((), value, dtype=data.dtype, device=data.device), mode=mode)
