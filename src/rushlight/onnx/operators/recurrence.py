"""RNN, GRU and LSTM. The inputs of all steps are projected in one product, and the rest is one loop."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from rushlight import functions
from rushlight.core.errors import IndexRangeError, ModelError, ShapeError
from rushlight.core.sizes import Shape
from rushlight.functions import control
from rushlight.functions.checks import check
from rushlight.onnx.operators import activations as units
from rushlight.onnx.operators import legacy
from rushlight.onnx.operators.arguments import choose
from rushlight.onnx.registry import operator
from rushlight.tensors.promotion import widen
from rushlight.tensors.tensor import Tensor

_Activation = Callable[[Tensor], Tensor]
#: From one step's projected input and the states, the next states. The first state is the output.
_Cell = Callable[[Tensor, list[Tensor]], list[Tensor]]

#: Whether each direction runs backwards.
_DIRECTIONS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}


def _thresholded_relu(x: Tensor, alpha: float = 1.0) -> Tensor:
    """Unlike the operator of this name, it lets `alpha` itself through."""
    return functions.where(x >= alpha, x, 0.0)


#: Those that take `alpha` or `beta` say so in their signatures.
_ACTIVATIONS: dict[str, Callable[..., Tensor]] = {
    "relu": lambda x: functions.relu(x),
    "tanh": lambda x: functions.tanh(x),
    "sigmoid": lambda x: functions.sigmoid(x),
    "affine": legacy.affine,
    "leakyrelu": units.leaky_relu,
    "thresholdedrelu": _thresholded_relu,
    "scaledtanh": legacy.scaled_tanh,
    "hardsigmoid": units.hard_sigmoid,
    "elu": units.elu,
    "softsign": units.softsign,
    "softplus": lambda x: functions.softplus(x),
}


def _activations(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float], clip: float | None
) -> list[_Activation]:
    """Each activation that has a parameter takes the next of the values that are given for it."""
    remaining = {"alpha": list(alphas), "beta": list(betas)}

    def bound(name: str) -> _Activation:
        function = choose("an activation", name.lower(), _ACTIVATIONS)
        taken = inspect.signature(function).parameters
        function = partial(
            function, **{key: left.pop(0) for key, left in remaining.items() if left and key in taken}
        )
        return function if clip is None else lambda x: function(functions.clamp(x, -clip, clip))

    return [bound(name) for name in names]


def _check_shape(name: str, tensor: Tensor | None, shape: Shape) -> None:
    if tensor is not None and tensor.shape != shape:
        raise ShapeError(f"{name} must have shape {shape}, got {tensor.shape}")


@dataclass
class RecurrentLayer:
    """What the recurrent operators share."""

    x: Tensor
    w: Tensor
    r: Tensor
    b: Tensor | None
    lengths: Tensor | None
    direction: str
    layout: int
    hidden_size: int | None
    gates: int

    def __post_init__(self) -> None:
        if self.x.ndim != 3 or self.r.ndim != 3:
            raise ShapeError(f"X and R need 3 axes, got shapes {self.x.shape} and {self.r.shape}")
        self.backwards = choose("direction", self.direction, _DIRECTIONS)
        self.x = self.x.transpose(0, 1) if self.layout else self.x
        self.width = int(self.r.shape[2]) if self.hidden_size is None else self.hidden_size
        count, rows = len(self.backwards), self.gates * self.width
        _check_shape("W", self.w, (count, rows, self.x.shape[2]))
        _check_shape("R", self.r, (count, rows, self.width))
        _check_shape("B", self.b, (count, 2 * rows))
        _check_shape("sequence_lens", self.lengths, (self.x.shape[1],))
        if self.lengths is not None:
            fits = (self.lengths >= 0) & (self.lengths <= self.x.shape[0])
            check(fits, IndexRangeError, "sequence_lens must lie between 0 and the length of X")

    def names(self, given: tuple[str, ...], defaults: tuple[str, ...]) -> tuple[str, ...]:
        needed = defaults * len(self.backwards)
        # RNN's own default lists two, whatever the direction.
        if given and len(given) not in (len(needed), 2 * len(defaults)):
            raise ModelError(f"a {self.direction} layer needs {len(needed)} activation(s), got {given}")
        return given or needed

    def biases(self, side: int) -> tuple[Tensor, Tensor]:
        """Those of the input and of the recurrence."""
        if self.b is None:
            blank = widen(self.r.new_zeros(self.gates * self.width))
            return blank, blank
        first, second = widen(self.b[side]).reshape(2, self.gates * self.width).unbind()
        return first, second

    def projected(self, side: int, bias: Tensor) -> Tensor:
        """Return what the inputs of all steps add to the gates."""
        return functions.linear(widen(self.x), widen(self.w[side]), bias)

    def recurrent_product(self, side: int) -> Callable[[Tensor], Tensor]:
        """Return the function from a hidden state to what it adds to the gates."""
        return partial(functions.linear, weight=widen(self.r[side]))

    def run(
        self, cell_of: Callable[[int], tuple[_Cell, Tensor]], *initial: Tensor | None
    ) -> tuple[Tensor, ...]:
        """`cell_of` gives a direction's cell, and the bias to add to its projected input."""
        shape = len(self.backwards), self.x.shape[1], self.width
        starts = [
            self.x.new_zeros(shape) if state is None else state.transpose(0, 1) if self.layout else state
            for state in initial
        ]
        for start in starts:
            _check_shape("an initial state, with its directions first,", start, shape)
        results = []
        for side, is_backward in enumerate(self.backwards):
            cell, bias = cell_of(side)
            projected = self.projected(side, bias)
            results.append(
                self._sweep(cell, projected, [widen(start[side]) for start in starts], is_backward)
            )
        outputs, *finals = (functions.stack(sides, -3).to(self.x.dtype) for sides in zip(*results))
        if self.lengths is not None:  # As in ONNX Runtime, an empty sequence ends in zeros.
            finals = [functions.where(self.lengths.unsqueeze(1) > 0, final, 0) for final in finals]
        if self.layout:
            return outputs.permute(2, 0, 1, 3), *(final.transpose(0, 1) for final in finals)
        return outputs, *finals

    def _sweep(self, cell: _Cell, projected: Tensor, starts: list[Tensor], is_backward: bool) -> list[Tensor]:
        length, batch, _ = projected.shape

        def body(_: Tensor, values: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            states, (row, *is_live) = values[: len(starts)], values[len(starts) :]
            following = cell(row, states)
            # Beyond its length a sequence keeps its states, so backwards it starts at its own end.
            if is_live:
                following = [functions.where(is_live[0], new, old) for new, old in zip(following, states)]
            return following, following[:1]

        scanned, device = [projected], projected.device
        if self.lengths is not None:
            scanned.append((functions.arange(length, device=device).unsqueeze(1) < self.lengths).unsqueeze(2))
        finals, stacks = control.repeat(body, starts, length, device, scanned=scanned, reverse=is_backward)
        outputs = stacks[0] if stacks else projected.new_zeros((0, batch, self.width))
        return [outputs if self.lengths is None else functions.where(scanned[1], outputs, 0), *finals]

    def split(self, gates: Tensor) -> list[Tensor]:
        count = int(gates.shape[-1]) // self.width if self.width else self.gates
        return [gates.narrow(-1, gate * self.width, self.width) for gate in range(count)]


@operator("RNN", since=7)
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    activation_alpha: tuple[float, ...] = (),
    activation_beta: tuple[float, ...] = (),
    activations: tuple[str, ...] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
) -> tuple[Tensor, ...]:
    layer = RecurrentLayer(x, w, r, b, sequence_lens, direction, layout, hidden_size, gates=1)
    chosen = _activations(layer.names(activations, ("Tanh",)), activation_alpha, activation_beta, clip)

    def cell_of(side: int) -> tuple[_Cell, Tensor]:
        recall = layer.recurrent_product(side)

        def cell(projected: Tensor, states: list[Tensor]) -> list[Tensor]:
            return [chosen[side](projected + recall(states[0]))]

        return cell, functions.add(*layer.biases(side))

    return layer.run(cell_of, initial_h)


