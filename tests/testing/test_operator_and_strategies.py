"""ONNX operators as functions, tested as a user would: with the assertions and the strategies."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rushlight as rl
from rushlight.testing import (
    assert_close,
    assert_devices,
    assert_gradients,
    assert_reference,
    operator,
    strategies,
)

X = np.float32([[0.5, -1.25, 2.0], [1.5, 0.75, -0.25]])


def examples(count):
    return settings(max_examples=count, derandomize=True, deadline=None, database=None)


def expanded(data, shape):
    return data * np.ones(np.abs(shape))


@examples(40)
@given(st.data(), strategies.broadcastable_shapes(max_dims=3, max_side=3))
def test_expand_broadcasts_both_ways_and_keeps_sizes(data, shapes):
    target = np.int64([data.draw(st.sampled_from([size, -1])) for size in shapes[1]])
    inputs = [data.draw(strategies.tensors(shapes[0])), target]
    assert_reference(operator("Expand"), inputs, expanded)
    assert_gradients(operator("Expand"), inputs)


@pytest.mark.parametrize("shape", [[2, -1, 4], [1], []])
def test_expand_agrees_on_every_device(shape):
    assert_devices(operator("Expand"), [X[0, :, None], np.int64(shape)])


def test_the_opset_chooses_the_meaning():
    cube = np.zeros((2, 2, 2), np.float32)
    assert_close(operator("Softmax", opset=11, axis=1)(cube), rl.full((2, 2, 2), 0.25))
    assert_close(operator("Softmax", axis=1)(cube), rl.full((2, 2, 2), 0.5))


def test_attributes_take_plain_values():
    assert_reference(operator("LeakyRelu", alpha=2), [X], lambda x: np.where(x < 0, 2 * x, x))
    assert_reference(operator("Transpose", perm=[1, 0]), [X], np.transpose)
    assert_reference(
        operator("ConstantOfShape", value=np.int32([7])), [np.int64([2])], lambda shape: np.full(shape, 7)
    )


def test_optional_inputs_and_several_outputs():
    assert_reference(operator("Clip"), [X, None, np.float32(1)], np.clip)
    assert_reference(operator("Split", axis=1), [X, np.int64([1, 2])], lambda x, _: np.split(x, [1], 1))
    assert_reference(operator("Split", opset=13, outputs=2), [X], lambda x: np.split(x, 2))
    assert_reference(operator("Split", num_outputs=2), [X], lambda x: np.split(x, 2))


def test_mistakes_are_named():
    with pytest.raises(rl.UnsupportedError, match="Expound"):
        operator("Expound")
    with pytest.raises(rl.UnsupportedError, match="attribute axes"):
        operator("Softmax", axes=1)
    with pytest.raises(rl.ModelError, match="needs 2 input"):
        operator("Expand")(X)
    with pytest.raises(ValueError, match="kinds of dtype"):
        strategies.dtypes("real")


@examples(60)
@given(
    st.data(), strategies.shapes(), strategies.dtypes() | strategies.dtypes("complex"), strategies.devices()
)
def test_tensors_have_what_was_asked_for(data, shape, dtype, device):
    tensor = data.draw(strategies.tensors(shape, dtype, device))
    assert (tensor.shape, tensor.dtype, tensor.device) == (shape, dtype, device)


@examples(20)
@given(strategies.tensors(dtype=strategies.dtypes("float"), elements=st.floats(1, 2)))
def test_elements_are_rounded_to_the_dtype(tensor):
    assert tensor.dtype.is_floating_point
    assert ((tensor >= 1) & (tensor <= 2)).all()
