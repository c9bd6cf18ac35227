"""Watching the lines that a call really runs, to learn whether its Python could be skipped next time."""

from __future__ import annotations

import gc
import importlib.util
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import CodeType, FrameType
from typing import Any, NamedTuple

from rushlight.core.dtypes import get_default_dtype, set_default_dtype
from rushlight.core.errors import RushlightError
from rushlight.core.stack import Line, users_line
from rushlight.jit.arguments import Arguments
from rushlight.jit.bytecode import Names, has_try_statement, names_by_line
from rushlight.jit.purity import INTROSPECTIVE_NAMES, REFLECTIVE_NAMES, Role, role_of
from rushlight.jit.snapshots import Snapshot
from rushlight.tensors.observing import UNOBSERVED, TraceObserver
from rushlight.tensors.scopes import AbandonRegion
from rushlight.tensors.state import state
from rushlight.tensors.structures import objects_in
from rushlight.tensors.tensor import Tensor


class Doubt(NamedTuple):
    """Why the Python has to run. The reason follows the word "it"."""

    reason: str
    line: Line

    def __str__(self) -> str:
        return f"it {self.reason}\n  at {self.line}"


def definition_line(function: Any) -> Line:
    for part in ("forward", "func", "__wrapped__", "__call__"):
        if not hasattr(function, "__code__") or part == "__wrapped__":
            function = getattr(function, part, function)
    code = getattr(function, "__code__", None)
    is_users = code is not None and role_of(function.__globals__.get("__name__")) is Role.USER
    return Line(code.co_filename, code.co_firstlineno) if code and is_users else users_line()


