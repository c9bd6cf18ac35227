import numpy as np
import pytest

from rushlight.core.errors import InputError
from rushlight.onnx.outline import Outline
from rushlight.onnx.sample_inputs import sample_inputs


@pytest.mark.parametrize(
    ("body", "rows"),
    [
        ("y = Gather(table, ids)", 10),
        ("y = Gather<axis = -1>(table, ids)", 4),
        ("y = Gather(table, ids) z = Gather<axis = 1>(table, ids)", 4),
        ("a = Cast<to = 7>(ids) b = Transpose(a) c = Concat<axis = 0>(b, b) y = Gather(table, c)", 10),
        ("wide = Cast<to = 11>(table) y = Gather(wide, ids)", 10),
        ("small = Constant<value_floats = [1.0, 2.0, 3.0]>() y = Gather(small, ids)", 3),
        ("y = GatherElements(x, ids)", 6),
        ("computed = Tile(x, repeats) y = Gather(computed, ids)", 1),
        (
            """y = If(flag) <
                then_branch = a () => (float[] p) { p = Gather(table, ids) },
                else_branch = b () => (float[] q) { q = Identity(x) }>""",
            10,
        ),
    ],
)
def test_indices_cover_their_table_and_stay_inside_it(write_model, table, body, rows):
    signature = "g (int32[500] ids, float[n] x, int64[1] repeats, bool flag) => (float[] y)"
    model = write_model(f"{signature} {{ {body} }}", table=table)
    ids = sample_inputs(Outline(model), {"n": 6})["ids"]
    assert ids.dtype == np.int32
    assert set(ids) == set(range(rows))


def test_other_inputs(write_model):
    model = write_model("g (int64[n, 2] mask, bool flag, float16[?, n] x) => (float16[] y) { y = Neg(x) }")
    inputs = sample_inputs(Outline(model), {"x[0]": 30}, default_size=3)
    np.testing.assert_array_equal(inputs["mask"], np.ones((3, 2), np.int64), strict=True)
    np.testing.assert_array_equal(inputs["flag"], np.array(True), strict=True)
    x = inputs["x"]
    assert (x.dtype, x.shape) == (np.float16, (30, 3))
    assert 0 <= x.min() < x.max() <= 1
    np.testing.assert_array_equal(sample_inputs(Outline(model), {"x[0]": 30}, default_size=3)["x"], x)


def test_a_given_input_sets_the_sizes_of_the_others(write_model):
    outline = Outline(write_model("g (float[n] a, float[n] b) => (float[n] y) { y = Add(a, b) }"))
    given = {"a": np.zeros(7, np.float32)}
    inputs = sample_inputs(outline, {}, given=given)
    assert inputs["a"] is given["a"]
    assert inputs["b"].shape == (7,)
    with pytest.raises(InputError, match='"n" is set to 2, but "a" has 7'):
        sample_inputs(outline, {"n": 2}, given=given)


def test_an_input_of_unknown_rank_must_be_given(write_model):
    outline = Outline(write_model("g (float[] x) => (float[] y) { y = Neg(x) }"))
    with pytest.raises(InputError, match='"x" declares no shape'):
        sample_inputs(outline, {})
