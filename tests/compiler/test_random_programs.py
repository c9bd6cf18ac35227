"""Compiled code against the reference device, on random graphs, shapes and strides."""

import os

import pytest
from processors import imitate

from rushlight.kernels.target import runnable_targets
from tests.census import count_features
from tests.compiler.program_checks import check_program, check_seed, plain
from tests.compiler.random_programs import RandomProgram, with_gradients, with_writes

# `make fuzz` sets these to run many more.
FIRST_SEED = int(os.environ.get("FUZZ_FIRST_SEED", "0"))
SEEDS = int(os.environ.get("FUZZ_SEEDS", "30"))


def check(seed, transform=plain):
    check_program(RandomProgram(seed), seed, transform, size_count=5)


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + SEEDS))
def test_on_the_host(seed):
    check(seed)


@pytest.mark.parametrize("seed", range(FIRST_SEED + 300_000, FIRST_SEED + 300_000 + SEEDS // 2))
@pytest.mark.sweep
def test_backward_passes(seed):
    check(seed, with_gradients)


@pytest.mark.parametrize("seed", range(FIRST_SEED + 500_000, FIRST_SEED + 500_000 + SEEDS))
def test_writes_to_an_input(seed):
    check(seed, with_writes)


@pytest.mark.sweep
def test_branches_and_loops_agree_and_are_compiled_as_regions():
    """`make fuzz-programs` runs many more."""
    seeds = [seed for seed in range(16) if seed % 4]
    counts = count_features(check_seed, seeds)
    assert counts["branch"] + counts["loop"] >= len(seeds) and counts["fallback"] <= len(seeds) / 3, counts


@pytest.mark.skipif("x86-64-v3" not in runnable_targets(), reason="this processor has no AVX2")
@pytest.mark.parametrize("seed", range(FIRST_SEED + 100_000, FIRST_SEED + 100_000 + SEEDS))
@pytest.mark.sweep
def test_forced_to_avx2(seed, monkeypatch):
    monkeypatch.setenv("RUSHLIGHT_TARGET", "avx2")
    check(seed)


@pytest.mark.parametrize("name", ["x86-64-v4", "aarch64"])
@pytest.mark.parametrize("seed", range(FIRST_SEED + 200_000, FIRST_SEED + 200_000 + SEEDS // 3))
@pytest.mark.sweep
def test_with_the_vector_width_and_tiles_of_another_processor(seed, name, monkeypatch):
    imitate(name, monkeypatch)
    check(seed)
