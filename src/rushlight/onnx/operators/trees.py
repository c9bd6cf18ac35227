"""Ensembles of decision trees. Both of ai.onnx.ml's encodings become one `Forest`."""

from __future__ import annotations

import numpy as np

from rushlight import functions
from rushlight.core.dtypes import Array
from rushlight.core.errors import ModelError
from rushlight.onnx.operators.arguments import choose
from rushlight.onnx.operators.estimators import TRANSFORMS, as_rows, classified, transformed
from rushlight.onnx.operators.features import DOMAIN, Floats, Integers, Strings, one_of
from rushlight.onnx.operators.forests import Branches, Forest, Mode, Votes, check_lengths, check_range
from rushlight.onnx.registry import operator
from rushlight.tensors.tensor import Tensor, literal

# In the order of their numbers.
_AGGREGATES = {"AVERAGE": "add", "SUM": "add", "MIN": "minimum", "MAX": "maximum"}
_LEAF = -1
# The older encoding has no sets, and spells its modes out.
_NAMED_MODES = {mode.name: int(mode) for mode in Mode if mode is not Mode.BRANCH_MEMBER} | {"LEAF": _LEAF}


def _integers(values: Integers) -> Array:
    return np.fromiter(values, np.int64, len(values))


def _scores(forest: Forest, x: Tensor, aggregate: str) -> Tensor:
    combine = choose("aggregate_function", aggregate, _AGGREGATES)
    totals = forest.totals(as_rows(x), combine)
    if combine != "add":
        return functions.where(totals.isnan(), 0.0, totals)
    # A target without a vote has a total of -0.0.
    return (totals / len(forest.roots) if aggregate == "AVERAGE" else totals) + 0.0


def _links(are_leaves: Integers, numbers: Integers) -> Array:
    check_lengths("nodes", are_leaves, numbers)
    check_range("links", links := _integers(numbers), 0, 1 << 62)
    return np.where(_integers(are_leaves), ~links, links)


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
    check_range("aggregate_function", aggregate_function, 0, len(_AGGREGATES))
    check_range("post_transform", post_transform, 0, len(TRANSFORMS))
    check_range("roots", tree_roots, 0, nodes_modes.size)
    branches = Branches(
        _integers(nodes_featureids),
        nodes_modes.ravel(),
        nodes_splits.ravel(),
        _links(nodes_trueleafs, nodes_truenodeids),
        _links(nodes_falseleafs, nodes_falsenodeids),
        _integers(nodes_missing_value_tracks_true or (0,) * nodes_modes.size) != 0,
    )
    leaves = len(leaf_targetids)
    votes = Votes(np.arange(leaves), _integers(leaf_targetids), leaf_weights.ravel(), leaves, n_targets)
    # A NaN ends each branch's set.
    members = np.empty(0, np.float32) if membership_values is None else membership_values.ravel()
    ends, testers = np.isnan(members), np.flatnonzero(branches.modes == Mode.BRANCH_MEMBER)
    check_range("sets of members", sets := np.cumsum(ends)[~ends], 0, len(testers))
    forest = Forest(_integers(tree_roots), branches, votes, (testers[sets], members[~ends]))
    scores = _scores(forest, x, list(_AGGREGATES)[aggregate_function])
    return transformed(scores, list(TRANSFORMS)[post_transform]).to(x.dtype)


class _Names:
    """The nodes of the older encoding, which names each by its tree and a number."""

    def __init__(self, trees: Array, numbers: Array) -> None:
        names = self._joined(trees, numbers)
        self._order = np.argsort(names, kind="stable")
        self._sorted = names[self._order]
        if (repeats := self._order[1:][np.diff(self._sorted) == 0]).size:
            raise ModelError(f"tree {trees[repeats[0]]} has more than one node {numbers[repeats[0]]}")

    @staticmethod
    def _joined(trees: Array, numbers: Array) -> Array:
        check_range("numbers", np.append(trees, numbers), -(1 << 31), 1 << 31)
        return (trees << 32) + numbers

    def find(self, trees: Array, numbers: Array) -> Array:
        """Return the places of these nodes in the lists."""
        names = self._joined(trees, numbers)
        places = np.searchsorted(self._sorted[:-1], names)
        if (absent := np.flatnonzero(self._sorted[places] != names)).size:
            raise ModelError(f"tree {trees[absent[0]]} has no node {numbers[absent[0]]}")
        return self._order[places]