class LineObserver(TraceObserver):
    """Fills a snapshot. Without `stops`, it goes on watching after a doubt."""

    def __init__(
        self, line: Line, *, stops: Callable[[], None] | None = None, outer: TraceObserver | None = None
    ) -> None:
        """`stops` is called at the first doubt. An `outer` observer is shown every line too."""
        self.snapshot = Snapshot(self._doubt_here, line, is_for_region=outer is not None)
        self.doubts: list[Doubt] = []
        self._stops = stops
        self.is_watching: bool = False
        self._outer = outer if isinstance(outer, LineObserver) and outer.is_watching else None
        #: Held here, since Python may still use a trace function for a moment after it is replaced.
        self._tracer = self._on_call
        self._earlier: Any = None
        self._collected = self._has_met_error = False
        self._seen: set[tuple[int, int, int]] = set()
        #: The code that has run, held so that its ids are not reused.
        self._codes: dict[int, CodeType] = {}
        self._imports = 0
        #: Is called before a line that may ask for the exact type of a size, which only an `int` gets right.
        self.on_exact_types: Callable[[], None] = lambda: None
        #: And before code that would run its own handlers if the call were abandoned.
        self.on_handlers: Callable[[], None] = lambda: None
        self._has_asked_type = self._has_named_int = False

    @property
    def sees_whole_call(self) -> bool:
        """Whether every line so far has been watched, outside the present region too."""
        return self.is_watching and (
            self._outer.sees_whole_call if self._outer else not self.snapshot.is_for_region
        )

    def begin(self, function: Any, arguments: Arguments) -> None:
        """Reach what a call starts with."""
        self.snapshot.add_arguments(arguments.tensors, arguments.containers)
        self.snapshot.weakly_held.update(map(id, arguments.objects()))
        self.snapshot.reach(function, getattr(function, "__name__", type(function).__name__))
        for value in (Tensor, *objects_in(arguments.structure)):
            self.snapshot.reach(value, "an argument")

    def without_effects(
        self, trace: Any, functions: tuple[Callable[..., Any], ...]
    ) -> AbstractContextManager[None]:
        return body_without_effects(trace, functions)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """A debugger's own trace function waits meanwhile, until the first doubt."""
        if not (self.doubts and self._stops):
            self._earlier, self._collected, self.is_watching = sys.gettrace(), gc.isenabled(), True
            if self._collected:
                gc.disable()  # Finalisers and the collector's callbacks would count as part of the call.
            sys.settrace(self._tracer)
        try:
            yield
        finally:
            if self.is_watching:
                was_replaced = sys.gettrace() is not self._tracer
                self._stop()
                if was_replaced and not self.doubts:
                    self.doubts.append(Doubt("runs under a debugger", self.snapshot.line))
                if self._has_met_error:  # Other values might not have raised it.
                    self.doubts.append(Doubt("catches an error of a tensor operation", self.snapshot.line))

    def close(self) -> None:
        """Let go of what was reached now, and not at the next collection of cycles."""
        vars(self.snapshot).clear()
        del self._stops, self.on_exact_types, self.on_handlers

    def _stop(self) -> None:
        self.is_watching = False
        sys.settrace(self._earlier)
        if self._collected:
            gc.enable()

    @contextmanager
    def paused(self) -> Iterator[None]:
        is_on = self.is_watching and sys.gettrace() is not None
        tracer = sys.gettrace()
        if is_on:
            sys.settrace(None)
        try:
            yield
        finally:
            if is_on and self.is_watching:
                sys.settrace(tracer)

    def doubt(self, reason: str) -> None:
        if self.is_watching:
            self._add_doubt(Doubt(reason, users_line()))

    def _doubt_here(self, reason: str) -> None:
        self._add_doubt(Doubt(reason, self.snapshot.line))

    def _add_doubt(self, doubt: Doubt) -> None:
        if self._stops is None:
            self.doubts.append(doubt)
        elif not self.doubts:
            self.doubts.append(doubt)
            if self.is_watching:
                self._stop()
            self._stops()

    def depend(self, read: Callable[[], Any], name: str, *, follow: bool = False) -> None:
        if self.is_watching:
            self.snapshot.depend(read, name, follow=follow)
        if self._outer is not None:
            self._outer.depend(read, name, follow=follow)

    # Python's trace functions

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        module = frame.f_globals.get("__name__")
        role = role_of(module)
        if role is Role.TENSORS or self._imports:
            return None
        code = frame.f_code
        if role is Role.LAYERS:
            if "getattr" in code.co_names and hasattr(
                type(layer := frame.f_locals.get("self")), "named_modules"
            ):
                self._mention_attributes(layer)  # It computes the names of some.
            return None if id(code) in UNOBSERVED else self._on_layer_line
        if id(code) in self.snapshot.codes:
            self._enter(code)
            return self._on_line
        if module == "importlib._bootstrap":
            self._imports += 1
            return self._on_import
        if role is Role.USER and code.co_name != "__del__":
            self._add_doubt(Doubt(f"calls {code.co_qualname}", Line(code.co_filename, code.co_firstlineno)))
        return None

    def _mention_attributes(self, layer: Any) -> None:
        self.snapshot.mention(vars(layer))
        if self._outer is not None:
            self._outer._mention_attributes(layer)

    def _enter(self, code: CodeType) -> None:
        if id(code) not in self._codes:
            if code.co_name == "__enter__" or has_try_statement(code):
                self.on_handlers()
            self._codes[id(code)] = code
            self.snapshot.codes.update(id(inner) for inner in code.co_consts if isinstance(inner, CodeType))
            if self._outer is not None:
                self._outer._enter(code)

    def _on_import(self, frame: FrameType, event: str, argument: Any) -> Any:
        self._imports -= event == "return"
        return self._on_import

    def _new_line(self, frame: FrameType, event: str) -> Names | None:
        key = id(frame.f_code), frame.f_lineno, id(frame.f_globals)
        if event != "line" or key in self._seen or not self.is_watching:
            return None
        self._seen.add(key)
        if (names := names_by_line(frame.f_code).get(frame.f_lineno)) is not None:
            self.snapshot.stores.update(names.stores, names.strings if names.stores_item else ())
        return names

    def _on_layer_line(self, frame: FrameType, event: str, argument: Any) -> Any:
        if (names := self._new_line(frame, event)) is not None:
            self.snapshot.mention(names.attributes | names.strings)
            for name, path in names.globals:
                self.snapshot.read_our_global(frame.f_globals, name, path)
            if self._outer is not None:
                self._outer._on_layer_line(frame, event, argument)
        return self._on_layer_line

    def _on_line(self, frame: FrameType, event: str, argument: Any) -> Any:
        if event == "exception" and isinstance(argument[1], RushlightError) and self.is_watching:
            self._has_met_error = True
        if (names := self._new_line(frame, event)) is not None:
            snapshot = self.snapshot
            snapshot.line = users_line(frame)
            everything = {*names.attributes, *(name for name, _ in names.globals)}
            for name in everything & INTROSPECTIVE_NAMES:
                self._doubt_here(f"uses {name}")
            self._has_asked_type |= not everything.isdisjoint(["type", "__class__"])
            self._has_named_int |= names.has_int_as_value and "isinstance" not in everything
            if self._has_asked_type and self._has_named_int:
                self.on_exact_types()
            for name in names.imports:
                self._import(importlib.util.resolve_name(name, frame.f_globals.get("__package__")))
            for name, path in names.globals:
                snapshot.read_global(frame, name, path)
            snapshot.mention(names.attributes)
            if not everything.isdisjoint(REFLECTIVE_NAMES):
                snapshot.mention_everything()
            if self._outer is not None:
                self._outer._on_line(frame, event, argument)
        return self._on_line

    def _import(self, name: str) -> None:
        if name not in sys.modules:
            self._doubt_here(f"imports {name}")
        else:
            self.snapshot.mention(name.split("."))
            for module in (name, name.partition(".")[0]):
                self.snapshot.reach(sys.modules[module], module)


def _region_modes() -> tuple[Any, ...]:
    return state.grad_enabled, state.autocast, state.autocast_dtypes, get_default_dtype()


def _abandon_region() -> None:
    raise AbandonRegion


@contextmanager
def body_without_effects(trace: Any, functions: tuple[Callable[..., Any], ...]) -> Iterator[None]:
    """Watch a region's code. Before it does anything unknown, or after undoing a change, abandon it."""
    outer, modes = trace.observer, _region_modes()
    observer = trace.observer = LineObserver(users_line(), stops=_abandon_region, outer=outer)
    try:
        observer.snapshot.reach(functions, "a branch or a loop's body")
        tracer = sys.gettrace()
        try:
            with observer.watching():
                yield
        finally:
            # Python drops a trace function that raises. The outer one may have stopped meanwhile.
            is_stopped = observer._outer is not None and not observer._outer.is_watching
            sys.settrace(observer._outer._earlier if observer._outer and is_stopped else tracer)
            # Code that has raised may have changed something first.
            if _region_modes() != modes or any(observer.snapshot.outside.changes()):
                raise AbandonRegion
    except AbandonRegion:
        state.grad_enabled, state.autocast, state.autocast_dtypes, default_dtype = modes
        set_default_dtype(default_dtype)
        observer.snapshot.outside.undo()
        raise
    finally:
        trace.observer = outer
