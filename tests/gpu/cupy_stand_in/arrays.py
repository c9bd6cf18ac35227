"""`cupy.ndarray`."""

import ctypes
import functools
import math
import operator
import sys
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from . import memory

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
#: Called whenever an array's contents are read or written, so that a capturing stream can refuse.
watchers = []


def checked(dtype):
    """CuPy has kernels for NumPy's numbers and for bfloat16."""
    dtype = np.dtype(dtype)
    if (dtype.char not in "?bBhHiIlLqQefdFD" or not dtype.isnative) and dtype != BFLOAT16:
        raise ValueError(f"Unsupported dtype {dtype}")
    return dtype


def contents(array):
    """What a kernel sees of an operand. Only device arrays and scalars can be one."""
    if isinstance(array, ndarray):
        for watcher in watchers:
            watcher()
        checked(array.dtype)
        return array._host
    if type(array) in (bool, int, float, complex) or (isinstance(array, np.generic) and checked(array.dtype)):
        return array
    raise TypeError(f"Unsupported type {type(array)}")


def fresh(values, order="C"):
    """A kernel's result. It is an array even if it has no axes, and row-major whatever the operands were."""
    values = np.asarray(values)
    result = ndarray(values.shape, values.dtype, order=order)
    contents(result)[...] = values
    return result


def converted(values, dtype):
    """C++ leaves a float outside an integer's range undefined, and bfloat16 is reached through float32."""
    values, dtype = np.asarray(values), checked(dtype)
    with np.errstate(all="ignore"):
        if BFLOAT16 in (dtype, values.dtype) and dtype != values.dtype:
            if "c" in (dtype.kind, values.dtype.kind):
                raise TypeError("no conversion between bfloat16 and complex numbers is known to compile")
            values = values.astype(np.float32)
        if dtype.kind in "iu" and values.dtype.kind in "fc":
            whole, limits = np.trunc(values.real.astype(np.float64)), np.iinfo(dtype)
            return np.where((whole >= limits.min) & (whole < limits.max + 1), whole, 85).astype(dtype)
        return values.astype(dtype)


@dataclass(frozen=True, slots=True)
class Flags:
    c_contiguous: bool
    f_contiguous: bool


def _operator(name, reflected=False):
    def method(self, *others):
        return getattr(sys.modules["cupy"], name)(*(*others, self) if reflected else (self, *others))

    return method


class _Exported(np.ndarray):
    """What a DLPack capsule holds. Its `owner` keeps the allocation, which a plain view would not."""


