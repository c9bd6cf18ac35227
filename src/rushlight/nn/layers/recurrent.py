"""Recurrent layers, and their cells, which take one step."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from rushlight.core.dtypes import DType
from rushlight.core.errors import ShapeError
from rushlight.core.sizes import Shape
from rushlight.functions import cat, stack, zeros
from rushlight.functions.networks.dropouts import check_probability
from rushlight.functions.networks.recurrence import GATES, State, Weights, run_sequence, run_step
from rushlight.nn import functional
from rushlight.nn.layers.common import Place, add_optional_parameter, fill_uniformly, new_parameter, settings
from rushlight.nn.module import Module
from rushlight.nn.utils.rnn import PackedSequence
from rushlight.tensors.tensor import Tensor


def _simple_mode(nonlinearity: str) -> str:
    if nonlinearity not in ("tanh", "relu"):
        raise ValueError(f"nonlinearity must be 'tanh' or 'relu', got {nonlinearity!r}")
    return f"RNN_{nonlinearity.upper()}"


class _Recurrent(Module):
    #: The settings that are shown if they differ from these.
    _defaults: ClassVar[dict[str, object]]

    def __init__(self, mode: str, input_size: int, hidden_size: int, bias: bool) -> None:
        super().__init__()
        if hidden_size < 1:
            raise ValueError(f"hidden_size must be positive, got {hidden_size}")
        self.mode = mode
        self.input_size = input_size
        self.hidden_size = hidden_size
        self.bias = bias

    def reset_parameters(self) -> None:
        """Draw the weights and biases again, uniformly."""
        fill_uniformly(self.hidden_size, *self.parameters())

    def _weights(self, suffix: str = "") -> Weights:
        return Weights(*[getattr(self, name + suffix, None) for name in Weights._fields])  # type: ignore[arg-type]

    def _check_input(self, input: Tensor, ranks: tuple[int, int]) -> None:
        if not isinstance(input, Tensor):
            raise TypeError(f"{type(self).__name__} needs a tensor, got {type(input).__name__}")
        if input.ndim not in ranks:
            raise ValueError(
                f"{type(self).__name__} needs {ranks[0]} or {ranks[1]} axes, got shape {input.shape}"
            )
        if input.shape[-1] != self.input_size:
            raise ShapeError(
                f"{type(self).__name__} needs {self.input_size} features, got shape {input.shape}"
            )

    def _first_state(self, hx: Any, input: Tensor, leading: Shape, output_size: int) -> State:
        """The hidden state, and an LSTM's cell state after it: those given, or zeros."""
        shapes = [(*leading, output_size), (*leading, self.hidden_size)][: 1 + (self.mode == "LSTM")]
        if hx is None:
            return tuple(zeros(shape, dtype=input.dtype, device=input.device) for shape in shapes)
        state = tuple(hx) if isinstance(hx, Sequence) else (hx,)
        if (given := [part.shape for part in state]) != shapes:
            raise ShapeError(f"{type(self).__name__} needs a state of shapes {shapes}, got {given}")
        return state

    def extra_repr(self) -> str:
        changed = [
            settings(self, name) for name, default in self._defaults.items() if getattr(self, name) != default
        ]
        return ", ".join([f"{self.input_size}, {self.hidden_size}", *changed])


class _Cell(_Recurrent):
    _defaults: ClassVar[dict[str, object]] = {"bias": True}

    def __init__(
        self, mode: str, input_size: int, hidden_size: int, bias: bool, device: Place, dtype: DType | None
    ) -> None:
        super().__init__(mode, input_size, hidden_size, bias)
        gates = GATES[mode] * hidden_size
        self.weight_ih = new_parameter((gates, input_size), device, dtype)
        self.weight_hh = new_parameter((gates, hidden_size), device, dtype)
        for name in "bias_ih", "bias_hh":
            add_optional_parameter(self, name, bias, (gates,), device, dtype)
        self.reset_parameters()

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        self._check_input(input, (1, 2))
        state = self._first_state(hx, input, input.shape[:-1], self.hidden_size)
        state = run_step(self.mode, input, state, self._weights())
        return state if self.mode == "LSTM" else state[0]


class RNNCell(_Cell):
    """One step of an `RNN`: from ([batch,] features) and a hidden state to the next hidden state."""

    _defaults: ClassVar[dict[str, object]] = {"bias": True, "nonlinearity": "tanh"}

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Place = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(_simple_mode(nonlinearity), input_size, hidden_size, bias, device, dtype)
        self.nonlinearity = nonlinearity


class LSTMCell(_Cell):
    """One step of an `LSTM`: from ([batch,] features) and `(hidden, cell)` to the next such pair."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Place = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__("LSTM", input_size, hidden_size, bias, device, dtype)


class GRUCell(_Cell):
    """One step of a `GRU`: from ([batch,] features) and a hidden state to the next hidden state."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Place = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__("GRU", input_size, hidden_size, bias, device, dtype)


