"""Looking up the lanes of a vector in a small table."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence

from rushlight.core import dtypes
from rushlight.kernels.language.values import Value

# By the number of lanes: x86's instruction that picks any lane for each, by the low bits of an index.
_PERMUTATIONS = {8: "llvm.x86.avx2.permps", 16: "llvm.x86.avx512.permvar.sf.512"}


def looked_up(table: Sequence[float], codes: Value) -> Value:
    """Return the float32 that each 32-bit code picks, in registers. The table's length is a power of two."""
    k, lanes, half = codes.kernel, codes.lanes, len(table) // 2
    if not half:
        return k.constant(table[0], dtypes.float32, lanes)
    if k.target.is_x86 and len(table) == lanes == k.target.lanes(dtypes.float32) and lanes in _PERMUTATIONS:
        entries = ", ".join(str(k.constant(entry, dtypes.float32)) for entry in table)
        vector = Value(k, f"<{entries}>", dtypes.float32, lanes)
        return Value(k, k.call_named(_PERMUTATIONS[lanes], vector.type, vector, codes), dtypes.float32, lanes)
    is_upper = (codes << 32 - half.bit_length()).to(dtypes.int32) < 0
    return k.select(is_upper, looked_up(table[half:], codes), looked_up(table[:half], codes))


def looked_up_in_memory(table: Sequence[int], codes: Value) -> Value:
    """Return the int32 that each code's lowest byte picks, from a table of 256."""
    k, name = codes.kernel, f"table_{hashlib.sha256(repr(table).encode()).hexdigest()[:24]}"
    k.module.integer_table(name, table)
    start, places = k.address_of(name, dtypes.int32), codes.to(dtypes.int32) & 255
    return start.gather(places) if codes.lanes > 1 else start[places.to(dtypes.int64)]
