"""Taking the weights out of a model's bytes before protobuf sees them.

Through the parser a weight is copied four times on its way from the file to a writable array, which
is most of the time and the memory that loading takes. Here it is read once, straight into its array.
"""

from __future__ import annotations

import io
from typing import BinaryIO

import numpy as np

from rushlight.core.dtypes import Array

# A field begins with its number, shifted left by three bits, plus one of these kinds.
_VARINT, _COUNTED = 0, 2
_FIXED_LENGTHS = {1: 8, 5: 4}
# ModelProto.graph, GraphProto.initializer and TensorProto.raw_data.
_GRAPH, _INITIALIZER, _RAW_DATA = (number << 3 | _COUNTED for number in (7, 5, 9))


class WireError(ValueError):
    """Bytes that are not a protobuf message."""


def separate_weights(file: BinaryIO, lender: bytes | None = None) -> tuple[bytes, dict[int, Array]]:
    """The model without its initializers' `raw_data`, and that data as bytes, by the initializer's place.

    Given the file's contents as `lender`, the data is not copied: it is read-only, and may be unaligned.
    """
    weights: dict[int, Array] = {}
    initializers = 0

    def copy_message(end: int, route: tuple[int, ...]) -> bytes:
        nonlocal initializers
        kept = bytearray()
        while (start := file.tell()) < end:
            tag, length = _read_header(file)
            stop = file.tell() + length
            if stop > end:
                raise WireError
            if tag != route[0]:
                file.seek(start)
                kept += file.read(stop - start)
            elif tag == _RAW_DATA and lender is not None:
                weights[initializers] = np.frombuffer(lender, np.uint8, length, file.tell())
                file.seek(stop)
            elif tag == _RAW_DATA:
                weights[initializers] = np.empty(length, np.uint8)
                if file.readinto(weights[initializers]) != length:  # type: ignore[attr-defined]
                    raise WireError
            else:
                inner = copy_message(stop, route[1:])
                kept += _varint(tag) + _varint(len(inner)) + inner
                initializers += tag == _INITIALIZER
        return bytes(kept)

    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    return copy_message(size, (_GRAPH, _INITIALIZER, _RAW_DATA)), weights


def _read_header(file: BinaryIO) -> tuple[int, int]:
    """A field's tag, and how many of its bytes are still to be read."""
    tag = _read_varint(file)
    kind = tag & 7
    if tag < 8 or kind not in (_VARINT, _COUNTED, *_FIXED_LENGTHS):
        raise WireError
    if kind in _FIXED_LENGTHS:
        return tag, _FIXED_LENGTHS[kind]
    number = _read_varint(file)
    return tag, number if kind == _COUNTED else 0


def _read_varint(file: BinaryIO) -> int:
    number = 0
    for shift in range(0, 64, 7):
        if not (byte := file.read(1)):
            break
        number |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return number
    raise WireError


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
