"""An ExportedProgram, decomposed to our operators and run on a module's tensors."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch._export.utils import _get_shape_env_from_gm
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import GraphModule

from rushlight.core.devices import CPU
from rushlight.core.errors import InputError, UnsupportedError
from rushlight.pytorch import interpreter, registry
from rushlight.pytorch.dtypes import DTYPES
from rushlight.pytorch.exported import gradients
from rushlight.pytorch.exported.assumptions import Assumptions
from rushlight.pytorch.exported.slots import Signature
from rushlight.pytorch.tensors import from_torch_tensor
from rushlight.tensors.grad_mode import no_grad
from rushlight.tensors.tensor import Tensor, literal, wrap

_STATE = (InputKind.PARAMETER, InputKind.BUFFER)
_WRITES = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION, OutputKind.USER_INPUT_MUTATION)
# A constant up to this size is written into the graph, where it can be folded. A larger one is a weight.
_SMALL_CONSTANT = 64


def copied(tensor: torch.Tensor) -> Tensor:
    """Return a contiguous copy on the CPU. Nothing else can write to it, so programs may pack it once."""
    return wrap(np.array(from_torch_tensor(tensor.detach().cpu())._data, order="C"), CPU)


class Program:
    """It never changes, so copies of a module share it."""

    def __init__(
        self,
        exported: ExportedProgram,
        signature: Signature,
        results: Any,
        *,
        prefix: str = "",
        guards: Sequence[str] = (),
        obstacles: gradients.Obstacles | None = None,
    ) -> None:
        """`results` is a template. The weights' names lose `prefix`."""
        self.results, self._paths = results, signature.paths()
        exported, more = gradients.with_detached_regions(exported)
        present, possible = obstacles or gradients.Obstacles()
        self._obstacles = gradients.Obstacles([*present, *more], possible)
        lowered = _lowered(exported)
        self._graph, specs = lowered.graph_module, lowered.graph_signature
        _check_operators(self._graph)
        self.is_random = any(map(interpreter.is_random, self._graph.graph.nodes))
        examples = [node.meta.get("val") for node in self._graph.graph.find_nodes(op="placeholder")]
        self._required_grad = [getattr(example, "requires_grad", False) for example in examples]
        #: For each placeholder: a weight's name, an input's number, or a constant.
        self._sources: list[str | int | Tensor] = []
        #: By name, each weight's dtype and shape.
        self._layouts: dict[str, tuple[Any, tuple[int, ...]]] = {}
        inputs: list[Any] = []
        for spec, example in zip(specs.input_specs, examples):
            if spec.kind in _STATE:
                self._sources.append(name := spec.target.removeprefix(prefix))
                self._layouts[name] = DTYPES.get(example.dtype), tuple(example.shape)
            elif spec.kind is InputKind.USER_INPUT:
                self._sources.append(len(inputs))
                inputs.append(getattr(spec.arg, "value", example))
            elif spec.kind is InputKind.CONSTANT_TENSOR:
                self._sources.append(_constant(lowered.constants[spec.target]))
            else:
                raise UnsupportedError(
                    f"the graph takes {spec.arg.name}, a {spec.kind.name}, and not a tensor"
                )
        guards = list(dict.fromkeys([*guards, *exported._guards_code, *lowered._guards_code]))
        ranges = {**lowered.range_constraints, **exported.range_constraints}
        self.assumptions = Assumptions(inputs, signature, ranges, guards)
        #: By the number of a result, the placeholder that it is written to.
        self._writes: dict[int, int] = {}
        for number, spec in enumerate(specs.output_specs):
            if spec.kind in _WRITES:
                self._writes[number] = self._placeholder_of(spec, specs.input_specs)
            elif spec.kind is not OutputKind.USER_OUTPUT:
                raise UnsupportedError(f"the graph gives a {spec.kind.name}: export only the forward pass")

    def _placeholder_of(self, write: Any, inputs: Sequence[Any]) -> int:
        is_input = write.kind is OutputKind.USER_INPUT_MUTATION
        place = [spec.arg.name if is_input else spec.target for spec in inputs].index(write.target)
        if isinstance(self._sources[place], Tensor):
            raise UnsupportedError(
                f"the model writes to {write.target}: make it a buffer, by register_buffer"
            )
        return place

    def __deepcopy__(self, memo: dict[int, Any]) -> Program:
        return self

    def run(self, weights: Mapping[str, Tensor], values: Sequence[Any]) -> list[Any]:
        """Return the model's results, after making its writes to buffers and inputs."""
        self._check_weights(weights)
        device = next((x.device for x in (*weights.values(), *values) if isinstance(x, Tensor)), CPU)
        targets = [
            weights[x] if isinstance(x, str) else values[x] if isinstance(x, int) else x.to(device)
            for x in self._sources
        ]
        operands = list(targets)
        for place in self._writes.values():
            self._check_apart(place, targets)
            # Results, and what autograd saves, must keep the old values.
            operands[place] = targets[place].clone()
        results = interpreter.run(self._graph, operands)
        if obstacle := self._obstacle(targets):
            results = [
                gradients.Refusal.apply(x, obstacle) if getattr(x, "requires_grad", False) else x
                for x in results
            ]
        for number, place in self._writes.items():
            if isinstance(self._sources[place], int):
                targets[place].copy_(results[number])
            else:
                with no_grad():
                    targets[place].copy_(results[number])
        constants = {id(x._version) for x in self._sources if isinstance(x, Tensor)}
        return [
            x.clone() if isinstance(x, Tensor) and id(x._version) in constants else x
            for number, x in enumerate(results)
            if number not in self._writes
        ]

    def _obstacle(self, operands: Sequence[Any]) -> str | None:
        """Return why these operands' gradients would be wrong, if they would."""
        present, possible = self._obstacles
        pairs = zip(operands, self._required_grad)
        is_new = possible and any(getattr(x, "requires_grad", False) and not before for x, before in pairs)
        return next(iter([*present, *(possible if is_new else ())]), None)

    def _check_weights(self, weights: Mapping[str, Tensor]) -> None:
        for name, (dtype, shape) in self._layouts.items():
            if (weight := weights.get(name)) is None:
                raise UnsupportedError(f"the graph reads {name}, which the module no longer has")
            if (dtype and weight.dtype is not dtype) or weight.shape != shape:
                raise UnsupportedError(
                    f"the graph fixes the dtype of {name} and its shape, {shape}, but it is now "
                    f"{weight.dtype.name} of shape {weight.shape}: change the model in PyTorch instead"
                )

    def _check_apart(self, place: int, targets: Sequence[Any]) -> None:
        """Refuse to write to memory that two inputs share, since the graph takes them for separate."""
        written, source = targets[place], self._sources[place]
        for other, its_source in zip(targets, self._sources):
            is_pair = (
                type(its_source) in (int, str)
                and its_source != source
                and int in (type(source), type(its_source))
            )
            if is_pair and isinstance(other, Tensor) and _overlap(written, other):
                first, second = (self._paths[x] if isinstance(x, int) else x for x in (source, its_source))
                raise InputError(f"the model writes to {first}, so it must not share memory with {second}")


