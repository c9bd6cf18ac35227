"""What the node tests leave out of ai.onnx.ml and the string operators, against ONNX Runtime."""

import numpy as np
import pytest
from single_nodes import assert_same, compiled, eager, node_model, peer

from rushlight.core.errors import InputError, ModelError, ShapeError

ML = {"domain": "ai.onnx.ml", "opset": 3}
X = np.float32([[0.5, -2], [3, 1], [0, 0], [-1, 4]])
GAPS = np.float32([[np.nan, -2], [3, np.nan], [0, 0], [2, 4]])
WORDS = np.array(["b", "z", "a"], object)
NODES = {
    "nodes_treeids": [0, 0, 0, 0, 0, 1, 1, 1],
    "nodes_nodeids": [0, 1, 2, 3, 4, 0, 1, 2],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "BRANCH_GT", "LEAF", "LEAF", "BRANCH_LT", "LEAF", "LEAF"],
    "nodes_featureids": [0, 0, 1, 0, 0, 1, 0, 0],
    "nodes_values": [0.5, 0, 2, 0, 0, 0.0, 0, 0],
    "nodes_truenodeids": [1, 0, 3, 0, 0, 1, 0, 0],
    "nodes_falsenodeids": [2, 0, 4, 0, 0, 2, 0, 0],
    "nodes_missing_value_tracks_true": [1, 0, 0, 0, 0, 0, 0, 0],
}
SHARES, MARGINS = [0.1, 0.5, 0.3, 0.05, 0.25], [-1.0, 2, 0.5, 0.25, -0.75]
LINE = {"coefficients": [1.0, 2, -1, 0.5], "intercepts": [0.25, -1]}


def trees(prefix, ids, weights, **rest):
    votes = {"treeids": [0, 0, 0, 1, 1], "nodeids": [1, 3, 4, 1, 2], "ids": ids, "weights": weights}
    return NODES | ML | {f"{prefix}_{name}": values for name, values in votes.items()} | rest


def regressor(**rest):
    return "TreeEnsembleRegressor", GAPS, trees("target", [0, 0, 0, 1, 1], MARGINS, n_targets=2, **rest)


def classifier(ids, weights, **rest):
    return "TreeEnsembleClassifier", GAPS, trees("class", ids, weights, outputs=2, **rest)


def machine(counts, kernel, has_probabilities=False, **rest):
    """Return an SVMClassifier with this many random support vectors for each class."""
    rng, classes = np.random.default_rng(0), len(counts)
    pairs = classes * (classes - 1) // 2
    sizes = {"support_vectors": 2 * sum(counts), "coefficients": (classes - 1) * sum(counts), "rho": pairs}
    sizes |= {"prob_a": pairs, "prob_b": pairs} if has_probabilities else {}
    tables = {name: (rng.normal(size=size) / 2).tolist() for name, size in sizes.items()}
    settings = {"kernel_type": kernel, "kernel_params": [0.2, 0.5, 3], "vectors_per_class": counts}
    labels = {"classlabels_strings": list("abcdefghij"[:classes]), "outputs": 2}
    return "SVMClassifier", X, ML | tables | settings | labels | rest


