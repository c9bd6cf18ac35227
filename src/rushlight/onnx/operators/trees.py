"""Ensembles of decision trees. Both of ai.onnx.ml's encodings become one `_Forest`, walked on the host."""

from __future__ import annotations

import graphlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rushlight import functions
from rushlight.core import dtypes
from rushlight.core.dtypes import Array
from rushlight.core.errors import ModelError, ShapeError
from rushlight.functions import control
from rushlight.onnx.operators.arguments import choose
from rushlight.onnx.operators.estimators import TRANSFORMS, as_rows, classified, transformed
from rushlight.onnx.operators.features import DOMAIN, Floats, Integers, Strings, one_of
from rushlight.onnx.registry import operator
from rushlight.tensors.tensor import Tensor, literal

# Both are in the order of their numbers.
_AGGREGATES = {"AVERAGE": np.add, "SUM": np.add, "MIN": np.fmin, "MAX": np.fmax}
_COMPARISONS = {
    "BRANCH_LEQ": np.less_equal,
    "BRANCH_LT": np.less,
    "BRANCH_GTE": np.greater_equal,
    "BRANCH_GT": np.greater,
    "BRANCH_EQ": np.equal,
    "BRANCH_NEQ": np.not_equal,
}
_MEMBER = len(_COMPARISONS)


def _check_range(name: str, values: Any, low: int, high: int) -> None:
    if np.size(values) and not low <= np.min(values) <= np.max(values) < high:
        raise ModelError(
            f"the trees' {name} must lie in [{low}, {high}), got {np.min(values)} to {np.max(values)}"
        )


def _check_lengths(name: str, *lists: Any) -> None:
    if len(lengths := {len(each) for each in lists}) > 1:
        raise ModelError(f"the lists that describe the trees' {name} differ in length: {sorted(lengths)}")


