"""Keeping PyTorch's gradients, of which an export records only the forward half."""

from __future__ import annotations

import copy
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch.autograd.function import BackwardCFunction
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from rushlight.core import forks
from rushlight.core.errors import UnsupportedError
from rushlight.tensors.autograd.function import Function
from rushlight.tensors.tensor import Tensor

_watching_functions = forks.new_lock()


def with_detached_regions(program: ExportedProgram) -> tuple[ExportedProgram, list[str]]:
    """Detach what `torch.no_grad` blocks give, since decomposing drops the blocks themselves.

    Return a new program, and the reasons why its gradients would still not be PyTorch's.
    """
    if not _regions(program.graph_module):
        return program, []
    program, obstacles = copy.copy(program), []
    program._graph_module = copy.deepcopy(program.graph_module)
    for region, operands in _regions(program.graph_module):
        inputs = dict(zip(region.graph.find_nodes(op="placeholder"), operands))
        for node in region.graph.nodes:
            changed = inputs.get(_written(node))
            if isinstance(changed, Node) and _may_have_gradient(changed, program):
                obstacles.append(f"changes {changed.name} in place under torch.no_grad()")
        if obstacles:  # Results must keep some history, so that a backward pass comes and is refused.
            break
        output = region.graph.output_node()
        for result in output.all_input_nodes:
            if isinstance(result.meta.get("val"), torch.Tensor):
                with region.graph.inserting_before(output):
                    detached = region.graph.call_function(torch.ops.aten.detach.default, (result,))
                detached.meta = dict(result.meta)
                output.replace_input_with(result, detached)
        region.recompile()
    return program, obstacles


def _regions(root: GraphModule) -> list[tuple[GraphModule, Any]]:
    """Return the graph and the operands of each block that runs without gradients."""
    return [
        (getattr(module, node.args[1].target), node.args[2:])
        for module in root.modules()
        if isinstance(module, GraphModule)
        for node in module.graph.nodes
        if node.target is torch.ops.higher_order.wrap_with_set_grad_enabled and not node.args[0]
    ]


def _written(node: Node) -> Node | None:
    """Return the tensor whose memory an operator writes to, behind any views."""
    if not (isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable):
        return None
    while isinstance(node, Node) and isinstance(node.target, torch._ops.OpOverload):
        if node.target._schema.arguments[0].alias_info is None:
            break
        node = node.args[0]
    return node if isinstance(node, Node) else None


def _may_have_gradient(node: Node, program: ExportedProgram) -> bool:
    """Return whether a tensor depends on a parameter."""
    parameters, seen, pending = program.graph_signature.inputs_to_parameters, {node}, [node]
    while pending and pending[-1].name not in parameters:
        operands = set(pending.pop().all_input_nodes) - seen
        seen |= operands
        pending += operands
    return bool(pending)


class Obstacles(NamedTuple):
    """Why the graph's gradients would not be PyTorch's. Each reason follows the words "the model"."""

    #: On the way to the tensors that required gradients in the export.
    present: Sequence[str] = ()
    #: Anywhere, and so perhaps on the way to others.
    possible: Sequence[str] = ()


def with_obstacles(call: Callable[[], list[Any]]) -> tuple[list[Any], Obstacles]:
    """Return the results of a model's call, and each `torch.autograd.Function`, whose backward is lost."""
    used: list[Any] = []
    thread = threading.get_ident()

    def note(context: Any) -> None:
        if threading.get_ident() == thread and torch.is_grad_enabled():
            used.append(context)

    # Making its context is the one trace that a Function leaves when nothing requires a gradient.
    with _watching_functions, mock.patch.object(BackwardCFunction, "__init__", note):
        results = call()
    pending = [result.grad_fn for result in results if isinstance(result, torch.Tensor) and result.grad_fn]
    history = set(pending)
    while pending:
        earlier = {each for each, _ in pending.pop().next_functions if each is not None} - history
        history |= earlier
        pending += earlier
    reasons = {
        context: f"uses the autograd Function {context._forward_cls.__qualname__}"
        for context in used
        if not context._forward_cls.__module__.startswith("torch._")  # Such as that of `cond`.
    }
    return results, Obstacles([reasons[x] for x in reasons if x in history], list(reasons.values()))


class Refusal(Function):
    """Passes a tensor on, and refuses to differentiate it."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, obstacle: str) -> Tensor:
        ctx.obstacle = obstacle
        return x.clone()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        raise UnsupportedError(
            f"the model {ctx.obstacle}, and torch.export does not keep what that means for gradients. "
            'Train it in PyTorch, with torch.compile(model, backend="rushlight").'
        )
