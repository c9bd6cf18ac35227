"""Compiled code against the reference device, on random ONNX graphs. `make fuzz` runs many more."""

import pytest
from graph_checks import check_graph

from tests.census import FEATURES, count_features


@pytest.mark.parametrize("seed", range(0, 64, 2))
def test_compiled_code_agrees_with_the_reference_device(seed):
    check_graph(seed)


def test_subgraphs_agree_and_are_compiled_as_regions():
    seeds = range(1, 32, 2)
    counts = count_features(check_graph, seeds)
    assert counts.keys() >= FEATURES and counts["fallback"] <= len(seeds) / 4, counts
