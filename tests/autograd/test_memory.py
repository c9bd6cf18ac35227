"""What a tensor says about its shape and its memory."""

import copy

import numpy as np

import rushlight as rl


def test_a_shape_is_a_tuple_that_counts_its_elements():
    shape = rl.ones(2, 3, 4).shape
    assert isinstance(shape, rl.Size)
    assert (shape, shape.numel(), shape[1:].numel()) == ((2, 3, 4), 24, 12)
    assert repr(shape) == "rushlight.Size([2, 3, 4])"


def test_a_view_s_place_in_memory():
    base = rl.ones(4, 6)
    view = base[1:, 2::2].t()
    assert (view.stride(), view.stride(-1), view.storage_offset()) == ((2, 6), 6, 8)
    assert view.data_ptr() == base.data_ptr() + 8 * base.element_size()
    assert (view.is_contiguous(), base.is_contiguous(), view.nbytes) == (False, True, 24)
    assert (rl.ones(2, 0, 3).stride(), rl.ones(3, 1).expand(3, 2).stride()) == ((3, 3, 1), (1, 0))


def test_channels_last():
    x = rl.ones(2, 4, 5, 3).permute(0, 3, 1, 2)
    assert x.is_contiguous(memory_format=rl.channels_last)
    assert not x.contiguous().is_contiguous(memory_format=rl.channels_last)


def test_a_deep_copy_keeps_views_as_views():
    base = rl.zeros(2, 2)
    row, whole = copy.deepcopy([base[1], base])
    row.add_(1)
    assert (whole.tolist(), base.sum().item()) == ([[0, 0], [1, 1]], 0)


def test_an_input_whose_symbolic_size_is_1_broadcasts():
    add = rl.compile(lambda a, b: a + b, dynamic_shapes=({0: "n"}, {0: "m"}))
    rows = rl.arange(6.0).reshape(3, 2)
    np.testing.assert_array_equal(add(rl.zeros(3, 2), rows[:1]).numpy(), [[0, 1]] * 3)
