"""Comparing, choosing, logic, and questions about tensors."""

import numpy as np

from tests.operations.records import (
    ALL,
    BOOL,
    COMPLEX,
    FLOATS,
    INTEGERS,
    NUMBERS,
    Record,
    bad,
    call,
    dtype,
    mask,
    positive,
    values,
    x,
)

LEFT = values([-np.inf, -1, 0, 1, np.inf, np.nan, 2, np.nan])
RIGHT = values([-np.inf, 1, -0.0, 0, 1, 1, np.nan, np.nan])


def comparison(name, reference, *aliases):
    calls = call(x(2, 3), x(3)), call(x(3), 0.5), call(LEFT, RIGHT)
    return Record(name, reference, *calls, dtypes=ALL, aliases=[f"Tensor.__{name}__", *aliases])


def bitwise(name, reference, operator, dtypes=INTEGERS + BOOL):
    return Record(
        f"bitwise_{name}",
        reference,
        call(x(2, 3, low=-9, high=9), positive(3)),
        call(5, positive(3)),
        bad(RuntimeError, x(2, dtype="float32"), x(2)),
        dtypes=dtypes,
        aliases=[f"Tensor.__{operator}__"],
    )


RECORDS = [
    comparison("eq", np.equal),
    comparison("ne", np.not_equal, "not_equal"),
    comparison("lt", np.less, "less"),
    comparison("le", np.less_equal, "less_equal"),
    comparison("gt", np.greater, "greater"),
    comparison("ge", np.greater_equal, "greater_equal"),
    *(
        Record(name, getattr(np, name), call(LEFT), call(x(2, 3)), dtypes=dtypes)
        for name, dtypes in [
            ("isnan", ALL + COMPLEX),
            ("isinf", ALL + COMPLEX),
            ("isfinite", ALL + COMPLEX),
            ("isposinf", ALL),
            ("isneginf", ALL),
        ]
    ),
    *(
        Record(name, getattr(np, name), call(x(2, 3), x(3)), call(LEFT, RIGHT), dtypes=ALL)
        for name in ("maximum", "minimum", "fmax", "fmin")
    ),
    Record(
        "clamp",
        lambda a, min=None, max=None: np.clip(a, min, max),
        call(x(3, 4), x(4, high=0), x(3, 1, low=0)),
        call(x(5), 0, 1),
        call(x(5), max=0.5),
        call(x(5), 1, 0),
        call(x(5), x(5), x(5)),
        call(LEFT, 0, 1),
        bad(RuntimeError, x(2)),
        dtypes=NUMBERS,
        aliases=["clip"],
    ),
    Record("clamp_min", np.maximum, call(x(2, 3), x(3)), call(x(3), 0), dtypes=NUMBERS),
    Record("clamp_max", np.minimum, call(x(2, 3), x(3)), call(x(3), 0), dtypes=NUMBERS),
    Record(
        "where",
        np.where,
        call(mask(2, 3), x(3), x(2, 1)),
        call(mask(3), x(3), 0.5),
        call(mask(3), 1, 0),
        call(x(2, 3, low=0, high=1, dtype="int64")),
        bad(RuntimeError, x(2), x(2), x(2)),
        dtypes=ALL,
        host=True,
    ),
    Record(
        "Tensor.where", lambda a, condition, b: np.where(condition, a, b), call(x(2, 3), mask(3), x(2, 1))
    ),
    Record(
        "masked_fill",
        lambda a, chosen, value: np.where(chosen, value, a),
        call(x(2, 3), mask(3), 1),
        call(x(2, 3), mask(2, 1), x()),
        call(x(3), mask(3), -np.inf).only(*FLOATS),
        bad(RuntimeError, x(2), mask(2), x(2)),
        dtypes=ALL,
    ),
    Record(
        "isclose",
        np.isclose,
        call(x(2, 3), x(3), atol=1),
        call(LEFT, RIGHT, equal_nan=True),
        call(values([9, 10, 12]), values([10, 9, 10]), 0.105, 0),
        bad(RuntimeError, x(2), x(2, dtype="float64")),
        dtypes=ALL + COMPLEX,
    ),
    Record("allclose", np.allclose, call(x(3), x(3), atol=5), call(x(3), x(3)), traces=False),
    Record(
        "equal",
        np.array_equal,
        call(values([1, 2]), values([1, 2], "int64")),
        call(values([1, 1]), values([1])),
        call(LEFT, LEFT),
        traces=False,
    ),
    Record(
        "Tensor.__contains__",
        lambda a, b: b in a,
        call(values([[1, 2]]), 2),
        call(values([1]), 2),
        traces=False,
    ),
    bitwise("and", np.bitwise_and, "and"),
    bitwise("or", np.bitwise_or, "or"),
    bitwise("xor", np.bitwise_xor, "xor"),
    bitwise("left_shift", np.left_shift, "lshift", INTEGERS),
    bitwise("right_shift", np.right_shift, "rshift", INTEGERS),
    Record("bitwise_not", np.invert, call(x(2, 3)), dtypes=INTEGERS + BOOL, aliases=["Tensor.__invert__"]),
    Record("logical_not", np.logical_not, call(x(2, 3)), call(LEFT), dtypes=ALL),
    *(
        Record(name, getattr(np, name), call(x(2, 3), mask(3)), call(LEFT, RIGHT), dtypes=ALL)
        for name in ("logical_and", "logical_or", "logical_xor")
    ),
    Record("is_tensor", lambda a: isinstance(a, np.ndarray), call(x(2)), call(1.0), traces=False),
    Record(
        "is_floating_point", lambda a: a.dtype.kind == "f", call(x(2)), dtypes=ALL + COMPLEX, traces=False
    ),
    Record("is_complex", np.iscomplexobj, call(x(2)), dtypes=FLOATS + COMPLEX, traces=False),
    Record("numel", np.size, call(x(2, 3)), call(x()), call(x(0, 2)), traces=False),
    Record(
        "can_cast",
        lambda source, target: source.kind != "f",
        call(dtype(), dtype("int8")),
        dtypes=("float32", "int64", "uint8", "bool"),
        traces=False,
    ),
]
