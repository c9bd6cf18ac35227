"""The safetensors layout: the header's length, a JSON header, and then each array's bytes.

Arrays go straight between their memory and the file, so neither direction needs room for a second
copy, and any binary stream will do. The safetensors package offers neither.
"""

from __future__ import annotations

import json
import math
import os
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from rushlight.core import dtypes
from rushlight.core.dtypes import Array
from rushlight.core.errors import CheckpointError
from rushlight.saving import checksums
from rushlight.saving.checksums import CHECKSUMS, STRUCTURE
from rushlight.saving.diagnosis import foreign_file, truncated
from rushlight.saving.streams import MappedFile, pieces, read_bytes, read_into

METADATA = "__metadata__"
#: The format's own limit, in bytes.
_LONGEST_HEADER = 100_000_000
_MOST_AXES = 64

CODES = {
    dtypes.bool: "BOOL",
    **{dtypes.named(f"int{bits}"): f"I{bits}" for bits in (8, 16, 32, 64)},
    **{dtypes.named(f"uint{bits}"): f"U{bits}" for bits in (8, 16, 32, 64)},
    **{dtypes.named(f"float{bits}"): f"F{bits}" for bits in (16, 32, 64)},
    dtypes.bfloat16: "BF16",
    dtypes.complex64: "C64",
    dtypes.float8_e4m3fn: "F8_E4M3",
    dtypes.float8_e4m3fnuz: "F8_E4M3FNUZ",
    dtypes.float8_e5m2: "F8_E5M2",
    dtypes.float8_e5m2fnuz: "F8_E5M2FNUZ",
    dtypes.float8_e8m0fnu: "F8_E8M0",
}
#: F4 holds two elements in a byte, the first in its low half.
_READABLE = {"F4": dtypes.float4_e2m1fn} | {code: dtype for dtype, code in CODES.items()}


def write(file: Any, arrays: Mapping[str, Array], structure: str) -> None:
    # With the widest elements first, every array starts at a multiple of its element's size.
    ordered = sorted(arrays.items(), key=lambda entry: -entry[1].itemsize)
    sums = {name: _checksum(array) for name, array in ordered}
    # Hugging Face's loaders ask for the format: "pt" says that weights are laid out as PyTorch's are.
    metadata = {"format": "pt", STRUCTURE: structure, CHECKSUMS: checksums.describe(structure, sums)}
    header: dict[str, Any] = {METADATA: metadata}
    offset = 0
    for name, array in ordered:
        offsets = offset, offset + array.nbytes
        header[name] = {"dtype": _code_of(array), "shape": array.shape, "data_offsets": offsets}
        offset += array.nbytes
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > _LONGEST_HEADER:
        raise CheckpointError(
            f"the values other than tensors take {len(text):,} bytes, and safetensors allows "
            f"{_LONGEST_HEADER:,}: put long lists of numbers in tensors"
        )
    _write_all(file, memoryview(len(text).to_bytes(8, "little") + text))
    for name, array in ordered:
        written = checksums.start(_code_of(array), array.shape)
        for piece in map(bytes, pieces(array)):  # A copy, which no other thread can change.
            written = zlib.crc32(piece, written)
            _write_all(file, memoryview(piece))
        if written != sums[name]:
            raise CheckpointError(
                f"the tensor {name!r} changed while it was being saved: save a copy, or pause its writer"
            )


def _code_of(array: Array) -> str:
    return CODES[dtypes.from_numpy(array.dtype)]


def _checksum(array: Array) -> int:
    checksum = checksums.start(_code_of(array), array.shape)
    for piece in pieces(array):
        checksum = zlib.crc32(piece, checksum)
    return checksum


def _write_all(file: Any, data: memoryview) -> None:
    while data:  # An unbuffered file may take only a part.
        data = data[file.write(data) :]


class Entry(NamedTuple):
    start: int
    end: int
    name: str
    code: str
    shape: tuple[int, ...]


