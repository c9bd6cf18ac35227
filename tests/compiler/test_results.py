"""Inputs on which compilers tend to go wrong."""

import numpy as np
import pytest

import rushlight as rl
from rushlight import functions as F
from rushlight import primitives
from rushlight.core.errors import UnsupportedError
from rushlight.functions import control
from rushlight.tensors.dispatch import apply


def run(function, *arrays):
    results = rl.compile(function, strict=True)(*(rl.from_numpy(np.asarray(array)) for array in arrays))
    return [result.numpy() for result in results] if isinstance(results, tuple) else results.numpy()


def test_a_lossy_cast_is_never_removed():
    assert not run(lambda x: x.to(rl.int32).to(rl.bool), np.float32([-0.2, 0, 0.2])).any()


def test_identities_keep_nan_infinity_and_the_sign_of_zero():
    x = np.float32([np.nan, np.inf, -0.0])
    product, total, difference = run(lambda x: (x * 0, x + 0, x - x), x)
    np.testing.assert_equal(
        [product, total, difference],
        np.float32([[np.nan, np.nan, -0.0], [np.nan, np.inf, 0], [np.nan, np.nan, 0]]),
    )
    assert not np.signbit(total[2])


def test_zero_padding_before_a_max_pool_is_not_its_own_padding():
    np.testing.assert_equal(
        run(lambda x: F.max_pool1d(F.pad(x, (1, 1)), 2, 2), np.float32([[[-1, -2]]])), [[[0, 0]]]
    )


def test_fusion_keeps_dtypes_and_every_output():
    def quick_gelu(x):
        gate = rl.sigmoid(1.702 * x)
        return x * gate, gate

    np.testing.assert_allclose(run(quick_gelu, np.float64([1])), [[0.8457957659]] * 2, rtol=1e-9)


def test_integer_division_truncates_exactly():
    dividends, divisors = np.int64([-7, 7, 2**31 - 1, 2**40, -(2**63)]), np.int64([2, -2, 11, 11, -1])
    quotients = run(lambda x, y: rl.div(x, y, rounding_mode="trunc"), dividends, divisors)
    assert quotients.tolist() == [-3, -3, 195225786, 99955602525, -(2**63)]


def test_work_that_feeds_a_floor_is_computed_as_written():
    x = np.arange(1, 4000, dtype=np.float32)
    third = np.float32(1 / 3)
    np.testing.assert_equal(
        run(lambda x, y: (x * float(third) + y).ceil(), x, -(x * third)), np.zeros_like(x)
    )
    expected = np.floor(np.log(x.astype(np.float64)).astype(np.float32) / np.float32(np.log(2)))
    np.testing.assert_equal(run(lambda x: (x.log() / float(np.log(2))).floor(), x), expected)


def test_a_softmax_of_only_minus_infinity_is_nan_and_of_huge_scores_is_not():
    result = run(lambda x: rl.softmax(x * 0.3, -1), np.float32([[-np.inf, -np.inf], [3e30, 1]]))
    np.testing.assert_equal(result, [[np.nan, np.nan], [1, 0]])


def test_a_long_sum_stays_accurate():
    np.testing.assert_allclose(run(rl.sum, np.full(5_000_003, 0.1, np.float32)), 500_000.3, rtol=1e-5)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int8, np.int32, np.int64])
@pytest.mark.parametrize("sizes", [(0, 3, 2), (3, 0, 2), (1, 1, 1), (150, 801, 211)])
def test_matmul_in_every_dtype_and_across_blocks(dtype, sizes):
    generator = np.random.default_rng(0)
    left, right = (generator.integers(-2, 3, shape).astype(dtype) for shape in (sizes[:2], sizes[1:]))
    np.testing.assert_equal(
        run(rl.matmul, left, right), (left.astype(np.int64) @ right.astype(np.int64)).astype(dtype)
    )


@pytest.mark.parametrize("shape", [(1, 70, 3, 5), (2, 19, 130, 1), (3, 4, 9, 9)])
def test_changes_of_layout(shape):
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    last, first = run(lambda x: (x.permute(0, 2, 3, 1) * 2, x.permute(0, 3, 1, 2) + 1), x)
    np.testing.assert_equal((last, first), (x.transpose(0, 2, 3, 1) * 2, x.transpose(0, 3, 1, 2) + 1))


