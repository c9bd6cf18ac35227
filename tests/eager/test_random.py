"""Generators, the distributions of their draws, and the initialisers."""

import copy
import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rushlight as rl
from rushlight.functions.randomness.threefry import threefry
from rushlight.nn import init

COUNT = 20_000


@pytest.fixture(autouse=True)
def seeded():
    rl.manual_seed(0)


@pytest.mark.parametrize("make", [np.array, lambda words, _: rl.tensor(words, dtype=rl.uint32)])
def test_the_known_answers_published_with_random123(make):
    key = [0, 0xFFFFFFFF, 0x13198A2E], [0, 0xFFFFFFFF, 0x03707344]
    counter = [0, 0xFFFFFFFF, 0x243F6A88], [0, 0xFFFFFFFF, 0x85A308D3]
    words = threefry(*([make(half, np.uint32) for half in pair] for pair in (key, counter)))
    expected = [[0x6B200159, 0x1CB996FC, 0xC4923A9C], [0x99BA4EFE, 0xBB002BE7, 0x483DF7A0]]
    assert [word.tolist() for word in words] == expected


def test_a_seed_gives_the_cipher_of_its_counters():
    assert rl.rand(()).item() == (0x6B200159 >> 8) / 2**24
    generator = rl.Generator().set_state(rl.full((16,), 255, dtype=rl.uint8))
    drawn = rl.empty(2, dtype=rl.int64).random_(-(2**63), None, generator=generator)
    assert drawn[0].item() == 0x1CB996FC_BB002BE7
    assert drawn[1] == rl.empty_like(drawn).random_(-(2**63), None, generator=generator.manual_seed(-1))[0]


def test_the_stream_does_not_depend_on_how_it_is_cut():
    pieces = rl.cat([rl.rand(count) for count in (1, 0, 8000, 300, 40_000, 150_000, 5)])
    rl.manual_seed(0)
    np.testing.assert_array_equal(pieces, rl.rand(len(pieces)))
    rl.manual_seed(0)
    np.testing.assert_array_equal(pieces, rl.rand(len(pieces), device="reference"))


def test_compiled_code_draws_the_same_numbers_and_advances_the_same_state():
    own = rl.Generator()

    def draws(x):
        exact = [rl.rand_like(x), rl.randint(-5, 10**12, x.shape, generator=own), x.bernoulli(0.3)]
        ranges = [rl.empty_like(x, dtype=dtype).uniform_(-0.3, 1.7) for dtype in (rl.float, rl.double)]
        return rl.randn_like(x), *exact, *ranges

    compiled = rl.compile(draws, {"x": {0: "rows"}}, strict=True)
    runs = []
    for function in (draws, compiled):
        rl.manual_seed(3)
        own.manual_seed(4)
        results = [function(rl.zeros(rows, 7)) for rows in (1, 50, 0, 50)]
        runs.append([*results, (rl.randn(1), rl.get_rng_state(), own.get_state())])
    for (normal, *exact), (compiled_normal, *compiled_exact) in zip(*runs):
        np.testing.assert_allclose(compiled_normal, normal, atol=1e-5)
        assert [each.tolist() for each in compiled_exact] == [each.tolist() for each in exact]
    assert compiled.stats.compilations == 1


def test_state_is_saved_copied_and_kept_apart():
    generator = rl.Generator().manual_seed(2**64 - 1)
    rl.rand(3, generator=generator)
    twins = copy.copy(generator), pickle.loads(pickle.dumps(generator)), generator.clone_state()
    state, expected = rl.get_rng_state(), rl.rand(4, generator=generator).tolist()
    assert all(rl.rand(4, generator=twin).tolist() == expected for twin in twins)
    assert generator.initial_seed() == 2**64 - 1
    first = rl.rand(4).tolist()
    assert rl.seed() == rl.initial_seed() != 0
    rl.set_rng_state(state)
    assert rl.rand(4).tolist() == first != expected
    with pytest.raises(RuntimeError, match="16 bytes"):
        rl.set_rng_state(state[1:])
    with pytest.raises(ValueError, match="64 bits"):
        rl.manual_seed(2**64)


def test_threads_never_draw_the_same_numbers():
    with ThreadPoolExecutor(4) as pool:
        drawn = list(pool.map(lambda _: rl.randint(2**62, ()).item(), range(2000)))
    assert len(set(drawn)) == 2000


def upper_tail(x):
    return np.vectorize(math.erfc)(np.divide(x, math.sqrt(2))) / 2


def assert_distributed(samples, cumulative):
    """Kolmogorov's test, at a level that a right generator misses for one seed in a thousand."""
    ordered = np.sort(samples.double().numpy(), axis=None)
    gaps = cumulative(ordered) - (np.arange(ordered.size) + 0.5) / ordered.size
    assert np.abs(gaps).max() < 1.95 / math.sqrt(ordered.size)


