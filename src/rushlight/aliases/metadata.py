"""The record of an installed library that `importlib.metadata` finds for a stand-in."""

from __future__ import annotations

import importlib.metadata
import os
from pathlib import Path


class StandIn(importlib.metadata.Distribution):
    def __init__(self, name: str, version: str) -> None:
        self._metadata = (
            f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\nSummary: Rushlight, in its place\n"
        )

    def read_text(self, filename: str) -> str | None:
        return self._metadata if filename == "METADATA" else None

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return Path(__file__).parents[2] / path
