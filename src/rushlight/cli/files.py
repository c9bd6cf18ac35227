"""The files that commands write."""

import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rushlight.core.dtypes import Array
from rushlight.core.errors import InputError, UnsupportedError
from rushlight.core.files import replacing


def check_destination(path: Path, sources: Iterable[Path]) -> None:
    """Refuse, before any long work, a path that cannot be written or must not be replaced."""
    if not path.parent.is_dir():
        raise InputError(f"cannot write to {path}: there is no folder {path.parent}")
    if path.exists():
        if not path.is_file():
            raise InputError(f"cannot write to {path}: it is not a regular file")
        if any(path.samefile(source) for source in sources):
            raise InputError(f"cannot write to {path}: this command reads it")


def as_arrays(outputs: Mapping[str, Any]) -> dict[str, Array]:
    """Take sequences and maps apart, into arrays with names such as "boxes/0" and "scores/keys"."""
    arrays: dict[str, Array] = {}
    for name, array in (pair for output in outputs.items() for pair in _parts(*output)):
        if arrays.setdefault(name, array) is not array:
            raise UnsupportedError(f'an output and a part of another are both called "{name}"')
    return arrays


def _parts(name: str, value: Any) -> Iterator[tuple[str, Array]]:
    first = value[0] if isinstance(value, list) and value else value
    if isinstance(first, dict):  # A classifier's maps all have the same keys.
        yield f"{name}/keys", np.array(list(first))
        rows = list(first.values()) if first is value else [list(row.values()) for row in value]
        yield f"{name}/values", np.array(rows)
    elif isinstance(value, list) and value:
        for number, item in enumerate(value):
            yield from _parts(f"{name}/{number}", item)
    else:
        yield name, np.asarray([] if value is None else value)


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """Write an .npz file. `numpy.savez` would take an array called "file" for its own argument."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            if "\0" in name or len(name.encode()) > 65_000:
                raise UnsupportedError(f"an .npz file cannot hold the name {name[:80]!r}")
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, _storable(array), allow_pickle=False)


def _storable(array: Array) -> Array:
    if array.dtype.kind == "O":
        return array.astype(str)
    # The format has no name for bfloat16 and its kin. float32 holds each of their values exactly.
    return array.astype(np.float32) if array.dtype.isbuiltin == 2 else array
