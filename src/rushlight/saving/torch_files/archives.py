"""The zip archives that `torch.save` has written since PyTorch 1.6."""

from __future__ import annotations

import functools
import io
import os
import struct
import zipfile
import zlib
from typing import Any, BinaryIO

import numpy as np

from rushlight.core.capacity import check_memory
from rushlight.core.dtypes import Array
from rushlight.core.errors import CheckpointError
from rushlight.saving.diagnosis import damaged, mismatch
from rushlight.saving.placement import MapLocation
from rushlight.saving.streams import MappedFile, read_bytes
from rushlight.saving.torch_files.pickles import Pickle
from rushlight.saving.torch_files.storages import Record
from rushlight.saving.torch_files.values import Builder

#: Of an entry's own header: the signature, and the lengths of the name and of the padding that follow it.
_LOCAL_HEADER = struct.Struct("<4s22xHH")
#: The record that may follow an entry's bytes.
_LONGEST_DESCRIPTOR = 24
#: PyTorch does not compress, but a file may have been zipped again. Weights shrink far less than this.
_MOST_EXPANSION = 16
_SMALL = 1 << 20

_TORCHSCRIPT = """the file is a TorchScript archive, which holds code. If you trust it, then in PyTorch:
    torch.save(torch.jit.load("old.pt", map_location="cpu").state_dict(), "new.pt")"""


class Archive:
    """A zip archive's entries, by their names inside its one folder. It starts where the file stands."""

    def __init__(self, file: BinaryIO, *, verify: bool, mapped: MappedFile | None = None) -> None:
        self._file, self._mapped, position = file, mapped, file.tell()
        end = file.seek(0, os.SEEK_END)
        try:
            directory = zipfile.ZipFile(file)
        except (zipfile.BadZipFile, NotImplementedError, ValueError, OverflowError, struct.error) as error:
            raise CheckpointError(
                f"the file is a truncated or damaged zip archive ({error}). Download or save it again."
            ) from None
        entries = sorted(directory.infolist(), key=lambda entry: entry.header_offset)
        #: Each entry, and where its bytes start.
        self._entries: dict[str, tuple[zipfile.ZipInfo, int]] = {}
        for entry in entries:
            # Entries that follow one another cannot share bytes, and the directory cannot have lost one.
            if not position <= entry.header_offset <= min(position + _LONGEST_DESCRIPTOR, end):
                raise damaged(f"the entry {entry.filename[:200]!r} does not start where the last one ends")
            start = self._start_of(entry)
            if (position := start + entry.compress_size) > end:
                raise damaged(f"the entry {entry.filename[:200]!r} runs past the end of the file")
            name = entry.filename.partition("/")[2]
            if name in self._entries and name:
                raise damaged(f"it has two entries named {name[:200]!r}")
            self._entries[name] = entry, start
        if (total := sum(entry.file_size for entry in entries)) > _MOST_EXPANSION * end + _SMALL:
            raise CheckpointError(
                f"the file has {end:,} bytes and would unpack to {total:,}, which is more than "
                f"{_MOST_EXPANSION} times as many. If you trust it, zip it again without compression."
            )
        # After `torch.serialization.set_crc32_options(False)`, every checksum is 0.
        self._verify = verify and any(entry.CRC for entry in entries)

    def _start_of(self, entry: zipfile.ZipInfo) -> int:
        self._file.seek(entry.header_offset)
        signature, name_size, padding = _LOCAL_HEADER.unpack(
            self._file.read(_LOCAL_HEADER.size).ljust(_LOCAL_HEADER.size)
        )
        name = self._file.read(name_size).decode("utf-8" if entry.flag_bits & 0x800 else "cp437", "replace")
        if signature != b"PK\x03\x04" or name != entry.orig_filename:
            raise damaged(f"the entry {entry.filename[:200]!r} is not where its directory says")
        return self._file.tell() + padding

    @property
    def names(self) -> list[str]:
        return list(self._entries)

    def read(self, name: str) -> Array:
        """Return an entry's bytes."""
        if name not in self._entries:
            raise damaged(f"it lacks the entry {name[:200]!r}")
        entry, start = self._entries[name]
        self._file.seek(start)
        if entry.flag_bits & 1 or entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise CheckpointError(
                f"the entry {name[:200]!r} is encrypted, or compressed by other than deflate"
            )
        if entry.compress_type == zipfile.ZIP_DEFLATED:
            data = self._inflated(entry)
            checksum = zlib.crc32(data.data)
        elif entry.file_size != entry.compress_size:
            raise damaged(f"the entry {name[:200]!r} has two sizes")
        else:
            data, checksum = read_bytes(
                self._file, entry.file_size, 0 if self._verify else None, self._mapped
            )
        if self._verify and checksum != entry.CRC:
            raise mismatch(f"the entry {name[:200]!r} does not match its checksum")
        return data

    def _inflated(self, entry: zipfile.ZipInfo) -> Array:
        check_memory(2 * entry.file_size + entry.compress_size, "an entry of the file")
        inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        try:
            data = inflater.decompress(self._file.read(entry.compress_size), entry.file_size + 1)
        except zlib.error as error:
            raise damaged(f"the entry {entry.filename[:200]!r} cannot be unpacked ({error})") from None
        if len(data) != entry.file_size:
            raise damaged(f"the entry {entry.filename[:200]!r} does not unpack to the size that it states")
        return np.frombuffer(data, np.uint8).copy()


def read_archive(file: BinaryIO, map_location: MapLocation, verify: bool, mapped: MappedFile | None) -> Any:
    """Return what the archive holds."""
    archive = Archive(file, verify=verify, mapped=mapped)
    names = archive.names
    if "constants.pkl" in names:
        raise CheckpointError(_TORCHSCRIPT)
    if "archive_format" in names or "serialized_exported_program.json" in names:
        raise CheckpointError("the file is a program from torch.export.save. Open it with from_torch(path).")
    if "data.pkl" not in names:
        raise CheckpointError(
            "the file is a zip archive with no data.pkl, so torch.save did not write it. Unpack it first, or "
            "if it holds NumPy's arrays, read it with numpy.load."
        )
    order = archive.read("byteorder").tobytes() if "byteorder" in names else b"little"
    if order not in (b"little", b"big"):
        raise damaged("its byte order is neither little nor big")

    @functools.cache
    def record(key: str) -> Record:
        return Record(archive.read(f"data/{key}"), is_big_endian=order == b"big")

    return Builder(Pickle(io.BytesIO(archive.read("data.pkl").data)), record, map_location).result()
