"""Views, splitting, joining and rearranging."""

import functools

import numpy as np

from tests.operations.records import Record, bad, call, dtype, values, x

# Moving elements is the same for every dtype.
record = functools.partial(Record, dtypes=("float32", "float64", "int8", "bool"))


def listed(sizes):
    return sizes[0] if isinstance(sizes[0], tuple) else sizes


def view(a, *sizes):
    return a.view(sizes[0]) if isinstance(sizes[0], np.dtype) else a.reshape(listed(sizes))


def expand(a, *sizes):
    old = (None,) * (len(listed(sizes)) - a.ndim) + a.shape
    return np.broadcast_to(a, [kept if size == -1 else size for kept, size in zip(old, listed(sizes))])


def flatten(a, start=0, end=-1):
    return a.reshape(*a.shape[:start], -1, *a.shape[end:][1:])


def squeeze(a, dim=None):
    return a.squeeze(None if dim is None else tuple(axis for axis in np.ravel(dim) if a.shape[axis] == 1))


def split(a, size, dim=0):
    return np.split(
        a, np.cumsum(size)[:-1] if isinstance(size, list) else range(size, a.shape[dim], size), dim
    )


def unfold(a, dim, size, step):
    windows = np.lib.stride_tricks.sliding_window_view(a, size, dim)
    return windows.take(range(0, windows.shape[dim], step), dim)


def diag_embed(a, offset=0, dim1=-2, dim2=-1):
    return np.moveaxis(np.apply_along_axis(np.diag, -1, a, offset), (-2, -1), (dim1, dim2))


def repeat_interleave(a, repeats=None, dim=None, output_size=None):
    return np.repeat(range(len(a)), a) if repeats is None else np.repeat(a, repeats, dim)


