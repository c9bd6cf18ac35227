"""Reading a folder's settings and templates. A link to nothing is damage, and never an absent file."""

from __future__ import annotations

import codecs
import json
import os
from pathlib import Path
from typing import Any

from rushlight.core.errors import ModelError


def read_utf8(path: Path) -> bytes:
    """Return a text file's bytes, without the byte order mark that some editors add."""
    try:
        return path.read_bytes().removeprefix(codecs.BOM_UTF8)
    except FileNotFoundError:
        raise ModelError(f"{str(path)!r} is missing, or is a link to nothing") from None


def read_json(path: Path, *, is_optional: bool = False) -> dict[str, Any]:
    """Return the table in a JSON file. That of an optional file that is absent is empty."""
    if is_optional and not os.path.lexists(path):
        return {}
    text = read_utf8(path)
    try:
        table = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{str(path)!r} is not valid JSON: {error}") from None
    if not isinstance(table, dict):
        raise ModelError(f"{str(path)!r} must hold a JSON object, not a {type(table).__name__}")
    return table
