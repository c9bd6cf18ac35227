import gc
import os
import threading
import time

import numpy as np
import pytest

import rushlight as rl
from rushlight.deploy import compile_to_file
from rushlight.kernels.target import runnable_targets
from rushlight.onnx import InferenceSession, OrtValue, RunOptions

LAYER = "layer (float[n, 40] x) => (float[n, 24] y) { p = MatMul(x, w) y = Relu(p) }"
WEIGHT = np.random.default_rng(0).standard_normal((40, 24), np.float32)
on_x86 = pytest.mark.skipif("x86-64-v3" not in runnable_targets(), reason="needs AVX2")


def rows(*shape):
    return np.random.default_rng(1).standard_normal(shape, np.float32)


def assert_layer(session, count):
    (y,) = session.run(None, {"x": (x := rows(count, 40))})
    np.testing.assert_allclose(y, np.maximum(x @ WEIGHT, 0), atol=1e-4)


def test_it_serves_every_size_and_outlives_its_file(compiled, tmp_path):
    session, gaps = compiled(LAYER, {"w": WEIGHT})
    assert gaps == []
    assert os.listdir(tmp_path) == ["model.rushlight"]
    (tmp_path / "model.rushlight").write_bytes(b"")
    for count in (1, 0, 5, 700):
        assert_layer(session, count)
    assert "product" in session.explain()
    assert session.stats.compilations == 0
    with pytest.raises(rl.InputError, match="must be float32"):
        session.run(None, {"x": np.ones((1, 40))})


@on_x86
def test_the_best_target_is_picked_or_what_is_missing_named(parse, tmp_path, monkeypatch):
    path, model = tmp_path / "model.rushlight", parse(LAYER, w=WEIGHT)
    compile_to_file(model, path, targets=["aarch64", "x86-64-v3", "x86-64-v4+avx512vnni"])
    monkeypatch.setenv("RUSHLIGHT_TARGET", "x86-64-v3")
    assert_layer(InferenceSession(path), 7)
    monkeypatch.setenv("RUSHLIGHT_TARGET", "x86-64-v2")
    with pytest.raises(rl.UnsupportedError) as refusal:
        InferenceSession(path)
    lines = str(refusal.value).splitlines()
    assert lines[1].startswith("  x86-64-v4+avx512vnni: this processor lacks ")
    assert lines[2] == "  x86-64-v3: this processor lacks fma, movbe, avx, f16c, bmi, avx2, bmi2, lzcnt"
    assert lines[3] == "  aarch64: it is for aarch64, and this architecture is x86-64"


def test_the_precision_is_the_files(compiled, tmp_path):
    graph, weight = "wide (float[n, 512] x) => (float[n, 512] y) { y = MatMul(x, w) }", rows(512, 512)
    session, _ = compiled(graph, {"w": weight}, precision="int8")
    np.testing.assert_allclose(session.run(None, {"x": weight[:9]})[0], weight[:9] @ weight, atol=3)
    assert (tmp_path / "model.rushlight").stat().st_size < weight.nbytes / 2
    with pytest.raises(rl.UnsupportedError, match="compiled with the precision int8"):
        InferenceSession(tmp_path / "model.rushlight", precision="bfloat16")


def test_broadcasts_that_a_trace_did_not_meet_are_covered(compiled):
    session, gaps = compiled("sum (float[a] x, float[b] y) => (float[c] z) { z = Add(x, y) }")
    for a, b in ((3, 3), (1, 4), (4, 1), (1, 1), (0, 1)):
        np.testing.assert_array_equal(session.run(None, {"x": rows(a), "y": rows(b)})[0], rows(a) + rows(b))
    assert any("the model fails there: shapes" in gap for gap in gaps)
    with pytest.raises(
        rl.InputError, match=r'(?s)no program for these inputs \("x" \[2\], "y" \[3\]\).*(a == b|b == a)'
    ):
        session.run(None, {"x": rows(2), "y": rows(3)})


