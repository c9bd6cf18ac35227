"""Matrix products."""

import numpy as np

from tests.operations.records import NUMBERS, Record, bad, call, x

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
]
