"""The format of `torch.save` before PyTorch 1.6: five pickles, and then each storage's length and bytes.

The bytes are little-endian whichever machine wrote them. Nothing has a checksum.
"""

from __future__ import annotations

import os
from typing import Any, BinaryIO

from rushlight.core.errors import CheckpointError
from rushlight.saving.diagnosis import damaged, truncated
from rushlight.saving.placement import MapLocation
from rushlight.saving.streams import MappedFile, read_bytes
from rushlight.saving.torch_files.pickles import Global, Node, Pickle
from rushlight.saving.torch_files.storages import STORAGE_DTYPES, Record
from rushlight.saving.torch_files.values import Builder, check

_MAGIC_NUMBER, _VERSION = 0x1950A86A20F9469CFC6C, 1001


def read_legacy(file: BinaryIO, map_location: MapLocation, mapped: MappedFile | None) -> Any:
    """Return what was saved. Reading starts where the file stands, and stops after the last storage."""
    for expected in (_MAGIC_NUMBER, _VERSION):
        check(pickle := Pickle(file))
        if pickle.root != expected:
            raise CheckpointError("the file is a pickle that torch.save did not write, or is damaged")
    check(Pickle(file))  # The sizes of C's types, which PyTorch does not read either.
    check(pickle := Pickle(file))
    keys, widths = Builder(Pickle(file)).result(), _element_sizes(pickle)
    if type(keys) is not list or not all(type(key) is str for key in keys) or sorted(keys) != sorted(widths):
        raise damaged("its list of storages is not that of its tensors")
    position, end = file.tell(), file.seek(0, os.SEEK_END)
    file.seek(position)
    records = {}
    for key in keys:
        size = int.from_bytes(file.read(8).ljust(8, b"\1"), "little") * widths[key]
        if size > end - file.tell():
            raise truncated(f"storage {key[:100]!r}", end - file.tell(), size)
        records[key] = Record(read_bytes(file, size, None, mapped)[0])
    return Builder(pickle, records.__getitem__, map_location).result()


def _element_sizes(pickle: Pickle) -> dict[str, int]:
    """Return the bytes of each storage's elements, in which the file gives its length."""
    widths: dict[str, int] = {}
    for reference in pickle.references:
        match reference:
            case Node(items=["storage", Global(kind), str(key), *_]) if kind in STORAGE_DTYPES:
                widths.setdefault(key, STORAGE_DTYPES[kind].itemsize)
            case _:
                raise damaged("its pickle refers to something outside it that is not a storage")
    return widths
