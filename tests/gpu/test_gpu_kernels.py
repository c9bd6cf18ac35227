"""Each kind of GPU kernel against the reference device, at the sizes where its schedule changes."""

import functools
import os

import numpy as np
import pytest
from graph_checks import check_graph

import rushlight as rl
from rushlight.kernels.gpu import launching
from tests.census import count_features
from tests.compiler import partial_writes
from tests.compiler.program_checks import check_program, check_seed, plain
from tests.compiler.random_programs import RandomProgram, with_gradients
from tests.gpu.beside_reference import GENERATOR, assert_agree, check, normal, on

F = rl.nn.functional
pytestmark = pytest.mark.usefixtures("cupy")

# Set these to run many more.
FIRST_SEED = int(os.environ.get("FUZZ_FIRST_SEED", "0")) + 400_000
SEEDS = int(os.environ.get("FUZZ_SEEDS", "16"))
BOTH_AXES = [{0: "rows", 1: "columns"}]


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + SEEDS))
def test_random_programs(seed):
    """Every third has its backward pass too."""
    program = RandomProgram(seed, devices=("cuda", "reference"))
    check_program(program, seed, plain if seed % 3 else with_gradients)


@pytest.mark.parametrize(
    ("check_case", "seeds"),
    [
        (functools.partial(check_seed, device="cuda"), range(FIRST_SEED + 1, FIRST_SEED + SEEDS, 4)),
        (
            functools.partial(check_graph, provider="CUDAExecutionProvider"),
            range(FIRST_SEED + 1, FIRST_SEED + SEEDS // 2, 2),
        ),
    ],
    ids=["programs", "graphs"],
)
@pytest.mark.sweep
def test_random_branches_and_loops(check_case, seeds):
    assert count_features(check_case, seeds).keys() >= {"branch", "loop"}


def test_division_by_a_reciprocal_is_exact():
    for size in [*range(1, 70), *(2**power + step for power in (16, 31, 32, 62) for step in (-1, 0, 1))]:
        multiplier, top = launching.reciprocal(size) % 2**64, (2**63 - 1) // size * size
        assert -(2**63) <= launching.reciprocal(size) < 2**63
        for x in (0, size - 1, size, top - 1, top, 2**63 - 1):
            assert 2 * x * multiplier >> 64 + launching.bits(size) == x // size


def test_tails_of_a_flat_tensor():
    calls = ([normal(count)] for count in (5, 0, 1, 2, 3, 4, 1023, 1024, 1025))
    check(lambda x: (x * 2, x > 0, x[1:].double()), *calls, dynamic=[{0: "count"}])


def test_transposed_tiles():
    calls = ([normal(*shape)] for shape in [(33, 65), (32, 32), (1, 70), (5, 0), (3, 2)])
    check(lambda x: ((x.T * 2).contiguous(), x.double().T.contiguous()), *calls, dynamic=BOTH_AXES)


@pytest.mark.parametrize("axis", [0, 1])
def test_rows_of_any_length(axis):
    """From a thread for each row, through a warp, to a block."""
    shapes = [(9, 2), (3, 1), (11, 13), (9, 33), (3, 300), (2, 1500), (0, 4), (4, 0)]
    calls = ([normal(*shape[:: 2 * axis - 1])] for shape in shapes)
    check(lambda x: (x.softmax(axis), x.sum(axis)), *calls, dynamic=BOTH_AXES)


@pytest.mark.parametrize("shape", [(5, 6), (9, 384), (2, 1030), (300, 8), (70, 7), (600, 2)])
def test_rows_of_fixed_length(shape):
    check(lambda x: (F.layer_norm(x, shape[1:]), x - x.amax(0)), [normal(*shape)])


def test_long_reductions_with_few_results_take_two_steps():
    for function, shape in [
        (lambda x: x.sum(), (140_001,)),
        (lambda x: x.amax(0), (32_768, 4)),
        (lambda x: x.mean((0, 2, 3)), (8, 4, 64, 64)),
    ]:
        assert check(function, [normal(*shape) + 1]).explain().count("rows_") == 2
    calls = ([normal(count) + 1] for count in (3000, 0, 1, 1025))
    check(lambda x: (x.sum(), (x > 0).all(), x.half().sum()), *calls, dynamic=[{0: "count"}], tolerance=1e-3)


@pytest.mark.parametrize("axis", [0, 1])
def test_scans(axis):
    def scans(x):
        return x.cumsum(axis), (x > 0).cumsum(axis), x.cumprod(axis), x.cummax(axis)[0]

    calls = (
        [normal(*shape[:: 2 * axis - 1])] for shape in [(3, 5), (2, 700), (9, 40), (1, 1), (0, 3), (3, 0)]
    )
    check(scans, *calls, dynamic=BOTH_AXES)


def test_scatters_make_their_updates_in_order():
    def scatters(x, updates, index):
        replaced = x.clone()
        replaced[index] = updates
        return x.index_add(0, index, updates), replaced, x.index_put((index, index % 8), updates[:, 0], True)

    calls = ([normal(7, 8), normal(count, 8), GENERATOR.integers(7, size=count)] for count in (50, 1, 0))
    check(scatters, *calls, dynamic=[None, {0: "count"}, {0: "count"}], tolerance=0)


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(rl.float16, 2e-3), (rl.bfloat16, 2e-2), (rl.float64, 1e-14)], ids=str
)
def test_other_floats(dtype, tolerance):
    def function(x, weight):
        image = F.conv2d(x.reshape(1, 4, 3, 4), weight.reshape(4, 2, 2, 2), padding=1, groups=2)
        depthwise = F.conv2d(image, weight.reshape(4, 1, 2, 4), groups=4)
        return F.gelu(x @ weight).softmax(-1), depthwise, x.sin() + x.atan2(x + 1), x % 0.3, x.sum(0)

    check(function, [rl.tensor(normal(*shape)).to(dtype) for shape in [(6, 8), (8, 4)]], tolerance=tolerance)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.int64])