def _numbered_forest(
    nodes: tuple[Integers, Integers, Integers, Integers, Integers],
    tests: tuple[Strings, Array, Integers],
    votes: tuple[Integers, Integers, Integers, Array],
    target_count: int,
) -> Forest:
    """Read the older encoding, which lists leaves among the nodes."""
    (spellings, thresholds, nan_is_true), weights = tests, votes[3]
    nan_is_true = nan_is_true or (0,) * len(spellings)
    check_lengths("nodes", *nodes, spellings, thresholds, nan_is_true)
    check_lengths("leaves", *votes)
    check_range("count of nodes", len(spellings), 1, 1 << 31)
    for spelling in dict.fromkeys(spellings):
        choose("a node's mode", spelling, _NAMED_MODES)
    modes = np.fromiter(map(_NAMED_MODES.__getitem__, spellings), np.int8, len(spellings))
    trees, numbers, features, *sides = map(_integers, nodes)
    names, is_branch = _Names(trees, numbers), modes != _LEAF
    links = np.where(is_branch, np.cumsum(is_branch) - 1, -np.cumsum(~is_branch))
    if_true, if_false = (names.find(trees[is_branch], side[is_branch]) for side in sides)

    # A tree starts at its first node that has no parent. Pruning may have left others.
    orphans = np.flatnonzero(np.bincount(np.append(if_true, if_false), minlength=len(modes)) == 0)
    rooted, firsts = np.unique(trees[orphans], return_index=True)
    if len(rooted) < len(np.unique(trees)):
        raise ModelError("the trees' nodes form a cycle")
    voting_trees, voting_numbers, targets = map(_integers, votes[:3])
    leaves = ~links[names.find(voting_trees, voting_numbers)]
    # Converters rely on the votes that ONNX Runtime skips. Old onnxmltools gives some to branches, and
    # skl2onnx repeats a leaf's vote for a single target.
    counted = np.flatnonzero(leaves >= 0)
    if target_count == 1:
        check_range("targets", targets, 0, 1)
        counted = counted[np.unique(leaves[counted], return_index=True)[1]]
    return Forest(
        links[orphans[np.sort(firsts)]],
        Branches(
            features[is_branch],
            modes[is_branch],
            thresholds[is_branch],
            links[if_true],
            links[if_false],
            _integers(nan_is_true)[is_branch] != 0,
        ),
        Votes(leaves[counted], targets[counted], weights[counted], int((~is_branch).sum()), target_count),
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
        (nodes_treeids, nodes_nodeids, nodes_featureids, nodes_truenodeids, nodes_falsenodeids),
        (nodes_modes, thresholds, nodes_missing_value_tracks_true),
        (target_treeids, target_nodeids, target_ids, weights),
        n_targets,
    )
    scores = _with_base(_scores(forest, x, aggregate_function), base_values, base_values_as_tensor)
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
        (nodes_treeids, nodes_nodeids, nodes_featureids, nodes_truenodeids, nodes_falsenodeids),
        (nodes_modes, thresholds, nodes_missing_value_tracks_true),
        (class_treeids, class_nodeids, class_ids, weights),
        len(labels),
    )
    scores = _with_base(_scores(forest, x, "SUM"), base_values, base_values_as_tensor)
    if len(labels) == 2 and len(set(class_ids)) == 1:
        second = scores[:, class_ids[0]]
        is_probability = post_transform == "NONE" and weights.min() >= 0
        scores = functions.stack([1 - second if is_probability else -second, second], 1)
    return classified(scores, labels, post_transform)
