"""What device-agnostic code asks of `torch.backends`. Rushlight uses none of these libraries."""

from dataclasses import dataclass

__all__ = ["cudnn", "mps"]


class _Absent:
    """A library that is never used."""

    __slots__ = ()

    def is_available(self) -> bool:
        return False


@dataclass(slots=True)
class _Cudnn(_Absent):
    """cuDNN's switches. They have no effect on the CPU, as in PyTorch."""

    enabled: bool = True
    benchmark: bool = False
    deterministic: bool = False
    allow_tf32: bool = True


cudnn = _Cudnn()
mps = _Absent()