@operator("GRU", since=7)
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    activation_alpha: tuple[float, ...] = (),
    activation_beta: tuple[float, ...] = (),
    activations: tuple[str, ...] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> tuple[Tensor, ...]:
    layer = RecurrentLayer(x, w, r, b, sequence_lens, direction, layout, hidden_size, gates=3)
    chosen = _activations(
        layer.names(activations, ("Sigmoid", "Tanh")), activation_alpha, activation_beta, clip
    )

    def cell_of(side: int) -> tuple[_Cell, Tensor]:
        gate, squash = chosen[2 * side : 2 * side + 2]
        weight, (input_bias, bias) = widen(r[side]), layer.biases(side)
        # Where the reset gate comes first, the candidate's product has to wait for it.
        rows = (3 if linear_before_reset else 2) * layer.width

        def cell(projected: Tensor, states: list[Tensor]) -> list[Tensor]:
            (hidden,) = states
            given = layer.split(projected)
            recalled = layer.split(functions.linear(hidden, weight[:rows], bias[:rows]))
            update, reset = gate(given[0] + recalled[0]), gate(given[1] + recalled[1])
            if linear_before_reset:
                memory = reset * recalled[2]
            else:
                memory = functions.linear(reset * hidden, weight[rows:], bias[rows:])
            return [(1 - update) * squash(given[2] + memory) + update * hidden]

        return cell, input_bias

    return layer.run(cell_of, initial_h)


