"""The files that commands read and write: one .npy for each input, and one .npz for the outputs."""

import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from rushlight.core.dtypes import Array
from rushlight.core.errors import InputError, UnsupportedError
from rushlight.core.files import replacing


def read_arrays(paths: Mapping[str, Path]) -> dict[str, Array]:
    return {name: _read_array(path) for name, path in paths.items()}


def _read_array(path: Path) -> Array:
    with path.open("rb") as file:
        try:
            return np.lib.format.read_array(file, allow_pickle=False)
        except Exception as error:  # The header is Python source: a damaged one fails in almost any way.
            raise InputError(f"{path} is not a usable .npy file: {error}") from error


def check_destination(path: Path, sources: Iterable[Path]) -> None:
    """Refuse, before any long work, a path that cannot be written or must not be replaced."""
    if not path.parent.is_dir():
        raise InputError(f"cannot write to {path}: there is no folder {path.parent}")
    if path.exists():
        if not path.is_file():
            raise InputError(f"cannot write to {path}: it is not a regular file")
        if any(path.samefile(source) for source in sources):
            raise InputError(f"cannot write to {path}: this command reads it")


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