RECORDS = [
    record(
        "reshape",
        np.reshape,
        call(x(2, 3, 4), (4, -1)),
        call(x(1), ()),
        bad(RuntimeError, x(2, 3), (4, -1)),
        bad(RuntimeError, x(0), (0, -1)),
    ),
    record(
        "Tensor.view",
        view,
        call(x(2, 3, 4), -1, 4),
        call(x(2, 2, dtype="int32"), dtype("uint32")),
        bad(RuntimeError, x(2, 3), 4),
        bad(RuntimeError, x(3, dtype="int32"), dtype("int64")),
    ),
    record(
        "Tensor.view_as",
        lambda a, b: a.reshape(b.shape),
        call(x(2, 3), x(3, 2)),
        aliases=["Tensor.reshape_as"],
    ),
    record("ravel", np.ravel, call(x(2, 3)), call(x())),
    record(
        "flatten",
        flatten,
        call(x(2, 3, 4), 1),
        call(x(2, 3, 4), 0, 1),
        call(x()),
        bad(RuntimeError, x(2, 3), 1, 0),
    ),
    record(
        "unflatten",
        lambda a, dim, sizes: a.reshape(len(a), *sizes),
        call(x(3, 4), 1, (2, -1)),
        bad(RuntimeError, x(4), 0, (3, 1)),
    ),
    record("squeeze", squeeze, call(x(1, 3, 1)), call(x(1, 3, 1), (0, 1)), call(x(2, 1), -1)),
    record("unsqueeze", np.expand_dims, call(x(2, 3), 1), call(x(), -1), bad(IndexError, x(2), 2)),
    record("permute", np.transpose, call(x(2, 3, 4), (2, 0, -2)), bad(RuntimeError, x(2, 3), (0, 0))),
    record(
        "transpose",
        np.swapaxes,
        call(x(2, 3, 4), 0, -1),
        bad(IndexError, x(2), 0, 1),
        aliases=["swapdims", "swapaxes"],
    ),
    record("t", np.transpose, call(x(2, 3)), call(x(3)), bad(RuntimeError, x(2, 2, 2))),
    *(
        record(f"Tensor.{name}_", reference, sample, differentiable=False, traces=False)
        for name, reference, sample in [
            ("squeeze", squeeze, call(x(1, 3))),
            ("unsqueeze", np.expand_dims, call(x(3), 0)),
            ("transpose", np.swapaxes, call(x(2, 3, 4), 0, 1)),
            ("t", np.transpose, call(x(2, 3))),
        ]
    ),
    record("Tensor.T", np.transpose, call(x(2, 3))),
    record("Tensor.mT", np.matrix_transpose, call(x(2, 3, 4))),
    record(
        "movedim",
        np.moveaxis,
        call(x(2, 3, 4), 0, -1),
        call(x(2, 3, 4), (0, 1), (2, 0)),
        bad(RuntimeError, x(2, 3), (0, 0), (0, 1)),
        aliases=["moveaxis"],
    ),
    record(
        "Tensor.expand",
        expand,
        call(x(3, 1), 2, -1, 4),
        call(x(), (0,)),
        bad(RuntimeError, x(3), 2),
        bad(RuntimeError, x(3), -1, 3),
    ),
    record("Tensor.expand_as", lambda a, b: np.broadcast_to(a, b.shape), call(x(3, 1), x(2, 3, 4))),
    record(
        "broadcast_to",
        lambda a, shape: a * np.ones([abs(size) for size in shape], a.dtype),
        call(x(3, 1), (2, 3, 4)),
        call(x(3, 1), (2, -1, 4)),
    ),
    record("broadcast_tensors", np.broadcast_arrays, call(x(3, 1), x(2), x()), bad(RuntimeError, x(2), x(3))),
    record(
        "broadcast_shapes",
        np.broadcast_shapes,
        call((3, 1), 2, ()),
        bad(RuntimeError, (2,), (3,)),
        traces=False,
    ),
    *(
        record(name, getattr(np, name), call(x(3)), call(x(), x(2, 3)))
        for name in ("atleast_1d", "atleast_2d", "atleast_3d")
    ),
    record(
        "narrow",
        lambda a, dim, start, length: a.take(range(start, start + length), dim),
        call(x(2, 5), 1, -4, 3),
        bad(RuntimeError, x(3), 0, 2, 2),
    ),
    record(
        "select", lambda a, dim, place: a.take(place, dim), call(x(2, 3), 1, -1), bad(IndexError, x(2), 0, 2)
    ),
    record("split", split, call(x(2, 5), 2, 1), call(x(4), [1, 0, 3]), bad(RuntimeError, x(4), [1, 2])),
    record(
        "chunk",
        lambda a, count, dim=0: split(a, -(-a.shape[dim] // count), dim),
        call(x(2, 5), 3, 1),
        call(x(4), 3),
    ),
    record(
        "tensor_split",
        np.array_split,
        call(x(2, 5), 3, 1),
        call(x(5), [1, -1, 9]),
        call(x(5), values([2, 3], "int64")),
        bad(RuntimeError, x(2), 0),
    ),
    record("unbind", lambda a, dim=0: list(np.moveaxis(a, dim, 0)), call(x(2, 3), 1)),
    record("Tensor.__iter__", list, call(x(2, 3)), through=lambda lib, a: list(a)),
    record(
        "Tensor.unfold",
        unfold,
        call(x(5, 2), 0, 3, 2),
        call(x(2, 3), 1, 2, 1),
        bad(RuntimeError, x(2), 0, 3, 1),
    ),
    record(
        "diagonal",
        np.diagonal,
        call(x(3, 4), 1),
        call(x(3, 2, 4), -1, 2, 0),
        call(x(2, 2), 5),
        bad(RuntimeError, x(2, 2), 0, 0, 0),
    ),
    record("diag", np.diag, call(x(3), -1), call(x(3, 4), 1), bad(RuntimeError, x(2, 2, 2))),
    record("diag_embed", diag_embed, call(x(2, 3)), call(x(2, 3), 1, 2, 0)),
    record("diagflat", np.diagflat, call(x(2, 2), 1)),
    Record("trace", np.trace, call(x(3, 4)), bad(RuntimeError, x(3)), dtypes=("float32", "float64", "int8")),
    record("tril", np.tril, call(x(2, 3, 4), 1), bad(RuntimeError, x(3))),
    record("triu", np.triu, call(x(4, 3), -1)),
    record(
        "flip",
        lambda a, dims: np.flip(a, dims),
        call(x(2, 3, 4), (0, -1)),
        call(x(2, 3), dims=[1]),
        bad(RuntimeError, x(2), (0, 0)),
    ),
    record("fliplr", np.fliplr, call(x(2, 3)), bad(RuntimeError, x(2))),
    record("flipud", np.flipud, call(x(2, 3)), bad(RuntimeError, x())),
    record("Tensor.__reversed__", np.flipud, call(x(2, 3))),
    record(
        "roll",
        np.roll,
        call(x(3, 4), (1, -5), (0, 1)),
        call(x(2, 3), 2),
        call(x(0), 1, 0),
        bad(RuntimeError, x(2, 3), (1, 1), 0),
    ),
    record(
        "rot90",
        np.rot90,
        call(x(2, 3)),
        call(x(2, 3), 2),
        call(x(2, 3, 4), -1, (2, 0)),
        bad(RuntimeError, x(2)),
    ),
    record(
        "cat",
        lambda parts, axis=0: np.concatenate(parts, axis),
        call([x(2, 3), x(2, 1), x(2, 0)], axis=-1),
        call([x(2), x(3, dtype="int32")]),
        bad(RuntimeError, [x(2, 3), x(2, 1)]),
        bad(TypeError, x(2, 3)),
        aliases=["concat", "concatenate"],
    ),
    record("stack", np.stack, call([x(2, 3), x(2, 3)], 1), call([x(), x()]), bad(RuntimeError, [x(2), x(3)])),
    record("hstack", np.hstack, call([x(2, 3), x(2, 1)]), call([x(2), x()])),
    record("vstack", np.vstack, call([x(2, 3), x(3)]), aliases=["row_stack"]),
    record("dstack", np.dstack, call([x(2, 3), x(2, 3, 2)])),
    record("column_stack", np.column_stack, call([x(3), x(3, 2)])),
    record(
        "Tensor.repeat",
        lambda a, *counts: np.tile(a, counts),
        call(x(2, 3), 2, 1, 3),
        bad(RuntimeError, x(2, 3), 2),
    ),
    record("tile", np.tile, call(x(2, 3), (2,)), call(x(2), (0, 2))),
    record(
        "repeat_interleave",
        repeat_interleave,
        call(x(2, 3), 2, 1),
        call(x(3, 2), values([2, 0, 1], "int64"), 0, output_size=3),
        call(x(2, 2), values([2], "int64")),
        bad(RuntimeError, x(2), values([1, -1], "int64")),
        bad(RuntimeError, x(2), values([1, 1, 1], "int64")),
    ),
    record(
        "meshgrid",
        np.meshgrid,
        call(x(2), x(3), x(4), indexing="xy"),
        call(x(2), x(), indexing="ij"),
        bad(RuntimeError, x(2, 2), indexing="ij"),
    ),
]
