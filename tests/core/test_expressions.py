"""The algebra of sizes and indices, against Python's integers."""

import itertools
import operator
import random

import pytest

from rushlight.core import expressions, sizes
from rushlight.core.errors import ShapeError
from rushlight.core.expressions import Symbol, evaluate, is_nonnegative
from rushlight.core.guards import SizeEnvironment

N, M = Symbol("n"), Symbol("m")
ROW, LANE = Symbol("row", N.expression), Symbol("lane", 8)
BINDINGS = [
    {N: n, M: m, ROW: row, LANE: lane}
    for n, m, lane in itertools.product([1, 2, 9], [0, 1, 12], [0, 3, 7])
    for row in {0, n - 1}
]


def random_pair(generator, depth):
    """An expression, and the same computation on plain integers."""
    if depth == 0:
        leaf = generator.choice([N, M, ROW, LANE, -3, 1, 4, 8, 32])
        return (leaf, lambda _: leaf) if isinstance(leaf, int) else (leaf.expression, lambda at: at[leaf])
    left, left_value = random_pair(generator, depth - 1)
    if generator.random() < 0.35:
        n = N.expression
        right = generator.choice([2, 3, 8, 32, n, 4 * n, n + 1, n * (M.expression + 1)])
        function = generator.choice([operator.floordiv, operator.mod])
        return function(left, right), lambda at: function(left_value(at), evaluate(right, at))
    right, right_value = random_pair(generator, generator.randrange(depth))
    symbolic, plain = generator.choice(
        [
            (operator.add,) * 2,
            (operator.sub,) * 2,
            (operator.mul,) * 2,
            (expressions.minimum, min),
            (expressions.maximum, max),
        ]
    )
    return symbolic(left, right), lambda at: plain(left_value(at), right_value(at))


@pytest.mark.parametrize("seed", range(4))
def test_simplifying_keeps_values_and_proofs_are_sound(seed):
    generator = random.Random(seed)
    for _ in range(150):
        expression, plain = random_pair(generator, 4)
        values = [plain(at) for at in BINDINGS]
        assert [evaluate(expression, at) for at in BINDINGS] == values, expression
        assert min(values) >= 0 or not is_nonnegative(expression), expression


def test_splitting_an_index_and_joining_it_cancels():
    flat, n = M.expression, N.expression
    assert (flat // n) * n + flat % n == flat
    assert (flat * n + ROW.expression) // n == flat
    assert (flat * 8 + LANE.expression) // 32 == flat // 4


def symbolic(**hints):
    environment = SizeEnvironment()
    return environment, *(
        sizes.wrap(environment.new_symbol(*hint).expression, environment) for hint in hints.items()
    )


def test_broadcasting_sizes_that_are_both_one_guards_only_their_equality():
    environment, a, b = symbolic(a=1, b=1)
    (size,) = sizes.broadcast_shapes((a,), (b,))
    assert [str(guard) for guard in environment.guards] == ["b == a"]
    assert sizes.provably_equal(size, b)


def test_broadcasting_a_size_of_one_fixes_only_that_size():
    environment, a, b = symbolic(a=1, b=5)
    sizes.broadcast_shapes((a,), (b,))
    assert [str(guard) for guard in environment.guards] == ["a == 1"]


def test_sizes_that_do_not_broadcast_are_named_with_their_values():
    _, a, b = symbolic(a=3, b=5)
    with pytest.raises(ShapeError, match=r"a=3 and b=5"):
        sizes.broadcast_shapes((a,), (b,))


def test_what_can_be_proved_adds_no_guard():
    environment, a = symbolic(a=4)
    assert a >= 0 and a + 1 > 0 and a != -1 and sizes.minimum(a, 512) <= a and (a * 6) // 3 == 2 * a
    assert 0 <= a % 8 < 8
    assert environment.guards == []


def test_equalities_that_lead_back_to_each_other_still_resolve():
    """The second equality turns the first one's replacement into the very size that it replaces."""
    environment = SizeEnvironment()
    m = environment.new_symbol("m", 9).expression
    joined = expressions.maximum(m - 7, 0) + expressions.minimum(m, 7)
    short, joined_short = (expressions.maximum(expressions.maximum(x - 1, 0) - 1, 0) for x in (m, joined))
    assert environment.is_zero(joined_short - short) and environment.is_zero(joined - m)
    assert environment.resolve(joined_short) == environment.resolve(short) == short
