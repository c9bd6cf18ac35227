"""Giving an object file's functions names of their own, so that many libraries link into one program.

The compiler calls every driver `run`. Changing only the symbol leaves the code as the compiler made it.
"""

from __future__ import annotations

import io
import struct
from collections.abc import Iterator, Mapping

from rushlight.kernels.context import ENTRY_POINT

# ELF64: a section's name, type, flags, address, offset, size and link; a symbol's name, kind and visibility.
_SECTION, _SYMBOL = struct.Struct("<IIQQQQI20x"), struct.Struct("<IBB18x")
_SYMBOL_TABLE, _HIDDEN = 2, 2


def renamed_elf(content: bytes, names: Mapping[str, str]) -> bytes:
    """Rename these symbols, and hide them so that a shared library exports only its interface."""
    data = bytearray(content)
    (first,), (count,) = struct.unpack_from("<Q", data, 0x28), struct.unpack_from("<H", data, 0x3C)
    sections = [_SECTION.unpack_from(data, first + number * _SECTION.size) for number in range(count)]
    ((*_, start, size, link),) = (section for section in sections if section[1] == _SYMBOL_TABLE)
    strings = content[sections[link][4] :][: sections[link][5]]
    for old, new in names.items():
        (place,) = (
            place
            for place in range(start, start + size, _SYMBOL.size)
            if strings.startswith(old.encode() + b"\0", _SYMBOL.unpack_from(data, place)[0])
        )
        struct.pack_into("<IBB", data, place, len(strings), _SYMBOL.unpack_from(data, place)[1], _HIDDEN)
        strings += new.encode() + b"\0"
    # The longer copy of the string table goes at the end of the file, so that nothing else moves.
    struct.pack_into("<QQ", data, first + link * _SECTION.size + 24, len(data), len(strings))
    return bytes(data) + strings


# WebAssembly: https://github.com/WebAssembly/tool-conventions/blob/main/Linking.md
_PREAMBLE_BYTES = 8
_CUSTOM_SECTION, _SYMBOL_SUBSECTION = 0, 8


def renamed_wasm(content: bytes, name: str) -> bytes:
    sections = []
    for kind, body in _parts(content[_PREAMBLE_BYTES:]):
        heading = _sized(b"linking") + _number(2)  # The version of the linking data.
        if kind == _CUSTOM_SECTION and body.startswith(heading):
            body = heading + b"".join(
                bytes([part]) + _sized(_renamed_symbols(text, name) if part == _SYMBOL_SUBSECTION else text)
                for part, text in _parts(body[len(heading) :])
            )
        sections.append(bytes([kind]) + _sized(body))
    return content[:_PREAMBLE_BYTES] + b"".join(sections)


def _renamed_symbols(table: bytes, name: str) -> bytes:
    """Nothing points into the table, and a name comes after its length, so it can change in place."""
    before, after = table.split(_sized(ENTRY_POINT.encode()))
    return before + _sized(name.encode()) + after


def _parts(content: bytes) -> Iterator[tuple[int, bytes]]:
    """Sections and subsections alike are a byte for the kind, a length, and a body."""
    stream = io.BytesIO(content)
    while kind := stream.read(1):
        length, shift, byte = 0, 0, 0x80
        while byte & 0x80:
            (byte,) = stream.read(1)
            length, shift = length | (byte & 0x7F) << shift, shift + 7
        yield kind[0], stream.read(length)


def _number(value: int) -> bytes:
    """Unsigned LEB128."""
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _number(value >> 7)


def _sized(content: bytes) -> bytes:
    return _number(len(content)) + content