@pytest.mark.parametrize("combine", [None, "add", "maximum"])
@pytest.mark.parametrize("shape", [(3, 5, 21), (1, 1, 4), (2, 4, 1)])
def test_scatter_applies_repeated_indices_in_order(combine, shape):
    generator = np.random.default_rng(0)
    x, updates = generator.integers(9, size=shape), generator.integers(9, size=(shape[0], 7, shape[2]))
    index, expected = generator.integers(-shape[1], shape[1], 7), x.copy()
    for step, place in enumerate(index):
        merge = getattr(np, combine) if combine else lambda _, new: new
        expected[:, place] = merge(expected[:, place], updates[:, step])
    result = run(
        lambda *operands: apply(primitives.scatter, *operands, axis=1, wrap=True, combine=combine),
        x,
        updates,
        index,
    )
    np.testing.assert_equal(result, expected)


@pytest.mark.parametrize("axis", range(3))
def test_scan(axis):
    x = np.random.default_rng(0).standard_normal((3, 300, 21), np.float32)
    np.testing.assert_equal(
        run(lambda x: rl.cumsum(x * 2, axis), x), np.cumsum(x * 2, axis, np.float64).astype(np.float32)
    )


def test_faults_become_exceptions_and_the_program_still_works(no_early_checks):
    table = rl.arange(10.0)
    fast = rl.compile(lambda i, d: table[rl.div(i, d, rounding_mode="trunc")], strict=True)
    indices, ones = rl.arange(37) % 10, rl.ones(37, dtype=rl.int64)
    with pytest.raises(IndexError, match="index 10 is out of range for an axis of size 10"):
        fast(indices + 1, ones)
    with pytest.raises(ZeroDivisionError):
        fast(indices, ones - 1)
    assert fast(indices, ones).tolist() == [n % 10 for n in range(37)]


def test_of_two_faults_one_is_reported_whole():
    table, indices = rl.arange(10.0), np.zeros(1 << 20, np.int64)
    divisors = indices + 1
    divisors[0], indices[-1] = 0, 77
    with pytest.raises((IndexError, ZeroDivisionError), match=r"index 77 .* size 10|division by zero"):
        run(lambda i, d: table[i] + rl.div(i, d, rounding_mode="trunc"), indices, divisors)