def test_axes_of_one_name_may_differ_if_the_model_never_compares_them(compiled):
    session, gaps = compiled(
        """join (float["?", "?"] x, float["?"] y) => (z) {
            sums = ReduceSum<keepdims = 0>(x, last)
            z = Concat<axis = 0>(sums, y)
        }""",
        {"last": np.array([1])},
    )
    assert gaps == []
    assert session.run(None, {"x": [[1, 2, 3]], "y": [4, 5]})[0].tolist() == [6, 4, 5]


def test_an_example_may_part_axes_of_one_name(compiled):
    graph = "sum (float[n] x, float[n] y) => (float[n] z) { z = Add(x, y) }"
    session, gaps = compiled(graph)
    assert gaps == ['axes of one name that differ in size, unless an example\'s do too: "n"']
    with pytest.raises(rl.InputError, match=r'"y" is \[n\]'):
        session.run(None, {"x": [1], "y": [2, 3]})
    session, _ = compiled(graph, examples=[{"x": rows(1), "y": rows(4)}])
    assert session.run(None, {"x": [1], "y": [2, 3]})[0].tolist() == [3, 4]


def test_a_size_from_data_that_was_1_may_equal_another(compiled):
    session, _ = compiled("spread (float[n] x, int64[1] shape) => (y) { y = Expand(x, shape) }")
    for size in (1, 3):
        assert session.run(None, {"x": [1, 2, 3], "shape": [size]})[0].tolist() == [1, 2, 3]


def test_an_input_with_no_declared_rank_takes_those_of_the_examples(compiled):
    session, gaps = compiled("flip (float[] x) => (y) { y = Neg(x) }", examples=[{"x": rows(2)}])
    assert gaps == ['other ranks than the examples have for "x"']
    assert session.run(None, {"x": [1, 2, 3]})[0].tolist() == [-1, -2, -3]


def test_sides_of_different_ranks_are_both_covered(compiled):
    session, gaps = compiled(
        """choice (float[n] x, bool whole) => (y) {
            y = If(whole) <
                then_branch = a () => (float t) { t = ReduceSum<keepdims = 0>(x) },
                else_branch = b () => (float[n] e) { e = Neg(x) }
            >
        }"""
    )
    assert gaps == []
    assert session.run(None, {"x": [1, 2], "whole": True})[0].tolist() == 3
    assert session.run(None, {"x": [1, 2], "whole": False})[0].tolist() == [-1, -2]


def test_a_value_that_shapes_the_program_takes_an_example_each(compiled):
    graph = "total (float[n, 3] x, int64[1] axes) => (y) { y = ReduceSum<keepdims = 0>(x, axes) }"
    session, gaps = compiled(graph, examples=[{"axes": [0]}, {"axes": [1]}])
    for axis in (0, 1):
        (y,) = session.run(None, {"x": rows(4, 3), "axes": [axis]})
        np.testing.assert_allclose(y, rows(4, 3).sum(axis), rtol=1e-5)
    assert any("another sign" in gap for gap in gaps)
    with pytest.raises(rl.InputError, match="sign"):
        session.run(None, {"x": rows(4, 3), "axes": [-1]})