def is_safetensors(opening: bytes) -> bool:
    """Return whether a file's first nine bytes are a header's length and its first character."""
    return 2 <= int.from_bytes(opening[:8], "little") <= _LONGEST_HEADER and opening[8:] == b"{"


def read_contents(file: Any, opening: bytes) -> tuple[list[Entry], dict[str, str]]:
    """Return the entries in the header's order, and the metadata. The file then stands at the first array."""
    header = _read_header(file, opening)
    metadata = header.pop(METADATA, None) or {}
    if not isinstance(metadata, dict) or not all(isinstance(value, str) for value in metadata.values()):
        raise _damaged("its metadata is not a table of strings")
    entries = [_entry(*item) for item in header.items()]
    total = 0
    for entry in sorted(entries, key=_place):
        if entry.start != total:
            raise _damaged(f"the data of {entry.name!r} starts at byte {entry.start}, not at {total}")
        total = entry.end
    if file.seekable():  # Say so before any memory is taken.
        position = file.tell()
        available = file.seek(0, os.SEEK_END) - position
        file.seek(position)
        if available < total:
            raise truncated("tensor data", available, total)
    return entries, metadata


def _place(entry: Entry) -> tuple[int, int]:
    return entry.start, entry.end


def read(
    file: Any, opening: bytes, verify: bool, mapped: MappedFile | None
) -> tuple[dict[str, Array], dict[str, str]]:
    """Return the arrays and the metadata. Reading goes on from `opening`, and stops after the last array."""
    entries, metadata = read_contents(file, opening)
    verify = verify and CHECKSUMS in metadata
    arrays, sums = {}, {}
    for entry in sorted(entries, key=_place):
        checksum = checksums.start(entry.code, entry.shape) if verify else None
        data, sums[entry.name] = read_bytes(file, entry.end - entry.start, checksum, mapped)
        arrays[entry.name] = decoded(data, entry)
    if verify:
        checksums.check(metadata, sums)
    return {entry.name: arrays[entry.name] for entry in entries}, metadata


def _read_header(file: Any, opening: bytes) -> dict[str, Any]:
    if not is_safetensors(opening):
        raise foreign_file(opening)
    length = int.from_bytes(opening[:8], "little")
    rest = bytearray(length - 1)
    if (count := read_into(file, memoryview(rest))) < len(rest):
        raise truncated("header", count + 1, length)
    try:
        return json.loads("{" + rest.decode(), object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise _damaged(f"its header is not valid JSON ({error})") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table = dict(pairs)
    if len(table) < len(pairs):
        raise ValueError("a name appears twice")
    return table


def _entry(name: str, description: Any) -> Entry:
    match description:
        case {"dtype": str(code), "shape": list(shape), "data_offsets": [start, end]} if all(
            type(number) is int and 0 <= number < 2**63 for number in (*shape, start, end)
        ):
            if code not in _READABLE:
                raise CheckpointError(f"the tensor {name!r} has the dtype {code!r}, which is not supported")
            dtype = _READABLE[code]
            if len(shape) > _MOST_AXES or math.prod(filter(None, shape)) * dtype.itemsize >= 2**63:
                raise _damaged(f"the shape of {name!r} is larger than any tensor can be")
            if math.prod(shape) * dtype.bits != (end - start) * 8:
                raise _damaged(f"{name!r} has {end - start} bytes, which is not {code} of shape {shape}")
            return Entry(start, end, name, code, tuple(shape))
    raise _damaged(f"the entry {name!r} does not give a dtype, a shape and two offsets")


def decoded(data: Array, entry: Entry) -> Array:
    """Return the array that an entry's bytes stand for, in the same memory if its dtype allows."""
    dtype = _READABLE[entry.code]
    if dtype is dtypes.bool:
        data = data != 0
    elif dtype.bits == 4:
        data = np.stack((data & 15, data >> 4), axis=-1).reshape(-1)
    array = data.view(dtype.numpy).reshape(entry.shape)
    return array if array.flags.aligned else array.copy()


def _damaged(fault: str) -> CheckpointError:
    return CheckpointError(f"this safetensors file is damaged: {fault}")
