"""Calling a module that has hooks."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from rushlight.core.errors import AutogradError
from rushlight.core.hooks import Hook
from rushlight.tensors.autograd.function import Function
from rushlight.tensors.grad_mode import is_grad_enabled
from rushlight.tensors.tensor import Tensor

if TYPE_CHECKING:
    from rushlight.nn.module import Module

Values = tuple[Any, ...]


def call_with_hooks(
    module: Module, args: Values, kwargs: dict[str, Any], forward: Callable[..., Any] | None = None
) -> Any:
    """Call the module's `forward`, or the one that is given, between the module's hooks."""

    def run_after(hook: Hook, output: Any) -> Any:
        result = hook.function(module, args, *([kwargs] if hook.with_kwargs else []), output)
        return output if result is None else result

    output, after = None, None
    try:
        for hook in module._hooks.of("before_forward"):
            args, kwargs = _run_before(hook, module, args, kwargs)
        backward = _BackwardHooks(module)
        args = backward.watch_inputs(args)
        output = (forward or module.forward)(*args, **kwargs)
        after = module._hooks.of("after_forward")
        for hook in after:
            output = run_after(hook, output)
    except Exception:
        for hook in after or module._hooks.of("after_forward"):
            try:
                if hook.always_call:
                    run_after(hook, output)
            except Exception as error:  # The first error is the one to raise.
                warnings.warn(f"a forward hook with always_call also failed: {error!r}", stacklevel=3)
        raise
    return backward.watch_output(output)


def _run_before(
    hook: Hook, module: Module, args: Values, kwargs: dict[str, Any]
) -> tuple[Values, dict[str, Any]]:
    result = hook.function(module, args, kwargs) if hook.with_kwargs else hook.function(module, args)
    if result is None:
        return args, kwargs
    if not hook.with_kwargs:
        return result if isinstance(result, tuple) else (result,), kwargs
    if not isinstance(result, tuple) or len(result) != 2:
        raise RuntimeError(f"a forward pre-hook with kwargs returns None or (args, kwargs), got {result!r}")
    return result[0], result[1]


class _Watch(Function):
    """The identity, whose backward pass shows a function all its gradients at once."""

    @staticmethod
    def forward(ctx: Any, on_gradients: Callable[[Values], Values], *tensors: Tensor) -> Values:
        ctx.on_gradients = on_gradients
        ctx.set_materialize_grads(False)
        return tensors

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Values:
        return None, *ctx.on_gradients(grads)


def _watch(values: Values, on_gradients: Callable[[Values], Values]) -> Values:
    """The same values. `on_gradients` gets and returns a gradient for each, None where there is none."""
    places = [place for place, value in enumerate(values) if _needs_gradient(value)]
    count = len(values)

    def on_watched(grads: Values) -> Values:
        by_place = dict(zip(places, grads))
        changed = on_gradients(tuple(map(by_place.get, range(count))))
        return tuple(changed[place] for place in places)

    watched = dict(zip(places, _Watch.apply(on_watched, *[values[place] for place in places])))
    return tuple(watched.get(place, value) for place, value in enumerate(values))


def _needs_gradient(value: object) -> bool:
    return isinstance(value, Tensor) and value.requires_grad


class _BackwardHooks:
    """The backward hooks of one call. They see its positional inputs, and an output or a tuple of them."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._before = list(module._hooks.of("before_backward"))
        self._after = list(module._hooks.of("after_backward"))
        self._is_active = bool(self._before or self._after) and is_grad_enabled()
        self._grad_output: Values | None = None

    def watch_inputs(self, args: Values) -> Values:
        self._input_count = len(args)
        self._has_watched_inputs = self._is_active and any(map(_needs_gradient, args))
        return _watch(args, self._on_grad_input) if self._has_watched_inputs else args

    def watch_output(self, output: Any) -> Any:
        if not self._is_active:
            return output
        if not isinstance(output, tuple):
            if not isinstance(output, Tensor):
                warnings.warn("backward hooks need an output that is a tensor or a tuple", stacklevel=4)
            return _watch((output,), self._on_grad_output)[0]
        watched = _watch(output, self._on_grad_output)
        return type(output)(*watched) if hasattr(output, "_fields") else watched

    def _on_grad_output(self, grads: Values) -> Values:
        self._grad_output = grads = self._run(self._before, grads)
        if not self._has_watched_inputs:
            self._on_grad_input((None,) * self._input_count)
        return grads

    def _on_grad_input(self, grads: Values) -> Values:
        grad_output, self._grad_output = self._grad_output, None
        # In a second differentiation, gradients may reach the inputs without passing the output.
        return grads if grad_output is None else self._run(self._after, grads, grad_output)

    def _run(self, hooks: Iterable[Hook], grads: Values, *others: Values) -> Values:
        for hook in hooks:
            result = hook.function(self._module, grads, *others)
            if result is not None:
                if not isinstance(result, tuple | list) or len(result) != len(grads):
                    raise AutogradError(f"this backward hook must return None or {len(grads)} gradients")
                grads = tuple(result)
        return grads
