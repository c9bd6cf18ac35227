"""Running a functional ATen graph on our tensors, eagerly or under a trace."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from operator import attrgetter, getitem
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_aggregate, map_arg
from torch.utils._pytree import tree_leaves

from rushlight.core.devices import CPU, Device
from rushlight.core.dtypes import DType, float64, get_default_dtype
from rushlight.core.errors import UnsupportedError
from rushlight.functions import tensor
from rushlight.pytorch import operators  # noqa: F401  (It fills the table.)
from rushlight.pytorch.dtypes import DTYPES
from rushlight.pytorch.numbers import NUMBER_FUNCTIONS, SymbolicFloat
from rushlight.pytorch.registry import OPERATORS
from rushlight.pytorch.tensors import from_torch_tensor
from rushlight.tensors.dispatch import located
from rushlight.tensors.promotion import working_dtype
from rushlight.tensors.state import autocasting
from rushlight.tensors.tensor import Tensor

# These keywords say how a result lies in memory, which changes none of its values.
_STORAGE_KEYWORDS = frozenset({"layout", "memory_format", "non_blocking", "pin_memory"})
# A constant up to this size is written into the graph, where it can be folded. A larger one is a weight.
_SMALL_CONSTANT = 64
# These take a 0-d tensor wherever ATen has a number. For any other, a symbolic float is read, under a guard.
_TAKING_TENSORS = frozenset(
    getattr(torch.ops.aten, name)
    for names in (
        "add sub rsub mul div pow eq ne lt le gt ge clamp clamp_min clamp_max lerp",
        "fill full full_like masked_fill scalar_tensor",
    )
    for name in names.split()
)


def run(graph_module: GraphModule, arguments: Sequence[Any]) -> list[Any]:
    """Return the graph's results, given a tensor or a number for each of its placeholders.

    Under a trace, a float that only the program knows comes back as a 0-d tensor.
    """
    devices = (x.device for x in arguments if isinstance(x, Tensor) and x.device is not CPU)
    with autocasting(()):  # The graph states its own dtypes.
        results = _run(graph_module, next(devices, CPU), *arguments)
    return [x.tensor if isinstance(x, SymbolicFloat) else x for x in results]


def refusal(node: Node) -> str | None:
    """Return why `run` cannot compute this node, or None if it can."""
    if node.op in ("placeholder", "output"):
        return None
    if node.op == "get_attr":
        return _unsupported_value(f"the constant {node.target}", _attribute(node))
    name = name_of(node)
    if node.op != "call_function" or not (node.target in NUMBER_FUNCTIONS or name in OPERATORS):
        return f"{name} is not among the operators that Rushlight has"
    if reason := _unsupported_value(name, _examples((node, node.args, node.kwargs))):
        return reason
    if reason := next(filter(None, map(refusal, _inner_nodes(node))), None):
        return f"inside {name}, {reason}"
    limit = OPERATORS[name].limit if name in OPERATORS else None
    reason = limit and limit(node, _examples(_named_arguments(node)))
    return f"{name} is not supported {reason}" if reason else None


def is_random(node: Node) -> bool:
    """Return whether the node, or a graph inside it, draws random numbers."""
    if not isinstance(node.target, torch._ops.OpOverload):
        return any(map(is_random, _inner_nodes(node)))
    if torch.Tag.nondeterministic_seeded not in node.target.tags:
        return False
    arguments = _named_arguments(node)
    return arguments.get("dropout_p") != 0 and arguments.get("train") is not False


def name_of(node: Node) -> str:
    """Return the name under which the table has, or would have, a node's operator."""
    target = node.target
    if isinstance(target, torch._ops.HigherOrderOperator):
        return f"higher_order.{target.name()}"
    return str(target) if isinstance(target, torch._ops.OpOverload | str) else target.__name__


def _attribute(node: Node) -> Any:
    return attrgetter(node.target)(node.graph.owning_module)


def _inner_nodes(node: Node) -> list[Node]:
    """Return the nodes of the graphs that a branch or a loop runs."""
    attributes = [_attribute(each) for each in node.all_input_nodes if each.op == "get_attr"]
    return [inner for each in attributes if isinstance(each, GraphModule) for inner in each.graph.nodes]


def _examples(arguments: Any) -> Any:
    return map_arg(arguments, lambda node: node.meta.get("val"))


def _unsupported_value(name: str, values: Any) -> str | None:
    for value in tree_leaves(values):
        if isinstance(value, torch.Tensor):
            if value.device.type != "cpu":
                return f"{name} is not supported on the device {value.device}"
            if value.layout is not torch.strided or value.is_nested:
                return f"{name} is not supported for {'nested' if value.is_nested else value.layout} tensors"
            value = value.dtype
        if isinstance(value, torch.dtype) and value not in DTYPES:
            return f"{name} is not supported for {value}"
        if isinstance(value, complex | torch.Generator | torch.ScriptObject):
            return f"{name} is not supported with a {type(value).__name__} argument"
    return None


