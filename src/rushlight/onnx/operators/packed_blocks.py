"""DequantizePacked: GGUF's block formats.

A decoder takes the bytes of the blocks as int64 of shape (blocks, bytes), and gives float32 of shape
(blocks, elements). Most formats have a scale for the block, and a small integer one for each group in it.
Those that `ggml_blocks.py` describes are taken from there.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from rushlight import functions, primitives
from rushlight.core import dtypes
from rushlight.core.dtypes import Array
from rushlight.core.errors import ShapeError, UnsupportedError
from rushlight.functions.linear_algebra.ggml_blocks import LAYOUTS, Layout
from rushlight.onnx.element_types import dtype_of
from rushlight.onnx.operators.arguments import choose
from rushlight.onnx.registry import operator
from rushlight.tensors.dispatch import apply
from rushlight.tensors.tensor import Tensor, literal

# Twice the values of float4_e2m1fn. The scales that go with them are halved.
_DOUBLED_FLOAT4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)
_HALVED_E8M0 = tuple(2.0 ** (code - 128) for code in range(256))
_HALVED_E4M3 = (
    *(code * 2.0**-10 for code in range(8)),
    *((8 + code % 8) * 2.0 ** (code // 8 - 11) for code in range(8, 128)),
)
# Seven signs, with an eighth that makes the number of minuses even.
_EVEN_SIGNS = tuple(code | (code.bit_count() & 1) << 7 for code in range(128))


def _grouped(x: Tensor, size: int) -> Tensor:
    return x.reshape((x.shape[0], x.shape[1] // size, size))


def _fields(words: Tensor, bits: int, *, lanes: int = 1, count: int = 0) -> Tensor:
    """The fields of each word, by default a byte. Each run of `lanes` words gives its lowest ones first."""
    shifts = functions.arange(count or 8 // bits, device=words.device).unsqueeze(1) * bits
    return ((_grouped(words, lanes).unsqueeze(2) >> shifts) & (2**bits - 1)).flatten(1)


def _words(octets: Tensor, size: int) -> Tensor:
    return _joined(octets, size, 8)


def _joined(fields: Tensor, count: int, bits: int) -> Tensor:
    parts = _grouped(fields, count).unbind(2)
    return functools.reduce(functions.bitwise_or, (part << bits * place for place, part in enumerate(parts)))


def _as_half(word: Tensor) -> Tensor:
    return apply(primitives.bitcast, word.to(dtypes.uint16), dtype=dtypes.float16).float()


def _half(b: Tensor, offset: int = 0) -> Tensor:
    return _as_half(_words(b[:, offset : offset + 2], 2))


def _signed(octets: Tensor) -> Tensor:
    return octets.to(dtypes.int8)


def _look_up(table: Any, codes: Tensor, dtype: Any = np.float32) -> Tensor:
    return functions.take_along(literal(np.array(table, dtype), codes.device), codes, 0).flatten(1)


def _scaled(scales: Tensor, codes: Tensor, offsets: Tensor | None = None) -> Tensor:
    """Each of as many equal groups as there are scales, times its scale and plus its offset."""
    values = scales.unsqueeze(2) * _grouped(codes.float(), int(codes.shape[1] // scales.shape[1]))
    return (values if offsets is None else values + offsets.unsqueeze(2)).flatten(1)


def _nibbles(octets: Tensor) -> Tensor:
    return _fields(octets, 4, lanes=16)


def _q8_k(b: Tensor) -> Tensor:
    scale = apply(primitives.bitcast, _words(b[:, :4], 4).to(dtypes.uint32), dtype=dtypes.float32)
    return scale * _signed(b[:, 4:260])


def _tq1_0(b: Tensor) -> Tensor:
    """A byte is a fraction of 256, whose leading ternary digits are the codes."""
    runs = (b[:, :32], 5), (b[:, 32:48], 5), (b[:, 48:52], 4)
    shifted = functions.cat([run * 3**digit for run, count in runs for digit in range(count)], 1)
    return _half(b, 52) * (((shifted & 255) * 3 >> 8) - 1)


def _nvfp4(b: Tensor) -> Tensor:
    scales = functions.where(b[:, :4] == 127, 0.0, _look_up(_HALVED_E4M3, b[:, :4] & 127))
    return _scaled(scales, _look_up(_DOUBLED_FLOAT4, _fields(b[:, 4:], 4, lanes=8)))


@functools.cache
def _codebook(name: str) -> Array:
    """These tables are part of the specification. The onnx package carries them, under no public name."""
    try:
        from onnx.reference.ops._gguf_codebooks import CODEBOOKS
    except ImportError as error:
        raise UnsupportedError(
            f"the installed onnx does not have GGUF's codebook {name!r} where 1.24 does: install onnx 1.24"
        ) from error
    width, values, bits, text = CODEBOOKS[f"{name}_grid"]
    digits = np.unpackbits(np.frombuffer(bytes.fromhex(text), np.uint8), bitorder="little")
    return np.array(values)[digits.reshape(-1, bits) @ 2 ** np.arange(bits)].reshape(-1, width)


def _from_codebook(name: str, rows: Tensor, scales: Tensor, signs: Tensor) -> Tensor:
    return _scaled(scales, _look_up(_codebook(name), rows) * (1 - 2 * _fields(signs, 1)))


def _even_signs(codes: Tensor) -> Tensor:
    return _look_up(_EVEN_SIGNS, codes, np.int64)


def _with_sign_words(name: str, b: Tensor, rows: Tensor, words: Tensor, unit: float) -> Tensor:
    """Each word has four fields of seven signs, and then its group's scale."""
    scales = _half(b) * ((words >> 28).float() + 0.5) * unit
    return _from_codebook(name, rows, scales, _even_signs(_fields(words, 7, count=4)))


