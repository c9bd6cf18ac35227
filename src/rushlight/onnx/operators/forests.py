"""Checking decision trees and look-up tables, and laying them out for the primitive `decision_trees`.

A link is the number of a branch, or `~leaf`. All the work is done on whole arrays, since a forest may have
millions of nodes.
"""

from __future__ import annotations

import enum
import graphlib
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from rushlight import functions, primitives
from rushlight.core import dtypes
from rushlight.core.capacity import check_memory
from rushlight.core.dtypes import Array
from rushlight.core.errors import ModelError, ShapeError, UnsupportedError
from rushlight.primitives.trees import COMBINATIONS, PAIR_WORDS, Field, keys_of, neutral_vote, position_of
from rushlight.tensors.dispatch import apply
from rushlight.tensors.tensor import Tensor, literal

# Positions and targets are 32-bit numbers.
_MOST_ENTRIES = (1 << 31) - 1
# The most targets that one vote covers: a vector of float32.
_WIDEST_VOTE = 8
# Up to this depth, taking every step costs less than asking which walks have ended.
_SHALLOW = 6


class Mode(enum.IntEnum):
    """What a branch tests, with ONNX's names and numbers."""

    BRANCH_LEQ = 0
    BRANCH_LT = 1
    BRANCH_GTE = 2
    BRANCH_GT = 3
    BRANCH_EQ = 4
    BRANCH_NEQ = 5
    BRANCH_MEMBER = 6


def check_range(name: str, values: Any, low: int, high: int) -> None:
    if np.size(values) and not low <= np.min(values) <= np.max(values) < high:
        raise ModelError(
            f"the trees' {name} must lie in [{low}, {high}), got {np.min(values)} to {np.max(values)}"
        )


def check_lengths(name: str, *lists: Any) -> None:
    if len(lengths := {len(each) for each in lists}) > 1:
        raise ModelError(f"the lists that describe the trees' {name} differ in length: {sorted(lengths)}")


@dataclass(frozen=True)
class Branches:
    """Arrays with an element for each branch."""

    features: Array
    modes: Array
    thresholds: Array
    if_true: Array
    if_false: Array
    nan_is_true: Array


@dataclass(frozen=True)
class Votes:
    """Arrays with an element for each weight that a leaf gives to a target."""

    leaves: Array
    targets: Array
    weights: Array
    leaf_count: int
    target_count: int


@dataclass(frozen=True)
class Forest:
    """Trees as a model describes them. They may share nodes."""

    roots: Array
    branches: Branches
    votes: Votes
    #: The branches that test membership, each once for every member of its set, and those members.
    members: tuple[Array, Array] = (np.empty(0, np.int64), np.empty(0, np.float32))

    def __post_init__(self) -> None:
        branches, votes = self.branches, self.votes
        check_lengths("nodes", *vars(branches).values())
        check_lengths("leaves", votes.leaves, votes.targets, votes.weights)
        check_range("count", len(self.roots), 1, _MOST_ENTRIES)
        check_range("count of targets", votes.target_count, 1, _MOST_ENTRIES)
        check_range("targets", votes.targets, 0, votes.target_count)
        check_range("modes", branches.modes, 0, len(Mode))
        check_range("features", branches.features, 0, _MOST_ENTRIES)
        children = np.stack([branches.if_true, branches.if_false], 1)
        check_range("links", np.append(children, self.roots), -votes.leaf_count, len(children))
        # A cycle needs a link that leads backwards, and converters write none.
        if ((children >= 0) & (children <= np.arange(len(children))[:, None])).any():
            try:
                graphlib.TopologicalSorter(dict(enumerate(children.tolist()))).prepare()
            except graphlib.CycleError:
                raise ModelError("the trees' nodes form a cycle") from None

    def totals(self, x: Tensor, combine: str) -> Tensor:
        """Return each row's votes for each target, combined. They are float32 unless something is wider."""
        rows, features = _features_read(x.detach(), self.branches.features)
        bounds = np.append(self.branches.thresholds, self.members[1])
        with np.errstate(over="ignore"):
            fits_single = np.array_equal(bounds.astype(np.float32), bounds, equal_nan=True)
        is_single = x.dtype.is_floating_point and x.dtype is not dtypes.float64 and fits_single
        rows = rows.float() if is_single else rows.double()
        is_double = x.dtype is dtypes.float64 or self.votes.weights.dtype == np.float64
        leaves = _tabulated_votes(self.votes, combine, np.float64 if is_double else np.float32)
        return _evaluate(rows, self.roots, self._ranges(features, rows.dtype.numpy), leaves)

    def _ranges(self, features: Array, dtype: np.dtype[Any]) -> _Ranges:
        """Spell every test as a range of keys. One that passes several values becomes a search."""
        branches, chained = _with_chains_joined(self.branches, self.roots)
        _, modes, thresholds, if_true, if_false, nan_is_true = vars(branches).values()
        keys, nan = keys_of(thresholds.astype(dtype)), keys_of(np.array([np.nan], dtype))
        is_below, is_above = modes <= Mode.BRANCH_LT, (modes == Mode.BRANCH_GTE) | (modes == Mode.BRANCH_GT)
        lows = np.where(is_below, nan * nan_is_true, keys + (modes == Mode.BRANCH_GT))
        highs = np.where(is_above, nan - ~nan_is_true, keys - (modes == Mode.BRANCH_LT))
        # Where no number passes, the range is NaN's key or 0. NaN differs from everything anyway.
        is_unequal = modes == Mode.BRANCH_NEQ
        is_void = (keys == nan) | (modes == Mode.BRANCH_MEMBER)
        lows[is_void] = highs[is_void] = (nan * (nan_is_true & ~is_unequal))[is_void]
        inside, outside = np.where(is_unequal, if_false, if_true), np.where(is_unequal, if_true, if_false)

        # What else passes is looked for outside the range.
        missing = np.flatnonzero((modes == Mode.BRANCH_EQ) & nan_is_true & ~is_void)
        owners = np.concatenate([self.members[0], chained[0], missing])
        values = np.concatenate([self.members[1], chained[1], np.full(len(missing), np.nan)])
        others = keys_of(values.astype(dtype))
        order = np.lexsort((others, owners))
        owners, others = owners[order], others[order]
        searches, starts = _searches(owners, others, if_true[owners], if_false[owners], len(modes))
        outside[np.unique(owners)] = starts
        tests = _Ranges(features, lows, highs, inside, outside)
        searches = searches._replace(features=np.tile(features[owners], 2))
        return _Ranges(*map(np.append, tests, searches))


