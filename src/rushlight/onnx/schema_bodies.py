"""The bodies that ONNX's schemas give, for operators that are defined in terms of others."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from rushlight.core.dtypes import DType
from rushlight.core.errors import ModelError, UnsupportedError
from rushlight.onnx.definitions import FunctionDefinition, NodeDefinition
from rushlight.onnx.reader import read_attribute, read_function

#: A dtype and a shape, with None for a symbolic size. None for an input that is left out.
OperandType = tuple[DType, tuple[int | None, ...]] | None


def _schema_of(domain: str, name: str, opset: int) -> Any:
    try:
        return onnx.defs.get_schema(name, opset, domain)
    except (onnx.defs.SchemaError, TypeError):  # The latter is for a number or a text that C++ cannot take.
        return None


def has_body(domain: str, name: str, opset: int) -> bool:
    schema = _schema_of(domain, name, opset)
    if schema is None or any(each.type == schema.AttrType.GRAPH for each in schema.attributes.values()):
        return False
    return schema.has_function or schema.has_context_dependent_function


def check_call(node: NodeDefinition, opset: int) -> None:
    schema = _schema_of(node.domain, node.operator, opset)
    if unknown := node.attributes.keys() - schema.attributes.keys():
        raise UnsupportedError(f"{node.operator} does not take the attribute {', '.join(sorted(unknown))}")
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {node.domain: opset}
    try:
        onnx.checker.check_node(_as_proto(node, schema), context)
    except (onnx.checker.ValidationError, TypeError, ValueError) as error:
        raise ModelError(f"{node.operator} does not fit its schema: {error}") from error


def body_of(node: NodeDefinition, opset: int, operands: Sequence[OperandType]) -> FunctionDefinition:
    """The newest body that the opset allows. Each is written in one opset, which it imports itself."""
    schema = _schema_of(node.domain, node.operator, opset)
    dependent = schema.context_dependent_function_opset_versions
    versions = [*dependent, *schema.function_opset_versions]
    version = max((each for each in versions if each <= opset), default=min(versions))
    if version in dependent:
        types = [_type_proto(operand).SerializeToString() for operand in operands]
        call = _as_proto(node, schema).SerializeToString()
        try:
            body = schema.get_context_dependent_function_with_opset_version(version, call, types)
        except (RuntimeError, ValueError, onnx.shape_inference.InferenceError) as error:
            raise ModelError(f"{node.operator} does not take these inputs and attributes: {error}") from error
    else:
        body = schema.get_function_with_opset_version(version)
    function = read_function(onnx.FunctionProto.FromString(body))
    if not function.body.nodes:
        raise ModelError(f"{node.operator} does not take these inputs and attributes")
    defaults = {
        name: read_attribute(attribute.default_value, None)
        for name, attribute in schema.attributes.items()
        if attribute.default_value.type
    }
    return replace(function, opsets={node.domain: version} | function.opsets, attributes=defaults)


def _as_proto(node: NodeDefinition, schema: Any) -> onnx.NodeProto:
    proto = onnx.helper.make_node(node.operator, node.inputs, node.outputs, domain=node.domain)
    for name, value in node.attributes.items():
        if isinstance(value, np.ndarray):
            value = onnx.numpy_helper.from_array(value)
        # Only an empty list does not show its type.
        kind = int(schema.attributes[name].type) if value == () else None
        proto.attribute.append(onnx.helper.make_attribute(name, value, attr_type=kind))
    return proto


def _type_proto(operand: OperandType) -> onnx.TypeProto:
    if operand is None:
        return onnx.TypeProto()
    dtype, shape = operand
    return onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(dtype.numpy), shape)
