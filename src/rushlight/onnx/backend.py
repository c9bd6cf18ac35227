"""The interface of `onnx.backend`, over compiled programs. Pass this module to ONNX's `BackendTest`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend.base import BackendRep, namedtupledict

from rushlight.core import gpu
from rushlight.core.errors import InputError, UnsupportedError
from rushlight.onnx.module import Source
from rushlight.onnx.providers import CUDA_PROVIDER
from rushlight.onnx.registry import NEWEST_OPSETS
from rushlight.onnx.session import InferenceSession

__all__ = ["PreparedModel", "prepare", "run_model", "run_node", "supports_device"]

_GPU = ("CUDA", "CUDA:0")


class PreparedModel(BackendRep):
    """What `prepare` returns. Its `session` has `explain` and `stats`."""

    def __init__(self, session: InferenceSession) -> None:
        self.session = session
        self._names = [value.name for value in session.get_inputs()]
        self._outputs = namedtupledict("Outputs", [value.name for value in session.get_outputs()])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The outputs, by position or by name, for a list or a dict of inputs, or for one array."""
        if kwargs:
            raise UnsupportedError(f"run takes no options, got {', '.join(kwargs)}")
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(values) > len(self._names):
                raise InputError(f"got {len(values)} inputs, but the model takes {self._names}")
            inputs = dict(zip(self._names, values))
        return self._outputs(*self.session.run(None, inputs))


def supports_device(device: str) -> bool:
    """Whether models can be prepared for this device, as ONNX spells it."""
    return device in ("CPU", "CPU:0") or (device in _GPU and gpu.absence() is None)


def prepare(model: Source, device: str = "CPU", **options: Any) -> PreparedModel:
    """Load a model, to be compiled by its first run. The options are those of `InferenceSession`."""
    if device in _GPU:
        if absence := gpu.absence():
            raise UnsupportedError(f"the device {device!r} is not available: {absence}")
        options = {"providers": [CUDA_PROVIDER], **options}
    elif not supports_device(device):
        raise UnsupportedError(f"the devices are 'CPU' and 'CUDA', got {device!r}")
    return PreparedModel(InferenceSession(model, **options))


def run_model(model: Source, inputs: Any, device: str = "CPU", **options: Any) -> tuple[Any, ...]:
    """Prepare a model and run it once."""
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Sequence[Any] | Mapping[str, Any],
    device: str = "CPU",
    outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
    *,
    opset_version: int | None = None,
    **options: Any,
) -> tuple[Any, ...]:
    """Run one node, at the newest opset unless told. `inputs` has a value for each input that it names.

    `outputs_info` is a hint for backends that cannot work out the outputs' types, and is not needed.
    """
    names = [name for name in node.input if name]
    if not isinstance(inputs, Mapping):
        if len(inputs) != len(names):
            raise InputError(f"got {len(inputs)} inputs, but the node takes {names}")
        inputs = dict(zip(names, inputs))
    graph = onnx.helper.make_graph(
        [node],
        node.op_type,
        [onnx.helper.make_value_info(name, _type_of(value)) for name, value in inputs.items()],
        [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name],
    )
    domain = "" if node.domain == "ai.onnx" else node.domain
    opsets = NEWEST_OPSETS | ({} if opset_version is None else {domain: opset_version})
    imports = [onnx.helper.make_opsetid(*opset) for opset in opsets.items()]
    return run_model(onnx.helper.make_model(graph, opset_imports=imports), inputs, device, **options)


def _type_of(value: Any) -> onnx.TypeProto:
    """A list is a sequence, and None an empty optional. With nothing inside, any dtype will do."""
    if value is None:
        return onnx.helper.make_optional_type_proto(_type_of(np.float32(0)))
    if isinstance(value, list):
        return onnx.helper.make_sequence_type_proto(_type_of(value[0] if value else np.float32(0)))
    return onnx.helper.make_tensor_type_proto(
        onnx.helper.np_dtype_to_tensor_dtype(np.asarray(value).dtype), None
    )
