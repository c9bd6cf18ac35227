"""Tree ensembles and look-up tables in generated code, against ONNX Runtime and a plain walk in Python."""

import operator

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper, parser
from single_nodes import assert_same, compiled, eager, node_model, peer

import rushlight as rl
from rushlight.core.errors import ModelError, ShapeError

EDGES = [0.0, -0.0, 1.0, -1.0, 2.5, np.inf, -np.inf, np.nan, -np.nan, 1e-45, 0.1]
RELATIONS = [operator.le, operator.lt, operator.ge, operator.gt, operator.eq, operator.ne]


def random_forest(dtype, trees=40, branches=25, targets=3, seed=0):
    """Return the attributes of a TreeEnsemble with every mode. Each tree's shape is random."""
    rng, count = np.random.default_rng(seed), trees * branches
    links, leaves = np.zeros((count, 2), np.int64), np.ones((count, 2), np.int64)
    for root in range(0, count, branches):
        free = [(root, 0), (root, 1)]
        for node in range(root + 1, root + branches):
            place = free.pop(rng.integers(len(free)))
            links[place], leaves[place] = node, 0
            free += [(node, 0), (node, 1)]
    links[leaves == 1] = np.arange(leaves.sum())
    modes = rng.integers(7, size=count).astype(np.uint8)
    sets = [[*rng.choice(EDGES[:7], rng.integers(1, 7)), np.nan] for _ in range((modes == 6).sum())]
    return {
        "tree_roots": list(range(0, count, branches)),
        "n_targets": targets,
        "nodes_featureids": rng.integers(5, size=count).tolist(),
        "nodes_modes": modes,
        "nodes_splits": rng.choice(EDGES, count).astype(dtype),
        "nodes_missing_value_tracks_true": rng.integers(2, size=count).tolist(),
        "nodes_truenodeids": links[:, 0].tolist(),
        "nodes_trueleafs": leaves[:, 0].tolist(),
        "nodes_falsenodeids": links[:, 1].tolist(),
        "nodes_falseleafs": leaves[:, 1].tolist(),
        "membership_values": np.array([member for each in sets for member in each], dtype),
        "leaf_targetids": rng.integers(targets, size=leaves.sum()).tolist(),
        "leaf_weights": rng.normal(size=leaves.sum()).astype(dtype),
    }


def ensemble(x, forest):
    attributes = {
        k: numpy_helper.from_array(v) if isinstance(v, np.ndarray) else v for k, v in forest.items()
    }
    model = node_model("TreeEnsemble", [x], domain="ai.onnx.ml", opset=5, **attributes)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    return model


def walked(x, forest):
    """Return the sums that the specification gives, added in the order of the trees."""
    members, modes = forest["membership_values"], forest["nodes_modes"].tolist()
    sets = dict(zip(np.flatnonzero(np.equal(modes, 6)), np.split(members, np.isnan(members).nonzero()[0])))
    totals = np.zeros((len(x), forest["n_targets"]), forest["leaf_weights"].dtype)
    for row, total in zip(x, totals):
        for node in forest["tree_roots"]:
            is_leaf = False
            while not is_leaf:
                value, mode = row[forest["nodes_featureids"][node]], modes[node]
                holds = (
                    value in sets[node] if mode == 6 else RELATIONS[mode](value, forest["nodes_splits"][node])
                )
                side = (
                    "true"
                    if holds or (value != value and forest["nodes_missing_value_tracks_true"][node])
                    else "false"
                )
                node, is_leaf = forest[f"nodes_{side}nodeids"][node], forest[f"nodes_{side}leafs"][node]
            total[forest["leaf_targetids"][node]] += forest["leaf_weights"][node]
    return totals.astype(x.dtype)


def edge_rows(dtype, count):
    return np.random.default_rng(1).choice(EDGES, (count, 5)).astype(dtype)


@pytest.mark.parametrize(
    ("features", "thresholds", "shape"),
    [
        (np.float32, np.float32, {}),
        (np.float64, np.float64, {"targets": 1}),
        (np.float32, np.float64, {"trees": 7}),
        (np.float32, np.float32, {"trees": 530, "branches": 1, "targets": 11}),
    ],
)
def test_every_mode_at_every_edge(features, thresholds, shape):
    x, forest = edge_rows(features, 135), random_forest(thresholds, **shape)
    model, expected = ensemble(x, forest), walked(x, forest)
    np.testing.assert_array_equal(eager(model, [x])[0], expected, strict=True)
    for threads in (1, 3):
        options = rl.onnx.SessionOptions()
        options.intra_op_num_threads = threads
        session = rl.onnx.InferenceSession(model.SerializeToString(), options, strict=True)
        for count in (135, 1, 0):
            np.testing.assert_array_equal(session.run(None, {"x0": x[:count]})[0], expected[:count])


