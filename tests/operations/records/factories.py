"""Making tensors, and converting them."""

import numpy as np

from . import ALL, BOOL, COMPLEX, FLOATS, NUMBERS, Record, bad, call, dtype, values, x

EVERY = ALL + COMPLEX


def shape_of(sizes):
    return sizes[0] if len(sizes) == 1 and isinstance(sizes[0], tuple | list) else sizes


def filled(value):
    return lambda *sizes, size=None, **_: np.full(shape_of(sizes) if size is None else size, value)


def spaced(start, end, steps, dtype=None):
    if dtype is not None and dtype.kind in "iu":
        start, end = int(start), int(end)
    return np.linspace(start, end, steps)


def converted(a, *targets, dtype=None, **_):
    for target in targets:
        dtype = target if isinstance(target, np.dtype) else getattr(target, "dtype", dtype)
    return a if dtype is None or dtype.kind not in "biu" else a.astype(dtype)


SIZES = (call(2, 3, dtype=dtype()), call(size=(0, 2)), call(()), bad(RuntimeError, 2, -1), bad(TypeError))
LIKE = (call(x(2, 3)), call(x(), dtype=dtype("int32")), bad(TypeError, [1, 2]))
NEW = (call(x(2), 3, 1), call(x(), (2,), dtype=dtype("int32")), bad(RuntimeError, x(2), (-1,)))

