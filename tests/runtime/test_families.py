"""Which variant a family runs and which it drops, and when its programs share a packed weight."""

import numpy as np
import onnx
import pytest

import rushlight as rl
from rushlight.runtime import preparation
from rushlight.runtime.families import DECLINED, ProgramFamily


class Multiple:
    """A variant for the multiples of one number."""

    def __init__(self, factor):
        self.factor = factor

    def run(self, number):
        return DECLINED if number % self.factor else self.factor


def factors(family):
    return [variant.factor for variant in family]


def test_the_newest_variant_that_accepts_a_call_serves_it():
    family = ProgramFamily(most_variants=2)
    for factor in (5, 2, 3):
        family.add("signature", Multiple(factor))
    assert [family.run("signature", (number,)) for number in (6, 4, 5)] == [3, 2, DECLINED]
    assert family.run("another", (6,)) is DECLINED


def test_only_the_candidate_that_accepts_is_kept_and_counted():
    family, candidates = ProgramFamily(), map(Multiple, [2, 3, 5, 7])
    assert [family.run("signature", (number,), lambda: candidates) for number in (9, 3)] == [3, 3]
    assert (factors(family), family.stats.compilations) == ([3], 1)
    assert family.run("signature", (2,), lambda: candidates) is DECLINED
    assert (factors(family), family.stats.compilations) == ([3], 1)


@pytest.mark.parametrize(("calls", "kept"), [([0] * 5, [4, 5]), ([1, 2, 2, 3, 3], [2, 3, 4, 5])])
def test_old_signatures_go_unless_the_last_two_calls_used_them(calls, kept):
    family = ProgramFamily(most_signatures=2)
    for factor, family.calls in enumerate(calls, 1):
        family.add(factor, Multiple(factor))
    assert factors(family) == kept


# Two weights of one shape, and a third with the first's values.
A, B = np.random.default_rng(0).integers(-3, 4, (2, 64, 64)).astype(np.float32)
TEXT = """(float[] x) => (float[] y) {
    t = Transpose(a) p = MatMul(x, a) q = MatMul(p, b) r = MatMul(q, t) y = MatMul(r, c)}"""


def test_a_session_packs_each_weight_once_for_all_its_plans_and_later_sessions(tmp_path, monkeypatch):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 20]> model {TEXT}')
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, (A, B, A), "abc"))
    onnx.save(model, tmp_path / "model.onnx")
    monkeypatch.setenv("RUSHLIGHT_CACHE_DIR", str(tmp_path / "cache"))
    steps, run = [], preparation.run_reference
    monkeypatch.setattr(preparation, "run_reference", lambda *given: steps.append(1) or run(*given))

    def packs(session, *leading):
        steps.clear()
        x = np.eye(8, 64, dtype=np.float32).reshape(*leading, 64)
        np.testing.assert_array_equal(session.run(None, {"x": x})[0], x @ A @ B @ A.T @ A)
        return bool(steps)

    first, second = (rl.onnx.InferenceSession(tmp_path / "model.onnx") for _ in range(2))
    assert [packs(first, 8), packs(first, 1, 8)] == [True, False]
    assert [packs(second, 8), packs(second, 1, 1, 8)] == [False, False]
    (entry,) = (tmp_path / "cache" / "weights").iterdir()
    assert entry.stat().st_size < 4 * A.nbytes