@pytest.mark.parametrize("aggregate", [0, 2, 3])
def test_aggregates(aggregate):
    x, forest = edge_rows(np.float32, 20), random_forest(np.float32, trees=3, branches=2, targets=4, seed=3)
    model = ensemble(x, forest | {"aggregate_function": aggregate})
    assert_same(compiled(model, [x]), peer(model, [x]), 1e-7)


def chain(depth):
    """Return one tree that counts how many of 0, 1, 2... its feature is above. Its links lead backwards."""
    return {
        "tree_roots": [depth - 1],
        "n_targets": 1,
        "nodes_featureids": [40] * depth,
        "nodes_modes": np.zeros(depth, np.uint8),
        "nodes_splits": np.arange(depth, dtype=np.float32)[::-1],
        "nodes_truenodeids": list(range(depth))[::-1],
        "nodes_trueleafs": [1] * depth,
        "nodes_falsenodeids": [depth, *range(depth - 1)],
        "nodes_falseleafs": [1] + [0] * (depth - 1),
        "leaf_targetids": [0] * (depth + 1),
        "leaf_weights": np.arange(depth + 1, dtype=np.float32),
    }


@pytest.mark.parametrize("roots", [[8], [8, 3]], ids=["alone", "entered in the middle too"])
def test_a_chain_of_equalities_is_a_set(roots):
    forest = chain(9) | {
        "tree_roots": roots,
        "nodes_modes": np.full(9, 4, np.uint8),
        "nodes_featureids": [0, 1, 0, 0, 0, 0, 0, 0, 0],
        "nodes_splits": np.float32([2.5, 1, -1, 0, 2.5, np.inf, 1, np.nan, 0.1]),
        "nodes_truenodeids": [2, 2, 2, 2, 2, 2, 2, 2, 5],
        "nodes_missing_value_tracks_true": [0, 0, 0, 0, 1, 0, 0, 0, 0],
        "membership_values": np.float32([]),
    }
    x = edge_rows(np.float32, 100)
    np.testing.assert_array_equal(eager(ensemble(x, forest), [x])[0], walked(x, forest))


def test_a_very_deep_tree():
    x = np.float32([[-5], [0.5], [19_998.5], [1e9], [3]]).repeat(50, 1)
    assert compiled(ensemble(x, chain(20_000)), [x])[0].tolist() == [[0], [1], [19_999], [20_000], [3]]


@pytest.mark.parametrize(
    ("damage", "error", "message"),
    [
        ({"nodes_falseleafs": [0, 0, 0], "nodes_falsenodeids": [2, 0, 1]}, ModelError, "cycle"),
        ({"nodes_falsenodeids": [3, 0, 3]}, ModelError, "links"),
        ({"nodes_falsenodeids": [4, 0, 1]}, ModelError, "links"),
        ({"nodes_falsenodeids": [3, -1, 1]}, ModelError, "links"),
        ({"tree_roots": [3]}, ModelError, "roots"),
        ({"leaf_targetids": [0, 0, 0, 1]}, ModelError, "targets"),
        ({"n_targets": -1}, ModelError, "targets"),
        ({"nodes_modes": np.uint8([0, 7, 0])}, ModelError, "modes"),
        ({"nodes_featureids": [0, 0]}, ModelError, "differ in length"),
        ({"nodes_featureids": [0, -1, 0]}, ModelError, "features"),
        ({"nodes_featureids": [0, 50, 0]}, ShapeError, "feature 50"),
        ({"membership_values": np.float32([1, np.nan])}, ModelError, "sets"),
    ],
)
def test_damaged_tables_are_refused(damage, error, message):
    x = np.zeros((2, 50), np.float32)
    with pytest.raises(error, match=message):
        compiled(ensemble(x, chain(3) | damage), [x])