def look_up(x: Tensor, keys: Array, values: Array) -> Tensor:
    """Return the value of each element's key, or else one last value. NaN matches NaN, and later keys win.

    `x` and `keys` are both float32, float64 or int64, and `values` is one of those too.
    """
    distinct, places = np.unique(keys_of(keys)[::-1], return_index=True)
    found, same = ~(len(keys) - 1 - places), np.zeros(len(distinct), np.int64)
    search, roots = _searches(same, distinct, found, same + ~len(keys), 0)
    roots = roots if len(keys) else np.array([~0])
    numbers = np.arange(len(values), dtype=np.int32)
    leaves = _Leaves(numbers, np.stack([0 * numbers, numbers], 1), values[:, None], 1, "add")
    return _evaluate(x.detach().reshape(-1, 1), roots, search, leaves).reshape(x.shape)


class _Ranges(NamedTuple):
    """For each branch: its feature, the first and last keys of its range, and the links for both sides."""

    features: Array
    lows: Array
    highs: Array
    inside: Array
    outside: Array


class _Leaves(NamedTuple):
    #: The number of each leaf's first vote.
    firsts: Array
    votes: Array
    weights: Array
    target_count: int
    combine: str


def _features_read(rows: Tensor, features: Array) -> tuple[Tensor, Array]:
    """Return the columns that the kernel is to turn into keys, and each feature's place among them."""
    count = int(features.max(initial=-1)) + 1
    if rows.shape[1] < count:
        raise ShapeError(f"the trees read feature {count - 1} of shape {rows.shape}")
    if not count:
        return rows.new_zeros(rows.shape[0], 1), features
    used, places = np.unique(features, return_inverse=True)
    # A gathered element costs as much as a vector of adjacent ones.
    if 8 * len(used) < count:
        return functions.take_along(rows, literal(used, rows.device), 1), places
    return rows.narrow(1, 0, count), features


def _with_chains_joined(branches: Branches, roots: Array) -> tuple[Branches, tuple[Array, Array]]:
    """Make one branch of each chain of tests for equality, which is how converters spell a set of categories.

    The first link of a chain now leads past the others. Return it with each of their values, as members.
    """
    features, modes, thresholds, if_true, if_false, nan_is_true = vars(branches).values()
    links = np.concatenate([if_true, if_false, roots])
    has_one_parent = np.bincount(links[links >= 0], minlength=len(modes)) == 1
    is_equality = (modes == Mode.BRANCH_EQ) & ~np.isnan(thresholds)
    before = np.flatnonzero(is_equality & (if_false >= 0))
    after = if_false[before]
    is_alike = (features[before] == features[after]) & (if_true[before] == if_true[after])
    before, after = (x[is_alike & is_equality[after] & has_one_parent[after]] for x in (before, after))
    heads = np.arange(len(modes))
    heads[after] = before
    while (heads[heads[after]] != heads[after]).any():
        heads[after] = heads[heads[after]]
    tails, if_false, nan_is_true = np.setdiff1d(after, before), if_false.copy(), nan_is_true.copy()
    if_false[heads[tails]] = if_false[tails]
    nan_is_true[heads[after[nan_is_true[after]]]] = True
    return replace(branches, if_false=if_false, nan_is_true=nan_is_true), (heads[after], thresholds[after])


