"""Running the Python under an observer, to make a replay of the call or to learn why there can be none."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight.core.collector import collector_paused
from rushlight.jit.arguments import Arguments, modes
from rushlight.jit.calls import Call, StopAtCut
from rushlight.jit.effects import (
    InitialisationError,
    UnrepeatableError,
    assignments,
    check_given_out,
    tensors_in,
)
from rushlight.jit.observer import Doubt, LineObserver, definition_line
from rushlight.jit.places import Entry
from rushlight.jit.replays import Replay
from rushlight.jit.settling import Settlement
from rushlight.jit.snapshots import THREADS
from rushlight.tensors import structures
from rushlight.tensors.state import state


class StartAgain(BaseException):
    """The call needs sizes that are more like `int`s. All that it has done so far can be undone."""


class ObservedCall:
    def __init__(self, function: Callable[..., Any], arguments: Arguments, call: Call) -> None:
        self._function, self._arguments, self._call = function, arguments, call
        self._line = definition_line(function)
        self._observer = call.observer = LineObserver(self._line, stops=self._stop if call.may_run else None)
        self._observer.on_exact_types = self._on_exact_types
        self._observer.on_handlers = self._on_handlers
        self._assigned: list[Entry] = []
        self.results: Any = None
        #: Why the Python cannot be skipped, and whether that is only because this call set state up.
        self.doubt: Doubt | None = None
        self.is_initialising = False
        #: Whether it may tell a size from a plain `int`, and whether it has to run eagerly.
        self.needs_plain_sizes = self.uses_threads = False
        #: Whether an exception would run its code on the way out, so that it cannot start again unnoticed.
        self.has_handlers = False
        #: The places in which it has left sizes.
        self.size_places: list[Entry] = []

    def record(self) -> None:
        """Run the Python. Its last program is still to run, and `undo` can take the rest back."""
        arguments, call, observer, before = self._arguments, self._call, self._observer, modes()
        observer.begin(self._function, arguments)
        with call.recording(), observer.watching():
            self.results = self._function(*arguments.args, **arguments.kwargs)
            call.selections.make_views(call)  # This may read values, which the observer must know.
        try:
            if observer.doubts:
                raise UnrepeatableError(*observer.doubts[0])
            if modes() != before:
                raise UnrepeatableError("changes the grad mode, the autocast mode or the default dtype")
            self._assigned = assignments(observer.snapshot)
            values = [self.results, *(entry.read() for entry in self._assigned)]
            check_given_out(values, observer.snapshot, arguments.containers)
        except UnrepeatableError as error:
            self._note(error)
        if self.doubt and self._has_opaque_sizes() and call.may_run:
            raise StartAgain  # It may have left such a size anywhere.
        call.varying.update(id(x._data) for entry in self._assigned for x in tensors_in(entry.old))

    def _has_opaque_sizes(self) -> bool:
        return bool(self._call.environment.hints) and not self._call.environment.gives_integers

    def _stop(self) -> None:
        """Code that we cannot see is about to run."""
        call = self._call
        if self._has_opaque_sizes():
            call.may_run = False
            raise StartAgain
        call.environment.gives_integers = True
        if self._observer.doubts[0].reason == THREADS and call.may_cut:
            self.uses_threads = True
            call.cut(THREADS)
            state.trace, call.environment.is_open = None, False
        else:
            call.unseal()

    def _on_exact_types(self) -> None:
        self.needs_plain_sizes = True
        if self._call.environment.hints and self._call.may_run and not self.has_handlers:
            self._call.may_run = False
            raise StartAgain

    def _on_handlers(self) -> None:
        self.has_handlers = True
        if self._has_opaque_sizes() and self._call.may_run:
            self._call.may_run = False
            raise StartAgain

    def _note(self, error: UnrepeatableError) -> None:
        self.doubt = Doubt(error.reason, error.line or self._line)
        self.is_initialising = isinstance(error, InitialisationError)

    def is_evaluating(self) -> bool | None:
        """Return whether it reached modules, and all in eval mode. None if it was not watched to its end."""
        objects = self._observer.snapshot.objects.values()
        training = [x.training for x in objects if hasattr(type(x), "named_modules")]
        return (bool(training) and not any(training)) if training or not self._observer.doubts else None

    def undo(self) -> None:
        self._call.environment.is_open = False
        self._call.restore_gradients()
        self._observer.snapshot.undo()

    def close(self) -> None:
        self._call.close()
        self._observer.close()

    def rehearse(self, saves_lazily: Callable[[bool | None], bool]) -> None:
        """Compile as far as the first cut, and change nothing that can be changed back."""
        try:
            self.record()
            self._call.saves_lazily = saves_lazily(self.is_evaluating())
            self._call.settle()
        except StopAtCut:
            pass
        finally:
            self.undo()

    @collector_paused()
    def finish(self) -> Replay | None:
        """Run the last program, and return the replay if there is one."""
        settlement = self._call.settle()
        replay = None if self.doubt else self._replay(settlement)
        if self._call.environment.hints:
            self._make_sizes_plain()
        return replay

    def _replay(self, settlement: Settlement) -> Replay | None:
        environment, snapshot = self._call.environment, self._observer.snapshot
        environment.is_open = True  # So that the sizes among the results are seen to be symbolic.
        try:
            return Replay(self._call, settlement, snapshot, self._assigned, self._arguments, self.results)
        except UnrepeatableError as error:
            self._note(error)
            return None
        finally:
            environment.is_open = False

    def _make_sizes_plain(self) -> None:
        """Give real `int`s to the Python state in which the call has left sizes."""
        for place in list(self._observer.snapshot.outside.changes()):
            if not isinstance(place, Entry):
                structures.with_plain_sizes(getattr(place, "container", None))
            elif (plain := structures.with_plain_sizes(new := place.read())) is not new and place.write:
                place.write(plain)
                self.size_places.append(place)
