"""PyTorch's storages, and the tensors that view them."""

from __future__ import annotations

from typing import Any

import numpy as np

from rushlight.core import dtypes
from rushlight.core.capacity import MOST_ELEMENTS, MOST_RANK, check_memory
from rushlight.core.dtypes import Array, DType
from rushlight.saving.diagnosis import damaged
from rushlight.saving.placement import MapLocation, SharedMemory, located
from rushlight.tensors.tensor import Tensor

#: By the name of each class of storage.
STORAGE_DTYPES = {
    f"torch.{package}{kind}Storage": dtype
    for package in ("", "cuda.")
    for kind, dtype in {
        "Bool": dtypes.bool,
        "Byte": dtypes.uint8,
        "Char": dtypes.int8,
        "Short": dtypes.int16,
        "Int": dtypes.int32,
        "Long": dtypes.int64,
        "Half": dtypes.float16,
        "BFloat16": dtypes.bfloat16,
        "Float": dtypes.float32,
        "Double": dtypes.float64,
        "ComplexFloat": dtypes.complex64,
        "ComplexDouble": dtypes.complex128,
    }.items()
} | {"torch.storage.UntypedStorage": dtypes.uint8, "torch.storage._UntypedStorage": dtypes.uint8}


class Record:
    """The bytes that the file holds under one key."""

    def __init__(self, data: Array, *, is_big_endian: bool = False) -> None:
        self.size = data.size
        self._data, self._is_big_endian = data, is_big_endian
        #: By what was done to the bytes. Tensors that need the same share the result.
        self._memories: dict[tuple[Any, ...], SharedMemory] = {}

    def memory(self, dtype: DType, *, conjugated: bool, negated: bool) -> SharedMemory:
        """Return the bytes as this machine holds elements of a dtype."""
        width = dtype.itemsize // 2 if dtype.is_complex else dtype.itemsize
        swapped = width if self._is_big_endian and width > 1 else 0
        is_moved = self._data.ctypes.data % width != 0
        key = (swapped, is_moved, dtype is dtypes.bool, conjugated and dtype, negated and dtype)
        if key not in self._memories:
            data = self._data
            if dtype is dtypes.bool and data.max(initial=0) > 1:
                data = (data != 0).view(np.uint8)
            elif swapped or is_moved or conjugated or negated:
                check_memory(data.size, "a storage in the file")
                data = data[: data.size - data.size % dtype.itemsize].copy()
                if swapped:
                    data.view(f"u{width}").byteswap(inplace=True)
                for is_needed, function in ((conjugated, np.conjugate), (negated, np.negative)):
                    if is_needed:
                        function(data.view(dtype.numpy), out=data.view(dtype.numpy))
            self._memories[key] = SharedMemory(data)
        return self._memories[key]


class Storage:
    """A range of a record's bytes, with the dtype and the device that it was saved with."""

    def __init__(
        self, record: Record, dtype: DType, saved_on: str, start: int, size: int, map_location: MapLocation
    ) -> None:
        self.dtype, self._saved_on, self.size = dtype, saved_on, size
        self._record, self._start, self._map_location = record, start, map_location

    def view(self, dtype: DType, offset: Any, shape: Any, strides: Any, flags: Any = None) -> Tensor:
        """Return a tensor over the storage. The offset and the strides count elements."""
        if not (isinstance(shape, tuple) and isinstance(strides, tuple) and len(shape) == len(strides)):
            raise damaged("a tensor does not have one stride for each size")
        if len(shape) > MOST_RANK or not all(map(is_count, (offset, *shape, *strides))):
            raise damaged("a tensor's offset, sizes or strides are not those of any tensor")
        span = 1
        for size in shape:
            span *= size or 1
        if span > MOST_ELEMENTS:
            raise damaged(f"the shape {tuple(shape)} is larger than any tensor can be")
        if 0 in shape:
            offset, strides = 0, (1,) * len(shape)
        elif (
            last := offset + sum((n - 1) * s for n, s in zip(shape, strides))
        ) >= self.size // dtype.itemsize:
            raise damaged(
                f"a tensor of shape {tuple(shape)} reaches element {last:,} of a storage that has "
                f"{self.size // dtype.itemsize:,}"
            )
        flags = flags or {}
        if type(flags) is not dict or flags.keys() - {"conj", "neg"} or self._start % dtype.itemsize:
            raise damaged("a tensor has unknown flags, or starts inside an element")
        memory = self._record.memory(
            dtype, conjugated=bool(flags.get("conj")), negated=bool(flags.get("neg"))
        )
        start, steps = self._start + offset * dtype.itemsize, [step * dtype.itemsize for step in strides]
        return located(
            lambda device: memory.view(device, tuple(shape), dtype.numpy, start, steps),
            self._saved_on,
            self._map_location,
        )


def is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value <= MOST_ELEMENTS
