"""The weights file. docs/deploy.md describes its format."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator

import numpy as np

from rushlight.deploy.plans import Plan
from rushlight.kernels.context import ALIGNMENT

MAGIC = "RLWEIGHT"
VERSION = 1
#: The magic, the version, and the CRC-32 of all that follows.
_OPENING = struct.Struct("<8sII")
#: The size of the file, the identity of the program, and whether there is a checksum.
_DESCRIPTION = struct.Struct("<Q32sQ")
HEADER_BYTES = _OPENING.size + _DESCRIPTION.size


def file_parts(plan: Plan) -> Iterator[bytes | memoryview]:
    checksum = 0
    for part in _checked_parts(plan):
        checksum = zlib.crc32(part, checksum)
    yield _OPENING.pack(MAGIC.encode(), VERSION, checksum)
    yield from _checked_parts(plan)


def _checked_parts(plan: Plan) -> Iterator[bytes | memoryview]:
    yield _DESCRIPTION.pack(plan.weights_size, plan.identity, True)
    for array in plan.weights.values():
        yield np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        yield bytes(-array.nbytes % ALIGNMENT)
