"""The table of operations: one record for each, which drives every check of it.

Each file beside this one has a list `RECORDS`, and is collected by being here:

    RECORDS = [
        Record("exp", np.exp, call(x(2, 3)), call(x()), dtypes=ALL),
        Record("mm", np.matmul, call(x(2, 3), x(3, 4)), bad(RuntimeError, x(2, 3), x(2, 3))),
    ]

The record of "exp" also checks `Tensor.exp`, `Tensor.exp_` and `nn.functional.exp`, wherever they exist.
A form that takes other arguments, as `Tensor.where` does, has its own record, which then stands alone.

| check | what must agree | on |
|---|---|---|
| reference | the result and `reference` | every call, every dtype |
| forms | methods, in-place forms, aliases and operators, and the function | every call, the first dtype |
| layouts | results from contiguous inputs, and from transposed ones with gaps | every call, the first dtype |
| devices | cpu, compiled code and the reference device | every call, the first dtype |
| symbolic | a graph with a symbol per axis, and eager code at other sizes | every call, the first dtype |
| gradients | autograd and central differences | every call, float64; second order on the first |
| errors | the exception and the one given to `bad` | the first dtype |
| peers | dtypes, shapes, values, views, gradients and errors, and PyTorch's | every call, every dtype |

Run one family with `pytest tests/operations -k FAMILY`, and beside PyTorch with
`pytest tests/peers/test_operations_beside_pytorch.py -k FAMILY`. Keep tensors to a few dozen elements.
"""

import importlib
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

# The first dtype of a record is the one that is compiled.
FLOATS = ("float32", "float64", "float16", "bfloat16")
WIDE_FLOATS = ("float32", "float64")
INTEGERS = ("int64", "int32", "int8", "uint8")
BOOL = ("bool",)
COMPLEX = ("complex64",)
NUMBERS = FLOATS + INTEGERS
ALL = NUMBERS + BOOL


@dataclass(frozen=True)
class Input:
    """Stands for a tensor, anywhere in a call's arguments. Make one with the functions below."""

    shape: tuple[int, ...] = ()
    low: float = -2
    high: float = 2
    #: None is the dtype being checked.
    dtype: str | None = None
    data: Any = None
    differentiable: bool = True


def x(*shape, low=-2, high=2, dtype=None, differentiable=True):
    """Seeded values between `low` and `high`.

    Floats are distinct and keep clear of round numbers, where ties and kinks are. Integers include both
    bounds, and unsigned ones start at 0 at the least.
    """
    return Input(shape, low, high, dtype, None, differentiable)


def positive(*shape, dtype=None, differentiable=True):
    """Values from 0.25 to 3; as integers from 1 to 3; as bools true."""
    return Input(shape, 0.25, 3, dtype, None, differentiable)


def index(size, *shape):
    """An int64 tensor of indices into an axis of `size`."""
    return Input(shape, 0, size - 1, "int64")


def mask(*shape):
    """A bool tensor."""
    return Input(shape, 0, 1, "bool")


def values(data, dtype=None, differentiable=False):
    """Exactly these values. They are for ties, zeros and NaN, so no differences are taken by default.

    A call is left out for the dtypes that cannot hold its values, such as NaN or -1 in uint8.
    """
    return Input(dtype=dtype, data=data, differentiable=differentiable)


@dataclass(frozen=True)
class dtype:
    """Stands for a dtype in a call's arguments: `dtype("int32")`, or `dtype()` for the one being checked."""

    name: str | None = None


@dataclass(frozen=True)
class Call:
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    error: type[Exception] | None = None
    dtypes: Sequence[str] | None = None

    def only(self, *dtypes):
        """This call for some of the record's dtypes alone: `call(x(3), alpha=0.5).only(*FLOATS)`."""
        return Call(self.args, self.kwargs, self.error, dtypes)


def call(*args, **kwargs):
    """A sample call. For a method, the first argument is `self`."""
    return Call(args, kwargs)


def bad(error, /, *args, **kwargs):
    """A call that raises `error`, here and in PyTorch."""
    return Call(args, kwargs, error)


class Record:
    """One public operation.

    name: as in "add", "Tensor.view", "Tensor.T", "nn.functional.gelu", "nn.init.eye_" or "linalg.norm".
    reference: takes the call's arguments, with NumPy's arrays and dtypes for ours, and gives an array or a
        tuple of them. Floats come widened to float64. Its result is cast to the dtype of ours: PyTorch is
        the judge of dtypes. For an in-place operation it gives the new value. None if `random` or
        `uninitialised`.
    calls: `call`s and `bad`s.
    dtypes: those that `x`, `positive`, `values` and `dtype()` take in turn.
    aliases: other full names of the same operation, such as "multiply" or "Tensor.__mul__". Their methods
        and in-place forms are derived too, and so are "Tensor.__rmul__" and "Tensor.__imul__".
    through: for what a plain call cannot say. It is given the library (Rushlight or PyTorch) and the call's
        arguments, as in `lambda lib, a: lib.from_numpy(a.numpy())`. No forms are derived.
    differentiable: False where gradients are not to be checked. A result that is not floating needs no flag.
    random: the values are drawn. Devices must agree under one seed; PyTorch only in shape and dtype.
    uninitialised: only shapes and dtypes are compared.
    holds: a property of the result, as `lambda result, *args, **kwargs: bool`, in NumPy's terms.
    host: compiled code may run a part outside generated code; otherwise it is compiled with `strict=True`.
    traces: False for what reads values in Python, as `item` does, and so cannot be compiled.
    symbolic: False for what cannot be traced with symbolic sizes.
    contiguous: it needs its inputs' axes in order in memory.
    mutates: it may write to its arguments, though its name does not end in "_".
    tolerance: a factor on the usual tolerances, for an ill-conditioned operation.
    differs: why it is not compared with PyTorch.
    """

    def __init__(
        self,
        name: str,
        reference: Callable[..., Any] | None,
        *calls: Call,
        dtypes: Sequence[str] = FLOATS,
        aliases: Sequence[str] = (),
        through: Callable[..., Any] | None = None,
        differentiable: bool = True,
        random: bool = False,
        uninitialised: bool = False,
        holds: Callable[..., Any] | None = None,
        host: bool = False,
        traces: bool = True,
        symbolic: bool = True,
        contiguous: bool = False,
        mutates: bool = False,
        tolerance: float = 1,
        differs: str | None = None,
    ):
        self.name = name
        self.reference = reference
        self.calls = [each for each in calls if each.error is None]
        self.bad_calls = [each for each in calls if each.error is not None]
        self.dtypes = tuple(dtypes)
        self.aliases = tuple(aliases)
        self.through = through
        self.differentiable = differentiable and not uninitialised
        self.random = random
        self.uninitialised = uninitialised
        self.holds = holds
        self.host = host
        self.traces = traces
        self.symbolic = symbolic
        self.contiguous = contiguous
        self.mutates = mutates
        self.tolerance = tolerance
        self.differs = differs
        self.family = ""

    def __repr__(self):
        return f"{self.family}-{self.name}"


def collect():
    """Every record of every family."""
    table = []
    for module in pkgutil.iter_modules(__path__):
        for record in importlib.import_module(f"{__name__}.{module.name}").RECORDS:
            record.family = module.name
            table.append(record)
    return table