def _iq2_xxs(b: Tensor) -> Tensor:
    groups = _grouped(b[:, 2:], 8)
    return _with_sign_words(
        "iq2xxs", b, groups[..., :4].flatten(1), _words(groups[..., 4:].flatten(1), 4), 0.25
    )


def _iq2_scales(b: Tensor) -> Tensor:
    return _half(b) * (_fields(b[:, -8:], 4).float() + 0.5) * 0.25


def _iq2_xs(b: Tensor) -> Tensor:
    words = _words(b[:, 2:66], 2)
    return _from_codebook("iq2xs", words & 511, _iq2_scales(b), _even_signs(words >> 9))


def _iq2_s(b: Tensor) -> Tensor:
    return _from_codebook("iq2s", b[:, 2:34] | _fields(b[:, 66:74], 2) << 8, _iq2_scales(b), b[:, 34:66])


def _iq3_s(b: Tensor) -> Tensor:
    scales = _half(b) * (2 * _fields(b[:, 106:], 4) + 1)
    return _from_codebook("iq3s", b[:, 2:66] | _fields(b[:, 66:74], 1) << 8, scales, b[:, 74:106])


def _ternary(rows: Tensor, scale: Tensor, group_scales: Tensor, lowered: Tensor) -> Tensor:
    """Values of -1, 0 and 1, which each group moves an eighth up or down."""
    shifts = 0.125 - 0.25 * lowered.float()
    values = _scaled(functions.ones_like(shifts), _look_up(_codebook("iq1s"), rows), shifts)
    return _scaled(scale * (2 * group_scales + 1), values)


def _iq1_s(b: Tensor) -> Tensor:
    words = _words(b[:, 34:], 2)
    return _ternary(b[:, 2:34] | _fields(words, 3, count=4) << 8, _half(b), words >> 12 & 7, words >> 15)


def _iq1_m(b: Tensor) -> Tensor:
    high, words = _fields(b[:, 32:48], 4), _words(b[:, 48:], 2)
    scale = _as_half(_joined(words >> 12, 4, 4))
    return _ternary(b[:, :32] | (high & 7) << 8, scale, _fields(words, 3, count=4), high >> 3)


def _decoded(layout: Layout, b: Tensor) -> Tensor:
    return layout.values(_words(b, 2).to(dtypes.uint16))


# The elements and the bytes of a block, and its decoder.
_FORMATS: dict[str, tuple[int, int, Callable[[Tensor], Tensor]]] = {
    **{
        f"gguf:{name.lower()}": (x.weights, x.size, functools.partial(_decoded, x))
        for name, x in LAYOUTS.items()
    },
    "gguf:q1_0": (128, 18, lambda b: _half(b) * (2 * _fields(b[:, 2:], 1) - 1)),
    "gguf:q2_0": (64, 18, lambda b: _half(b) * (_fields(b[:, 2:], 2) - 1)),
    "gguf:q8_1": (32, 36, lambda b: _half(b) * _signed(b[:, 4:])),
    "gguf:q8_k": (256, 292, _q8_k),
    "gguf:iq1_s": (256, 50, _iq1_s),
    "gguf:iq1_m": (256, 56, _iq1_m),
    "gguf:iq2_xxs": (256, 66, _iq2_xxs),
    "gguf:iq2_xs": (256, 74, _iq2_xs),
    "gguf:iq2_s": (256, 82, _iq2_s),
    "gguf:iq3_xxs": (256, 98, lambda b: _with_sign_words("iq3xxs", b, b[:, 2:66], _words(b[:, 66:], 4), 0.5)),
    "gguf:iq3_s": (256, 110, _iq3_s),
    "gguf:tq1_0": (256, 54, _tq1_0),
    "gguf:tq2_0": (256, 66, lambda b: _half(b, 64) * (_fields(b[:, :64], 2, lanes=32) - 1)),
    "gguf:mxfp4": (
        32,
        17,
        lambda b: _look_up(_HALVED_E8M0, b[:, :1]) * _look_up(_DOUBLED_FLOAT4, _nibbles(b[:, 1:])),
    ),
    "gguf:nvfp4": (64, 36, _nvfp4),
}


@operator("DequantizePacked", since=29)
def dequantize_packed(x: Tensor, *, format: str, output_dtype: int = 1, shape: tuple[int, ...]) -> Tensor:
    elements, size, decode = choose("format", format, _FORMATS)
    blocks = math.prod(shape) // elements
    if not shape or min(shape) < 0 or shape[-1] % elements or x.shape != (blocks * size,):
        raise ShapeError(
            f"{format} has {elements} elements of a row in each block of {size} bytes, "
            f"so bytes of shape {x.shape} do not give shape {shape}"
        )
    return decode(x.reshape((blocks, size)).long()).reshape(shape).to(dtype_of(output_dtype))
