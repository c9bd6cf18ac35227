"""What device-agnostic code asks of `torch.cuda`. There is no CUDA device, and these functions say so."""

from rushlight.core import devices

__all__ = ["device_count", "empty_cache", "is_available", "manual_seed", "manual_seed_all"]


def device_count() -> int:
    """How many CUDA devices tensors can be put on."""
    return sum(device.type == "cuda" for device in devices.available())


def is_available() -> bool:
    """Whether tensors can be put on a CUDA device."""
    return device_count() > 0


def manual_seed(seed: int) -> None:
    """Seed the current CUDA device's generator. With no such device it does nothing, as in PyTorch."""


def manual_seed_all(seed: int) -> None:
    """Seed every CUDA device's generator. With no such device it does nothing, as in PyTorch."""


def empty_cache() -> None:
    """Release unused CUDA memory. With no such device it does nothing, as in PyTorch."""
