"""`cupy.cuda`, but for memory: the runtime and the driver."""

from types import SimpleNamespace


class CUDARuntimeError(RuntimeError):
    __module__ = "cupy_backends.cuda.api.runtime"

    def __init__(self, status):
        super().__init__(f"cudaError {status}")
        self.status = status


class CUDADriverError(RuntimeError):
    __module__ = "cupy_backends.cuda.api.driver"

    def __init__(self, status):
        super().__init__(f"CUresult {status}")
        self.status = status


#: The members of each module.
MODULES = {
    "cupy.cuda": {"get_current_stream": lambda: SimpleNamespace(ptr=0)},
    "cupy.cuda.runtime": {
        "CUDARuntimeError": CUDARuntimeError,
        "deviceGetAttribute": lambda attrib, device: {75: 9, 76: 0}[attrib],
        "deviceSynchronize": lambda: None,
        "getDeviceCount": lambda: 1,
    },
    "cupy.cuda.driver": {"CUDADriverError": CUDADriverError},
}