class ndarray:
    __slots__ = ("__weakref__", "_host", "data")
    __array_priority__ = 100
    __hash__ = None

    def __init__(self, shape, dtype=float, memptr=None, strides=None, order="C"):
        shape = tuple(map(operator.index, shape if np.iterable(shape) else (shape,)))
        dtype = checked(dtype) if memptr is None else np.dtype(dtype)
        if any(size < 0 for size in shape):
            raise ValueError("Negative dimensions are not allowed")
        self.data = memory.alloc(math.prod(shape) * dtype.itemsize) if memptr is None else memptr
        if 0 in shape:
            self._host = np.empty(shape, dtype)
        else:  # NumPy checks that this stays inside the allocation, which a GPU would not.
            offset = self.data.ptr - self.data.mem.ptr
            self._host = np.ndarray(shape, dtype, self.data._bytes(), offset, strides, order)

    def _view(self, host):
        view = object.__new__(ndarray)
        view._host = host
        view.data = self.data + (host.ctypes.data - self._host.ctypes.data if host.size else 0)
        return view

    shape = property(lambda self: self._host.shape)
    strides = property(lambda self: self._host.strides)
    dtype = property(lambda self: self._host.dtype)
    ndim = property(lambda self: self._host.ndim)
    size = property(lambda self: self._host.size)
    itemsize = property(lambda self: self._host.itemsize)
    nbytes = property(lambda self: self._host.nbytes)
    flags = property(lambda self: Flags(self._host.flags.c_contiguous, self._host.flags.f_contiguous))
    real = property(lambda self: self._view(self._host.real))
    T = property(lambda self: self.transpose())

    def __len__(self):
        return len(self._host)

    def __repr__(self):
        return repr(self.get())

    # Between the host and the device.

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def get(self, stream=None, order="C", out=None, blocking=True):
        assert out is None and blocking
        return contents(self).copy(order)

    def set(self, arr, stream=None):
        if not isinstance(arr, np.ndarray) or arr.dtype != self.dtype:
            raise TypeError("Only a numpy.ndarray of the same dtype can be set to cupy.ndarray")
        if arr.shape != self.shape:
            raise ValueError("Shape mismatch")
        if not self._host.flags.forc:
            raise RuntimeError("Cannot set to non-contiguous array")
        contents(self)[...] = arr

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    @property
    def __cuda_array_interface__(self):
        strides = None if self.flags.c_contiguous else self.strides
        described = {"shape": self.shape, "typestr": self.dtype.str, "strides": strides}
        return {**described, "data": (self.data.ptr, False), "stream": 1, "version": 3}

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        if dl_device == (1, 0):
            return self.get().__dlpack__(max_version=max_version)
        if self.dtype == BFLOAT16:
            raise NotImplementedError("the stand-in exchanges only NumPy's dtypes")
        if copy or dl_device not in (None, (2, 0)):
            raise BufferError("copy=True only supported for copy to CPU.")
        exported = contents(self).view(_Exported)
        exported.owner = self
        capsule = exported.__dlpack__(max_version=max_version)
        device_kind(capsule).value = 2
        return capsule

    # NumPy hands its functions over by name, arguments and all.

    def __array_ufunc__(self, ufunc, method, *inputs, **keywords):
        function = getattr(sys.modules["cupy"], ufunc.__name__, None)
        if function is None:
            return NotImplemented
        if "out" in keywords:
            (keywords["out"],) = keywords["out"]
        return getattr(function, method)(*inputs, **keywords)

    def __array_function__(self, function, types, arguments, keywords):
        try:
            path = (*function.__module__.split(".")[1:], function.__name__)
            ours = functools.reduce(getattr, path, sys.modules["cupy"])
        except AttributeError:
            return NotImplemented
        return ours(*arguments, **keywords)

    # Views.

    def view(self, dtype=None):
        return self._view(self._host.view(self.dtype if dtype is None else dtype))

    def transpose(self, *axes):
        return self._view(self._host.transpose(*axes))

    def reshape(self, *shape):
        try:
            return self._view(self._host.reshape(*shape, copy=False))
        except ValueError:
            return fresh(contents(self).reshape(*shape))

    def ravel(self, order="C"):
        return self.astype(self.dtype, "C", copy=False).reshape(-1)

    def _key(self, key):
        """NumPy's key, and whether it holds arrays. Those wrap around instead of being checked."""
        parts = list(key) if isinstance(key, tuple) else [key]
        assert not any(isinstance(part, list | np.ndarray) for part in parts), "an index is on the host"
        if not any(part is ... for part in parts):
            parts.append(...)
        if not any(isinstance(part, ndarray) for part in parts):
            return tuple(parts), False
        for axis, part in enumerate(parts):
            if isinstance(part, ndarray):
                parts[axis] = index = contents(part)
                if index.dtype.kind not in "biu":
                    raise IndexError("arrays used as indices must be of integer or boolean type")
                if index.dtype.kind != "b":
                    parts[axis] = np.asarray(index.astype(np.int64) % max(self.shape[axis], 1))
        return tuple(parts), True

    def __getitem__(self, key):
        key, has_arrays = self._key(key)
        return fresh(contents(self)[key]) if has_arrays else self._view(self._host[key])

    def __setitem__(self, key, value):
        key, has_arrays = self._key(key)
        target, value = contents(self), converted(contents(value), self.dtype)
        if has_arrays:
            # Which of two writes to one place lasts is undefined. Here it is the one that NumPy drops.
            places = np.arange(target.size).reshape(target.shape)[key]
            target.flat[places.ravel()[::-1]] = np.broadcast_to(value, places.shape).ravel()[::-1]
        else:
            target[key] = value

    # Kernels.

    def astype(self, dtype, order="K", casting=None, subok=None, copy=True):
        if casting is not None or subok is not None:
            raise TypeError("casting and subok are not supported yet")
        if not copy and dtype == self.dtype and (order == "K" or self._host.flags[order]):
            return self
        values = converted(contents(self), dtype)
        if order != "K" or self.flags.c_contiguous:
            return fresh(values, "F" if order == "F" else "C")
        axes = sorted(range(self.ndim), key=lambda axis: -abs(self.strides[axis]))
        return fresh(values.transpose(axes)).transpose(np.argsort(axes).tolist())

    def copy(self, order="C"):
        return self.astype(self.dtype, order)

    def fill(self, value):
        value = np.asarray(value, self.dtype)
        contents(self)[...] = 0 if value == 0 and self.flags.c_contiguous else value

    def take(self, indices, axis=None, out=None):
        return fresh(contents(self).take(contents(indices), axis, mode="wrap"))

    def _reduced(self, name, axis, out, keepdims, **dtype):
        assert out is None
        with np.errstate(all="ignore"):
            return fresh(getattr(contents(self), name)(axis, keepdims=keepdims, **dtype))

    def sum(self, axis=None, dtype=None, out=None, keepdims=False):
        return self._reduced("sum", axis, out, keepdims, dtype=dtype)

    def prod(self, axis=None, dtype=None, out=None, keepdims=None):
        return self._reduced("prod", axis, out, bool(keepdims), dtype=dtype)

    def max(self, axis=None, out=None, keepdims=False):
        return self._reduced("max", axis, out, keepdims)

    def min(self, axis=None, out=None, keepdims=False):
        return self._reduced("min", axis, out, keepdims)

    def all(self, axis=None, out=None, keepdims=False):
        return self._reduced("all", axis, out, keepdims)

    def any(self, axis=None, out=None, keepdims=False):
        return self._reduced("any", axis, out, keepdims)

    def cumsum(self, axis=None, dtype=None, out=None):
        with np.errstate(all="ignore"):
            return fresh(contents(self).cumsum(axis, dtype))

    def cumprod(self, axis=None, dtype=None, out=None):
        with np.errstate(all="ignore"):
            return fresh(contents(self).cumprod(axis, dtype))

    __neg__, __invert__, __matmul__ = _operator("negative"), _operator("invert"), _operator("matmul")
    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __floordiv__ = _operator("divide"), _operator("floor_divide")
    __and__, __or__ = _operator("bitwise_and"), _operator("bitwise_or")
    __lshift__, __rshift__ = _operator("left_shift"), _operator("right_shift")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")


def device_kind(capsule):
    """The field of a DLPack capsule that says whose memory it is."""
    api, py_object = ctypes.pythonapi, ctypes.py_object
    name = ctypes.PYFUNCTYPE(ctypes.c_char_p, py_object)(("PyCapsule_GetName", api))(capsule)
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, py_object, ctypes.c_char_p)(("PyCapsule_GetPointer", api))
    return ctypes.c_int32.from_address(pointer_of(capsule, name) + (40 if b"versioned" in name else 8))
