"""Threefry-2x32 with 20 rounds (Salmon, Moraes, Dror and Shaw, 2011).

It needs only 32-bit additions, rotations and exclusive ors, so it fills every vector lane, and it
fuses into whatever uses the numbers.
"""

from __future__ import annotations

from typing import Any

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = 0x1BD11BDA


def threefry(key: tuple[Any, Any], counter: tuple[Any, Any]) -> tuple[Any, Any]:
    """Two random words for each counter. All are uint32, and either tensors or NumPy arrays."""
    keys = (*key, key[0] ^ key[1] ^ _KEY_PARITY)
    first, second = counter[0] + keys[0], counter[1] + keys[1]
    for group in range(1, 6):
        for rotation in _ROTATIONS[(group - 1) % 2]:
            first = first + second
            second = (second << rotation | second >> (32 - rotation)) ^ first
        first = first + keys[group % 3]
        second = second + (keys[(group + 1) % 3] + group)
    return first, second