RECORDS = [
    Record(
        "tensor",
        lambda data, dtype=None: np.array(data, dtype),
        call([[1, 0], [1, 1]], dtype=dtype()),
        call([0.5, 1, True]).only("float32"),
        call([2**63 - 1, -(2**63)]).only("int64"),
        call([2**53 + 1, 1.5], dtype=dtype()).only("int64"),
        call([[], []]).only("float32"),
        call(True).only("bool"),
        call([1j, 2]).only("complex64"),
        call(range(3)).only("int64"),
        call([np.float64(0.1), 2.0]).only("float64"),
        call([x(), x()]),
        bad(ValueError, [[1, 2], [3]]),
        bad(RuntimeError, [300], dtype=dtype("uint8")),
        bad(TypeError, "text"),
        dtypes=EVERY,
        differentiable=False,
    ),
    Record(
        "as_tensor",
        converted,
        call(x(2, 3)),
        call(x(3), dtype=dtype("float64")),
        dtypes=ALL,
    ),
    Record(
        "from_numpy",
        lambda a: a,
        call(x(2, 3)),
        through=lambda lib, a: lib.from_numpy(a.numpy()),
        dtypes=("float32", "float16", "int64", "bool", "complex64"),
        differentiable=False,
        traces=False,
    ),
    Record(
        "from_dlpack",
        lambda a: a.T,
        call(x(2, 3)),
        through=lambda lib, a: lib.from_dlpack(a.t(), device=a.device),
        dtypes=EVERY,
        differentiable=False,
        traces=False,
    ),
    Record(
        "frombuffer",
        lambda data, dtype, count=-1, offset=0: np.frombuffer(data, dtype, count, offset),
        call(bytes(range(16)), dtype=dtype()),
        call(bytes(range(24)), dtype=dtype(), count=1, offset=8),
        bad(ValueError, bytes(3), dtype=dtype("int16")),
        through=lambda lib, data, **options: lib.frombuffer(bytearray(data), **options),
        dtypes=("int32", "uint8", "int64"),
        traces=False,
    ),
    Record("zeros", filled(0), *SIZES, dtypes=EVERY),
    Record("ones", filled(1), *SIZES, dtypes=EVERY),
    Record("empty", None, *SIZES, dtypes=EVERY, uninitialised=True),
    Record(
        "empty_strided",
        None,
        call((2, 3), (1, 2), dtype=dtype()),
        call((0, 3), (3, 1)),
        bad(RuntimeError, (2, 3), (1,)),
        dtypes=ALL,
        uninitialised=True,
    ),
    Record(
        "full",
        lambda size, value, dtype=None: np.full(size, value),
        call((2, 3), 3, dtype=dtype()),
        call((2,), 2**63 - 1).only("int64"),
        call((), 0.5).only("float32"),
        call((1,), True).only("bool"),
        bad(RuntimeError, (2,), 1000, dtype=dtype("int8")),
        bad(RuntimeError, (2,), 1j, dtype=dtype("float32")),
        dtypes=EVERY,
    ),
    Record("scalar_tensor", lambda s, dtype=None: np.array(s), call(3), call(1, dtype=dtype()), dtypes=ALL),
    *(
        Record(
            f"{name}_like", reference, *LIKE, dtypes=EVERY, differentiable=False, uninitialised=not reference
        )
        for name, reference in (("zeros", np.zeros_like), ("ones", np.ones_like), ("empty", None))
    ),
    Record("full_like", np.full_like, call(x(2, 3), 2), dtypes=EVERY, differentiable=False),
    *(
        Record(
            f"Tensor.new_{name}",
            lambda _, *sizes, value=value, **options: filled(value)(*sizes, **options),
            *NEW,
            dtypes=ALL,
            differentiable=False,
        )
        for name, value in (("zeros", 0), ("ones", 1))
    ),
    Record("Tensor.new_empty", None, *NEW, dtypes=ALL, uninitialised=True),
    Record("Tensor.new_empty_strided", None, call(x(2), (2, 3), (1, 2)), dtypes=ALL, uninitialised=True),
    Record(
        "Tensor.new_full",
        lambda _, size, value: np.full(size, value),
        call(x(2), (1, 3), 7),
        dtypes=ALL,
        differentiable=False,
    ),
    *(
        Record(name, lambda _, data: np.array(data), call(x(2), [[1, 0]]), dtypes=ALL, differentiable=False)
        for name in ("Tensor.new_tensor", "Tensor.new")
    ),
    Record(
        "arange",
        lambda *bounds, dtype=None: np.arange(*bounds),
        call(5, dtype=dtype()),
        call(7, -3, -3).only("int64"),
        call(0.5, 2, 0.25).only("float32"),
        call(2, 2).only("int64"),
        bad(RuntimeError, 3, 1),
        bad(RuntimeError, 0, 3, 0),
        dtypes=NUMBERS,
    ),
    Record(
        "linspace",
        spaced,
        call(1, 10, 5, dtype=dtype()),
        call(2.5, -1, 1).only("float32"),
        call(0, 1, 0).only("float32"),
        call(0, 1j, 3).only("float32"),
        bad(RuntimeError, 0, 1, -1),
        dtypes=NUMBERS,
    ),
    Record(
        "logspace",
        lambda start, end, steps, base=10.0, dtype=None: np.logspace(start, end, steps, base=base),
        call(-1, 2, 4, dtype=dtype()),
        call(0, 3, 3, base=2),
    ),
    Record(
        "eye",
        lambda *sizes, dtype=None: np.eye(*sizes),
        call(3, dtype=dtype()),
        call(2, 4),
        call(0),
        bad(RuntimeError, -1),
        dtypes=EVERY,
    ),
    Record("clone", np.copy, call(x(2, 3)), call(x()), dtypes=EVERY),
    Record(
        "Tensor.contiguous", lambda a: a.T, call(x(2, 3)), through=lambda _, a: a.t().contiguous(), dtypes=ALL
    ),
    Record("Tensor.cpu", lambda a: a, call(x(2)), through=lambda _, a: a.cpu().to(a.device), dtypes=ALL),
    Record(
        "Tensor.to",
        converted,
        call(x(2, 3), dtype("float64")),
        call(x(3), dtype("int32"), False, True),
        call(x(3), x(1, dtype="int64")),
        call(x(3), dtype=dtype("bool"), non_blocking=True),
        call(x(3), copy=True),
        bad(TypeError, x(3), [1]),
        dtypes=ALL,
    ),
    Record("Tensor.type", converted, call(x(3), dtype("int64")), call(x(3), dtype("float64")), dtypes=ALL),
    Record("Tensor.type_as", converted, call(x(3), x(2, dtype="int32")), dtypes=ALL),
    *(
        Record(
            f"Tensor.{method}",
            lambda a, name=name: a.astype(name),
            call(values([0, 1, 2.75, 100.5])).only(*FLOATS),
            call(values([0, 1, 1])),
            dtypes=NUMBERS + BOOL,
        )
        for method, name in {
            "bool": "bool",
            "byte": "uint8",
            "char": "int8",
            "short": "int16",
            "int": "int32",
            "long": "int64",
            "half": "float16",
            "bfloat16": "bfloat16",
            "float": "float32",
            "double": "float64",
        }.items()
    ),
    *(
        Record(f"Tensor.{method}", lambda a: a, call(values([0, 1.5])), host=True, differentiable=False)
        for method in ("cfloat", "cdouble")
    ),
]
