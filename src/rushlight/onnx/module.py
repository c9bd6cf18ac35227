"""An ONNX model as a module."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from rushlight.core import devices, gpu
from rushlight.core.devices import CPU, Device
from rushlight.core.dtypes import Array, DType
from rushlight.core.errors import IndexRangeError, ShapeError, UnsupportedError
from rushlight.nn.module import Module
from rushlight.nn.parameter import Parameter
from rushlight.onnx.cutting import with_outputs
from rushlight.onnx.definitions import ModelDefinition
from rushlight.onnx.flattening import flatten
from rushlight.onnx.inputs import Inputs
from rushlight.onnx.interpreter import Interpreter, check_opsets
from rushlight.onnx.model_files import Source as Source
from rushlight.onnx.reader import read_model
from rushlight.onnx.weights import is_mask, is_weight, with_constants_as_initializers
from rushlight.onnx.wide_floats import rounded
from rushlight.runtime import cache
from rushlight.tensors.state import state
from rushlight.tensors.tensor import Tensor, literal, wrap


def load(model: Source, *, outputs: Sequence[str] | None = None) -> OnnxModule:
    """Open an ONNX model as a module in eval mode, whose parameters are the file's floating weights.

    Call it with tensors or NumPy arrays, by position or by name. It returns one tensor, or a tuple
    in the order of the graph's outputs. A sequence is a list, and an empty optional is None.

    `outputs` names the values to return instead, which may be inner ones. Nodes and weights that they
    do not need are dropped.
    """
    return OnnxModule(read_model(model), outputs)


class OnnxModule(Module):
    """Runs an ONNX graph through the tensor API, so it does all that any other module does."""

    def __init__(self, model: ModelDefinition, outputs: Sequence[str] | None = None) -> None:
        super().__init__()
        check_opsets(model)
        model = flatten(model)
        model = replace(model, graph=with_constants_as_initializers(model.graph))
        if outputs is not None:
            model = with_outputs(model, outputs)
        self._name = model.name
        self._metadata = model.metadata
        self._definition = replace(model, graph=replace(model.graph, initializers={}), functions={})
        self._interpreter = Interpreter(model.graph, model)
        self._inputs = Inputs.of(model.graph)
        self._outputs = model.graph.outputs
        self._declared_sizes = self._inputs.size_names()
        self._device = CPU
        self._literals: dict[str, Tensor] = {}
        self.eval()
        # The tables are filled directly, since the file's names need not be fit for attributes.
        statistics, settings = self._interpreter.statistics(), self._interpreter.settings()
        for name, array in model.graph.initializers.items():
            if name in settings or not is_weight(array):
                array.flags.writeable = False
                self._literals[name] = literal(array, CPU)
            elif name in statistics or is_mask(array):
                self._buffers[name] = wrap(array, CPU)
            else:
                self._parameters[name] = Parameter(wrap(array, CPU))

    _watched_attributes = (*Module._watched_attributes, "_device")

    def _bind_inputs(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        return self._inputs.bind(args, kwargs, self._as_tensor)

    def _as_tensor(self, value: Tensor | Array, dtype: DType) -> Tensor:
        return value if isinstance(value, Tensor) else wrap(value, self._device, dtype)

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        inputs = self._bind_inputs(args, kwargs)
        values = {**self._literals, **self._buffers, **self._parameters, **inputs}
        outer, state.checks_sizes = state.checks_sizes, True
        try:
            with cache.read_only(when=self._definition.is_secret):  # Large eager operations compile too.
                outputs = list(map(rounded, self._interpreter.run(values, self._device)))
        except (ShapeError, IndexRangeError) as error:
            error.args = ("\n  ".join([error.args[0], *self._inputs.disagreements(inputs)]),)
            raise
        finally:
            state.checks_sizes = outer
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _prepare_conversion(self, device: Device | None, dtype: DType | None) -> None:
        if dtype and any(weight.dtype is not dtype for weight in (*self.parameters(), *self.buffers())):
            raise UnsupportedError(f"an ONNX graph fixes its dtypes, so it cannot become {dtype.name}")
        if device:
            self._place_literals(device)

    def _place_literals(self, device: Device) -> None:
        self._device = device
        for name, tensor in self._literals.items():
            array = gpu.download(tensor._data)  # A trace writes literals into its graph, from the host.
            array.flags.writeable = False
            self._literals[name] = literal(array, device)

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        """Copies of tensors may be written to, so a copy of the module marks its constants again."""
        vars(self).update(attributes)
        if not hasattr(self._definition, "is_secret"):  # An early release pickled it without that field.
            self._definition = replace(self._definition, is_secret=False)
        self._literals = dict(self._literals)
        self._place_literals(devices.resolve(self._device))

    def __repr__(self) -> str:
        inputs, outputs = (
            [value.name for value in values] for values in (self._inputs.required, self._outputs)
        )
        return f"OnnxModule({self._name!r}, inputs={inputs}, outputs={outputs})"
