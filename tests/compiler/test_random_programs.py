"""Compiled code against the reference device, on random graphs, shapes and strides."""

import os

import numpy as np
import pytest
from processors import imitate
from random_programs import RandomProgram, with_gradients, with_writes

import rushlight as rl
from rushlight.core.errors import ShapeError
from rushlight.kernels.target import runnable_targets

# `make fuzz` sets these to run many more.
FIRST_SEED = int(os.environ.get("FUZZ_FIRST_SEED", "0"))
SEEDS = int(os.environ.get("FUZZ_SEEDS", "30"))
SIZES = [0, 1, 1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 33, 50]


def check(seed, transform=lambda program: program):
    program, generator = RandomProgram(seed), np.random.default_rng(seed)
    function = transform(program)
    fast = rl.compile(function, program.dynamic_shapes(), strict=True)
    for _ in range(5):
        sizes = {name: int(generator.choice(SIZES)) for name in "mn"}
        arrays = program.arrays(sizes, generator)
        try:
            expected = function(*(rl.tensor(array, device="reference") for array in arrays))
        except ShapeError:  # A window does not fit in an axis of size 0.
            with pytest.raises(ShapeError):
                fast(*map(rl.from_numpy, arrays))
            continue
        for result, wanted in zip(fast(*map(rl.from_numpy, arrays)), expected, strict=True):
            scale = np.abs(wanted.numpy()).max(initial=1)
            message = "\n".join([f"at {sizes}", *program.log])
            np.testing.assert_allclose(
                result.numpy(), wanted.numpy(), 0, 1e-4 * scale, err_msg=message, strict=True
            )


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + SEEDS))
def test_on_the_host(seed):
    check(seed)


@pytest.mark.parametrize("seed", range(FIRST_SEED + 300_000, FIRST_SEED + 300_000 + SEEDS // 2))
def test_backward_passes(seed):
    check(seed, with_gradients)


@pytest.mark.parametrize("seed", range(FIRST_SEED + 500_000, FIRST_SEED + 500_000 + SEEDS))
def test_writes_to_an_input(seed):
    check(seed, with_writes)


@pytest.mark.skipif("x86-64-v3" not in runnable_targets(), reason="this processor has no AVX2")
@pytest.mark.parametrize("seed", range(FIRST_SEED + 100_000, FIRST_SEED + 100_000 + SEEDS))
def test_forced_to_avx2(seed, monkeypatch):
    monkeypatch.setenv("RUSHLIGHT_TARGET", "avx2")
    check(seed)


@pytest.mark.parametrize("name", ["x86-64-v4", "aarch64"])
@pytest.mark.parametrize("seed", range(FIRST_SEED + 200_000, FIRST_SEED + 200_000 + SEEDS // 3))
def test_with_the_vector_width_and_tiles_of_another_processor(seed, name, monkeypatch):
    imitate(name, monkeypatch)
    check(seed)
