"""Follows a compilation, to show its progress and to keep what it produces."""

from collections.abc import Callable
from pathlib import Path

from rushlight.compiler.observation import Observer


class Watcher(Observer):
    def __init__(self, show_step: Callable[[str], None], dump_folder: Path | None = None) -> None:
        self._show_step = show_step
        self._dump_folder = dump_folder
        self.wants_artifacts = dump_folder is not None
        self.files_written = 0

    def step(self, description: str) -> None:
        self._show_step(description)

    def artifact(self, file_name: str, text: str) -> None:
        assert self._dump_folder is not None
        (self._dump_folder / file_name).write_text(text, encoding="utf-8")
        self.files_written += 1