def _lowered(exported: ExportedProgram) -> ExportedProgram:
    """Return the program in our operators, with its writes as results."""
    if (environment := _get_shape_env_from_gm(exported.graph_module)) is not None:
        # Reading a file leaves derived sizes among the symbols, on which PyTorch's own passes then fail.
        for size in [size for size in environment.var_to_range if not size.is_Symbol]:
            del environment.var_to_range[size]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)  # PyTorch warns itself.
        return exported.run_decompositions(registry.decompositions())


def _overlap(first: Tensor, second: Tensor) -> bool:
    if isinstance(first._data, np.ndarray) and isinstance(second._data, np.ndarray):
        return np.shares_memory(first._data, second._data)
    return first._version is second._version


def _constant(tensor: torch.Tensor) -> Tensor:
    constant = copied(tensor)
    if constant._data.size > _SMALL_CONSTANT:
        return constant
    constant._data.flags.writeable = False
    return literal(constant._data, CPU)


def _check_operators(root: GraphModule) -> None:
    graphs = [module.graph for module in root.modules() if isinstance(module, GraphModule)]
    reasons = dict.fromkeys(interpreter.refusal(node) for graph in graphs for node in graph.nodes)
    if lines := [f"\n  {reason}" for reason in reasons if reason and not reason.startswith("inside ")]:
        raise UnsupportedError(
            f"the model cannot be converted:{''.join(lines)}\n"
            'torch.compile(model, backend="rushlight") leaves such operators to PyTorch.'
        )