def test_integers(dtype):
    def function(x):
        return x @ x.T, x // (x | 1), x.amax(1), x.sum(1), (x > 3).any(1), x.T.contiguous(), x.float().long()

    check(function, [GENERATOR.integers(np.iinfo(dtype).max, size=(5, 132), dtype=dtype)], tolerance=0)


def test_what_feeds_a_floor_is_correctly_rounded():
    x = np.float32([1, 10, 100, 1000])
    check(lambda x: ((x.log() / 2.302585).floor(), (x ** x.log10().round()).trunc()), [x], tolerance=0)


def test_products_of_any_size():
    calls = (
        [normal(batch, rows, depth), normal(batch, columns, depth)]
        for batch, rows, depth, columns in [
            (2, 3, 4, 5),
            (1, 1, 1, 1),
            (2, 3, 0, 2),
            (0, 2, 2, 2),
            (3, 0, 2, 1),
        ]
    )
    names = [{0: "batch", 1: "rows", 2: "depth"}, {0: "batch", 1: "columns", 2: "depth"}]
    check(lambda x, y: (x @ y.mT, (y @ x.mT).transpose(0, 1) + 1, x.mT @ x), *calls, dynamic=names)


@pytest.mark.parametrize("batch", [1, 2])
def test_a_product_whose_batch_is_stored_inside_its_rows(batch):
    def function(x, y):
        mixed = (x @ y).transpose(1, 2).flatten(2)
        return mixed @ mixed.mT, (x @ (y + 1)).permute(2, 0, 1, 3), (x @ y[0, 0]).transpose(0, 2) + 1

    calls = ([normal(batch, 3, rows, 2), normal(batch, 3, 2, 4)] for rows in (5, 1, 0))
    check(function, *calls, dynamic=[{2: "rows"}, None])


@pytest.mark.parametrize("case", partial_writes.CASES)
def test_partial_writes(case):
    start, fast = partial_writes.integers(*partial_writes.SHAPE), rl.compile(case)
    (cache,), (expected,) = on("cuda", start), on("reference", start)
    for given, same in zip(partial_writes.calls("cuda"), partial_writes.calls("reference")):
        result, wanted = fast(cache, *given), case(expected, *same)
        assert_agree(cache, expected)
        if wanted is not None:
            assert_agree(result, wanted)


def test_a_product_is_updated_in_place():
    def function(x, y):
        first, second = x @ y, y @ x
        first[1, 2:] = 0
        second[:, 3] += x[0]
        return first, second.sum(0)

    check(function, *[[normal(9, 9), normal(9, 9)] for _ in range(3)])
