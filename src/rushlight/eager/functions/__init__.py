"""The tensor functions, one file for each family, and the general forms that ONNX operators need."""

from rushlight.eager.functions.activations import (
    elu,
    gelu,
    hardsigmoid,
    hardswish,
    leaky_relu,
    relu,
    sigmoid,
    silu,
    softplus,
)
from rushlight.eager.functions.conversion import clone, contiguous, to, type_as
from rushlight.eager.functions.convolutions import conv1d, conv2d, conv3d, convolve
from rushlight.eager.functions.dense import embedding, linear
from rushlight.eager.functions.everyday import *  # noqa: F403
from rushlight.eager.functions.exchange import from_numpy
from rushlight.eager.functions.factories import (
    arange,
    as_tensor,
    empty,
    empty_like,
    full,
    full_like,
    ones,
    ones_like,
    tensor,
    tensor_of_sizes,
    zeros,
    zeros_like,
)
from rushlight.eager.functions.indexing import take_along
from rushlight.eager.functions.joining import repeat
from rushlight.eager.functions.margin_losses import cosine_similarity
from rushlight.eager.functions.normalisation import batch_norm, layer_norm, rms_norm
from rushlight.eager.functions.padding import pad, pad_axes
from rushlight.eager.functions.pooling import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    max_pool1d,
    max_pool2d,
    max_pool3d,
)
from rushlight.eager.functions.probabilities import log_softmax, softmax
from rushlight.eager.functions.reductions import reduce_axes
from rushlight.eager.functions.shapes import expand, expand_as, view
from rushlight.eager.functions.slicing import slice_axis
from rushlight.eager.functions.sliding import average_pool, max_pool
from rushlight.eager.functions.transposed_convolutions import (
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
)

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "arange",
    "as_tensor",
    "average_pool",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "batch_norm",
    "clone",
    "contiguous",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "convolve",
    "cosine_similarity",
    "elu",
    "embedding",
    "empty",
    "empty_like",
    "expand",
    "expand_as",
    "from_numpy",
    "full",
    "full_like",
    "gelu",
    "hardsigmoid",
    "hardswish",
    "layer_norm",
    "leaky_relu",
    "linear",
    "log_softmax",
    "max_pool",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "ones",
    "ones_like",
    "pad",
    "pad_axes",
    "reduce_axes",
    "relu",
    "repeat",
    "rms_norm",
    "sigmoid",
    "silu",
    "slice_axis",
    "softmax",
    "softplus",
    "take_along",
    "tensor",
    "tensor_of_sizes",
    "to",
    "type_as",
    "view",
    "zeros",
    "zeros_like",
]