@pytest.mark.parametrize(
    ("draw", "cumulative"),
    [
        (lambda x: rl.rand_like(x, dtype=rl.double), lambda x: x),
        (lambda x: x.half().uniform_(-1, 3), lambda x: (x + 1) / 4),
        (rl.randn_like, lambda x: upper_tail(-x)),
        (lambda x: rl.normal(x + 2, 3.0), lambda x: upper_tail((2 - x) / 3)),
        (lambda x: rl.from_numpy(rl.randn_like(x.cfloat()).numpy().imag), lambda x: upper_tail(-x * 2**0.5)),
        (lambda x: x.exponential_(4), lambda x: 1 - np.exp(-4 * x)),
        (lambda x: rl.randint(-(2**62), 2**63, x.shape), lambda x: (x / 2**62 + 1) / 3),
        (lambda x: init.xavier_uniform_(x, 2), lambda x: x / (4 * math.sqrt(6 / 350)) + 0.5),
        (init.xavier_normal_, lambda x: upper_tail(-x / math.sqrt(2 / 350))),
        (lambda x: init.kaiming_uniform_(x, math.sqrt(5)), lambda x: x * math.sqrt(250) / 2 + 0.5),
        (lambda x: init.kaiming_normal_(x, 0, "fan_out", "tanh"), lambda x: upper_tail(-x * 6)),
    ],
)
def test_distributions(draw, cumulative):
    assert_distributed(draw(rl.zeros(100, 250)), cumulative)


@pytest.mark.filterwarnings("ignore:the mean of trunc_normal_")
@pytest.mark.parametrize(
    ("low", "high"), [(-2, 2), (-0.1, 0.3), (0, math.inf), (-1.5, -1), (12, 12.01), (20, 30), (-9, 9)]
)
def test_truncated_normals_far_into_the_tails(low, high):
    samples = (init.trunc_normal_(rl.empty(COUNT), 1, 2, 1 + 2 * low, 1 + 2 * high) - 1) / 2
    mass = upper_tail(low) - upper_tail(high)
    assert_distributed(samples, lambda x: (upper_tail(low) - upper_tail(x)) / mass)


def shares(indices, count):
    return np.bincount(indices.long().numpy().ravel(), minlength=count) / indices.numel()


def test_discrete_distributions():
    weights = rl.tensor([0.0, 1, 2, 0, 5, 0])
    for drawn in (weights.multinomial(COUNT, True), weights.expand(COUNT, -1).multinomial(1)):
        np.testing.assert_allclose(shares(drawn, 6), weights / 8, rtol=0.06)
    pairs = rl.tensor([1.0, 1, 2]).expand(COUNT, -1).multinomial(2)
    assert (pairs[:, 0] != pairs[:, 1]).all()
    np.testing.assert_allclose(shares(pairs[:, 1], 3), 1 / 3, rtol=0.05)
    np.testing.assert_allclose(shares(rl.randint(3, (COUNT,)), 3), 1 / 3, rtol=0.05)
    for p in (0, 0.2, 1):
        for drawn in (rl.empty(COUNT).bernoulli_(p), rl.full((COUNT,), float(p)).bernoulli()):
            np.testing.assert_allclose(shares(drawn, 2), [1 - p, p], rtol=0.05)
    assert len({tuple(rl.randperm(3).tolist()) for _ in range(60)}) == 6


@pytest.mark.parametrize("dtype", [rl.bfloat16, rl.float16])
def test_rounding_never_reaches_the_upper_bound(dtype):
    assert rl.rand(COUNT, dtype=dtype).max() < 1
    assert rl.empty(COUNT, dtype=dtype).uniform_(1, 2).max() < 2


def test_truncated_normals_in_low_precision_stay_clear_of_the_bounds():
    samples = init.trunc_normal_(rl.empty(5000, dtype=rl.bfloat16), std=0.02, a=-2, b=2).float()
    assert samples.abs().max() < 0.15 and 0.019 < samples.std() < 0.021


@pytest.mark.parametrize("compiled", [False, True])
def test_a_fill_writes_through_a_view(compiled):
    def fill():
        base = rl.zeros(4, 5)
        base.t().uniform_(1, 2)
        return base

    base = (rl.compile(fill) if compiled else fill)()
    assert ((base >= 1) & (base < 2)).all()


@pytest.mark.parametrize("name", [name for name in init.__all__ if name.endswith("_")])
def test_initialisers_fill_views_of_parameters_and_record_nothing(name):
    weight = rl.nn.Parameter(rl.full((4, 6, 3), rl.nan))
    view = weight[:, ::2].transpose(0, 1)
    view = view[..., 0] if name in ("eye_", "sparse_") else view
    extra = (0.5,) if name in ("constant_", "sparse_") else ()
    assert getattr(init, name)(view, *extra) is view
    assert (~weight.isnan()).sum() == view.numel() and not view.isnan().any()
    assert weight.is_leaf and weight.requires_grad
    empty = rl.empty(0, *view.shape[1:])
    assert getattr(init, name)(empty, *extra) is empty
