"""Convolutions, pools, padding and resizing. The references visit each element of the output in turn."""

import math

import numpy as np

from tests.operations.records import ALL, WIDE_FLOATS, Record, bad, call, values, x

TIES = values([[[1, 1, 0, 1], [1, 0, 1, 1], [0, 1, 1, 1]]])


def each(value, rank):
    return np.broadcast_to(value, rank)


def convolution(a, weight, bias=0, stride=1, padding=0, dilation=1, groups=1):
    rank, window = weight.ndim - 2, np.array(weight.shape[2:])
    if a.ndim == rank + 1:
        return convolution(a[None], weight, bias, stride, padding, dilation, groups)[0]
    reach = (window - 1) * dilation
    ends = (
        (reach // 2, (reach + 1) // 2)
        if padding == "same"
        else [each(0 if padding == "valid" else padding, rank)] * 2
    )
    a = np.pad(a, [(0, 0), (0, 0), *zip(*ends)])
    result = np.zeros((len(a), len(weight), *(a.shape[2:] - reach - 1) // stride + 1))
    filters = np.split(weight, groups)
    for place in np.ndindex(result.shape[2:]):
        for tap in np.ndindex(*window):
            pixel = a[..., *np.multiply(place, stride) + np.multiply(tap, dilation)]
            result[..., *place] += np.hstack(
                [p @ f[..., *tap].T for p, f in zip(np.split(pixel, groups, 1), filters)]
            )
    return result + np.reshape(bias, (-1, *[1] * rank))


def transposed_convolution(a, weight, bias=0, stride=1, padding=0, output_padding=0, groups=1, dilation=1):
    rank, window = weight.ndim - 2, np.array(weight.shape[2:])
    if a.ndim == rank + 1:
        return transposed_convolution(
            a[None], weight, bias, stride, padding, output_padding, groups, dilation
        )[0]
    extents = (np.array(a.shape[2:]) - 1) * stride + (window - 1) * dilation + 1 + output_padding
    result, filters = np.zeros((len(a), weight.shape[1] * groups, *extents)), np.split(weight, groups)
    for place in np.ndindex(a.shape[2:]):
        for tap in np.ndindex(*window):
            parts = [p @ f[..., *tap] for p, f in zip(np.split(a[..., *place], groups, 1), filters)]
            result[..., *np.multiply(place, stride) + np.multiply(tap, dilation)] += np.hstack(parts)
    kept = [slice(amount, size - amount) for amount, size in zip(each(padding, rank), extents)]
    return result[..., *kept] + np.reshape(bias, (-1, *[1] * rank))


def sliding(extents, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False):
    """For each axis and each window along it, the places that it covers, the padding's included."""
    axes = []
    for size, *geometry in np.broadcast(extents, kernel_size, stride or kernel_size, padding, dilation):
        taps, step, pad, gap = geometry
        count = (math.ceil if ceil_mode else math.floor)((size + 2 * pad - (taps - 1) * gap - 1) / step) + 1
        starts = [start for start in range(-pad, count * step - pad, step) if start < size or not ceil_mode]
        axes.append([range(start, min(start + taps * gap, size + pad), gap) for start in starts])
    return axes


def adaptive(extents, output_size):
    counts = [count or size for size, count in zip(extents, each(output_size, len(extents)))]
    return [
        [range(bin * size // count, math.ceil((bin + 1) * size / count)) for bin in range(count)]
        for size, count in zip(extents, counts)
    ]


def pooled(a, axes, combine):
    """`combine(members, their numbers, the size of the window with its padding)` for each window."""
    leading, extents = a.shape[: -len(axes)], a.shape[-len(axes) :]
    flat, numbers = a.reshape(*leading, -1), np.arange(math.prod(extents)).reshape(extents)
    result = np.zeros((*leading, *map(len, axes)))
    for place in np.ndindex(*map(len, axes)):
        spans = [windows[index] for windows, index in zip(axes, place)]
        inside = numbers[
            np.ix_(*[[p for p in span if 0 <= p < size] for span, size in zip(spans, extents)])
        ].ravel()
        result[..., *place] = combine(flat[..., inside], inside, math.prod(map(len, spans)))
    return result


def maxima(rank, windows):
    def reference(a, *args, return_indices=False, **kwargs):
        axes = windows(a.shape[-rank:], *args, **kwargs)
        peaks = pooled(a, axes, lambda members, *_: members.max(-1))
        places = pooled(a, axes, lambda members, numbers, _: numbers[members.argmax(-1)])
        return (peaks, places) if return_indices else peaks

    return reference


def means(rank, windows):
    def reference(a, *args, count_include_pad=True, divisor_override=None, **kwargs):
        def combine(members, numbers, size):
            return members.sum(-1) / (divisor_override or (size if count_include_pad else len(numbers)))

        return pooled(a, windows(a.shape[-rank:], *args, **kwargs), combine)

    return reference


def pad(a, amounts, mode="constant", value=0):
    pairs = [(0, 0)] * (a.ndim - len(amounts) // 2) + list(zip(amounts[::2], amounts[1::2]))[::-1]
    a = a[tuple(slice(max(-low, 0), size + min(high, 0)) for size, (low, high) in zip(a.shape, pairs))]
    if mode == "constant":
        return np.pad(a, np.maximum(pairs, 0), constant_values=value)
    return np.pad(a, np.maximum(pairs, 0), {"replicate": "edge", "circular": "wrap"}.get(mode, mode))


def unfold(a, kernel_size, dilation=1, padding=0, stride=1):
    """A convolution with filters that each pick one element of the window."""
    channels, window = a.shape[-3], each(kernel_size, 2)
    filters = np.eye(channels * math.prod(window)).reshape(-1, channels, *window)
    return convolution(a, filters, 0, stride, padding, dilation).reshape(*a.shape[:-3], len(filters), -1)


def fold(a, output_size, kernel_size, **geometry):
    channels = a.shape[-2] // math.prod(each(kernel_size, 2))
    basis = np.eye(channels * math.prod(output_size)).reshape(-1, channels, *output_size)
    sums = np.einsum("...kp,ekp->...e", a, unfold(basis, kernel_size, **geometry))
    return sums.reshape(*a.shape[:-2], channels, *output_size)


def pixel_shuffle(a, factor):
    result = np.zeros((*a.shape[:-3], a.shape[-3] // factor**2, a.shape[-2] * factor, a.shape[-1] * factor))
    for row, column in np.ndindex(factor, factor):
        result[..., row::factor, column::factor] = a[..., row * factor + column :: factor**2, :, :]
    return result


def pixel_unshuffle(a, factor):
    parts = np.stack([a[..., row::factor, column::factor] for row, column in np.ndindex(factor, factor)], -3)
    return parts.reshape(*a.shape[:-3], -1, *parts.shape[-2:])


def cubic(distance):
    return np.polyval([1.25, -2.25, 0, 1] if distance <= 1 else [-0.75, 3.75, -6, 3], min(distance, 2))


def interpolate(
    a, size=None, scale_factor=None, mode="nearest", align_corners=False, recompute_scale_factor=False
):
    extents = np.array(a.shape[2:])
    wanted = each(size, len(extents)) if size else (extents * scale_factor).astype(int)
    if mode == "area":
        return means(len(extents), adaptive)(a, wanted)
    steps = extents / wanted if size or recompute_scale_factor else 1 / each(scale_factor, len(extents))
    for old, new, step in zip(extents, wanted, steps):
        matrix = np.zeros((old, new))
        for place in range(new):
            if mode.startswith("nearest"):
                matrix[min(int((place + 0.5 * (mode != "nearest")) * step), old - 1), place] = 1
                continue
            centre = place * (old - 1) / max(new - 1, 1) if align_corners else (place + 0.5) * step - 0.5
            for source in range(-3, old + 3):
                distance = abs(source - centre)
                weight = cubic(distance) if mode == "bicubic" else max(1 - distance, 0)
                matrix[np.clip(source, 0, old - 1), place] += weight
        a = np.tensordot(a, matrix, (2, 0))
    return a


def functional(name, *arguments, **options):
    return Record(f"nn.functional.{name}", *arguments, **options)


RECORDS = [
    functional(
        "conv1d",
        convolution,
        call(x(2, 4, 7), x(6, 2, 3), x(6), 2, 1, 1, 2),
        call(x(2, 5), x(3, 2, 2), padding="same", dilation=3),
        bad(RuntimeError, x(1, 2, 5), x(3, 2, 2), stride=2, padding="same"),
        tolerance=8,
    ),
    functional(
        "conv2d",
        convolution,
        call(x(2, 2, 5, 4), x(3, 2, 3, 2), x(3), (2, 1), (1, 0), (1, 2)),
        call(x(1, 2, 3, 3), x(4, 1, 2, 2), padding="valid", groups=2),
        call(x(2, 2, 6, 4), x(2, 1, 3, 2), stride=(2, 3), padding=(1, 2), dilation=(1, 2), groups=2),
        call(x(0, 2, 3, 3), x(2, 2, 2, 2)),
        bad(RuntimeError, x(1, 3, 4, 4), x(2, 2, 2, 2)),
        bad(RuntimeError, x(1, 2, 1, 4), x(2, 2, 2, 2)),
        bad(RuntimeError, x(1, 2, 4, 4), x(2, 2, 2, 2), x(3)),
        tolerance=8,
    ),
    functional("conv3d", convolution, call(x(1, 2, 3, 2, 3), x(2, 2, 2, 1, 2), x(2), 2, 1), tolerance=8),
    functional(
        "conv_transpose1d",
        transposed_convolution,
        call(x(2, 4, 5), x(4, 3, 3), x(6), 2, 1, 1, 2),
        call(x(2, 3), x(2, 1, 2), stride=3, dilation=2),
        call(x(1, 2, 4), x(2, 1, 2), x(2), 3, 3, 2, 2),
        bad(RuntimeError, x(1, 2, 3), x(2, 1, 2), output_padding=1),
        tolerance=8,
    ),
    functional(
        "conv_transpose2d",
        transposed_convolution,
        call(x(2, 2, 3, 4), x(2, 3, 3, 2), x(3), (2, 1), (1, 0), (1, 1), 1, (1, 2)),
        bad(RuntimeError, x(1, 3, 2, 2), x(2, 3, 2, 2)),
        tolerance=8,
    ),
    functional(
        "conv_transpose3d",
        transposed_convolution,
        call(x(1, 2, 2, 1, 2), x(2, 2, 2, 2, 1), stride=2),
        tolerance=8,
    ),
    functional(
        "max_pool1d",
        maxima(1, sliding),
        call(x(2, 3, 8), 3, 2, 1, ceil_mode=True),
        call(x(2, 9), 2, 3, 0, 2, return_indices=True),
        call(values([[-np.inf, -np.inf, np.nan, 1]]), 2, 2, 1, return_indices=True),
        bad(RuntimeError, x(2, 9), 2, padding=2),
    ),
    functional(
        "max_pool2d",
        maxima(2, sliding),
        call(x(2, 2, 5, 4), 2),
        call(TIES, (2, 3), 1, 1, return_indices=True),
        call(x(1, 6, 5), 2, (2, 3), 1, 2, ceil_mode=True),
        bad(RuntimeError, x(4, 4), 2),
    ),
    functional("max_pool3d", maxima(3, sliding), call(x(2, 3, 2, 4), 2, (1, 2, 2), return_indices=True)),
    functional("avg_pool1d", means(1, sliding), call(x(2, 3, 8), 3, 2, 1, ceil_mode=True)),
    functional(
        "avg_pool2d",
        means(2, sliding),
        call(x(2, 2, 5, 4), 2),
        call(x(1, 4, 5), 3, 2, 1, ceil_mode=True, count_include_pad=False),
        call(x(1, 3, 3), 2, 1, divisor_override=3),
    ),
    functional("avg_pool3d", means(3, sliding), call(x(2, 3, 2, 4), 2, 2, 1)),
    functional("adaptive_avg_pool1d", means(1, adaptive), call(x(2, 3, 7), 4), call(x(2, 3), 5), tolerance=2),
    functional(
        "adaptive_avg_pool2d",
        means(2, adaptive),
        call(x(2, 2, 5, 4), (3, 2)),
        call(x(2, 3, 4), 1),
        call(x(1, 3, 4), (None, 3)),
        tolerance=2,
    ),
    functional("adaptive_avg_pool3d", means(3, adaptive), call(x(2, 3, 2, 4), 2), tolerance=2),
    functional("adaptive_max_pool1d", maxima(1, adaptive), call(x(2, 3, 7), 4)),
    functional(
        "adaptive_max_pool2d",
        maxima(2, adaptive),
        call(x(2, 2, 5, 4), (3, 2)),
        call(TIES, 2, return_indices=True),
    ),
    functional(
        "adaptive_max_pool3d", maxima(3, adaptive), call(x(2, 3, 2, 4), (2, None, 3), return_indices=True)
    ),
    functional(
        "pad",
        pad,
        call(x(2, 3, 4), (-1, 2, 1, 0), value=1),
        *[
            call(x(2, 3, 4), (3, 1, 0, 2), mode).only(*WIDE_FLOATS)
            for mode in ("reflect", "replicate", "circular")
        ],
        call(x(1, 5), (-2, 2), "circular"),
        bad(RuntimeError, x(2, 3), (1, 1, 1)),
        bad(RuntimeError, x(2, 3), (3, 0), "reflect"),
        dtypes=ALL,
    ),
    functional(
        "unfold",
        unfold,
        call(x(2, 2, 4, 5), (2, 3), padding=1, stride=2),
        call(x(1, 4, 3), 2, dilation=(2, 1)),
        bad(RuntimeError, x(1, 1, 2, 2), 3),
    ),
    functional(
        "fold",
        fold,
        call(x(2, 6, 9), (4, 5), (2, 3), padding=1, stride=2),
        call(x(8, 4), (4, 3), 2, dilation=(2, 1)),
        bad(RuntimeError, x(1, 4, 5), (3, 3), 2),
        tolerance=2,
    ),
    functional("pixel_shuffle", pixel_shuffle, call(x(2, 8, 1, 3), 2), bad(RuntimeError, x(3, 2, 2), 2)),
    functional("pixel_unshuffle", pixel_unshuffle, call(x(2, 4, 6), 2), bad(RuntimeError, x(1, 3, 2), 2)),
    functional(
        "interpolate",
        interpolate,
        call(x(2, 2, 3, 4), scale_factor=(1.5, 2), mode="bilinear"),
        call(x(1, 2, 2, 3), scale_factor=2),
        call(x(1, 1, 5, 3), (3, 7)),
        call(x(1, 2, 7), scale_factor=0.6, mode="nearest-exact"),
        call(x(1, 2, 5), scale_factor=1.7, mode="linear", recompute_scale_factor=True),
        call(x(1, 1, 2, 3, 2), (3, 1, 4), mode="trilinear", align_corners=True),
        call(x(1, 1, 4, 3), (3, 5), mode="bicubic"),
        call(x(1, 1, 5, 4), 3, mode="area"),
        bad(ValueError, x(1, 1, 3)),
        bad(ValueError, x(1, 1, 3), 2, align_corners=True),
        bad(NotImplementedError, x(1, 1, 3), 2, mode="bilinear"),
        bad(RuntimeError, x(1, 1, 3), 0),
        tolerance=4,
    ),
]
