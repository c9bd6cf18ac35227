"""The experimental operators that ONNX dropped in opset 10. Files from Core ML and Caffe2 still have them."""

from __future__ import annotations

from rushlight import functions
from rushlight.core.errors import ModelError, ShapeError
from rushlight.onnx.operators.activations import thresholded_relu
from rushlight.onnx.operators.indexing import slice_by_inputs
from rushlight.onnx.registry import Sizes, operator
from rushlight.tensors.tensor import Tensor

operator("ThresholdedRelu", since=1)(thresholded_relu)


def _need_images(name: str, x: Tensor) -> None:
    if x.ndim != 4:
        raise ShapeError(f"{name} needs a shape of (batch, channels, height, width), got {x.shape}")


@operator("Affine", since=1)
def affine(x: Tensor, *, alpha: float = 1.0, beta: float = 0.0) -> Tensor:
    return alpha * x + beta


@operator("Scale", since=1)
def scaled(x: Tensor, *, scale: float = 1.0) -> Tensor:
    return x * scale


@operator("ScaledTanh", since=1)
def scaled_tanh(x: Tensor, *, alpha: float = 1.0, beta: float = 1.0) -> Tensor:
    return alpha * functions.tanh(beta * x)


@operator("ParametricSoftplus", since=1)
def parametric_softplus(x: Tensor, *, alpha: float = 1.0, beta: float = 1.0) -> Tensor:
    return alpha * functions.softplus(beta * x)


@operator("ImageScaler", since=1)
def image_scaler(x: Tensor, *, bias: tuple[float, ...] = (), scale: float = 1.0) -> Tensor:
    _need_images("ImageScaler", x)
    if not bias:
        return x * scale
    if len(bias) != x.shape[1]:
        raise ShapeError(f"{len(bias)} biases do not fit the channels of shape {x.shape}")
    return x * scale + x.new_tensor(bias)[:, None, None]


@operator("Crop", since=1)
def crop(x: Tensor, *, border: tuple[int, ...], scale: tuple[int, ...] = ()) -> Tensor:
    """Cut off a border, given as left, top, right and bottom. `scale` is a height and a width to keep."""
    _need_images("Crop", x)
    if len(border) != 4 or len(scale) not in (0, 2):
        raise ModelError(f"Crop needs 4 borders and 0 or 2 sizes, got {border} and {scale}")
    left, top, right, bottom = border
    height, width = scale or (x.shape[2] - top - bottom, x.shape[3] - left - right)
    if min(border) < 0 or height < 0 or width < 0 or top + height > x.shape[2] or left + width > x.shape[3]:
        raise ShapeError(f"the borders {border} and sizes {scale} do not fit shape {x.shape}")
    return x.narrow(2, top, height).narrow(3, left, width)


@operator("DynamicSlice", since=1)
def dynamic_slice(data: Tensor, starts: Sizes, ends: Sizes, axes: Sizes | None = None) -> Tensor:
    return slice_by_inputs(data, starts, ends, axes)
