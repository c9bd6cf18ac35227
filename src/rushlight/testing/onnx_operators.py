"""One ONNX operator as a function of tensors."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rushlight.core.devices import CPU
from rushlight.core.dtypes import Array
from rushlight.core.errors import UnsupportedError
from rushlight.tensors.tensor import Tensor, wrap
from rushlight.testing.calling import array_of


def operator(
    name: str, /, opset: int | None = None, *, outputs: int | None = None, **attributes: Any
) -> Callable[..., Any]:
    """The ONNX operator `name` as a function of tensors: `operator("Softmax", axis=0)(x)`.

    `opset` is by default the newest that is supported. The function takes the operator's inputs by
    position, with None for an optional one that is left out, and returns a tensor or a tuple of them.
    `outputs` says how many; the default is those that the operator requires, or all the parts of a Split.
    """
    # These take long to import, and the assertions need none of them.
    import onnx

    from rushlight.onnx.interpreter import Interpreter, check_opsets
    from rushlight.onnx.reader import read_model
    from rushlight.onnx.registry import NEWEST_OPSETS, find_operator
    from rushlight.onnx.wide_floats import rounded

    version = NEWEST_OPSETS[""] if opset is None else opset
    if find_operator("", name, version) is None:
        raise UnsupportedError(f"the ONNX operator {name!r} is not supported at opset {version}")
    schema = onnx.defs.get_schema(name, version)
    stored = [_attribute(key, value, schema) for key, value in attributes.items() if value is not None]

    def run(*inputs: Tensor | Array | None) -> Any:
        given = {
            f"input{position}": value if isinstance(value, Tensor) else wrap(np.array(value), CPU)
            for position, value in enumerate(inputs)
            if value is not None
        }
        count = outputs or _output_count(schema, attributes, given)
        results = [f"output{position}" for position in range(count)]
        names = ["" if value is None else f"input{position}" for position, value in enumerate(inputs)]
        node = onnx.helper.make_node(name, names, results)
        node.attribute.extend(stored)
        ends = [list(map(onnx.helper.make_empty_tensor_value_info, end)) for end in (given, results)]
        graph = onnx.helper.make_graph([node], name, ends[0], ends[1])
        model = read_model(
            onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", version)])
        )
        check_opsets(model)
        device = next((tensor.device for tensor in given.values()), CPU)
        values = list(map(rounded, Interpreter(model.graph, model).run(given, device)))
        return values[0] if len(values) == 1 else tuple(values)

    run.__name__ = name
    return run


def _attribute(name: str, value: Any, schema: Any) -> Any:
    """The schema gives the type, so that 2 will do for 2.0, and an empty list has one."""
    import onnx

    if name not in schema.attributes:
        raise UnsupportedError(f"{schema.name} does not take the attribute {name}")
    kind: Any = int(schema.attributes[name].type)
    if kind == onnx.AttributeProto.TENSOR and not isinstance(value, onnx.TensorProto):
        value = onnx.numpy_helper.from_array(array_of(value))
    elif kind == onnx.AttributeProto.FLOAT:
        value = float(value)
    elif kind == onnx.AttributeProto.FLOATS:
        value = list(map(float, value))
    return onnx.helper.make_attribute(name, value, attr_type=kind)


def _output_count(schema: Any, attributes: Mapping[str, Any], inputs: Mapping[str, Tensor]) -> int:
    """In a model the node lists its outputs. Split is the operator whose result depends on that list."""
    if schema.name == "Split":
        parts = inputs.get("input1", attributes.get("split"))
        return attributes.get("num_outputs", 1) if parts is None else len(parts)
    return schema.min_output
