"""The files that commands read and write: one .npy for each input, and one .npz for the outputs."""

import contextlib
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from rushlight.core.dtypes import Array
from rushlight.core.errors import InputError, UnsupportedError


def read_arrays(paths: Mapping[str, Path]) -> dict[str, Array]:
    return {name: _read_array(path) for name, path in paths.items()}


def _read_array(path: Path) -> Array:
    with path.open("rb") as file:
        try:
            return np.lib.format.read_array(file, allow_pickle=False)
        except Exception as error:  # The header is Python source: a damaged one fails in almost any way.
            raise InputError(f"{path} is not a usable .npy file: {error}") from error


@contextlib.contextmanager
def replacing(path: Path, *, sparing: Iterable[Path]) -> Iterator[Path]:
    """A place for a draft, which becomes `path` in one step if the block succeeds."""
    if path.exists():
        if not path.is_file():
            raise InputError(f"cannot write to {path}: it is not a regular file")
        if any(path.samefile(source) for source in sparing):
            raise InputError(f"cannot write to {path}: this command reads it")
    target = path.resolve()  # A link keeps pointing where it did.
    try:
        folder = tempfile.TemporaryDirectory(dir=target.parent, prefix=".rushlight-")
    except OSError as error:
        raise InputError(f"cannot write to {path}: {error.strerror}") from error
    with folder:
        draft = Path(folder.name, target.name)
        yield draft
        draft.replace(target)


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """Write an .npz file. `numpy.savez` would take an array called "file" for its own argument."""
    with zipfile.ZipFile(path, "w") as archive:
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