def test_a_size_divided_by_one_that_is_later_zero():
    fast = rl.compile(lambda x, y: rl.arange(x.shape[0] // y.shape[0]) * 2, [{0: "m"}, {0: "n"}])
    assert fast(rl.ones(7), rl.ones(2)).tolist() == [0, 2, 4]
    with pytest.raises(ZeroDivisionError):
        fast(rl.ones(7), rl.ones(0))
    assert fast(rl.ones(7), rl.ones(7)).tolist() == [0]


def test_a_value_kept_between_sweeps_may_also_lie_under_padding():
    def weigh(x, w):
        weighted = x * -w[:, None]
        padded = F.pad((-w[:5])[:, None].expand(5, 40), (0, 0, 0, 2))
        return (x * -w[:, None] - weighted.sum(0, True) + padded + rl.maximum(x, -w[:, None])).amax(0)

    x, w = np.arange(280, dtype=np.float32).reshape(7, 40) % 11, np.arange(7, dtype=np.float32)
    expected = weigh(*(rl.from_numpy(array).to("reference") for array in (x, w)))
    np.testing.assert_equal(run(weigh, x, w), expected.numpy())


def test_many_reshapes_of_transposes_do_not_blow_up_an_index():
    def shuffle(x):
        for _ in range(30):
            x = (-x).reshape(6, 35).T
            x = (-x).reshape(10, 21).T
        return x

    np.testing.assert_equal(run(shuffle, np.arange(210)), shuffle(np.arange(210)))


def test_many_views_between_pads_do_not_blow_up_the_address_of_a_row():
    def shuffle(x, pad=F.pad):
        for _ in range(14):
            x = pad(x.reshape(6, 35).T.reshape(210)[1:], (0, 1))
        return x.reshape(10, 21)

    x, weight = np.arange(210), np.arange(84).reshape(21, 4)
    np.testing.assert_equal(run(lambda x, w: shuffle(x) @ w, x, weight), shuffle(x, np.pad) @ weight)


def test_a_long_chain_of_joins_stays_within_the_recursion_limit():
    def grow(x, cat=rl.cat):
        parts = [x[:1]] * 7
        for _ in range(80):
            x = cat([x, *parts])
        return x

    np.testing.assert_equal(run(grow, np.arange(3)), grow(np.arange(3), np.concatenate))


def test_a_size_that_depends_on_data_is_compiled_once():
    fast = rl.compile(lambda x: rl.nonzero(x > 0)[:, 0] * 2, strict=True)
    for values in ([1, 0, 3], [0, 0, 0], [5, 5, 5]):
        assert fast(rl.tensor(values)).tolist() == [2 * n for n, value in enumerate(values) if value]
    assert fast.stats.compilations == 1
    assert "depends on data" in fast.explain()


def test_work_on_the_host_is_explained_or_refused():
    def negate(x):
        return control.call_on_host("Negate", lambda array: [-array], [x], [(x.shape, x.dtype)])[0]

    fast = rl.compile(negate)
    assert fast(rl.tensor([1, 2])).tolist() == [-1, -2]
    assert "Negate runs on the host" in fast.explain()
    with pytest.raises(UnsupportedError, match="Negate"):
        rl.compile(negate, strict=True)(rl.tensor([1]))


@pytest.mark.parametrize("shapes", [[(), ()], [(200,), (64,), (0,)], [(3, 70, 5), (2, 1, 9), (4, 0, 2)]])
def test_nonzero_in_generated_code(shapes):
    fast = rl.compile(
        lambda x: (
            (x.nonzero(), x.permute(*reversed(range(x.ndim))).nonzero().T * 2) if x.ndim else (x.nonzero(),)
        ),
        strict=True,
    )
    for shape in shapes:
        for share in (0, 0.02, 0.5, 1):
            mask = np.asarray(np.random.default_rng(0).random(shape) < share)
            for result, expected in zip(
                fast(rl.tensor(mask)), (np.argwhere(mask), np.argwhere(mask.T).T * 2)
            ):
                np.testing.assert_array_equal(result.numpy(), expected, strict=True)


def test_a_tensor_of_one_integer_is_a_size():
    fast = rl.compile(lambda x, n: (rl.zeros(n), x.view(n, -1), x.repeat(n)), strict=True)
    x = np.arange(6)
    for n in (2, 3, 1):
        results = fast(rl.tensor(x), rl.tensor(n))
        np.testing.assert_equal([y.numpy() for y in results], [np.zeros(n), x.reshape(n, -1), np.tile(x, n)])
    assert fast.stats.compilations == 1


def test_results_share_memory_as_in_eager_code():
    x, weight = rl.tensor([1.0, 2.0]), rl.tensor([3.0, 4.0])
    fast = rl.compile(lambda x: (x, x.view(2, 1), weight, x + 1, x + 1, x.clone(), weight * 1))
    for _ in range(2):
        same, view, outside, *new = fast(x)
        assert same is x and outside is weight and np.shares_memory(view.numpy(), x.numpy())
        arrays = [tensor.numpy() for tensor in (*new, x, weight)]
        assert not any(np.shares_memory(a, b) for n, a in enumerate(arrays) for b in arrays[:n])


def test_many_slices_of_a_symbolic_axis_do_not_blow_up_its_size():
    def shift(x, cat=rl.cat):
        for _ in range(40):
            x = cat([x[1:], x[:2]])
        return x

    fast = rl.compile(shift, [{0: "n"}])
    for count in (5, 9, 1):
        assert fast(rl.arange(count)).tolist() == shift(np.arange(count), np.concatenate).tolist()
    assert fast.stats.compilations <= 2


@pytest.mark.parametrize(("depth", "columns"), [(16, 96), (21, 24), (1, 16), (160, 48), (7, 80)])
def test_a_shallow_product_with_its_epilogue(depth, columns):
    generator = np.random.default_rng(depth)
    weight, bias = (
        generator.standard_normal((depth, columns), np.float32),
        generator.standard_normal(columns, np.float32),
    )
    tensors = rl.tensor(weight), rl.tensor(bias)
    fast = rl.compile(
        lambda x, rest: (x @ tensors[0] + tensors[1] + rest).relu(), [{0: "batch", 1: "rows"}] * 2
    )
    for shape in [(2, 50), (1, 1), (0, 4), (1, 7), (3, 331)]:
        x, rest = (generator.standard_normal((*shape, size), np.float32) for size in (depth, columns))
        expected = np.maximum(x.astype(float) @ weight + bias + rest, 0)
        np.testing.assert_allclose(fast(rl.from_numpy(x), rl.from_numpy(rest)).numpy(), expected, 0, 1e-4)


def test_what_has_no_kernel_stays_with_the_weights_in_a_stage_that_reads_few_of_them():
    """Beside all the weights the broadcast is small, and beside its own stage's it is not."""
    large, row = rl.randn(300, 300), rl.randn(1, 300)

    def function(x):
        chosen = (x @ large).nonzero().shape[0]
        return x * chosen + row.expand(300, 300).flatten()[7:307].logcumsumexp(0)

    x = rl.randn(2, 300)
    expected = x.numpy() * 600 + np.logaddexp.accumulate(np.roll(row.numpy()[0], -7))
    np.testing.assert_allclose(rl.compile(function)(x).numpy(), expected, 1e-6, 1e-4)


@pytest.mark.parametrize(("depth", "columns"), [(384, 200), (1000, 75), (12, 5501)])
def test_a_row_has_the_same_bits_in_a_product_of_any_height(depth, columns):
    generator = np.random.default_rng(depth)
    weight, x = (generator.standard_normal(shape, np.float32) for shape in [(depth, columns), (151, depth)])
    tensor = rl.tensor(weight)
    fast = rl.compile(lambda x: (x @ tensor).tanh(), [{0: "rows"}])
    whole = fast(rl.from_numpy(x)).numpy()
    np.testing.assert_allclose(whole, np.tanh(x.astype(float) @ weight), 0, 1e-4)
    for rows in (1, 5, 23, 24, 25, 35, 37, 73):
        np.testing.assert_array_equal(fast(rl.from_numpy(x[:rows])).numpy(), whole[:rows])


@pytest.mark.parametrize("length", [3, 7, 13])
def test_the_unused_lanes_of_a_division_do_not_reach_a_sum_or_a_padding(length):
    def function(x, y):
        pad = rl.nn.functional.pad
        return (x / y).sum(), (x[:2] / y[::2][:2]).sum(), pad(pad(x, (0, 1)) / pad(y, (0, 1)), (0, 1))

    x, y = np.arange(length, dtype=np.float32), np.full(length, 2, np.float32)
    expected = (x / y).sum(), 0.5, [*x / y, np.nan, 0]
    for result, wanted in zip(
        rl.compile(function)(rl.from_numpy(x), rl.from_numpy(y)), expected, strict=True
    ):
        np.testing.assert_array_equal(result.numpy(), wanted)


@pytest.mark.parametrize("is_weight", [False, True])
@pytest.mark.parametrize(
    ("inputs", "weights", "scale"),
    [(1, 1, np.inf), (1, 1, np.nan), (1e30, 1e30, 0), (1e-30, 1e20, 1e30), (1e30, 1e-20, 1e-30)],
)
def test_a_scale_applies_to_the_finished_sum(inputs, weights, scale, is_weight):
    generator = np.random.default_rng(0)
    x, w, bias = (generator.uniform(1, 2, shape).astype(np.float32) for shape in [(5, 20), (20, 7), 7])
    x, w, bias = x * np.float32(inputs), w * np.float32(weights), bias * np.float32(inputs * weights % 1e38)
    w[3], w[:, 1] = -w[3] / 4, -w[:, 1]
    matrix, shift = rl.tensor(w), rl.tensor(bias)
    factor = rl.full((7,), scale) if is_weight else scale

    def function(x):
        convolved = rl.nn.functional.conv1d(x.T[None], matrix.T[..., None])[0].T
        return (x @ matrix) * factor, (x @ matrix[:, :] + shift) * factor, convolved * factor

    with np.errstate(all="ignore"):
        sums = (x.astype(np.float64) @ w).astype(np.float32)
        expected = sums * np.float32(scale), (sums + bias) * np.float32(scale), sums * np.float32(scale)
    for number, right in enumerate(expected):
        np.testing.assert_allclose(run(lambda x, number=number: function(x)[number], x), right, 1e-5)


def test_batch_norm_after_a_convolution_takes_any_statistics():
    convolution, norm = rl.nn.Conv2d(16, 3, 1, bias=False), rl.nn.BatchNorm2d(3, eps=1e-45).eval()
    fast, x = rl.compile(rl.nn.Sequential(convolution, norm)), np.full((1, 16, 2, 2), 1e-30, np.float32)
    with rl.no_grad():
        convolution.weight.fill_(1e25)
        np.testing.assert_allclose(fast(rl.from_numpy(x)).numpy(), 16e-5, 1e-5)
        norm.running_var.copy_(rl.tensor([1e-36, 4, 1e30]))
        expected = 16e-5 / np.sqrt([1e-36, 4, 1e30])
        np.testing.assert_allclose(fast(rl.from_numpy(x)).numpy()[0, :, 0, 0], expected, 1e-5)


def test_a_scaled_count_compares_equal():
    ones = rl.ones(300, 4)
    assert run(
        lambda x: (x @ ones) * (1 / 300) == np.float32(300) * np.float32(1 / 300), np.ones((2, 300), "f")
    ).all()


def test_nonzero_of_a_mask_that_is_computed_from_positions():
    def places(counts, like):
        return primitives.nonzero(rl.arange(like.shape[0]) < counts[:, None], count=6)

    fast, counts = rl.compile(places, [["rows"], ["columns"]], strict=True), np.array([3, 2, 1])
    expected = np.argwhere(np.arange(4) < counts[:, None])
    np.testing.assert_array_equal(fast(rl.tensor(counts), rl.ones(4)).numpy(), expected)
