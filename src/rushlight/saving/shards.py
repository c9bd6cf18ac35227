"""A model in several files, with a JSON index that says which of them holds each tensor."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

from rushlight.core.errors import CheckpointError


def shard_names(index: Path, suffix: str = "") -> dict[str, str]:
    """Return the name of each tensor's file, which must lie beside the index and end with `suffix`."""
    try:
        table = json.loads(index.read_bytes())
    except (ValueError, RecursionError) as error:
        raise CheckpointError(f"{str(index)!r} is not valid JSON: {error}") from None
    files = table.get("weight_map") if isinstance(table, dict) else None
    if not files or not isinstance(files, dict) or not all(isinstance(name, str) for name in files.values()):
        raise CheckpointError(
            f"{str(index)!r} is JSON, but not an index of shards: it has no weight_map from tensors to files"
        )
    for name in set(files.values()):
        is_plain = PurePosixPath(name).name == name == PureWindowsPath(name).name and name.isprintable()
        if not is_plain or len(name.encode()) > 255 or not name.endswith(suffix):
            kind = f"{suffix} file".lstrip(". ")
            raise CheckpointError(f"{str(index)!r} names {name!r}, which is not a {kind} beside it")
    return files


def read_shards(index: Path, read: Callable[[Path], Any], suffix: str = "") -> dict[str, Any]:
    """Return all that `read` finds in the index's files, in the index's order."""
    files = shard_names(index, suffix)
    names = sorted(set(files.values()))
    for name in names:
        if not (index.parent / name).is_file():
            raise CheckpointError(f"the folder {str(index.parent)!r} lacks {name}, which {index.name} names")
    weights: dict[str, Any] = {}
    for name in names:
        if not isinstance(shard := read(index.parent / name), Mapping):
            raise CheckpointError(f"the shard {name} holds a {type(shard).__name__}, not tensors by name")
        if repeated := [key for key in shard if key in weights]:
            raise CheckpointError(f"the tensor {repeated[0]!r} is in {name} and in another shard too")
        weights |= shard
    if absent := files.keys() - weights.keys():
        key = min(absent)
        raise CheckpointError(f"{files[key]} lacks the tensor {key!r}, which {index.name} puts there")
    return {key: weights[key] for key in (*files, *weights)}
