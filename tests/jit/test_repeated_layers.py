"""A repeated layer is traced once and lowered once, and each repeat still reads its own operands."""

import numpy as np
import pytest

import rushlight as rl
from rushlight.compiler.cpu.backend import CpuBackend
from rushlight.tensors.autograd.compositions import composition


@pytest.fixture
def traced():
    """A composition, and the shapes at which its Python has run."""
    shapes = []

    @composition
    def blend(x, y):
        shapes.append(tuple(x.shape))
        return x * 3 - y * y

    return blend, shapes


def test_a_function_is_traced_once_for_each_kind_of_operands(traced):
    blend, shapes = traced

    def network(blend, a, b, c):
        first = blend(a, b)
        return first, blend(b, first), blend(first, a), blend(a, a), blend(b, b), blend(c, c)

    arrays = [np.arange(4.0), np.arange(4.0) - 2, np.arange(3.0)]
    results = rl.compile(lambda *inputs: network(blend, *inputs))(*map(rl.tensor, arrays))
    expected = network(lambda x, y: x * 3 - y * y, *arrays)
    assert [x.tolist() for x in results] == [x.tolist() for x in expected]
    assert shapes == [(4,), (4,), (3,)]


def test_an_operand_that_the_function_also_computes_is_kept_apart():
    @composition
    def excess(x, y, z):
        return z * 2 - x * y

    x, y = rl.tensor([2.0, 3.0]), rl.tensor([5.0, 7.0])
    results = rl.compile(lambda x, y: (excess(x, y, x * y), excess(x, y, x + y)))(x, y)
    assert [each.tolist() for each in results] == [[10, 21], [4, -1]]


def test_layers_of_one_structure_are_lowered_once(monkeypatch, tmp_path):
    monkeypatch.setenv("RUSHLIGHT_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("RUSHLIGHT_VERIFY", "0")
    kinds, lower = [], CpuBackend.lower
    monkeypatch.setattr(CpuBackend, "lower", lambda *given: kinds.append(given[1].kind) or lower(*given))

    def network(x, *weights):
        for weight, scale in zip(weights, [2, 2, 3, 2]):
            x = x @ weight * scale
        return x

    arrays = [np.arange(9.0).reshape(3, 3) - number for number in range(5)]
    assert rl.compile(network)(*map(rl.tensor, arrays)).tolist() == network(*arrays).tolist()
    assert kinds.count("product") == 2