def test_a_loop_that_grows_its_state_from_many_threads(compiled):
    session, _ = compiled(
        """doubling (float[n] x, int64 count) => (float[m] y, int64[count] steps) {
            y, steps = Loop(count, , x) <body = step (int64 i, bool on, float[k] s)
                => (bool still, float[j] grown, int64 number) {
                still = Identity(on)
                grown = Concat<axis = 0>(s, s)
                number = Identity(i)
            }>
        }"""
    )
    results = {}

    def run(count):
        results[count] = [session.run(None, {"x": rows(3), "count": count}) for _ in range(3)]

    threads = [threading.Thread(target=run, args=(count,)) for count in (0, 1, 4, 17)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    gc.collect()
    for count in (0, 1, 4, 17):
        for y, steps in results[count]:
            np.testing.assert_array_equal(y, np.tile(rows(3), 2**count))
            assert steps.tolist() == list(range(count))


def test_an_endless_run_can_be_terminated(compiled):
    session, _ = compiled(
        """spin (float[2] x, int64 count) => (float[2] y) {
            y = Loop(count, , x) <body = step (int64 i, bool on, float[2] s) => (bool still, float[2] t) {
                still = Identity(on)
                t = Neg(s)
            }>
        }"""
    )
    options = RunOptions()
    threading.Thread(target=lambda: (time.sleep(0.02), setattr(options, "terminate", True))).start()
    with pytest.raises(rl.TerminatedError):
        session.run(None, {"x": rows(2), "count": 2**60}, options)


def test_labels_and_maps(compiled):
    session, _ = compiled(
        """classify (float[n, 2] x) => (string[n] label, seq(map(string, float)) scores)
        <string[2] names = {"no", "sí"}> {
            best = ArgMax<axis = 1, keepdims = 0>(x)
            label = Gather(names, best)
            scores = ai.onnx.ml.ZipMap<classlabels_strings = ["no", "sí"]>(x)
        }"""
    )
    label, scores = session.run(None, {"x": [[1, 2], [4, 3]]})
    assert label.tolist() == ["sí", "no"]
    assert scores == [{"no": 1, "sí": 2}, {"no": 4, "sí": 3}]


def test_draws_follow_the_default_generator(compiled, parse):
    graph = "noise (float[n] x) => (float[n] y) { y = RandomNormalLike(x) }"
    draws = []
    for session in (compiled(graph)[0], InferenceSession(parse(graph))):
        rl.manual_seed(3)
        draws.append([session.run(None, {"x": rows(9)})[0] for _ in range(2)])
    np.testing.assert_allclose(*draws, atol=1e-6)
    assert not np.array_equal(*draws[0])


def test_a_binding_updates_its_state(compiled):
    session, _ = compiled("count (float[n] state) => (float[n] next) { next = Add(state, state) }")
    binding, state = session.io_binding(), np.ones(3, np.float32)
    binding.bind_cpu_input("state", state)
    binding.bind_ortvalue_output("next", OrtValue.ortvalue_from_numpy(state))
    for _ in range(3):
        session.run_with_iobinding(binding)
    assert state.tolist() == [8, 8, 8]


def test_sizes_at_which_offsets_would_overflow_are_refused(compiled):
    session, _ = compiled(
        """outer (float[n, 1] x) => (float y) {
            t = Transpose(x)
            d = Sub(x, t)
            y = ReduceMax<keepdims = 0>(d)
        }"""
    )
    with pytest.raises(rl.InputError, match=r"2\*\*48"):
        session.run(None, {"x": np.broadcast_to(np.float32(0), (2**25, 1))})


@pytest.mark.parametrize(
    ("graph", "cause"),
    [
        ("g (float[n] x) => (string[n] y) { y = Cast<to = 8>(x) }", r'Cast to string, in node "Cast"'),
        ("g (string[n] x) => (string[n] y) { y = Identity(x) }", r'"x" is of type tensor\(string\)'),
        ("g (seq(float[2]) x) => (int64 n) { n = SequenceLength(x) }", r'"x" is of type seq'),
    ],
)
def test_a_refusal_names_its_cause_and_keeps_the_old_file(compiled, tmp_path, graph, cause):
    (tmp_path / "model.rushlight").write_text("earlier")
    with pytest.raises(rl.UnsupportedError, match=cause):
        compiled(graph)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("model.onnx", {}, r"machine code, so its name must end in \.rushlight"),
        ("model.rushlight", {"targets": ["wasm32"]}, "rushlight build"),
        ("model.rushlight", {"targets": ["pentium"]}, "no target 'pentium'"),
        ("model.rushlight", {"sizes": {"rows": 2}}, 'no dynamic dimension "rows"'),
        ("model.rushlight", {"examples": [{"z": [1]}]}, 'no input "z"'),
        ("model.rushlight", {"examples": {"x": rows(1, 40)}}, "must be a list"),
    ],
)
def test_bad_options(parse, tmp_path, name, options, cause):
    with pytest.raises(rl.RushlightError, match=cause):
        compile_to_file(parse(LAYER, w=WEIGHT), tmp_path / name, **options)
    assert os.listdir(tmp_path) == []


def test_a_model_under_the_extension_is_no_compiled_file(parse, tmp_path):
    (tmp_path / "model.rushlight").write_bytes(parse(LAYER, w=WEIGHT).SerializeToString())
    with pytest.raises(rl.ModelError, match="is not a compiled file"):
        InferenceSession(tmp_path / "model.rushlight")
