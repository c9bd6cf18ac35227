"""A program's object files, generated on all cores while its later kernels are still being written.

A large function is a file of its own, which the disk cache keeps under its IR for any program that needs it.
Small functions share files, since each file costs about as much as 50 lines of IR.
"""

from __future__ import annotations

import contextlib
import itertools
import threading
from collections import deque

from rushlight.kernels import llvm_lock
from rushlight.kernels.language import Module
from rushlight.kernels.machine_code import Translation
from rushlight.kernels.target import Target
from rushlight.runtime import cache
from rushlight.runtime.threads import get_num_threads

_LEAST_LINES_ALONE = 300
_LINES_IN_BATCH = 1000
# Parsed modules take memory, so past this many for each helper, the thread that writes them helps too.
_MOST_WAITING = 16


class ObjectFiles:
    """Cuts a growing module into files, which do not depend on the number of threads."""

    def __init__(self, *, is_split: bool) -> None:
        """A program that is not split is one file, in which only exported functions can be seen."""
        self._is_split = is_split
        self._files: list[bytes] = []
        #: By their places among the files, those that are not finished, each with its key in the cache.
        self._unfinished: dict[int, tuple[Translation, str | None]] = {}
        self._waiting: deque[Translation] = deque()
        self._helpers: list[threading.Thread] = []
        self._most_helpers = min(get_num_threads(), llvm_lock.SEAT_COUNT) - 1
        #: How many of the module's definitions have been seen, and those of them that wait for a file.
        self._seen, self._batch, self._batch_lines = 0, list[str](), 0

    def start_new(self, module: Module) -> None:
        """Start on the functions that the module has gained."""
        if not self._is_split:
            return
        for name in self._new_functions(module):
            if (lines := module.definitions[name].count("\n")) >= _LEAST_LINES_ALONE:
                self._start(module.part([name]), module.target, is_cached=True)
                continue
            self._batch.append(name)
            self._batch_lines += lines
            if self._batch_lines >= _LINES_IN_BATCH:
                self._start(module.part(self._batch), module.target, is_cached=False)
                self._batch, self._batch_lines = [], 0

    def start_last(self, module: Module) -> None:
        """Start on all that is left of a finished module."""
        source = module.part([*self._batch, *self._new_functions(module)]) if self._is_split else str(module)
        self._start(source, module.target, is_cached=False)

    def finish(self) -> tuple[bytes, tuple[bytes, ...]]:
        """Return the last file, and the others."""
        self._generate_waiting()
        for helper in self._helpers:
            helper.join()
        for place in list(self._unfinished):
            self._collect(place)
        return self._files[-1], tuple(self._files[:-1])

    def close(self) -> None:
        """Start no more work."""
        self._waiting.clear()

    def _new_functions(self, module: Module) -> list[str]:
        count, self._seen = len(module.definitions) - self._seen, len(module.definitions)
        names = list(itertools.islice(reversed(module.definitions), count))
        return [name for name in reversed(names) if name in module.headers]

    def _start(self, source: str, target: Target, *, is_cached: bool) -> None:
        key = cache.key_for(repr(target), source) if is_cached else None
        if key and (content := cache.read(key, cache.KERNELS)):
            self._files.append(content)
            return
        translation = Translation(source, target)
        self._unfinished[len(self._files)] = translation, key
        self._files.append(b"")
        self._waiting.append(translation)
        if len(self._files) > 1 or is_cached:  # A small program is done before a thread would have started.
            self._hire_helper()
        self._generate_waiting(leave=_MOST_WAITING * len(self._helpers))
        for place in [place for place, (each, _) in self._unfinished.items() if each.is_generated]:
            self._collect(place)

    def _hire_helper(self) -> None:
        self._helpers = [helper for helper in self._helpers if helper.is_alive()]
        if len(self._helpers) < self._most_helpers:
            helper = threading.Thread(target=self._generate_waiting, name="rushlight-compiler")
            with contextlib.suppress(RuntimeError):  # No thread may start, as while the interpreter exits.
                helper.start()
                self._helpers.append(helper)

    def _generate_waiting(self, leave: int = 0) -> None:
        while len(self._waiting) > leave:
            try:
                translation = self._waiting.popleft()
            except IndexError:  # Another thread has just taken the last.
                return
            translation.generate()

    def _collect(self, place: int) -> None:
        translation, key = self._unfinished.pop(place)
        self._files[place] = translation.finish()
        if key:
            cache.write(key, self._files[place], cache.KERNELS)
