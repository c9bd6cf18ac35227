"""Recurrent layers, as ONNX's RNN, GRU and LSTM."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from rushlight.core import dtypes
from rushlight.onnx.writing.activations import is_single
from rushlight.onnx.writing.rules import composition
from rushlight.onnx.writing.runtime_types import carrier
from rushlight.onnx.writing.shaping import Shaper
from rushlight.onnx.writing.values import Value

#: For each kind of cell: its operator, and where PyTorch keeps each of that operator's gates.
_OPERATORS = {
    "RNN_TANH": ("RNN", (0,)),
    "RNN_RELU": ("RNN", (0,)),
    "GRU": ("GRU", (1, 0, 2)),
    "LSTM": ("LSTM", (0, 3, 1, 2)),
}


@composition("recurrent_layer")
def _recurrent_layer(
    build: Shaper,
    x: Value,
    lengths: Value | None,
    hidden: Value | None,
    cell: Value | None,
    *weights: Value | None,
    mode: str,
    position: int,
) -> Value | None:
    """Return the output at `position` 0, and after that the last states. They share one operator.

    `weights` has the input's and the state's matrices and biases, for each direction.
    """
    (operator, gates), (length, batch, _) = _OPERATORS[mode], x.sizes
    sides = [list(filter(None, weights[start : start + 4])) for start in range(0, len(weights), 4)]
    width = sides[0][1].sizes[1]
    if not is_single(x) or not isinstance(width, int) or {len(side) for side in sides} not in ({2}, {4}):
        return None
    order = np.arange(len(gates) * width).reshape(-1, width)[list(gates)].ravel()
    w, r, b = (
        _stacked(build, [side[part] for side in sides], order, name) if sides[0][part] else None
        for name, part in (("W", slice(0, 1)), ("R", slice(1, 2)), ("B", slice(2, 4)))
    )
    attributes: dict[str, Any] = {"hidden_size": width}
    if len(sides) == 2:
        attributes["direction"] = "bidirectional"
    if mode == "GRU":
        attributes["linear_before_reset"] = 1
    if mode == "RNN_RELU":
        attributes["activations"] = ["Relu"] * len(sides)

    wide = carrier(operator, x.dtype)
    inputs = [each and build.cast(each, wide) for each in (x, w, r, b, hidden, cell)]
    inputs.insert(4, lengths and build.cast(lengths, dtypes.int32))
    result = build.results(operator, inputs, [wide] * (2 + (mode == "LSTM")), attributes)[position]
    if position == 0:
        result.shape = length, len(sides), batch, width
        by_step = result if len(sides) == 1 else build.permute(result, [0, 2, 1, 3])
        result = build.reshape(by_step, [length, batch, len(sides) * width])
    return build.cast(result, x.dtype)


def _stacked(build: Shaper, sides: Sequence[Sequence[Value]], order: Any, name: str) -> Value:
    """Return each direction's parts joined, with their rows in this order. Stored weights stay stored."""
    stored = [[part.outermost for part in side] for side in sides]
    if any(part.array is None for side in stored for part in side):
        rows, first = build.constant(order), build.constant([0])
        joined = (build("Concat", *(build("Gather", x, rows) for x in side), axis=0) for side in sides)
        return build("Concat", *(build("Unsqueeze", side, first) for side in joined), axis=0)

    def make() -> Value:
        array = np.stack([np.concatenate([np.asarray(x.array)[order] for x in side]) for side in stored])
        source = stored[0][0]
        return Value(source.dtype, array.shape, array=array, name=source.name and f"{source.name}.{name}")

    return build.initializer((name, *map(tuple, stored)), make)
