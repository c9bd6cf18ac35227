"""Where a tensor lives, and so what computes with it."""

from __future__ import annotations

from rushlight.core.errors import DeviceError

_TYPES = ("cpu", "reference")


class Device:
    """`"cpu"`, or `"reference"`, which runs only the primitives' NumPy definitions."""

    __slots__ = ("index", "type")
    type: str
    index: int | None

    def __init__(self, type: str | Device, index: int | None = None) -> None:
        name, _, number = str(type).partition(":")
        if name not in _TYPES or not (number.isdecimal() or number == ""):
            raise DeviceError(f"unknown device {type!r}: the devices are {', '.join(_TYPES)}")
        self.type = name
        self.index = int(number) if number else index

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) and (self.type, self.index) == (other.type, other.index)

    def __hash__(self) -> int:
        return hash((self.type, self.index))

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        index = "" if self.index is None else f", index={self.index}"
        return f"device(type={self.type!r}{index})"


CPU = Device("cpu")
REFERENCE = Device("reference")


def resolve(device: str | Device | None) -> Device:
    """The one object that tensors on this device hold, so that they can compare by identity."""
    return CPU if device is None or Device(device).type == "cpu" else REFERENCE


def available() -> tuple[Device, ...]:
    """The devices that this machine has."""
    return CPU, REFERENCE
