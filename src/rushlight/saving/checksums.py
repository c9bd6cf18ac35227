"""The checksums of a checkpoint, which are kept in its metadata.

They cover what the file means and not how it is laid out, so they still hold once another library has
written the same entries and metadata again.
"""

from __future__ import annotations

import json
import zlib
from collections.abc import Mapping, Sequence

from rushlight.saving.diagnosis import mismatch

#: The keys in the metadata.
STRUCTURE, CHECKSUMS = "rushlight", "rushlight.crc32"


def start(code: str, shape: Sequence[int]) -> int:
    """Return the CRC-32 of an entry's dtype and shape, which its bytes continue."""
    return zlib.crc32(f"{code}[{','.join(map(str, shape))}]".encode())


def _of_text(text: str) -> int:
    return zlib.crc32(text.encode(errors="surrogatepass"))


def describe(structure: str, entries: Mapping[str, int]) -> str:
    return json.dumps({"structure": _of_text(structure), "entries": entries}, separators=(",", ":"))


def check(metadata: Mapping[str, str], entries: Mapping[str, int]) -> None:
    """Compare the metadata's checksums with those of what was read."""
    try:
        stored = json.loads(metadata[CHECKSUMS])
    except (ValueError, RecursionError):
        stored = None
    match stored:
        case {"structure": int(of_structure), "entries": dict(of_entries)}:
            if STRUCTURE not in metadata or _of_text(metadata[STRUCTURE]) != of_structure:
                raise mismatch("the description of its contents does not match its checksum")
            if wrong := [
                name for name in {**of_entries, **entries} if entries.get(name) != of_entries.get(name)
            ]:
                others = f", nor do {len(wrong) - 1:,} more" if len(wrong) > 1 else ""
                raise mismatch(f"the tensor {wrong[0]!r} does not match its checksum{others}")
        case _:
            raise mismatch("its checksums cannot be read")
