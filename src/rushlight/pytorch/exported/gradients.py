"""Keeping PyTorch's gradients, of which an export records only the forward half."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from rushlight.core.errors import UnsupportedError
from rushlight.tensors.autograd.function import Function
from rushlight.tensors.tensor import Tensor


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


def custom_functions(results: Iterable[Any]) -> list[str]:
    """Return a reason for each `torch.autograd.Function` behind these results, whose backward is lost."""
    pending = [result.grad_fn for result in results if isinstance(result, torch.Tensor) and result.grad_fn]
    seen, kinds = set(pending), set()
    while pending:
        node = pending.pop()
        if (kind := getattr(node, "_forward_cls", None)) and not kind.__module__.startswith("torch._"):
            kinds.add(kind.__qualname__)
        earlier = {each for each, _ in node.next_functions if each is not None} - seen
        seen |= earlier
        pending += earlier
    return [f"uses the autograd Function {name}" for name in sorted(kinds)]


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
