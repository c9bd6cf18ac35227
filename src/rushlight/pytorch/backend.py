"""`torch.compile(model, backend="rushlight")`.

AOTAutograd turns each of Dynamo's graphs into functional ATen graphs. `compiling/` cuts those into pieces
that we can run, and compiles each piece when it is first called, for the layouts that its tensors have.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd

from rushlight.core.errors import ArgumentError
from rushlight.pytorch import registry
from rushlight.pytorch.compiling import freezing, randomness, saving
from rushlight.pytorch.compiling.options import Options, checked_options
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
    frozen = freezing.model_places(module, example_inputs) if settings.freeze else set()
    compiler = aot_autograd(
        inference_compiler=functools.partial(_compile_inference, settings=settings, frozen=frozen),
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


def _compile_inference(
    module: fx.GraphModule, _: Sequence[Any], settings: Options, frozen: Collection[int]
) -> Callable[..., Any]:
    return _boxed(compile_module(module, Role(freezing.inputs_at(module, frozen), settings.precision)))


def _compile_forward(module: fx.GraphModule, _: Sequence[Any], settings: Options) -> Callable[..., Any]:
    if settings.freeze:
        warnings.warn(
            "this call records gradients, so the options 'freeze' and 'precision' do not apply to it: "
            "make it under torch.no_grad()",
            stacklevel=1,
        )
    return _boxed(compile_module(module, Role(saved=saving.saved_orders(module))))


def _compile_backward(module: fx.GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
    function = compile_module(module, Role(is_backward=True))
    return _boxed(lambda *arguments: function(*map(_materialised, arguments)))


def _materialised(value: Any) -> Any:
    """Copy a gradient whose values are not in its memory: autograd's lazy zeros, or a lazy negation.

    Dynamo guards a forward pass against these, and nothing guards a backward pass.
    """
    is_lazy = isinstance(value, torch.Tensor) and (value._is_zerotensor() or value.is_neg())
    return value.clone() if is_lazy else value


def _boxed(function: Callable[..., Any]) -> Callable[..., Any]:
    """Take the arguments as one list, which is how AOTAutograd calls a compiled graph."""

    def run(arguments: list[Any]) -> Any:
        return function(*arguments)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run