def _named_arguments(node: Node) -> dict[str, Any]:
    """Return an operator's arguments by name, with the defaults of those that are positional."""
    if not isinstance(node.target, torch._ops.OpOverload):
        return {}
    defaults, _ = _schema(node.target)
    return {**defaults, **dict(zip(defaults, node.args)), **node.kwargs}


@functools.cache
def _schema(target: torch._ops.OpOverload) -> tuple[dict[str, Any], frozenset[str]]:
    """Return the default of each positional parameter, and the names of the others."""
    parameters = target._schema.arguments
    defaults = {each.name: each.default_value for each in parameters if not each.kwarg_only}
    return defaults, frozenset(each.name for each in parameters if each.kwarg_only)


def _run(graph_module: GraphModule, device: Device, *arguments: Any) -> list[Any]:
    nodes = list(graph_module.graph.nodes)
    placeholders = [node for node in nodes if node.op == "placeholder"]
    if len(arguments) != len(placeholders):
        raise TypeError(f"the graph takes {len(placeholders)} input(s), got {len(arguments)}")
    values = dict(zip(placeholders, arguments))
    last_readers = {operand: node for node in nodes for operand in node.all_input_nodes}

    def value_of(argument: Any) -> Any:
        if isinstance(argument, Node):
            return values[argument]
        return DTYPES[argument] if isinstance(argument, torch.dtype) else argument

    for node in nodes[:-1]:
        if node.op == "get_attr":
            values[node] = _constant(_attribute(node), device)
        elif node.op != "placeholder":
            with located(f'node "{node.name}"'):
                values[node] = _call(node, value_of, device)
            for operand in node.all_input_nodes:
                if last_readers[operand] is node:
                    del values[operand]
    results = map_aggregate(nodes[-1].args[0], value_of)
    return list(results) if isinstance(results, tuple | list) else [results]


def _constant(value: Any, device: Device) -> Any:
    if isinstance(value, GraphModule):
        return functools.partial(_run, value, device)
    if value.numel() <= _SMALL_CONSTANT:
        return tensor(value.tolist(), dtype=DTYPES[value.dtype], device=device).reshape(tuple(value.shape))
    return from_torch_tensor(value).to(device)


def _call(node: Node, value_of: Callable[[Any], Any], device: Device) -> Any:
    if node.target in NUMBER_FUNCTIONS:
        return NUMBER_FUNCTIONS[node.target](*map_aggregate(node.args, value_of))
    operator = OPERATORS.get(name_of(node))
    if operator is None or (operator.limit and operator.limit(node, _examples(_named_arguments(node)))):
        raise UnsupportedError(refusal(node))
    positional, keywords = node.args, dict(node.kwargs)
    if isinstance(node.target, torch._ops.OpOverload):
        defaults, keyword_names = _schema(node.target)
        named = _named_arguments(node)
        positional = tuple(named[name] for name in defaults)
        keywords = {name: named[name] for name in (keyword_names & named.keys()) - _STORAGE_KEYWORDS}
        if "device" in keyword_names:
            keywords["device"] = device
    arguments = map_aggregate((positional, keywords), value_of)
    has_floats = any(isinstance(value_of(operand), SymbolicFloat) for operand in node.all_input_nodes)
    positional, keywords = _without_symbolic_floats(node, arguments) if has_floats else arguments
    if (dtype := _other_default_dtype(node)) is not None:
        if "device" in keywords:
            keywords = {**keywords, "dtype": dtype}
        elif torch.Tag.pointwise in node.target.tags:
            positional = tuple(x.to(dtype) if isinstance(x, Tensor) else x for x in positional)
    result = operator.function(*positional, **keywords, **({"node": node} if operator.takes_node else {}))
    if has_floats and isinstance(result, Tensor):  # A 0-d tensor has more say in promotion than a number.
        return result.to(DTYPES[node.meta["val"].dtype])
    if not isinstance(result, tuple):
        return result
    return tuple(
        (part() if _is_read(node, place) else None) if callable(part) else part
        for place, part in enumerate(result)
    )


def _other_default_dtype(node: Node) -> DType | None:
    """Return the dtype of a float that is made from no floats, unless ours by default is the same."""
    dtype = getattr(node.meta.get("val"), "dtype", None)
    if dtype is None or not dtype.is_floating_point or DTYPES[dtype] is get_default_dtype():
        return None
    operands = _examples(node.all_input_nodes)
    return None if any(torch.is_tensor(x) and x.is_floating_point() for x in operands) else DTYPES[dtype]


def _without_symbolic_floats(node: Node, arguments: Any) -> Any:
    if not isinstance(node.target, torch._ops.OpOverload):
        return arguments
    takes_tensors = node.target.overloadpacket in _TAKING_TENSORS
    floats = (x.dtype for x in arguments[0] if isinstance(x, Tensor) and x.dtype.is_floating_point)
    dtype = working_dtype(next(floats, float64))

    def replaced(value: Any) -> Any:
        if not isinstance(value, SymbolicFloat):
            return value
        return value.tensor.to(dtype) if takes_tensors else value.read()

    return map_aggregate(arguments, replaced)


def _is_read(node: Node, place: int) -> bool:
    return any(user.target is not getitem or (user.args[1] == place and user.users) for user in node.users)
