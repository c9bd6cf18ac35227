"""Random weights in blocks, with their values."""

import numpy as np

import rushlight as rl
from rushlight.functions.linear_algebra.blocks import pack_blocks


def random_matrix(format, rows, depth, seed=0):
    """Return a packed matrix, and its values. Half the codes are extremes, and some rows nothing else."""
    generator, top = np.random.default_rng(seed), (1 << format.bits) - 1
    codes = np.clip(generator.integers(-top, 2 * top, (rows, depth)), 0, top).astype(np.uint8)
    codes[::5] = top
    size = format.span if format.multiplier_bits else format.group
    floats = generator.standard_normal((2, rows, -(-depth // size))).astype(format.scale.numpy)
    limits = (-128, 128) if format.multiplier_bits == 8 else (0, 16)
    integers = generator.integers(*limits, (2, rows, -(-depth // format.group)))
    factors = floats.astype(float).repeat(size, 2)[..., :depth]
    if format.multiplier_bits:
        factors = factors * integers.repeat(format.group, 2)[..., :depth]
    parts = [
        rl.from_numpy(array[kind]) if is_used and kind < format.kinds else None
        for array, is_used in ((floats, True), (integers, format.multiplier_bits))
        for kind in range(2)
    ]
    values = (codes.astype(float) - format.zero) * factors[0] + factors[1] * format.has_offsets
    return pack_blocks(format, rl.from_numpy(codes.view(np.int32)), *parts), values


def whole_steps(rows, depth):
    """Return activations that rounding leaves as they are. In the first row all are at the limit."""
    generator = np.random.default_rng(1)
    codes = generator.integers(-127, 128, (rows, depth))
    codes[:, ::16], codes[:1] = 127, 127
    steps = 2.0 ** generator.integers(-3, 3, (rows, -(-depth // 32)))
    return (codes * steps.repeat(32, 1)[:, :depth]).astype(np.float32)


def assert_product(result, x, values):
    error = abs(result - x.astype(float) @ values.T)
    assert (error <= 2e-6 * (abs(x) @ abs(values).T)).all()
