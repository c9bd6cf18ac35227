"""Sorts, top-k, `multinomial` and NonMaxSuppression in generated code, beside plain Python."""

import itertools
import math

import numpy as np
import pytest
from onnx import parser

import rushlight as rl
from rushlight.core.errors import ShapeError
from rushlight.kernels.arithmetic import operations
from rushlight.kernels.target import runnable_targets

DTYPES = sorted(operations.DTYPES, key=lambda dtype: dtype.name)
# Round the lengths at which a row is compared in pairs, goes through buckets, or has candidates dropped.
LENGTHS_AND_COUNTS = [(37, 5), (2, 2), (16, 0), (193, 193), (321, 150), (700, 2), (3001, 50), (3001, 2500)]


def awkward(dtype, shape, seed=0):
    """Rows with many ties and every special value, then a rising, a falling and a constant one."""
    generator, kind = np.random.default_rng(seed), dtype.numpy
    if dtype is rl.bool:
        values = generator.random(shape) < 0.3
    else:
        values = generator.integers(0, 256, (*shape, kind.itemsize), np.uint8).view(kind)[..., 0]
        if dtype.is_floating_point:
            special = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1]
        else:
            special = [np.iinfo(kind).min, np.iinfo(kind).max, 0, 1]
        picks = generator.choice(np.array(special, kind), shape)
        values = np.where(generator.random(shape) < np.linspace(0, 1, shape[0])[:, None], picks, values)
    rising = values[0, stable_order(values[:1], False)[0]]
    return np.concatenate([values, [rising, rising[::-1], np.repeat(values[0, :1], shape[1])]])


def stable_order(rows, descending):
    """By Python's own sort, which is stable in both directions."""

    def order(row):
        keys = [(True, 0) if math.isnan(number) else (False, number) for number in row]
        return sorted(range(len(row)), key=keys.__getitem__, reverse=descending)

    with np.errstate(invalid="ignore"):
        lists = (rows if rows.dtype.kind in "iub" else rows.astype(np.float64)).tolist()
    return np.array(list(map(order, lists)), np.int64)


def assert_first(result, rows, count, descending):
    values, indices = (part.numpy() for part in result)
    expected = stable_order(rows, descending)[:, :count]
    np.testing.assert_array_equal(indices, expected)
    assert values.tobytes() == np.take_along_axis(rows, expected, 1).tobytes()


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_at_symbolic_sizes(dtype, monkeypatch):
    targets = runnable_targets()
    monkeypatch.setenv("RUSHLIGHT_TARGET", targets[DTYPES.index(dtype) % len(targets)])

    def function(x, ruler):
        return x.topk(ruler.shape[0]), x.topk(ruler.shape[0], largest=False), x.sort(descending=True)

    fast = rl.compile(function, [{1: "n"}, {0: "k"}], strict=True)
    for length, count in LENGTHS_AND_COUNTS:
        rows = awkward(dtype, (4, length))
        greatest, least, whole = fast(rl.from_numpy(rows), rl.zeros(count))
        assert_first(greatest, rows, count, True)
        assert_first(least, rows, count, False)
        assert_first(whole, rows, length, True)
    assert fast.stats.compilations == 1


@pytest.mark.parametrize("axis", range(3))
def test_any_axis_with_its_operand_fused(axis):
    x = np.random.default_rng(0).integers(0, 40, (5, 300, 7)).astype(np.float32)
    fast = rl.compile(lambda x: (x.permute(2, 0, 1) * 2).topk(3, axis, False).indices + 1, strict=True)
    expected = np.argsort(x.transpose(2, 0, 1), axis, stable=True).take(range(3), axis) + 1
    np.testing.assert_array_equal(fast(rl.from_numpy(x)).numpy(), expected)


def test_k_past_the_axis_is_refused_by_a_program_for_any_k():
    fast = rl.compile(lambda x, ruler: x.topk(ruler.shape[0]), [{0: "n"}, {0: "k"}], strict=True)
    fast(rl.ones(5), rl.ones(3))
    with pytest.raises(ShapeError, match="k=6 is out of range for an axis of size 5"):
        fast(rl.ones(5), rl.ones(6))


@pytest.mark.parametrize("row_count", [2, 150])
def test_threads_change_nothing(row_count):
    rows, before = awkward(rl.float32, (row_count, 900)), rl.get_num_threads()
    fast = rl.compile(lambda x: (x.topk(40), x.sort()), strict=True)
    try:
        for threads in (1, 3, 7):
            rl.set_num_threads(threads)
            top, whole = fast(rl.from_numpy(rows))
            assert_first(top, rows, 40, True)
            assert_first(whole, rows, 900, False)
    finally:
        rl.set_num_threads(before)