class _Layers(_Recurrent):
    _defaults: ClassVar[dict[str, object]] = {
        "proj_size": 0,
        "num_layers": 1,
        "bias": True,
        "batch_first": False,
        "dropout": 0,
        "bidirectional": False,
    }

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int,
        bias: bool,
        batch_first: bool,
        dropout: float,
        bidirectional: bool,
        proj_size: int,
        device: Place,
        dtype: DType | None,
    ) -> None:
        super().__init__(mode, input_size, hidden_size, bias)
        check_probability(dropout)
        if num_layers < 1:
            raise ValueError(f"num_layers must be positive, got {num_layers}")
        if not 0 <= proj_size < hidden_size:
            raise ValueError(f"proj_size must be at least 0 and below hidden_size, got {proj_size}")
        self.num_layers = num_layers
        self.batch_first = batch_first
        self.dropout = float(dropout)
        self.bidirectional = bidirectional
        self.proj_size = proj_size
        gates, output_size = GATES[mode] * hidden_size, proj_size or hidden_size
        for layer in range(num_layers):
            suffixes = self._suffixes(layer)
            shapes: dict[str, tuple[int, ...]] = {
                "weight_ih": (gates, output_size * len(suffixes) if layer else input_size),
                "weight_hh": (gates, output_size),
                **({"bias_ih": (gates,), "bias_hh": (gates,)} if bias else {}),
                **({"weight_hr": (proj_size, hidden_size)} if proj_size else {}),
            }
            for suffix in suffixes:
                for name, shape in shapes.items():
                    self.register_parameter(name + suffix, new_parameter(shape, device, dtype))
        self.reset_parameters()

    def _suffixes(self, layer: int) -> list[str]:
        """How the names of a layer's parameters end, for each direction."""
        return [f"_l{layer}", f"_l{layer}_reverse"][: 1 + self.bidirectional]

    def flatten_parameters(self) -> None:
        """PyTorch's request to put the weights in one block of memory, which nothing here needs."""

    def forward(self, input: Tensor | PackedSequence, hx: Any = None) -> tuple[Any, Any]:
        """The last layer's output at each step, and the final state of each layer and direction."""
        output: Tensor | PackedSequence
        if isinstance(input, PackedSequence):
            self._check_input(input.data[None], (2, 3))
            blocks = input._blocks()
            first = _in_order(self._layers_state(hx, blocks[0]), input.sorted_indices)
            blocks, last = self._run_layers(blocks, first)
            output = input._replace(data=cat([block.flatten(0, 1) for block in blocks]))
            last = _in_order(last, input.unsorted_indices)
        else:
            self._check_input(input, (2, 3))
            is_swapped = self.batch_first and input.ndim == 3
            x = input.transpose(0, 1) if is_swapped else input
            (x,), last = self._run_layers([x], self._layers_state(hx, x))
            output = x.transpose(0, 1) if is_swapped else x
        return output, last if self.mode == "LSTM" else last[0]

    def _layers_state(self, hx: Any, x: Tensor) -> State:
        leading = (self.num_layers * (1 + self.bidirectional), *x.shape[1:-1])
        return self._first_state(hx, x, leading, self.proj_size or self.hidden_size)

    def _run_layers(self, blocks: list[Tensor], first: State) -> tuple[list[Tensor], State]:
        """The blocks follow one another in time, and each has fewer sequences than the one before."""
        finals: list[State] = []
        for layer in range(self.num_layers):
            if layer:
                blocks = [functional.dropout(x, self.dropout, self.training) for x in blocks]
            directions = []
            for is_reversed, suffix in enumerate(self._suffixes(layer)):
                state = tuple(part[len(finals)] for part in first)
                outputs, state = self._run_direction(blocks, state, self._weights(suffix), bool(is_reversed))
                directions.append(outputs)
                finals.append(state)
            blocks = [cat(both, -1) for both in zip(*directions)] if self.bidirectional else directions[0]
        return blocks, tuple(stack(parts) for parts in zip(*finals))

    def _run_direction(
        self, blocks: list[Tensor], state: State, weights: Weights, is_reversed: bool
    ) -> tuple[list[Tensor], State]:
        outputs = []
        for x in blocks[::-1] if is_reversed else blocks:
            if x is blocks[0]:
                output, state = run_sequence(self.mode, x, state, weights, is_reversed)
            else:
                # The sequences that are absent from this block keep their state.
                count = x.shape[1]
                present = tuple(part[:count] for part in state)
                output, present = run_sequence(self.mode, x, present, weights, is_reversed)
                state = tuple(cat([new, old[count:]]) for new, old in zip(present, state))
            outputs.append(output)
        return outputs[::-1] if is_reversed else outputs, state


def _in_order(state: State, indices: Tensor | None) -> State:
    return state if indices is None else tuple(part[:, indices] for part in state)


class RNN(_Layers):
    """Elman's recurrent network over (length, [batch,] features), or with `batch_first` the batch first."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: Place = None,
        dtype: DType | None = None,
    ) -> None:
        options = num_layers, bias, batch_first, dropout, bidirectional
        super().__init__(_simple_mode(nonlinearity), input_size, hidden_size, *options, 0, device, dtype)
        self.nonlinearity = nonlinearity


class LSTM(_Layers):
    """Long short-term memory, with inputs as `RNN`'s. Its state is the pair `(hidden, cell)`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Place = None,
        dtype: DType | None = None,
    ) -> None:
        options = num_layers, bias, batch_first, dropout, bidirectional
        super().__init__("LSTM", input_size, hidden_size, *options, proj_size, device, dtype)


class GRU(_Layers):
    """Gated recurrent units, with inputs as `RNN`'s."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: Place = None,
        dtype: DType | None = None,
    ) -> None:
        options = num_layers, bias, batch_first, dropout, bidirectional
        super().__init__("GRU", input_size, hidden_size, *options, 0, device, dtype)
