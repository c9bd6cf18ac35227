"""The least and the greatest element of a whole tensor, as dynamic quantisation takes them."""

import numpy as np
import pytest

import rushlight as rl


@pytest.mark.parametrize("shape", [(1, 16, 6, 5), (1, 64, 64, 5), (1, 32, 32, 17)], ids=str)
def test_both_ends_of_a_channels_last_image_share_one_sweep(shape):
    def ends(pixels):
        values = pixels.permute(0, 3, 1, 2).flatten()
        return values.amin(0), values.amax(0)

    pixels = np.random.default_rng(0).standard_normal(shape, np.float32).transpose(0, 2, 3, 1).copy()
    fast = rl.compile(ends)
    assert [end.item() for end in fast(rl.from_numpy(pixels))] == [pixels.min(), pixels.max()]
    first = next(line for line in fast.explain().splitlines() if "reduce_" in line)
    assert "reduce_min, reduce_max" in first
    pixels[0, 1, 2, 3] = np.nan
    assert all(end.isnan() for end in fast(rl.from_numpy(pixels)))
