"""Rushlight: write, train, compile and ship neural networks, in pure Python."""

import importlib
from math import e, inf, nan, pi
from typing import TYPE_CHECKING, Any

from rushlight.core.devices import Device as device
from rushlight.core.dtypes import DType as dtype
from rushlight.core.dtypes import (
    bfloat16,
    bool,
    complex64,
    complex128,
    float4_e2m1fn,
    float6_e2m3fn,
    float6_e3m2fn,
    float8_e4m3fn,
    float8_e4m3fnuz,
    float8_e5m2,
    float8_e5m2fnuz,
    float8_e8m0fnu,
    float16,
    float32,
    float64,
    get_default_dtype,
    int2,
    int4,
    int8,
    int16,
    int32,
    int64,
    set_default_dtype,
    uint2,
    uint4,
    uint8,
    uint16,
    uint32,
    uint64,
)
from rushlight.core.errors import (
    ArgumentError,
    AutogradError,
    CheckpointError,
    DeviceError,
    DivisionError,
    DTypeError,
    IndexRangeError,
    InputError,
    ModelError,
    RushlightError,
    ShapeError,
    TracingError,
    UnsupportedError,
)
from rushlight.core.limits import finfo, iinfo
from rushlight.eager.functions import (
    arange,
    as_tensor,
    clone,
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
    cosine_similarity,
    empty,
    empty_like,
    from_numpy,
    full,
    full_like,
    layer_norm,
    log_softmax,
    ones,
    ones_like,
    relu,
    rms_norm,
    sigmoid,
    softmax,
    tensor,
    zeros,
    zeros_like,
)
from rushlight.eager.functions import everyday as _everyday
from rushlight.eager.functions.everyday import *  # noqa: F403
from rushlight.eager.functions.exchange import from_dlpack, frombuffer
from rushlight.eager.functions.factories import empty_strided, eye, linspace, logspace, scalar_tensor
from rushlight.eager.functions.layouts import Layout as layout
from rushlight.eager.functions.layouts import MemoryFormat as memory_format
from rushlight.eager.functions.layouts import (
    channels_last,
    channels_last_3d,
    contiguous_format,
    preserve_format,
    strided,
)
from rushlight.eager.functions.random import (
    bernoulli,
    normal,
    rand,
    rand_like,
    randint,
    randint_like,
    randn,
    randn_like,
    randperm,
)
from rushlight.eager.functions.sampling import multinomial
from rushlight.eager.grad_mode import (
    enable_grad,
    inference_mode,
    is_grad_enabled,
    is_inference_mode_enabled,
    no_grad,
    set_grad_enabled,
)
from rushlight.eager.printing import set_printoptions
from rushlight.eager.promotion import can_cast, promote_types, result_type
from rushlight.eager.randomness.generator import (
    Generator,
    default_generator,
    get_rng_state,
    initial_seed,
    manual_seed,
    seed,
    set_rng_state,
)
from rushlight.eager.shape import Size
from rushlight.eager.tensor import Tensor
from rushlight.eager.tensor_types import (
    BFloat16Tensor,
    BoolTensor,
    ByteTensor,
    CharTensor,
    DoubleTensor,
    FloatTensor,
    HalfTensor,
    IntTensor,
    LongTensor,
    ShortTensor,
)

if TYPE_CHECKING:
    from rushlight.eager.compiled import compile
    from rushlight.eager.control import cond, while_loop
    from rushlight.runtime.threads import get_num_threads, set_num_threads
    from rushlight.saving import load, save

half, float, double = float16, float32, float64
short, int, long = int16, int32, int64
cfloat, cdouble = complex64, complex128
clamp_, relu_, sigmoid_, tanh_ = Tensor.clamp_, Tensor.relu_, Tensor.sigmoid_, Tensor.tanh_

__all__ = [
    "ArgumentError",
    "AutogradError",
    "BFloat16Tensor",
    "BoolTensor",
    "ByteTensor",
    "CharTensor",
    "CheckpointError",
    "DTypeError",
    "DeviceError",
    "DivisionError",
    "DoubleTensor",
    "FloatTensor",
    "Generator",
    "HalfTensor",
    "IndexRangeError",
    "InputError",
    "IntTensor",
    "LongTensor",
    "ModelError",
    "RushlightError",
    "ShapeError",
    "ShortTensor",
    "Size",
    "Tensor",
    "TracingError",
    "UnsupportedError",
    "arange",
    "as_tensor",
    "bernoulli",
    "bfloat16",
    "bool",
    "can_cast",
    "cdouble",
    "cfloat",
    "channels_last",
    "channels_last_3d",
    "clamp_",
    "clone",
    "compile",
    "complex64",
    "complex128",
    "cond",
    "contiguous_format",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "cosine_similarity",
    "default_generator",
    "device",
    "double",
    "dtype",
    "e",
    "empty",
    "empty_like",
    "empty_strided",
    "enable_grad",
    "eye",
    "finfo",
    "float",
    "float4_e2m1fn",
    "float6_e2m3fn",
    "float6_e3m2fn",
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
    "float8_e8m0fnu",
    "float16",
    "float32",
    "float64",
    "from_dlpack",
    "from_numpy",
    "frombuffer",
    "full",
    "full_like",
    "get_default_dtype",
    "get_num_threads",
    "get_rng_state",
    "half",
    "iinfo",
    "inf",
    "inference_mode",
    "initial_seed",
    "int",
    "int2",
    "int4",
    "int8",
    "int16",
    "int32",
    "int64",
    "is_grad_enabled",
    "is_inference_mode_enabled",
    "layer_norm",
    "layout",
    "linspace",
    "load",
    "log_softmax",
    "logspace",
    "long",
    "manual_seed",
    "memory_format",
    "multinomial",
    "nan",
    "no_grad",
    "normal",
    "ones",
    "ones_like",
    "pi",
    "preserve_format",
    "promote_types",
    "rand",
    "rand_like",
    "randint",
    "randint_like",
    "randn",
    "randn_like",
    "randperm",
    "relu",
    "relu_",
    "result_type",
    "rms_norm",
    "save",
    "scalar_tensor",
    "seed",
    "set_default_dtype",
    "set_grad_enabled",
    "set_num_threads",
    "set_printoptions",
    "set_rng_state",
    "short",
    "sigmoid",
    "sigmoid_",
    "softmax",
    "strided",
    "tanh_",
    "tensor",
    "uint2",
    "uint4",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "while_loop",
    "zeros",
    "zeros_like",
]
__all__ += [name for name in vars(_everyday) if not name.startswith("_")]


_DEFERRED = {
    "compile": "eager.compiled",
    "cond": "eager.control",
    "while_loop": "eager.control",
    "get_num_threads": "runtime.threads",
    "load": "saving",
    "save": "saving",
    "set_num_threads": "runtime.threads",
}
_SUBPACKAGES = (
    "autograd",
    "backends",
    "cuda",
    "distributed",
    "linalg",
    "nn",
    "onnx",
    "optim",
    "testing",
    "utils",
)


def __getattr__(name: str) -> Any:
    """Import the larger subpackages on first use, so that `import rushlight` stays quick."""
    if name in _SUBPACKAGES:
        return importlib.import_module(f"{__name__}.{name}")
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version(__name__)
    if name in _DEFERRED:
        return getattr(importlib.import_module(f"{__name__}.{_DEFERRED[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    """The public names, those not yet imported included, and none of the layers behind them."""
    return [*__all__, *_SUBPACKAGES]
