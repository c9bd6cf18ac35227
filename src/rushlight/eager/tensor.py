"""The tensor: an array, or a node of the graph being traced, on a device."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from rushlight.core import dtypes, sizes
from rushlight.core.devices import Device
from rushlight.core.dtypes import Array, DType
from rushlight.core.errors import ShapeError, TracingError
from rushlight.core.sizes import Shape, Size
from rushlight.eager.state import state

if TYPE_CHECKING:
    from rushlight.eager.methods import TensorMethods
else:
    # The functions that serve as methods need this class first; `methods` attaches them.
    TensorMethods = object


class Version:
    """Counts the writes to one piece of memory. All views of it share the counter."""

    __slots__ = ("count",)

    def __init__(self) -> None:
        self.count = 0


class Tensor(TensorMethods):
    """A multi-dimensional array with PyTorch's interface."""

    #: A NumPy array, or a `Traced`.
    _data: Any
    _device: Device
    _version: Version
    #: Whether the values never change, so that a trace may write them into its graph.
    _literal = False
    dtype: DType

    # NumPy's operators then defer to ours.
    __array_priority__ = 1000

    @property
    def shape(self) -> Shape:
        return self._data.shape

    @property
    def ndim(self) -> int:
        return len(self._data.shape)

    @property
    def device(self) -> Device:
        return self._device

    def dim(self) -> int:
        return self.ndim

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[sizes.normalise_axis(dim, self.ndim)]

    def numel(self) -> Size:
        return sizes.product(self.shape)

    def numpy(self) -> Array:
        """The values as a NumPy array that shares this tensor's memory."""
        if state.trace is not None and not self._literal:
            raise TracingError(
                "a tensor's values cannot be read in Python while a function is being compiled"
            )
        return self._data

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self.numpy().__array__(dtype, copy=copy)

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def item(self) -> Any:
        if self.numel() != 1:
            raise ShapeError(f"a tensor of shape {self.shape} is not one number")
        return self.numpy().item()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __index__(self) -> int:
        if not self.dtype.is_integer or self.numel() != 1:
            raise TypeError(f"a tensor of {self.dtype.name} and shape {self.shape} is not one integer")
        return self.item()

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len() of a 0-d tensor")
        return int(self.shape[0])

    def __hash__(self) -> int:
        return id(self)

    def __repr__(self) -> str:
        return f"tensor({self._data}, dtype={self.dtype})"


def wrap(data: Any, device: Device, dtype: DType | None = None) -> Tensor:
    """A tensor over this very array, or over a `Traced`."""
    tensor = object.__new__(Tensor)
    tensor._data = data
    tensor._device = device
    tensor._version = Version()
    tensor.dtype = dtype or dtypes.from_numpy(data.dtype)
    return tensor


def literal(array: Array, device: Device) -> Tensor:
    """A tensor over an array that nobody will change."""
    tensor = wrap(array, device)
    tensor._literal = True
    return tensor
