"""Recurrent networks: one step of each kind of cell, and a run of steps along a sequence."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from rushlight.core.errors import ShapeError
from rushlight.functions import control
from rushlight.functions.elementwise.activations import relu, sigmoid
from rushlight.functions.elementwise.arithmetic import tanh
from rushlight.functions.indexing.gathering import take_along
from rushlight.functions.networks.dense import linear
from rushlight.functions.shaping.joining import stack
from rushlight.functions.shaping.slicing import chunk, flip, split, unbind
from rushlight.tensors.autograd.old_values import keeps_old_values
from rushlight.tensors.dispatch import composition
from rushlight.tensors.promotion import cast, widen
from rushlight.tensors.state import state as thread
from rushlight.tensors.tensor import Tensor

#: The hidden state, and after it an LSTM's cell state.
State: TypeAlias = tuple[Tensor, ...]

#: For each kind of cell, how many times the hidden size its matrices have rows.
GATES = {"RNN_TANH": 1, "RNN_RELU": 1, "GRU": 3, "LSTM": 4}

# Up to here a fixed length is quick to compile, and its program stays one stage.
_MOST_UNROLLED_STEPS = 16


class Weights(NamedTuple):
    """One cell's parameters, under PyTorch's names. `weight_hr` projects an LSTM's output."""

    weight_ih: Tensor
    weight_hh: Tensor
    bias_ih: Tensor | None
    bias_hh: Tensor | None
    weight_hr: Tensor | None


@composition
def _lstm_cell_state(from_input: Tensor, from_hidden: Tensor, cell: Tensor) -> Tensor:
    admit, keep, candidate, _ = chunk(widen(from_input) + widen(from_hidden), 4, -1)
    return cast(sigmoid(keep) * widen(cell) + sigmoid(admit) * tanh(candidate), cell.dtype)


@keeps_old_values
@composition
def _lstm_output(from_input: Tensor, from_hidden: Tensor, cell: Tensor) -> Tensor:
    reveal = widen(chunk(from_input, 4, -1)[3]) + widen(chunk(from_hidden, 4, -1)[3])
    return cast(sigmoid(reveal) * tanh(widen(cell)), cell.dtype)


@composition
def _gru_output(from_input: Tensor, from_hidden: Tensor, hidden: Tensor) -> Tensor:
    fresh, recalled = chunk(widen(from_input), 3, -1), chunk(widen(from_hidden), 3, -1)
    reset, keep = sigmoid(fresh[0] + recalled[0]), sigmoid(fresh[1] + recalled[1])
    candidate = tanh(fresh[2] + reset * recalled[2])
    return cast(candidate + keep * (widen(hidden) - candidate), hidden.dtype)


def _advance(mode: str, from_input: Tensor, state: State, weights: Weights) -> State:
    from_hidden = linear(state[0], weights.weight_hh, weights.bias_hh)
    if mode == "GRU":
        return (_gru_output(from_input, from_hidden, state[0]),)
    if mode != "LSTM":
        return ((tanh if mode == "RNN_TANH" else relu)(from_input + from_hidden),)
    cell = _lstm_cell_state(from_input, from_hidden, state[1])
    hidden = _lstm_output(from_input, from_hidden, cell)
    return hidden if weights.weight_hr is None else linear(hidden, weights.weight_hr), cell


def run_step(mode: str, x: Tensor, state: State, weights: Weights) -> State:
    """The state after one more input."""
    return _advance(mode, linear(x, weights.weight_ih, weights.bias_ih), state, weights)


def _steps(x: Tensor) -> tuple[Tensor, ...]:
    """`unbind`, by halves: each part's gradient is as large as what it was cut from."""
    length = len(x)
    if length < 4:
        return unbind(x)
    early, late = split(x, (length // 2, length - length // 2))
    return _steps(early) + _steps(late)


def run_sequence(
    mode: str, x: Tensor, state: State, weights: Weights, is_reversed: bool
) -> tuple[Tensor, State]:
    """The hidden state at each place along axis 0, and the state after the last step."""
    if x.shape[0] == 0:
        raise ShapeError(f"a recurrent layer needs at least one step, got shape {x.shape}")
    # What the inputs contribute waits on no state, so it is one matmul for all steps.
    from_inputs = linear(x, weights.weight_ih, weights.bias_ih)
    if _suits_a_loop(from_inputs, (*state, *weights)):
        return _looped(mode, from_inputs, state, weights, is_reversed)
    order = slice(None, None, -1 if is_reversed else 1)
    outputs = []
    for from_input in _steps(from_inputs)[order]:
        state = _advance(mode, from_input, state, weights)
        outputs.append(state[0])
    return stack(outputs[order]), state


def _suits_a_loop(steps: Tensor, others: Sequence[Tensor | None]) -> bool:
    """A traced loop serves every length, but has no gradient."""
    if thread.trace is None or (type(steps.shape[0]) is int and steps.shape[0] <= _MOST_UNROLLED_STEPS):
        return False
    return not (thread.grad_enabled and any(x is not None and x.requires_grad for x in (steps, *others)))


def _looped(
    mode: str, from_inputs: Tensor, first: State, weights: Weights, is_reversed: bool
) -> tuple[Tensor, State]:
    length = from_inputs.shape[0]

    def body(step: Tensor, state: list[Tensor]) -> tuple[State, State]:
        from_input = take_along(from_inputs, -step + (length - 1) if is_reversed else step, 0)
        following = _advance(mode, from_input, tuple(state), weights)
        return following, following[:1]

    last, stacks = control.repeat(body, first, length, from_inputs.device)
    assert stacks is not None
    return flip(stacks[0], (0,)) if is_reversed else stacks[0], tuple(last)