@operator("LSTM", since=7)
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    p: Tensor | None = None,
    *,
    activation_alpha: tuple[float, ...] = (),
    activation_beta: tuple[float, ...] = (),
    activations: tuple[str, ...] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    layout: int = 0,
) -> tuple[Tensor, ...]:
    layer = RecurrentLayer(x, w, r, b, sequence_lens, direction, layout, hidden_size, gates=4)
    named = activations, activation_alpha, activation_beta, clip
    return run_lstm(layer, initial_h, initial_c, p, *named, input_forget)


def run_lstm(
    layer: RecurrentLayer,
    initial_h: Tensor | None,
    initial_c: Tensor | None,
    p: Tensor | None,
    activations: tuple[str, ...],
    activation_alpha: tuple[float, ...],
    activation_beta: tuple[float, ...],
    clip: float | None,
    input_forget: int,
) -> tuple[Tensor, ...]:
    """Return an LSTM's outputs, its last hidden states and its last cell states."""
    names = layer.names(activations, ("Sigmoid", "Tanh", "Tanh"))
    chosen = _activations(names, activation_alpha, activation_beta, clip)
    _check_shape("P", p, (len(layer.backwards), 3 * layer.width))

    def cell_of(side: int) -> tuple[_Cell, Tensor]:
        gate, squash_input, squash_output = chosen[3 * side : 3 * side + 3]
        recall, peepholes = layer.recurrent_product(side), None if p is None else layer.split(widen(p[side]))

        def cell(projected: Tensor, states: list[Tensor]) -> list[Tensor]:
            hidden, memory = states
            sums = layer.split(projected + recall(hidden))

            def opening(which: int, seen: Tensor) -> Tensor:
                """The gates are ordered input, output, forget."""
                return gate(sums[which] if peepholes is None else sums[which] + peepholes[which] * seen)

            admitted = opening(0, memory)
            kept = 1 - admitted if input_forget else opening(2, memory)
            memory = kept * memory + admitted * squash_input(sums[3])
            return [opening(1, memory) * squash_output(memory), memory]

        return cell, functions.add(*layer.biases(side))

    return layer.run(cell_of, initial_h, initial_c)