@dataclass(frozen=True)
class _Forest:
    """Arrays with an element for each branching node. A link is a node's position, or `~leaf`."""

    roots: Array
    features: Array
    modes: Array
    thresholds: Array
    if_true: Array
    if_false: Array
    nan_is_true: Array
    #: Each node that tests membership with each of its members, as node + member * i.
    members: Array
    #: (leaves, targets), with NaN where a leaf says nothing of a target.
    weights: Array

    def __post_init__(self) -> None:
        links = self.if_true, self.if_false
        _check_lengths("nodes", self.features, self.modes, self.thresholds, self.nan_is_true, *links)
        _check_range("modes", self.modes, 0, _MEMBER + 1)
        _check_range("links", np.concatenate([self.roots, *links]), -len(self.weights), len(self.modes))
        try:
            graphlib.TopologicalSorter(dict(enumerate(np.stack(links, 1).tolist()))).prepare()
        except graphlib.CycleError:
            raise ModelError("the trees' nodes form a cycle") from None

    def _leaves(self, rows: Array) -> Array:
        """Where each row ends in each tree. All descend together, a level at a time."""
        places = np.tile(self.roots, len(rows))
        walking = np.flatnonzero(places >= 0)
        while walking.size:
            nodes = places[walking]
            values, modes = rows[walking // len(self.roots), self.features[nodes]], self.modes[nodes]
            holds = np.isnan(values) & self.nan_is_true[nodes]
            for mode, compare in enumerate(_COMPARISONS.values()):
                holds |= (modes == mode) & compare(values, self.thresholds[nodes])
            if self.members.size:
                holds |= np.isin(nodes + 1j * values, self.members)
            places[walking] = np.where(holds, self.if_true[nodes], self.if_false[nodes])
            walking = walking[places[walking] >= 0]
        return ~places.reshape(len(rows), len(self.roots))

    def scores(self, x: Tensor, aggregate: str) -> Tensor:
        rows, combine = as_rows(x).double(), choose("aggregate_function", aggregate, _AGGREGATES)
        if self.features.size and (self.features.min() < 0 or rows.shape[1] <= int(self.features.max())):
            raise ShapeError(
                f"the trees read features {self.features.min()} to {self.features.max()} of shape {x.shape}"
            )
        weights = np.where(np.isnan(self.weights), 0, self.weights) if combine is np.add else self.weights

        def evaluate(rows: Array) -> list[Array]:
            totals = np.full((len(rows), weights.shape[1]), 0.0 if combine is np.add else np.nan)
            for leaves in self._leaves(rows).T:
                combine(totals, weights[leaves], out=totals)
            return [np.where(np.isnan(totals), 0.0, totals)]

        shape = rows.shape[0], weights.shape[1]
        (totals,) = control.call_on_host("TreeEnsemble", evaluate, [rows], [(shape, dtypes.float64)])
        return totals / len(self.roots) if aggregate == "AVERAGE" else totals


def _leaf_weights(leaves: Sequence[int], targets: Integers, weights: Any, shape: tuple[int, int]) -> Array:
    _check_lengths("leaves", leaves, targets, weights)
    _check_range("targets", targets, 0, shape[1])
    table, places = np.full(shape, np.nan), (np.array(leaves, np.int64), np.array(targets, np.int64))
    table[places] = 0
    np.add.at(table, places, weights)
    return table


@operator("TreeEnsemble", since=5, domain=DOMAIN)
def tree_ensemble(
    x: Tensor,
    *,
    aggregate_function: int = 1,
    leaf_targetids: Integers,
    leaf_weights: Array,
    membership_values: Array | None = None,
    n_targets: int,
    nodes_falseleafs: Integers,
    nodes_falsenodeids: Integers,
    nodes_featureids: Integers,
    nodes_hitrates: Array | None = None,
    nodes_missing_value_tracks_true: Integers = (),
    nodes_modes: Array,
    nodes_splits: Array,
    nodes_trueleafs: Integers,
    nodes_truenodeids: Integers,
    post_transform: int = 0,
    tree_roots: Integers,
) -> Tensor:
    """`nodes_hitrates` is only a hint for speed."""
    _check_range("aggregate_function", aggregate_function, 0, len(_AGGREGATES))
    _check_range("post_transform", post_transform, 0, len(TRANSFORMS))
    _check_lengths("nodes", nodes_trueleafs, nodes_truenodeids, nodes_falseleafs, nodes_falsenodeids)
    members = np.empty(0) if membership_values is None else membership_values.astype(np.float64)
    # A NaN ends each node's set.
    ends, testers = np.isnan(members), np.flatnonzero(nodes_modes == _MEMBER)
    sets = np.cumsum(ends)[~ends]
    _check_range("sets of members", sets, 0, len(testers))
    leaf_count = len(leaf_targetids)
    forest = _Forest(
        roots=np.array(tree_roots, np.int64),
        features=np.array(nodes_featureids, np.int64),
        modes=nodes_modes,
        thresholds=nodes_splits.astype(np.float64),
        if_true=np.where(nodes_trueleafs, np.invert(nodes_truenodeids), nodes_truenodeids),
        if_false=np.where(nodes_falseleafs, np.invert(nodes_falsenodeids), nodes_falsenodeids),
        nan_is_true=np.array(nodes_missing_value_tracks_true or [0] * len(nodes_modes), bool),
        members=testers[sets] + 1j * members[~ends],
        weights=_leaf_weights(range(leaf_count), leaf_targetids, leaf_weights, (leaf_count, n_targets)),
    )
    scores = forest.scores(x, list(_AGGREGATES)[aggregate_function])
    return transformed(scores, list(TRANSFORMS)[post_transform]).to(x.dtype)


def _numbered_forest(
    names: tuple[Integers, Integers],
    children: tuple[Integers, Integers],
    tests: tuple[Strings, Integers, Array, Integers],
    votes: tuple[Integers, Integers, Integers, Array],
    target_count: int,
) -> _Forest:
    """From the older encoding, which lists leaves among the nodes and names each by its tree and a number."""
    modes, features, thresholds, nan_is_true = tests
    nan_is_true = nan_is_true or (0,) * len(modes)
    _check_lengths("nodes", *names, *children, modes, features, thresholds, nan_is_true)
    _check_lengths("leaves", *votes)
    is_leaf = np.array([mode == "LEAF" for mode in modes], bool)
    links = dict(zip(zip(*names), np.where(is_leaf, -np.cumsum(is_leaf), np.cumsum(~is_leaf) - 1).tolist()))
    branches = np.flatnonzero(~is_leaf).tolist()
    try:
        if_true, if_false = ([links[names[0][node], ids[node]] for node in branches] for ids in children)
        leaves = [~links[name] for name in zip(*votes[:2])]
    except KeyError as error:
        raise ModelError(f"the trees have no node {error}") from None
    _check_range("weighted leaves", leaves, 0, len(modes))
    numbers = {name: number for number, name in enumerate(_COMPARISONS)}
    return _Forest(
        roots=np.array(sorted(set(links.values()) - {*if_true, *if_false}), np.int64),
        features=np.array(features, np.int64)[branches],
        modes=np.array([choose("a node's mode", modes[node], numbers) for node in branches], np.int64),
        thresholds=thresholds.astype(np.float64)[branches],
        if_true=np.array(if_true, np.int64),
        if_false=np.array(if_false, np.int64),
        nan_is_true=np.array(nan_is_true, bool)[branches],
        members=np.empty(0),
        weights=_leaf_weights(leaves, *votes[2:], (int(is_leaf.sum()), target_count)),
    )


def _with_base(scores: Tensor, floats: Floats, array: Array | None) -> Tensor:
    if not floats and array is None:
        return scores
    return scores + literal(one_of("base values", floats=floats, array=array), scores.device)


@operator("TreeEnsembleRegressor", since=1, domain=DOMAIN)
def tree_regressor(
    x: Tensor,
    *,
    aggregate_function: str = "SUM",
    base_values: Floats = (),
    base_values_as_tensor: Array | None = None,
    n_targets: int,
    nodes_falsenodeids: Integers,
    nodes_featureids: Integers,
    nodes_hitrates: Floats = (),
    nodes_hitrates_as_tensor: Array | None = None,
    nodes_missing_value_tracks_true: Integers = (),
    nodes_modes: Strings,
    nodes_nodeids: Integers,
    nodes_treeids: Integers,
    nodes_truenodeids: Integers,
    nodes_values: Floats = (),
    nodes_values_as_tensor: Array | None = None,
    post_transform: str = "NONE",
    target_ids: Integers,
    target_nodeids: Integers,
    target_treeids: Integers,
    target_weights: Floats = (),
    target_weights_as_tensor: Array | None = None,
) -> Tensor:
    thresholds = one_of("thresholds", floats=nodes_values, array=nodes_values_as_tensor)
    weights = one_of("weights", floats=target_weights, array=target_weights_as_tensor)
    forest = _numbered_forest(
        (nodes_treeids, nodes_nodeids),
        (nodes_truenodeids, nodes_falsenodeids),
        (nodes_modes, nodes_featureids, thresholds, nodes_missing_value_tracks_true),
        (target_treeids, target_nodeids, target_ids, weights),
        n_targets,
    )
    scores = _with_base(forest.scores(x, aggregate_function), base_values, base_values_as_tensor)
    return transformed(scores, post_transform).float()


@operator("TreeEnsembleClassifier", since=1, domain=DOMAIN)
def tree_classifier(
    x: Tensor,
    *,
    base_values: Floats = (),
    base_values_as_tensor: Array | None = None,
    class_ids: Integers,
    class_nodeids: Integers,
    class_treeids: Integers,
    class_weights: Floats = (),
    class_weights_as_tensor: Array | None = None,
    classlabels_int64s: Integers = (),
    classlabels_strings: Strings = (),
    nodes_falsenodeids: Integers,
    nodes_featureids: Integers,
    nodes_hitrates: Floats = (),
    nodes_hitrates_as_tensor: Array | None = None,
    nodes_missing_value_tracks_true: Integers = (),
    nodes_modes: Strings,
    nodes_nodeids: Integers,
    nodes_treeids: Integers,
    nodes_truenodeids: Integers,
    nodes_values: Floats = (),
    nodes_values_as_tensor: Array | None = None,
    post_transform: str = "NONE",
) -> tuple[Tensor, Tensor]:
    """Of two classes, converters score only the second: by a probability, or else by a margin."""
    labels = one_of("labels", integers=classlabels_int64s, strings=classlabels_strings)
    thresholds = one_of("thresholds", floats=nodes_values, array=nodes_values_as_tensor)
    weights = one_of("weights", floats=class_weights, array=class_weights_as_tensor)
    forest = _numbered_forest(
        (nodes_treeids, nodes_nodeids),
        (nodes_truenodeids, nodes_falsenodeids),
        (nodes_modes, nodes_featureids, thresholds, nodes_missing_value_tracks_true),
        (class_treeids, class_nodeids, class_ids, weights),
        len(labels),
    )
    scores = _with_base(forest.scores(x, "SUM"), base_values, base_values_as_tensor)
    if len(labels) == 2 and len(set(class_ids)) == 1:
        second = scores[:, class_ids[0]]
        is_probability = post_transform == "NONE" and weights.min() >= 0
        scores = functions.stack([1 - second if is_probability else -second, second], 1)
    return classified(scores, labels, post_transform)
