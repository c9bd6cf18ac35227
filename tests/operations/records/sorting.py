"""Sorting, searching and counting."""

import itertools

import numpy as np

from tests.operations.records import ALL, FLOATS, INTEGERS, NUMBERS, Record, bad, call, index, values, x

TIES = values([[1, 3, 3, 0], [2, 0, 0, 2]])
DISTINCT = values([[4, 1, 7, 0], [2, 9, 5, 3]])
STEPS = values([0, 1, 1, 2, 5])


def argsort(a, dim=-1, descending=False, stable=True):
    return np.argsort(np.nan_to_num(a.astype(float), nan=1e9) * (-1 if descending else 1), dim, stable=True)


def sort(a, dim=-1, **order):
    indices = argsort(a, dim, **order)
    return np.take_along_axis(a, indices, dim), indices


def topk(a, k, dim=-1, largest=True):
    return [each.take(range(k), dim) for each in sort(a, dim, descending=largest)]


def kthvalue(a, k, dim=-1, keepdim=False):
    return [each.take([k - 1] if keepdim else k - 1, dim) for each in sort(a, dim)]


def searchsorted(sequence, wanted, right=False, side=None, out_int32=False, sorter=None):
    if sequence.ndim > 1:
        return np.stack([searchsorted(*rows, right, side) for rows in zip(sequence, wanted)])
    return np.searchsorted(sequence, wanted, side or ("right" if right else "left"), sorter)


def unique(a, dim=None, **wanted):
    return np.unique(a, axis=dim, **wanted)


def unique_consecutive(a, return_inverse, return_counts):
    kept, counts = zip(*((value, len(list(run))) for value, run in itertools.groupby(a.flat)))
    return np.array(kept), np.repeat(range(len(kept)), counts).reshape(a.shape), np.array(counts)


RECORDS = [
    Record(
        "argsort",
        argsort,
        call(x(2, 4), stable=True),
        call(TIES, dim=1, descending=True, stable=True),
        dtypes=ALL,
    ),
    Record(
        "sort",
        sort,
        call(x(4, 2), dim=0, stable=True),
        call(TIES, descending=True, stable=True),
        call(values([1, np.nan, -np.inf])),
        call(x(2, 0)),
        bad(IndexError, x(2), 1),
        dtypes=ALL,
    ),
    Record("msort", lambda a: np.sort(a, 0), call(x(4, 2))),
    Record(
        "topk",
        topk,
        call(x(2, 5), 3).only(*FLOATS),
        call(DISTINCT, 1, 0, False),
        call(DISTINCT, 0),
        bad(RuntimeError, x(2), 3),
        dtypes=NUMBERS,
    ),
    Record(
        "kthvalue",
        kthvalue,
        call(x(2, 5), 3).only(*FLOATS),
        call(DISTINCT, 2, 0, True),
        bad(RuntimeError, x(2), 0),
        dtypes=NUMBERS,
    ),
    Record(
        "searchsorted",
        searchsorted,
        call(values([[0, 1, 3], [1, 1, 2]]), x(2, 4, high=4), side="right"),
        call(STEPS, values([[1, 5], [6, 0]]), out_int32=True),
        call(STEPS, 1, right=True),
        call(values([5, 0, 2]), values([1, 3]), sorter=values([1, 2, 0], "int64")),
        call(x(0), x(2)),
        bad(RuntimeError, x(2, 3), x(3, 3)),
        dtypes=NUMBERS,
        symbolic=False,
    ),
    Record(
        "bucketize",
        lambda a, boundaries, right=False: searchsorted(boundaries, a, right),
        call(x(2, 3, high=6), STEPS),
        call(values([1, np.nan]), STEPS, right=True),
        bad(RuntimeError, x(2), x(2, 2)),
        dtypes=NUMBERS,
    ),
    Record(
        "isin",
        np.isin,
        call(TIES, values([3, 2])),
        call(TIES, 3, invert=True),
        call(values([0, 1, 78, 99, np.nan]), values([np.nan] * 40 + list(range(0, 80, 2)))),
        dtypes=NUMBERS,
    ),
    Record(
        "unique",
        unique,
        call(TIES, return_inverse=True, return_counts=True),
        call(values([[1, 0], [0, 1], [1, 0], [0, 0]]), return_inverse=True, dim=0),
        call(x(0)),
        dtypes=ALL,
        host=True,
        differentiable=False,
    ),
    Record(
        "unique_consecutive",
        unique_consecutive,
        call(TIES, True, True),
        dtypes=ALL,
        host=True,
        differentiable=False,
    ),
    Record(
        "bincount",
        np.bincount,
        call(x(6, low=0, high=4)),
        call(index(3, 5), x(5, dtype="float32", differentiable=False), 6),
        call(x(0), minlength=2),
        bad(RuntimeError, values([1, -1])),
        bad(RuntimeError, x(2, 2, low=0)),
        dtypes=INTEGERS,
    ),
]
