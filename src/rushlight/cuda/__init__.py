"""PyTorch's `torch.cuda`, for the one GPU that a process uses. Asking whether there is one never fails."""

from rushlight.core import devices, gpu
from rushlight.core.devices import CUDA, Device
from rushlight.core.errors import DeviceError
from rushlight.core.gpu import OutOfMemoryError
from rushlight.cuda import amp
from rushlight.functions.randomness.generator import default_generator
from rushlight.runtime.gpu import workspace

__all__ = [
    "OutOfMemoryError",
    "amp",
    "device_count",
    "empty_cache",
    "is_available",
    "is_bf16_supported",
    "manual_seed",
    "manual_seed_all",
    "synchronize",
]


def device_count() -> int:
    """How many CUDA devices tensors can be put on: 0 or 1."""
    return int(is_available())


def is_available() -> bool:
    """Whether tensors can be put on a CUDA device."""
    return gpu.absence() is None


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Whether the GPU takes bfloat16 tensors. Any GPU does."""
    return is_available()


def synchronize(device: str | int | Device | None = None) -> None:
    """Wait until the GPU has done all the work that it was given."""
    if devices.resolve(CUDA if device is None else device) is not CUDA:
        raise DeviceError(f"synchronize needs a CUDA device, got {device!r}")
    with workspace.lock:  # CUDA forbids it while another thread captures a graph.
        gpu.synchronize()


def manual_seed(seed: int) -> None:
    """Seed the default generator, which serves every device. With no GPU it does nothing, as in PyTorch."""
    if is_available():
        default_generator.manual_seed(seed)


def manual_seed_all(seed: int) -> None:
    """The same as `manual_seed`, since there is one GPU."""
    manual_seed(seed)


def empty_cache() -> None:
    """Give unused GPU memory back to the driver. With no GPU it does nothing, as in PyTorch."""
    if is_available():
        workspace.release()
        with gpu.errors:
            gpu.cupy().get_default_memory_pool().free_all_blocks()
