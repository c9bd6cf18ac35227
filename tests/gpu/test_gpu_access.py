"""Reaching CuPy, and moving arrays to the GPU and back."""

import sys

import ml_dtypes
import numpy as np
import pytest

import rushlight as rl
from rushlight.core import gpu
from rushlight.core.errors import DeviceError
from tests.gpu import cupy_stand_in


def test_no_cupy(monkeypatch):
    with cupy_stand_in.installed(), monkeypatch.context() as patch:
        patch.setitem(sys.modules, "cupy", None)
        with pytest.raises(DeviceError, match=r"CuPy is not installed.*`cuda` extra"):
            gpu.cupy()


@pytest.mark.parametrize(
    ("status", "message"), [(35, "no NVIDIA driver"), (100, "finds no GPU"), (3, "does not start")]
)
def test_no_driver_or_no_device(status, message):
    with cupy_stand_in.installed() as stand_in:

        def fail():
            raise stand_in.cuda.runtime.CUDARuntimeError(status)

        stand_in.cuda.runtime.getDeviceCount = fail
        with pytest.raises(DeviceError, match=message):
            gpu.cupy()


def test_an_old_gpu():
    with cupy_stand_in.installed() as stand_in:
        stand_in.cuda.runtime.deviceGetAttribute = lambda attrib, device: {75: 7, 76: 5}[attrib]
        with pytest.raises(DeviceError, match=r"compute capability 7\.5"):
            gpu.cupy()


@pytest.mark.parametrize("dtype", [bool, np.int64, np.float16, ml_dtypes.bfloat16, ml_dtypes.int4, complex])
def test_a_round_trip_keeps_values_and_the_order_of_axes(cupy, dtype):
    array = (np.arange(24) % 5).astype(dtype).reshape(2, 3, 4).transpose(1, 2, 0)
    moved = gpu.upload(array)
    assert (type(moved), moved.dtype, moved.strides) == (cupy.ndarray, array.dtype, array.strides)
    assert gpu.download(moved).strides == array.strides
    assert gpu.download(gpu.dense(moved[::-1])).tolist() == array[::-1].tolist()


def test_a_negative_zero_keeps_its_sign(cupy):
    assert np.signbit(gpu.download(gpu.upload(np.array(-0.0, np.float32))))


def test_running_out_of_memory(cupy):
    with pytest.raises(gpu.OutOfMemoryError, match=r"CUDA out of memory.*1,125,899,906,842,624 bytes"):
        gpu.empty((1 << 50,), np.dtype(np.uint8))


def error_of(name, base=RuntimeError, **attributes):
    module, _, kind = name.rpartition(".")
    return type(kind, (base,), {"__module__": module, **attributes})("the cause")


def raising(error, module):
    """A function of that module which fails."""
    return eval("lambda *_, **__: (_ for _ in ()).throw(error)", {"__name__": module, "error": error})


NOT_FOUND = "cuda.pathfinder._dynamic_libs.load_dl_common.DynamicLibNotFoundError"


@pytest.mark.parametrize(
    ("error", "module", "expected"),
    [
        (error_of("cupy.cuda.compiler.CompileException", Exception), "cupy.cuda.compiler", DeviceError),
        (error_of("cupy.cuda.compiler.JitifyException", Exception), "cupy.cuda.compiler", DeviceError),
        (error_of("cupy_backends.cuda.libs.nvrtc.NVRTCError", status=2), "cupy_backends", DeviceError),
        (error_of("cupy_backends.cuda.libs.cublas.CUBLASError", status=3), "cupy", gpu.OutOfMemoryError),
        (error_of(NOT_FOUND), "cuda.pathfinder", DeviceError),
        (RuntimeError("the cause"), "cupy.cuda.compiler", DeviceError),
        (OSError("the cause"), "cuda.pathfinder", DeviceError),
        (ImportError("the cause"), "cupyx.scipy", DeviceError),
        (MemoryError("the cause"), "cupy.cuda.thrust", gpu.OutOfMemoryError),
        (ValueError("the cause"), "cupy._core", ValueError),
        (KeyboardInterrupt("the cause"), "cupy._core", KeyboardInterrupt),
        (TimeoutError("the cause"), "a_signal_handler", TimeoutError),
    ],
)
def test_each_failure_of_cupy_becomes_ours(cupy, monkeypatch, error, module, expected):
    x = rl.ones(2, device="cuda")
    for name, call in {
        "concatenate": lambda: rl.cat([x, x]),
        "asarray": rl.ones(2).cuda,
        "empty": lambda: rl.compile(rl.sin)(x),
        "from_dlpack": lambda: rl.from_dlpack(x),
    }.items():
        with monkeypatch.context() as patch, pytest.raises(expected, match="the cause") as caught:
            patch.setattr(cupy, name, raising(error, module))
            call()
        assert caught.type is expected


def test_a_missing_library_means_that_there_is_no_gpu(monkeypatch):
    with cupy_stand_in.installed() as stand_in:
        stand_in.cuda.runtime.getDeviceCount = raising(error_of(NOT_FOUND), "cuda.pathfinder")
        assert not rl.cuda.is_available() and gpu.absence() == "CUDA does not start: the cause"
    with cupy_stand_in.installed(), monkeypatch.context() as patch:
        patch.setattr(gpu.importlib, "import_module", raising(error_of(NOT_FOUND), "cuda.pathfinder"))
        assert gpu.absence() == "CuPy is installed, but does not load: the cause"
