"""Turning the recording of gradients off and on, for one thread."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Generator
from typing import Any, TypeVar, overload

from rushlight.tensors.state import state

_Function = TypeVar("_Function", bound=Callable[..., Any])


class _Mode:
    """A context manager that is also a decorator, with or without parentheses."""

    _enabled: bool
    #: None leaves inference mode as it is.
    _inference: bool | None = None
    #: The modes to go back to, innermost last, as a linked list.
    _outer: Any = None

    @overload
    def __new__(cls, function: _Function, /) -> _Function: ...  # type: ignore[misc]
    @overload
    def __new__(cls, mode: bool = ...) -> _Mode: ...
    def __new__(cls, *arguments: Any, **keywords: Any) -> Any:
        return cls()(arguments[0]) if arguments and callable(arguments[0]) else super().__new__(cls)

    def __enter__(self) -> None:
        self._outer = state.grad_enabled, state.inference, self._outer
        if self._inference is not None:
            state.inference = self._inference
        state.grad_enabled = self._enabled and not state.inference

    def __exit__(self, *exception: object) -> None:
        state.grad_enabled, state.inference, self._outer = self._outer

    def _copy(self) -> _Mode:
        """The same mode for one call, which may be one of many at once."""
        mode = object.__new__(_Mode)
        mode._enabled, mode._inference = self._enabled, self._inference
        return mode

    def __call__(self, function: _Function) -> _Function:
        def call(*arguments: Any, **keywords: Any) -> Any:
            with self._copy():
                return function(*arguments, **keywords)

        def generate(*arguments: Any, **keywords: Any) -> Generator[Any, Any, Any]:
            # The mode holds while the generator runs, and not while it is suspended.
            generator = function(*arguments, **keywords)
            resume, message = generator.send, None
            while True:
                try:
                    with self._copy():
                        item = resume(message)
                except StopIteration as stop:
                    return stop.value
                try:
                    resume, message = generator.send, (yield item)
                except BaseException as error:
                    resume, message = generator.throw, error

        wrapper: Any = functools.wraps(function)(generate if inspect.isgeneratorfunction(function) else call)
        return wrapper


class no_grad(_Mode):
    """Record no gradients in this thread: `with no_grad():`, or the decorator `@no_grad()`."""

    _enabled = False

    def __init__(self) -> None:
        pass


class enable_grad(_Mode):
    """Record gradients again, inside `no_grad`."""

    _enabled = True

    def __init__(self) -> None:
        pass


class inference_mode(_Mode):
    """Like `no_grad`, but `enable_grad` does not undo it."""

    def __init__(self, mode: bool = True) -> None:
        self._enabled, self._inference = not mode, bool(mode)


class set_grad_enabled(_Mode):
    """Turn recording on or off: from now on, for a `with` block, or for a decorated function."""

    def __init__(self, mode: bool) -> None:
        if not isinstance(mode, bool):
            raise TypeError(f"set_grad_enabled takes a bool, got {type(mode).__name__}")
        self._enabled = mode
        super().__enter__()

    def __enter__(self) -> None:
        if self._outer is None:
            super().__enter__()

    def __call__(self, function: _Function) -> _Function:
        self.__exit__()
        return super().__call__(function)


def is_grad_enabled() -> bool:
    """Whether this thread records gradients."""
    return state.grad_enabled


def is_inference_mode_enabled() -> bool:
    """Whether this thread is inside `inference_mode`."""
    return state.inference
