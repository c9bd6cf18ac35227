"""The sizes of a first call may pick a product's form, but never its bits or its packing."""

import re

import numpy as np
import onnx
import pytest

import rushlight as rl
from rushlight.compiler.observation import Observer, observing

GENERATOR = np.random.default_rng(0)


class Schedules(Observer):
    wants_artifacts = True

    def artifact(self, file_name, text):
        if file_name.endswith("pack.txt"):
            self.packing, self.forms = re.search(r"Schedule\((.*), forms=\((.*?),?\)", text).groups()


def compiled(weight):
    stored = rl.tensor(weight)
    fast = rl.compile(lambda x: rl.relu(x @ stored), [{0: "rows"}], strict=True)
    return lambda x: fast(rl.from_numpy(x)).numpy()


def session(weight):
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 21]> '
        f"model (float[rows, {len(weight)}] x) => (float y) {{ p = MatMul(x, w) y = Relu(p) }}"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    loaded = rl.onnx.InferenceSession(model)
    return lambda x: loaded.run(None, {"x": x})[0]


@pytest.mark.parametrize(("make", "depth", "form"), [(compiled, 400, "whole"), (session, 24, "shallow")])
def test_a_large_first_call_changes_only_the_form(make, depth, form):
    x, weight = (GENERATOR.standard_normal(shape, np.float32) for shape in ((600, depth), (depth, 32)))
    seen, results = [], []
    for first in (1, 600):
        run = make(weight)
        with observing(schedules := Schedules()):
            run(x[:first])
        seen.append(schedules)
        results.append(np.concatenate([run(x[:rows]) for rows in (600, 0, 1, 7, 67)]))
    assert [each.forms for each in seen] == ["sliced", f"{form}, sliced"]
    assert seen[0].packing == seen[1].packing
    np.testing.assert_array_equal(*results)
    np.testing.assert_allclose(results[0][:600], np.maximum(x.astype(float) @ weight, 0), 0, 1e-4)


@pytest.mark.parametrize("depth", [400, 24])
def test_bfloat16_weights_give_the_sums_of_their_values_in_any_form(depth):
    x, weight = (GENERATOR.standard_normal(shape, np.float32) for shape in ((600, depth), (depth, 32)))
    stored = rl.tensor(weight).bfloat16()
    fast = rl.compile(lambda x: x @ stored.float(), [{0: "rows"}], strict=True)
    expected = x.astype(float) @ stored.float().numpy()
    for rows in 600, 1, 7:
        np.testing.assert_allclose(fast(rl.from_numpy(x[:rows])).numpy(), expected[:rows], 0, 1e-4)


@pytest.mark.parametrize("first", [0, 1])
def test_a_tiny_first_call_still_schedules_for_large_ones(first):
    run = compiled(np.ones((256, 512), np.float32))
    with observing(schedules := Schedules()):
        run(np.ones((first, 256), np.float32))
    assert schedules.forms == "whole, sliced"


@pytest.mark.parametrize(
    ("dtype", "depth", "columns", "is_transposed"),
    [(rl.float32, 403, 219, True), (rl.float32, 403, 208, False), (rl.bfloat16, 9, 3701, True)],
)
def test_an_input_is_packed_inside_its_product_with_the_same_bits(dtype, depth, columns, is_transposed):
    shape = (columns, depth) if is_transposed else (depth, columns)
    x, weight = (rl.tensor(GENERATOR.standard_normal(each, np.float32)) for each in ((700, depth), shape))
    weight, forms, results = weight.to(dtype), [], []
    for first in (5, 700):
        fast = rl.compile(
            lambda x, w: (x @ (w.T if is_transposed else w).float()).relu(), [{0: "rows"}, None]
        )
        with observing(schedules := Schedules()):
            fast(x[:first], weight)
        forms.append(schedules.forms)
        results.append(np.concatenate([fast(x[:rows], weight).numpy() for rows in (700, 0, 1, 7)]))
    assert forms[0] == "unpacked" != forms[1]
    np.testing.assert_array_equal(*results)
    matrix = weight.double().numpy()
    expected = x.numpy() @ (matrix.T if is_transposed else matrix)
    np.testing.assert_allclose(results[0][:700], np.maximum(expected, 0), 0, 1e-4)