def _searches(sets: Array, keys: Array, found: Array, absent: Array, first: int) -> tuple[_Ranges, Array]:
    """Return binary searches of feature 0, as branches numbered from `first`, and the link to each search.

    The arguments have an element for each member, sorted by set and then by key. Each member has two
    branches: one that tests for it, and one that parts it from the members before it.
    """
    count = len(keys)
    lows, highs = np.append(keys, np.zeros_like(keys)), np.append(keys, keys - 1)
    inside, outside = np.tile(found, 2), np.tile(absent, 2)

    def link(starts: Array, stops: Array) -> Array:
        return first + np.where(stops - starts == 1, starts, count + (starts + stops) // 2)

    edges = np.flatnonzero(np.diff(sets, prepend=-1, append=-1))
    starts, stops = edges[:-1], edges[1:]
    roots = link(starts, stops)
    while (is_long := stops - starts > 1).any():
        starts, stops = starts[is_long], stops[is_long]
        middles = (starts + stops) // 2
        inside[count + middles], outside[count + middles] = link(starts, middles), link(middles, stops)
        starts, stops = np.append(starts, middles), np.append(middles, stops)
    return _Ranges(np.zeros(2 * count, np.int64), lows, highs, inside, outside), roots


def _tabulated_votes(votes: Votes, combine: str, dtype: type[np.floating[Any]]) -> _Leaves:
    """Group each leaf's weights by runs of targets. A leaf that says nothing gets one neutral vote."""
    leaves, targets, weights = votes.leaves, votes.targets, votes.weights.astype(dtype)
    if combine == "add":  # Converters list every class at every leaf.
        leaves, targets, weights = (each[weights != 0] for each in (leaves, targets, weights))
    counts = np.bincount(leaves, minlength=votes.leaf_count)
    width = min(1 << (votes.target_count - 1).bit_length(), _WIDEST_VOTE) if counts.max() > 1 else 1
    runs = -(-votes.target_count // width)
    names = np.append(leaves * runs + targets // width, np.flatnonzero(counts == 0) * runs)
    names, numbers = np.unique(names, return_inverse=True)
    table = np.full((len(names), width), 0.0 if combine == "add" else neutral_vote(combine), dtype)
    COMBINATIONS[combine].at(table.reshape(-1), numbers[: len(leaves)] * width + targets % width, weights)
    edges = np.searchsorted(names, np.arange(votes.leaf_count + 1) * runs)
    headers = np.stack([names % runs * width, edges[names // runs + 1] - 1], 1).astype(np.int32)
    return _Leaves(edges[:-1], headers, table, votes.target_count, combine)


def _records(roots: Array, ranges: _Ranges, first_votes: Array) -> Array:
    """Return the table of nodes. It has a record for each link, so a shared node has several."""
    tops = np.concatenate([[~0], roots, [~0] * (1 - len(roots) % 2)]).astype(np.int64)
    links = np.append(tops, np.stack([ranges.inside, ranges.outside], 1))
    if position_of(len(links)) > _MOST_ENTRIES:
        raise UnsupportedError(f"the trees have {len(links):,} nodes, and the limit is {2**29:,}")
    dtype, is_branch = ranges.lows.dtype, links >= 0
    check_memory(position_of(len(links)) * dtype.itemsize, "the trees' nodes")
    table = np.empty((len(links) // 2, PAIR_WORDS), dtype)
    # Indexing by a link finds a branch's value from the front, and a leaf's from the back.
    leaves = np.zeros(len(first_votes), dtype)
    for field, of_branches, of_leaves in (
        (Field.FEATURE, ranges.features.astype(dtype), leaves),
        (Field.LOW, ranges.lows, first_votes[::-1].astype(dtype)),
        (Field.SPAN, ranges.highs - ranges.lows, ~leaves),
    ):
        table[:, field : field + 2] = np.append(of_branches, of_leaves)[links].reshape(-1, 2)
    children = np.where(is_branch, len(tops) + 2 * links, np.arange(len(links)))
    table[:, Field.CHILDREN :] = position_of(children).reshape(-1, 2)
    return table


def _shallow_depth(links: Array, ranges: _Ranges) -> int | None:
    """Return the depth of the deepest leaf under these links, or None if it is not shallow."""
    for depth in range(_SHALLOW + 1):
        if not (links := links[links >= 0]).size:
            return depth
        links = np.append(ranges.inside[links], ranges.outside[links])
    return None


def _evaluate(rows: Tensor, roots: Array, ranges: _Ranges, leaves: _Leaves) -> Tensor:
    tables = _records(roots, ranges, leaves.firsts), leaves.votes, leaves.weights
    return apply(
        primitives.decision_trees,
        rows,
        *(literal(table.reshape(-1), rows.device) for table in tables),
        trees=len(roots),
        targets=leaves.target_count,
        width=leaves.weights.shape[1],
        combine=leaves.combine,
        depth=_shallow_depth(roots, ranges),
    )
