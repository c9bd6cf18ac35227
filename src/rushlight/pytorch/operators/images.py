"""Padding, resizing, sampling and patches."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from rushlight.core.sizes import Size
from rushlight.functions.spatial import patches
from rushlight.functions.spatial.grids import grid_sample
from rushlight.functions.spatial.interpolation import interpolate
from rushlight.functions.spatial.padding import pad
from rushlight.functions.spatial.patches import fold, unfold
from rushlight.pytorch.operators.gradients import pull_back, transposed, wanted
from rushlight.pytorch.registry import only_floats, operator, same_as_aten
from rushlight.tensors.promotion import Scalar
from rushlight.tensors.tensor import Tensor

_SAMPLING_MODES = ("bilinear", "nearest", "bicubic")
_PADDING_MODES = ("zeros", "border", "reflection")

same_as_aten(patches, "pixel_shuffle")
same_as_aten(patches, "pixel_unshuffle")
operator("aten.col2im.default")(fold)
operator("aten.im2col.default")(unfold)


@operator("aten.constant_pad_nd.default")
def constant_pad(x: Tensor, amounts: Sequence[Size], value: Scalar) -> Tensor:
    return pad(x, amounts, "constant", value)


def _register_padding(name: str, mode: str) -> None:
    @operator(*(f"aten.{name}_pad{rank}d.default" for rank in (1, 2, 3)))
    def forward(x: Tensor, amounts: Sequence[Size]) -> Tensor:
        return pad(x, amounts, mode)

    @operator(*(f"aten.{name}_pad{rank}d_backward.default" for rank in (1, 2, 3)))
    def backward(grad: Tensor, x: Tensor, amounts: Sequence[Size]) -> Tensor:
        return transposed(lambda x: pad(x, amounts, mode), grad, x.shape)


_register_padding("reflection", "reflect")
_register_padding("replication", "replicate")


def _nearest(mode: str) -> Callable[..., Tensor]:
    return lambda x, size, factors: interpolate(x, size, factors, mode)


def _blended(mode: str) -> Callable[..., Tensor]:
    return lambda x, size, align_corners, factors: interpolate(x, size, factors, mode, align_corners)


operator(*(f"aten.upsample_nearest{rank}d.vec" for rank in (1, 2, 3)))(_nearest("nearest"))
operator(*(f"aten._upsample_nearest_exact{rank}d.vec" for rank in (1, 2, 3)))(_nearest("nearest-exact"))
for _mode, _rank in (("linear", 1), ("bilinear", 2), ("bicubic", 2), ("trilinear", 3)):
    operator(f"aten.upsample_{_mode}{_rank}d.vec", limit=only_floats)(_blended(_mode))


@operator("aten.grid_sampler_2d.default", "aten.grid_sampler_3d.default")
def grid_sampler(x: Tensor, grid: Tensor, mode: int, padding_mode: int, align_corners: bool) -> Tensor:
    return grid_sample(x, grid, _SAMPLING_MODES[mode], _PADDING_MODES[padding_mode], align_corners)


@operator("aten.grid_sampler_2d_backward.default", "aten.grid_sampler_3d_backward.default")
def grid_sampler_backward(
    grad: Tensor,
    x: Tensor,
    grid: Tensor,
    mode: int,
    padding_mode: int,
    align_corners: bool,
    mask: Sequence[bool],
) -> tuple[Tensor | None, ...]:
    gradients = pull_back(
        lambda x, grid: grid_sampler(x, grid, mode, padding_mode, align_corners), grad, x, grid
    )
    return wanted(gradients, (mask[0], True))
