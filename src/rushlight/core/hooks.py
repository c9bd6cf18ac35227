"""Lists of users' callbacks, and the handles that take one off again."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, Self


class RemovableHandle:
    """Removes a hook, by `remove()` or at the end of a `with` block."""

    _watched_attributes = ("_hooks",)

    def __init__(self, hooks: list[Hook], hook: Hook) -> None:
        self._hooks = hooks
        self._hook = hook

    def remove(self) -> None:
        if self._hook in self._hooks:
            self._hooks.remove(self._hook)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


class Hook:
    """One registration. A function may be registered twice, so these compare by identity."""

    _watched_attributes = ("function",)

    def __init__(self, function: Callable[..., Any], with_kwargs: bool, always_call: bool) -> None:
        self.function = function
        self.with_kwargs = with_kwargs
        self.always_call = always_call


class Hooks(dict[str, list[Hook]]):
    """One object's hooks, by event. Empty, and so false, until the first is added."""

    def add(
        self,
        event: str,
        function: Callable[..., Any],
        prepend: bool = False,
        *,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> RemovableHandle:
        if not callable(function):
            raise TypeError(f"a hook must be callable, got {type(function).__name__}")
        hooks, hook = self.setdefault(event, []), Hook(function, with_kwargs, always_call)
        hooks.insert(0 if prepend else len(hooks), hook)
        return RemovableHandle(hooks, hook)

    def of(self, event: str) -> Iterator[Hook]:
        """The event's hooks as they are now, since one may remove itself as it runs."""
        return iter(tuple(self.get(event, ())))