SUPPORTS = ML | {"coefficients": [1.0, -2], "rho": [0.25], "kernel_params": [0.2, 0, 0]}
CASES = [
    machine([2, 3], "LINEAR"),
    machine([2, 3], "POLY", True),
    machine([2, 1, 3], "SIGMOID", post_transform="SOFTMAX"),
    machine([30, 1, 0, 2, 5, 1, 1, 7, 3], "RBF", True),
    (
        "SVMClassifier",
        X,
        SUPPORTS | {"coefficients": [*SHARES, -1], "classlabels_ints": [3, 5, 8], "outputs": 2},
    ),
    ("SVMRegressor", X, SUPPORTS | {"n_supports": 2, "support_vectors": SHARES[:4], "kernel_type": "RBF"}),
    ("SVMRegressor", X, SUPPORTS | {"one_class": 1}),
    ("Scaler", X, ML | {"offset": [1.0, 2], "scale": [0.5, 3]}),
    *(("Normalizer", X, ML | {"norm": norm}) for norm in ("MAX", "L1", "L2")),
    ("Imputer", GAPS, ML | {"imputed_value_floats": [7.0, 8], "replaced_value_float": np.nan}),
    ("OneHotEncoder", WORDS, ML | {"cats_strings": ["a", "b"]}),
    ("OneHotEncoder", X, ML | {"cats_int64s": [0, 3]}),
    ("CategoryMapper", WORDS, ML | {"cats_strings": ["a", "b"], "cats_int64s": [5, 6]}),
    ("LabelEncoder", GAPS, ML | {"opset": 4, "keys_floats": [np.nan, 3], "values_strings": ["gap", "three"]}),
    ("LinearRegressor", X, ML | LINE | {"targets": 2}),
    *(
        ("LinearClassifier", X, ML | LINE | {"outputs": 2, "classlabels_ints": [4, 9], "post_transform": how})
        for how in ("NONE", "SOFTMAX", "LOGISTIC")
    ),
    *(regressor(aggregate_function=how, base_values=[1.0, 2]) for how in ("SUM", "AVERAGE", "MIN", "MAX")),
    classifier([0, 1, 2, 1, 0], SHARES, classlabels_strings=["a", "b", "c"], post_transform="SOFTMAX"),
    classifier([0] * 5, SHARES, classlabels_int64s=[0, 1]),
    classifier([0] * 5, MARGINS, classlabels_int64s=[0, 1], base_values=[0.5], post_transform="LOGISTIC"),
    ("Unique", np.array(["b", "a", "b"], object), {"opset": 11, "outputs": 4, "sorted": 0}),
    ("StringSplit", np.array([" a b  c ", ""], object), {"opset": 20, "outputs": 2}),
    ("RegexFullMatch", np.array(["aé", "a1", "1"], object), {"opset": 20, "pattern": r"[[:alpha:]]\pL"}),
]


@pytest.mark.parametrize(("name", "x", "attributes"), CASES, ids=[case[0] for case in CASES])
def test_agrees_with_onnx_runtime(name, x, attributes):
    model = node_model(name, [x], **attributes)
    for run in (eager, compiled):
        assert_same(run(model, [x]), peer(model, [x]), 1e-6)


@pytest.mark.parametrize(
    ("name", "attributes"),
    [
        ("FeatureVectorizer", ML | {"inputdimensions": [1, 3]}),
        ("CDist", {"domain": "com.microsoft", "opset": 1, "metric": "euclidean"}),
    ],
)
def test_two_inputs_agree_with_onnx_runtime(name, attributes):
    inputs = [X, X[::-1] + 1]
    model = node_model(name, inputs, **attributes)
    assert_same(compiled(model, inputs), peer(model, inputs), 1e-6)


@pytest.mark.parametrize(
    "damage",
    [{"rho": [1.0, 2]}, {"vectors_per_class": [6, -1]}, {"prob_a": [1.0]}, {"support_vectors": [1.0] * 15}],
    ids=str,
)
def test_broken_support_vector_machines_are_refused(damage):
    name, x, attributes = machine([2, 3], "RBF", **damage)
    with pytest.raises((ModelError, ShapeError)):
        eager(node_model(name, [x], **attributes), [x])


def test_an_unknown_category_can_be_refused():
    model = node_model("OneHotEncoder", [X], **ML, cats_int64s=[0, 3], zeros=0)
    with pytest.raises(InputError, match="categories"):
        compiled(model, [X])


@pytest.mark.parametrize(("child", "message"), [(0, "cycle"), (9, "no node")])
def test_broken_trees_are_refused(child, message):
    name, x, attributes = regressor(nodes_truenodeids=[1, 0, child, 0, 0, 1, 0, 0])
    with pytest.raises(ModelError, match=message):
        eager(node_model(name, [x], **attributes), [x])


def test_what_is_no_image_decodes_to_no_pixels():
    inputs = [np.arange(20, dtype=np.uint8)]
    assert compiled(node_model("ImageDecoder", inputs, opset=20), inputs)[0].shape == (0, 0, 3)
