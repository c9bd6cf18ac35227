"""The safetensors layout: the header's length, a JSON header, and then each array's bytes.

Arrays go straight between their memory and the file, so neither direction needs room for a second
copy, and any binary stream will do. The safetensors package offers neither.
"""

from __future__ import annotations

import json
import math
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from rushlight.core import dtypes
from rushlight.core.dtypes import Array, DType
from rushlight.core.errors import CheckpointError
from rushlight.saving.diagnosis import foreign_file, truncated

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


def write(file: Any, arrays: Mapping[str, Array], metadata: Mapping[str, str]) -> None:
    # With the widest elements first, every array starts at a multiple of its element's size.
    ordered = sorted(arrays.items(), key=lambda entry: -entry[1].itemsize)
    header: dict[str, Any] = {METADATA: metadata}
    offset = 0
    for name, array in ordered:
        code = CODES[dtypes.from_numpy(array.dtype)]
        header[name] = {"dtype": code, "shape": array.shape, "data_offsets": (offset, offset + array.nbytes)}
        offset += array.nbytes
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > _LONGEST_HEADER:
        raise CheckpointError(
            f"the values other than tensors take {len(text):,} bytes, and safetensors allows "
            f"{_LONGEST_HEADER:,}: put long lists of numbers in tensors"
        )
    _write_all(file, memoryview(len(text).to_bytes(8, "little") + text))
    for _, array in ordered:
        _write_all(file, _bytes_of(np.ascontiguousarray(array)))


def _bytes_of(array: Array) -> memoryview:
    """The file is little-endian, as is every processor that we generate code for."""
    return array.reshape(-1).view(np.uint8).data


def _write_all(file: Any, data: memoryview) -> None:
    while data:  # An unbuffered file may take only a part.
        data = data[file.write(data) :]


def _read_into(file: Any, buffer: memoryview) -> int:
    """Fill the buffer unless the file ends first, and count what was read."""
    filled = 0
    while filled < len(buffer) and (count := file.readinto(buffer[filled:])):
        filled += count
    return filled


class _Entry(NamedTuple):
    start: int
    end: int
    name: str
    dtype: DType
    shape: tuple[int, ...]


def read(file: Any) -> tuple[dict[str, Array], dict[str, str]]:
    """The arrays and the metadata. Reading starts where the file stands, and stops after the last array."""
    header = _read_header(file)
    metadata = header.pop(METADATA, None) or {}
    if not isinstance(metadata, dict) or not all(isinstance(value, str) for value in metadata.values()):
        raise _damaged("its metadata is not a table of strings")
    entries = sorted((_entry(*item) for item in header.items()), key=lambda entry: entry[:2])
    total = 0
    for entry in entries:
        if entry.start != total:
            raise _damaged(f"the data of {entry.name!r} starts at byte {entry.start}, not at {total}")
        total = entry.end
    if file.seekable():  # Say so before any memory is taken.
        position = file.tell()
        available = file.seek(0, os.SEEK_END) - position
        file.seek(position)
        if available < total:
            raise truncated("tensor data", available, total)
    arrays = {entry.name: _read_array(file, entry, total) for entry in entries}
    return {name: arrays[name] for name in header}, metadata


def _read_header(file: Any) -> dict[str, Any]:
    opening = bytearray(9)
    del opening[_read_into(file, memoryview(opening)) :]
    length = int.from_bytes(opening[:8], "little")
    if not 2 <= length <= _LONGEST_HEADER or opening[8:] != b"{":
        raise foreign_file(bytes(opening))
    rest = bytearray(length - 1)
    if (count := _read_into(file, memoryview(rest))) < len(rest):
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


def _entry(name: str, description: Any) -> _Entry:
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
            return _Entry(start, end, name, dtype, tuple(shape))
    raise _damaged(f"the entry {name!r} does not give a dtype, a shape and two offsets")


def _read_array(file: Any, entry: _Entry, total: int) -> Array:
    data: Array = np.empty(entry.end - entry.start, np.uint8)
    if (count := _read_into(file, data.data)) < len(data):
        raise truncated("tensor data", entry.start + count, total)
    if entry.dtype is dtypes.bool:
        data = data != 0
    elif entry.dtype.bits == 4:
        data = np.stack((data & 15, data >> 4), axis=-1).reshape(-1)
    return data.view(entry.dtype.numpy).reshape(entry.shape)


def _damaged(fault: str) -> CheckpointError:
    return CheckpointError(f"this safetensors file is damaged: {fault}")
