"""The tensor functions, one folder for each family, and the general forms that ONNX operators need."""

from rushlight.functions import methods  # noqa: F401  Importing it gives `Tensor` its methods.
from rushlight.functions.creation.conversion import clone, contiguous, to, type_as
from rushlight.functions.creation.exchange import from_numpy
from rushlight.functions.creation.factories import (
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
from rushlight.functions.elementwise.activations import (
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
from rushlight.functions.everyday import *  # noqa: F403
from rushlight.functions.indexing.gathering import take_along
from rushlight.functions.losses.margin_losses import cosine_similarity
from rushlight.functions.networks.dense import embedding, linear
from rushlight.functions.networks.normalisation import batch_norm, layer_norm, rms_norm
from rushlight.functions.reducing.probabilities import log_softmax, softmax
from rushlight.functions.reducing.reductions import reduce_axes
from rushlight.functions.shaping.joining import repeat
from rushlight.functions.shaping.shapes import expand, expand_as, view
from rushlight.functions.shaping.slicing import slice_axis
from rushlight.functions.spatial.convolutions import conv1d, conv2d, conv3d, convolve
from rushlight.functions.spatial.padding import pad, pad_axes
from rushlight.functions.spatial.pooling import (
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
from rushlight.functions.spatial.sliding import average_pool, max_pool
from rushlight.functions.spatial.transposed_convolutions import (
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
