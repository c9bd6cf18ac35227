"""Pooling layers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

from rushlight.functions.arguments.normal_forms import PerAxis, per_axis
from rushlight.functions.spatial.pooling import OutputSize
from rushlight.nn import functional
from rushlight.nn.layers.common import settings
from rushlight.nn.module import Module
from rushlight.tensors.tensor import Tensor


class _MaxPool(Module):
    _function: ClassVar[Callable[..., Any]]

    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.stride = kernel_size if stride is None else stride
        self.padding = padding
        self.dilation = dilation
        self.return_indices = return_indices
        self.ceil_mode = ceil_mode

    def forward(self, input: Tensor) -> Any:
        return type(self)._function(
            input,
            self.kernel_size,
            self.stride,
            self.padding,
            self.dilation,
            self.ceil_mode,
            self.return_indices,
        )

    def extra_repr(self) -> str:
        return settings(self, "kernel_size", "stride", "padding", "dilation", "ceil_mode")


class MaxPool1d(_MaxPool):
    """The greatest element of each window of ([batch,] channels, length)."""

    _function = functional.max_pool1d


class MaxPool2d(_MaxPool):
    """The greatest element of each window of ([batch,] channels, height, width)."""

    _function = functional.max_pool2d


class MaxPool3d(_MaxPool):
    """The greatest element of each window of ([batch,] channels, depth, height, width)."""

    _function = functional.max_pool3d


class _AveragePool(Module):
    _function: ClassVar[Callable[..., Tensor]]

    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.stride = kernel_size if stride is None else stride
        self.padding = padding
        self.ceil_mode = ceil_mode
        self.count_include_pad = count_include_pad
        self.divisor_override = divisor_override

    def forward(self, input: Tensor) -> Tensor:
        geometry = self.kernel_size, self.stride, self.padding, self.ceil_mode
        return type(self)._function(input, *geometry, self.count_include_pad, self.divisor_override)

    def extra_repr(self) -> str:
        return settings(self, "kernel_size", "stride", "padding")


class AvgPool1d(_AveragePool):
    """The mean of each window of ([batch,] channels, length)."""

    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__(
            per_axis("kernel_size", kernel_size, 1),
            None if stride is None else per_axis("stride", stride, 1),
            per_axis("padding", padding, 1),
            ceil_mode,
            count_include_pad,
        )

    def forward(self, input: Tensor) -> Tensor:
        return functional.avg_pool1d(
            input, self.kernel_size, self.stride, self.padding, self.ceil_mode, self.count_include_pad
        )


class AvgPool2d(_AveragePool):
    """The mean of each window of ([batch,] channels, height, width)."""

    _function = functional.avg_pool2d


class AvgPool3d(_AveragePool):
    """The mean of each window of ([batch,] channels, depth, height, width)."""

    _function = functional.avg_pool3d


class _AdaptiveAveragePool(Module):
    _function: ClassVar[Callable[..., Tensor]]

    def __init__(self, output_size: OutputSize) -> None:
        super().__init__()
        self.output_size = output_size

    def forward(self, input: Tensor) -> Tensor:
        return type(self)._function(input, self.output_size)

    def extra_repr(self) -> str:
        return settings(self, "output_size")


class AdaptiveAvgPool1d(_AdaptiveAveragePool):
    """Average ([batch,] channels, length) over windows chosen to give `output_size`."""

    _function = functional.adaptive_avg_pool1d


class AdaptiveAvgPool2d(_AdaptiveAveragePool):
    """Average ([batch,] channels, height, width) over windows chosen to give `output_size`."""

    _function = functional.adaptive_avg_pool2d


class AdaptiveAvgPool3d(_AdaptiveAveragePool):
    """Average ([batch,] channels, depth, height, width) over windows chosen to give `output_size`."""

    _function = functional.adaptive_avg_pool3d


class _AdaptiveMaxPool(Module):
    _function: ClassVar[Callable[..., Any]]

    def __init__(self, output_size: OutputSize, return_indices: bool = False) -> None:
        super().__init__()
        self.output_size = output_size
        self.return_indices = return_indices

    def forward(self, input: Tensor) -> Any:
        return type(self)._function(input, self.output_size, self.return_indices)

    def extra_repr(self) -> str:
        return settings(self, "output_size")


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    """The maxima of ([batch,] channels, length) over windows chosen to give `output_size`."""

    _function = functional.adaptive_max_pool1d


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """The maxima of ([batch,] channels, height, width) over windows chosen to give `output_size`."""

    _function = functional.adaptive_max_pool2d


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """The maxima of ([batch,] channels, depth, height, width) over windows chosen to give `output_size`."""

    _function = functional.adaptive_max_pool3d
