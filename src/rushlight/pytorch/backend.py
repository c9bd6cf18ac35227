"""`torch.compile(model, backend="rushlight")`.

AOTAutograd turns each of Dynamo's graphs into functional ATen graphs. `compiling/` cuts those into pieces
that we can run, and compiles each piece when it is first called, for the layouts that its tensors have.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd

from rushlight.core.errors import ArgumentError
from rushlight.pytorch import registry
from rushlight.pytorch.compiling import randomness, saving
from rushlight.pytorch.compiling.options import Options, checked_options
from rushlight.pytorch.compiling.placing import is_tensor, value_of
from rushlight.pytorch.compiling.reports import Report, explaining
from rushlight.pytorch.compiling.splitting import Role, compile_module

__all__ = ["Report", "backend", "explaining"]


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """Compile one of Dynamo's graphs. `torch.compile` finds this by the name "rushlight"."""
    if mode is not None:
        raise ArgumentError(f"mode={mode!r} is Inductor's: the rushlight back end takes only `options`")
    settings = checked_options(options or {})
    compiler = aot_autograd(
        inference_compiler=functools.partial(_compile_inference, settings=settings),
        fw_compiler=functools.partial(_compile_forward, settings=settings),
        bw_compiler=_compile_backward,
        partition_fn=saving.partition,
        decompositions=_decompositions(),
        keep_inference_input_mutations=True,
    )
    return compiler(module, example_inputs)


@functools.cache
def _decompositions() -> dict[Any, Callable[..., Any]]:
    kept = {x: rule for x, rule in registry.decompositions().items() if not randomness.is_draw(x)}
    return kept | randomness.DECOMPOSITIONS | saving.DECOMPOSITIONS


def _compile_inference(module: fx.GraphModule, _: Sequence[Any], settings: Options) -> Callable[..., Any]:
    frozen = _model_tensors(module) if settings.freeze else []
    return _boxed(compile_module(module, Role(frozen, settings.precision)))


def _compile_forward(module: fx.GraphModule, _: Sequence[Any], settings: Options) -> Callable[..., Any]:
    if settings.freeze:
        warnings.warn(
            "this call records gradients, so the options 'freeze' and 'precision' do not apply to it: "
            "make it under torch.no_grad()",
            stacklevel=1,
        )
    return _boxed(compile_module(module, Role(saved=saving.saved_orders(module))))


def _compile_backward(module: fx.GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
    return _boxed(compile_module(module, Role(is_backward=True)))


def _model_tensors(module: fx.GraphModule) -> list[fx.Node]:
    """Return the inputs that are parameters and buffers, of those that have one shape."""
    context, inputs = torch._guards.TracingContext.try_get(), module.graph.find_nodes(op="placeholder")
    places = context.fw_metadata.static_input_indices if context and context.fw_metadata else []
    tensors = [inputs[place] for place in places if is_tensor(inputs[place])]
    return [node for node in tensors if all(type(size) is int for size in value_of(node).shape)]


def _boxed(function: Callable[..., Any]) -> Callable[..., Any]:
    """Take the arguments as one list, which is how AOTAutograd calls a compiled graph."""

    def run(arguments: list[Any]) -> Any:
        return function(*arguments)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run