def test_large_eager_calls_share_a_program_for_every_count(generated):
    rows = awkward(rl.int16, (2, 4000))
    x = rl.from_numpy(rows)
    assert_first(x.topk(7), rows, 7, True)
    assert "SortNest" in generated
    generated.clear()
    for count in (9, 300):
        assert_first(x.topk(count), rows, count, True)
    assert not generated


def test_a_large_eager_sort_sees_writes_and_has_a_gradient():
    base = rl.zeros(2, 9000)
    view = base[1]
    base += rl.arange(9000.0)
    assert view.topk(2).indices.tolist() == [8999, 8998]
    base.requires_grad_().topk(3).values.sum().backward()
    assert base.grad.nonzero()[:, 1].tolist() == [8997, 8998, 8999] * 2


@pytest.mark.parametrize("replacement", [False, True])
def test_multinomial_draws_what_eager_code_does_at_any_length(replacement):
    def function(weights):
        return weights.multinomial(3, replacement)

    fast = rl.compile(function, [{1: "n"}], strict=True)
    for length in (5, 3, 64, 700):
        weights = rl.rand(4, length)
        rl.manual_seed(length)
        expected = function(weights)
        rl.manual_seed(length)
        assert fast(weights).tolist() == expected.tolist()
    assert fast.stats.compilations == 1


def suppression(limits="most, overlap, least", center=0):
    return parser.parse_model(f"""<ir_version: 10, opset_import: ["": 21]>
        graph (float[b, n, 4] boxes, float[b, c, n] scores, int64 most, float overlap, float least)
            => (int64[found, 3] chosen) {{
            chosen = NonMaxSuppression<center_point_box = {center}>(boxes, scores, {limits})
        }}""")


def detections(samples, classes, count, most=1 << 62, overlap=0.5, least=0.3):
    """Whole coordinates and few scores, so that overlaps meet the limit exactly and scores tie."""
    generator = np.random.default_rng(count)
    return {
        "boxes": generator.integers(0, 12, (samples, count, 4)).astype(np.float32),
        "scores": generator.integers(0, 20, (samples, classes, count)).astype(np.float32) / 20,
        "most": np.array(most, np.int64),
        "overlap": np.array(overlap, np.float32),
        "least": np.array(least, np.float32),
    }


def greedy(boxes, scores, most, overlap, least=None):
    """The specification's algorithm, one pair at a time."""

    def overlaps(first, second):
        (low, high), (other_low, other_high) = (np.sort(box.reshape(2, 2), 0) for box in (first, second))
        shared = (np.minimum(high, other_high) - np.maximum(low, other_low)).clip(0).prod()
        return (
            shared > 0 and shared / ((high - low).prod() + (other_high - other_low).prod() - shared) > overlap
        )

    rows = []
    for sample, label in np.ndindex(scores.shape[:2]):
        chosen, score = [], scores[sample, label]
        eligible = np.flatnonzero(score == score if least is None else score > least)
        for box in sorted(eligible, key=score.__getitem__, reverse=True):
            if len(chosen) < most and not any(overlaps(*boxes[sample, [box, other]]) for other in chosen):
                chosen.append(box)
        rows += [(sample, label, box) for box in chosen]
    return np.array(rows, np.int64).reshape(-1, 3)


def test_suppression_at_symbolic_sizes():
    session, eager = rl.onnx.InferenceSession(suppression(), strict=True), rl.onnx.load(suppression())
    sizes = [(2, 3, 40), (1, 1, 1), (1, 2, 0), (0, 2, 5), (2, 0, 5)]
    settings = [{}, {"most": 3}, {"most": 0}, {"most": -1}, {"overlap": 0}, {"overlap": 1}, {"least": 1}]
    cases = [detections(*size, **setting) for size, setting in itertools.product(sizes, settings)]
    for feeds in [*cases, detections(1, 1, 400, 40), detections(1, 30, 300, 3)]:
        expected = greedy(**feeds)
        np.testing.assert_array_equal(session.run(None, feeds)[0], expected, strict=True)
        np.testing.assert_array_equal(eager(*map(rl.tensor, feeds.values())).numpy(), expected, strict=True)
    assert session.stats.compilations == 1


def test_suppression_without_a_least_score_drops_only_nan():
    feeds = detections(1, 1, 6)
    feeds["boxes"][0] = [[0, 0, 1, 1], [0, 0, 1, 1], [2, 2, 3, 3], [4, 4, 5, 5], [0, 0, 1, np.nan], [6] * 4]
    feeds["scores"][0] = [-0.0, 0.0, -np.inf, np.nan, np.inf, -1]
    model = suppression("most, overlap")
    compiled = rl.onnx.InferenceSession(model, strict=True).run(None, feeds)[0]
    eager = rl.onnx.load(model)(*map(rl.tensor, feeds.values()))
    assert compiled[:, 2].tolist() == eager[:, 2].tolist() == [4, 0, 5, 2]
