"""Matrix products, and the other sums of products."""

import numpy as np

from tests.operations.records import FLOATS, NUMBERS, Record, bad, call, values, x


def accumulate(a, left, right, beta=1, alpha=1):
    return alpha * (left @ right) + (beta * a if beta else 0)


RECORDS = [
    Record("mm", np.matmul, call(x(2, 3), x(3, 4)), bad(RuntimeError, x(2, 3), x(2, 3)), dtypes=NUMBERS),
    Record("bmm", np.matmul, call(x(2, 2, 3), x(2, 3, 4)), bad(RuntimeError, x(2, 3), x(3, 4))),
    Record(
        "matmul",
        np.matmul,
        call(x(2, 1, 2, 3), x(3, 3, 2)),
        call(x(3), x(3)),
        call(x(2, 0), x(0, 3)),
        bad(RuntimeError, x(), x(3)),
        dtypes=NUMBERS,
        aliases=["Tensor.__matmul__"],
    ),
    Record("mv", np.matmul, call(x(2, 3), x(3)), bad(RuntimeError, x(3), x(3)), dtypes=NUMBERS),
    Record("dot", np.dot, call(x(3), x(3)), bad(RuntimeError, x(2, 2), x(2)), dtypes=NUMBERS),
    Record("inner", np.inner, call(x(2, 3), x(4, 2, 3)), call(x(3), x(3)), call(x(), x(2)), dtypes=NUMBERS),
    Record("outer", np.outer, call(x(2), x(3)), bad(RuntimeError, x(2, 2), x(2)), dtypes=NUMBERS),
    Record(
        "addmm",
        accumulate,
        call(x(2, 4), x(2, 3), x(3, 4), beta=2, alpha=3),
        call(x(4), x(2, 3), x(3, 4)),
        call(values([np.nan]), x(2, 3), x(3, 1), beta=0),
        bad(RuntimeError, x(3, 2, 2), x(2, 2), x(2, 2)),
        dtypes=NUMBERS,
        tolerance=2,
    ),
    Record("addmv", accumulate, call(x(2), x(2, 3), x(3), alpha=2), dtypes=NUMBERS),
    Record("baddbmm", accumulate, call(x(2, 2, 4), x(2, 2, 3), x(2, 3, 4), beta=0.5)),
    Record("kron", np.kron, call(x(2, 3), x(3, 2)), call(x(2), x(2, 1, 3)), dtypes=NUMBERS),
    Record(
        "cross",
        lambda a, b, dim: np.cross(a, b, axis=dim),
        call(x(3, 2), x(3, 1), 0),
        bad(RuntimeError, x(2), x(2), 0),
    ),
    Record(
        "tensordot",
        np.tensordot,
        call(x(2, 3, 4), x(3, 4, 2)),
        call(x(2, 3, 4), x(4, 5, 2), ([0, -1], [2, 0])),
        call(x(2), x(3), 0),
        bad(RuntimeError, x(2, 3), x(2, 3), 1),
        dtypes=NUMBERS,
    ),
    Record(
        "einsum",
        np.einsum,
        call("bqhd,bkhd->bhqk", x(2, 3, 2, 4), x(2, 5, 2, 4)),
        call("...ij, ...jk", x(2, 1, 2, 3), x(3, 3, 2)),
        call("ii", x(3, 3)),
        call("iji->ji", x(3, 2, 3)),
        call("ba", x(2, 3)),
        call("i,j->ij", x(2), x(3)),
        call("ij,jk,kl->l", x(2, 3), x(3, 2), x(2, 3)).only(*FLOATS[:2]),
        call("ij,j->i", x(2, 1), x(3)),
        call("ij,k->ik", x(2, 3), x(2)),
        call(x(2, 3), [..., 1], x(3), [1], [...]),
        bad(RuntimeError, "ij,jk", x(2, 3), x(2, 3)),
        bad(RuntimeError, "ij->k", x(2, 3)),
        bad(RuntimeError, "i", x(2, 3)),
        bad(RuntimeError, "ii", x(2, 3)),
        bad(RuntimeError, "i,i", x(2)),
        bad(RuntimeError, "i.j", x(2, 3)),
        dtypes=(*FLOATS, "int64"),
    ),
]