@pytest.mark.parametrize(
    ("targets", "votes"),
    [
        (19, [(1, target) for target in range(19)] + [(3, 18), (3, 2), (3, 2)]),
        (1, [(1, 0), (1, 0), (1, 0), (3, 0), (4, 0), (4, 0)]),
        (2, [(0, 0), (1, 1), (2, 1), (4, 0)]),
    ],
    ids=["many targets", "repeated for one target", "on branches too"],
)
def test_votes(targets, votes):
    rng, x = np.random.default_rng(0), np.float32([[0], [1], [2]])
    model = node_model(
        "TreeEnsembleRegressor",
        [x],
        domain="ai.onnx.ml",
        opset=3,
        n_targets=targets,
        nodes_treeids=[7] * 5,
        nodes_nodeids=[0, 1, 2, 3, 4],
        nodes_modes=["BRANCH_LT", "LEAF", "BRANCH_EQ", "LEAF", "LEAF"],
        nodes_featureids=[0] * 5,
        nodes_values=[1.0] * 5,
        nodes_truenodeids=[1, 0, 3, 0, 0],
        nodes_falsenodeids=[2, 0, 4, 0, 0],
        target_treeids=[7] * len(votes),
        target_nodeids=[node for node, _ in votes],
        target_ids=[target for _, target in votes],
        target_weights=rng.normal(size=len(votes)).tolist(),
    )
    for run in (eager, compiled):
        assert_same(run(model, [x]), peer(model, [x]))


def test_a_large_table_of_integers():
    keys = np.random.default_rng(0).integers(-(2**63), 2**63, 1000)
    keys[:3] = -(2**63), 2**63 - 1, 0
    x = np.stack([keys, keys ^ 1])
    tables = {"keys_int64s": keys.tolist(), "values_int64s": keys[::-1].tolist(), "default_int64": 7}
    model = node_model("LabelEncoder", [x], domain="ai.onnx.ml", opset=2, **tables)
    for run in (eager, compiled):
        np.testing.assert_array_equal(run(model, [x])[0], [keys[::-1], [7] * 1000], strict=True)


def test_an_empty_table_gives_its_default():
    x, nothing = np.arange(3), numpy_helper.from_array(np.empty(0, np.int64))
    model = node_model(
        "LabelEncoder", [x], domain="ai.onnx.ml", opset=4, keys_tensor=nothing, values_tensor=nothing
    )
    assert eager(model, [x])[0].tolist() == [-1] * 3


def one_tree(outputs):
    return parser.parse_model(f"""<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3]>
        graph (float[n, 2] x) => ({outputs}) <float[1] two = {{2}}, int64[1] flat = {{-1}}> {{
            leaf = ai.onnx.ml.TreeEnsembleRegressor<n_targets = 1, nodes_treeids = [0, 0, 0],
                nodes_nodeids = [0, 1, 2], nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF"],
                nodes_featureids = [1, 0, 0], nodes_values = [0.5, 0.0, 0.0], nodes_truenodeids = [1, 0, 0],
                nodes_falsenodeids = [2, 0, 0], target_treeids = [0, 0], target_nodeids = [1, 2],
                target_ids = [0, 0], target_weights = [1.0, 2.0]>(x)
            number = Cast<to = 7>(leaf)
            size = ai.onnx.ml.LabelEncoder<keys_int64s = [1, 2], values_floats = [30.0, 1.5]>(number)
            is_large = Greater(size, two)
            depth = Log(size)
            chosen = Where(is_large, depth, leaf)
            y = Reshape(chosen, flat)
            z = Mul(y, leaf)
        }}""")


@pytest.mark.parametrize(("outputs", "is_folded"), [("float[n] y", True), ("float[n, n] z", False)])
def test_work_on_one_leaf_moves_into_the_table(outputs, is_folded):
    model, feed = one_tree(outputs).SerializeToString(), {"x": np.float32([[0, 0], [0, 1], [1, 0.5]])}
    session = rl.onnx.InferenceSession(model, strict=True)
    assert_same(session.run(None, feed), onnxruntime.InferenceSession(model).run(None, feed), 1e-6)
    assert ("log" not in session.explain()) == is_folded


def test_a_module_that_calls_trees_is_exported(tmp_path):
    trees, x = rl.onnx.load(one_tree("float[n] y")), np.float32([[0, 0], [0, 1], [1, 0.5]])
    rl.onnx.export(lambda x: trees(x * 2) + 1, (rl.tensor(x),), tmp_path / "model.onnx")
    model = onnx.load(tmp_path / "model.onnx")
    (y,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {model.graph.input[0].name: x})
    np.testing.assert_allclose(y, [np.log(30) + 1, 3, 3], 1e-6)
