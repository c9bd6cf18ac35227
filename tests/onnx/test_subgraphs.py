"""Branches, loops, sequences and optionals, beside ONNX Runtime: eagerly, and compiled."""

import pickle

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_models import parse

import rushlight as rl


def ramp(*shape):
    return np.sin(np.arange(np.prod(shape), dtype=np.float32)).reshape(shape)


def assert_same(actual, expected):
    if isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    elif expected is None:
        assert actual is None
    else:
        array = actual.detach().numpy() if isinstance(actual, rl.Tensor) else actual
        np.testing.assert_allclose(array, expected, rtol=1e-5, atol=1e-6, strict=True)


def check(model, *feeds):
    """Gives the session, once it and the eager module have agreed with ONNX Runtime on every feed."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    oracle = onnxruntime.InferenceSession(model.SerializeToString(), options)
    session, module = rl.onnx.InferenceSession(model, strict=True), rl.onnx.load(model)
    for feed in feeds:
        expected, eager = oracle.run(None, feed), module(**feed)
        assert_same(session.run(None, feed), expected)
        assert_same(eager if len(expected) > 1 else [eager], expected)
    return session


BRANCHES = parse(
    """(bool c, bool d, float[n] x) => (float[n] y) {
        a = Neg(x)
        y = If(c) <
            then_branch = one () => (float[n] r) <float[1] w = {2}> {
                r = If(d) <
                    then_branch = three () => (float[n] s) { s = Mul(a, w) },
                    else_branch = four () => (float[n] s) { s = Add(x, w) }
                >
            },
            else_branch = two () => (float[n] r) <float[1] w = {5}> { r = Mul(x, w) }
        >
    }"""
)


def test_nested_branches_read_outer_values_and_compile_once():
    cases = [(True, True, 3), (True, False, 2), (False, True, 4), (True, True, 5), (False, False, 1)]
    session = check(BRANCHES, *({"c": np.array(c), "d": np.array(d), "x": ramp(n)} for c, d, n in cases))
    assert session.stats.compilations == 1


def test_weights_in_subgraphs_are_parameters_even_if_they_share_a_name():
    module = pickle.loads(pickle.dumps(rl.onnx.load(BRANCHES)))
    module(False, False, [1, 2]).sum().backward()
    found = {
        name: (w.tolist(), w.grad is not None and w.grad.tolist()) for name, w in module.named_parameters()
    }
    assert found == {"w": ([2], False), "w_1": ([5], [3])}


RECURRENCE = parse(
    """(int64 count, bool go, float[n, 2] x) => (float[n, 2] last, float[?, n, 2] all) {
        last, all = Loop(count, go, x) <
            body = step (int64 i, bool on, float[n, 2] h) => (bool more, float[n, 2] g, float[n, 2] out)
            <float[2, 2] w = {0.5, 1, -1, 0.25}, int64 end = {4}> {
                p = MatMul(h, w)
                g = Add(p, x)
                out = Tanh(g)
                more = Less(i, end)
            }
        >
    }"""
)


def test_a_loop_is_compiled_once_for_every_count():
    feeds = ({"count": np.array(count), "go": np.array(True), "x": ramp(3, 2)} for count in (2, 1, 2**63 - 1))
    session = check(RECURRENCE, *feeds)
    assert session.stats.compilations == 1
    assert "a loop" in session.explain()


@pytest.mark.parametrize(("count", "go"), [(0, True), (-3, True), (3, False)])
def test_a_loop_of_no_steps(count, go):
    feed = {"count": count, "go": go, "x": ramp(3, 2)}
    for results in (rl.onnx.load(RECURRENCE)(**feed), rl.onnx.InferenceSession(RECURRENCE).run(None, feed)):
        assert_same(results, [feed["x"], ramp(0, 3, 2)])


def test_gradients_flow_through_a_loop():
    module = rl.onnx.load(RECURRENCE)
    module(1, True, [[1, 2]])[0].sum().backward()
    assert module.state_dict(keep_vars=True)["w"].grad.tolist() == [[1, 1], [2, 2]]


def test_a_loop_without_a_condition_ignores_that_of_its_body():
    body = "body = b (int64 i, bool c) => (bool d, int64 j) { d = Not(c) j = Identity(i) }"
    module = rl.onnx.load(parse(f'(int64 n) => (int64[?] y) {{ y = Loop(n, "") <{body}> }}'))
    assert module(3).tolist() == [0, 1, 2]
    with pytest.raises(rl.ModelError, match="never ends"):
        rl.onnx.load(parse(f'() => (int64[?] y) {{ y = Loop("", "") <{body}> }}'))()


def test_nested_loops():
    model = parse(
        """(int64 n, float[2] x) => (float[2] y) <bool go = {1}> {
            y = Loop(n, go, x) <body = outer (int64 i, bool c, float[2] a) => (bool d, float[2] b) {
                d = Identity(c)
                b = Loop(n, go, a) <body = inner (int64 j, bool e, float[2] u) => (bool f, float[2] v) {
                    f = Identity(e)
                    t = Sin(u)
                    v = Add(t, a)
                }>
            }>
        }"""
    )
    assert check(model, *({"n": np.array(n), "x": ramp(2)} for n in (3, 0, 5))).stats.compilations == 1


def test_a_loop_whose_state_grows_and_whose_body_branches():
    model = parse(
        """(int64 n, float[1] x) => (float[?] y) <bool go = {1}, int64 one = {1}> {
            y = Loop(n, go, x) <body = step (int64 i, bool c, float[?] a) => (bool d, float[?] b) {
                d = Identity(c)
                early = Less(i, one)
                b = If(early) <
                    then_branch = t () => (float[?] r) { r = Concat<axis = 0>(a, x) },
                    else_branch = e () => (float[?] r) { r = Concat<axis = 0>(a, a) }
                >
            }>
        }"""
    )
    check(model, *({"n": np.array(n), "x": np.float32([n])} for n in (3, 0, 2)))


SCAN_BODY = """body = step (float[2] s, float[2] a, float[2] b) => (float[2] t, float[2] u, float[2] v) {
    p = Mul(s, a)
    t = Add(p, b)
    u = Identity(t)
    v = Sub(a, b)
}"""
SCAN = parse(
    f"""(float[2] first, float[n, 2] x, float[2, n] z) => (float[2] last, float[2, n] y, float[n, 2] w) {{
        last, y, w = Scan(first, x, z) <
            num_scan_inputs = 2, scan_input_axes = [0, -1], scan_input_directions = [1, 0],
            scan_output_axes = [-1, 0], scan_output_directions = [0, 1], {SCAN_BODY}
        >
    }}"""
)


def test_scan_axes_and_directions():
    session = check(SCAN, *({"first": ramp(2), "x": ramp(n, 2), "z": ramp(2, n)} for n in (4, 1, 7)))
    assert session.stats.compilations == 1
    empty = {"first": ramp(2), "x": ramp(0, 2), "z": ramp(2, 0)}
    for results in (session.run(None, empty), rl.onnx.load(SCAN)(**empty)):
        assert_same(results, [ramp(2), ramp(2, 0), ramp(0, 2)])
    with pytest.raises(rl.ShapeError, match="one length"):
        session.run(None, empty | {"x": ramp(3, 2)})


def test_the_scan_of_opset_8_has_a_batch_and_lengths():
    model = parse(
        f"""(int64[3] lengths, float[3, 2] first, float[3, 4, 2] x)
        => (float[3, 2] last, float[3, 4, 2] y, float[3, 4, 2] w) {{
            last, y, w = Scan(lengths, first, x, x) <num_scan_inputs = 2, directions = [0, 1], {SCAN_BODY}>
        }}""",
        opset=8,
    )
    check(model, {"lengths": np.array([4, 1, 3]), "first": ramp(3, 2), "x": ramp(3, 4, 2)})


def test_sequences_in_and_out():
    model = parse(
        """(seq(float[?]) given, float[n] x, int64 at) => (seq(float[?]) mapped, float[?] joined) {
            parts = SplitToSequence(x, two)
            last = SequenceAt(parts, at)
            longer = SequenceInsert(given, last, at)
            mapped = SequenceMap(longer) <body = b (float[?] e) => (float[?] f) { f = Mul(e, two_f) }>
            joined = ConcatFromSequence<axis = 0>(mapped)
        }""",
        opset=17,
        two=np.array(2),
        two_f=np.float32(2),
    )
    cases = [([ramp(1), ramp(3)], 5, -1), ([], 4, 0), ([ramp(2), ramp(2)], 6, 2)]
    session = check(model, *({"given": given, "x": ramp(n), "at": np.array(at)} for given, n, at in cases))
    assert session.get_inputs()[0] == rl.onnx.NodeArg("given", "seq(tensor(float))", [])
    with pytest.raises(rl.IndexRangeError, match="position 1 is out of range for a sequence of 0"):
        session.run(None, {"given": [], "x": ramp(4), "at": 1})
    with pytest.raises(rl.InputError, match='"given" is a sequence'):
        session.run(None, {"given": ramp(2), "x": ramp(4), "at": 0})
    with pytest.raises(rl.InputError, match='"given" must be float32, got int64'):
        session.run(None, {"given": [np.array([1])], "x": ramp(4), "at": 0})


def test_an_optional_input_may_be_none_or_left_out():
    model = parse(
        """(optional(float[2]) bias, float[2] x) => (float[2] y, optional(float[2]) same) {
            present = OptionalHasElement(bias)
            same = Identity(bias)
            y = If(present) <
                then_branch = t () => (float[2] r) { b = OptionalGetElement(bias) r = Add(x, b) },
                else_branch = e () => (float[2] r) { r = Neg(x) }
            >
        }""",
        opset=18,
    )
    session = check(model, {"bias": ramp(2), "x": ramp(2)}, {"bias": None, "x": ramp(2)})
    assert_same(session.run(None, {"x": ramp(2)}), [-ramp(2), None])


def test_maps_and_strings_pass_through_a_session():
    model = parse(
        "(map(string, float) m, string[?] s) => (map(string, float) n, string[?] t) "
        "{ n = Identity(m) t = Identity(s) }"
    )
    table, texts = rl.onnx.InferenceSession(model).run(None, {"m": {"a": 1, "é": 0.5}, "s": ["x", "yz"]})
    assert (table, texts.tolist()) == ({"a": 1.0, "é": 0.5}, ["x", "yz"])


def test_a_map_becomes_a_row_of_features():
    model = parse(
        """(map(string, float) m) => (float[1, 3] y) {
            y = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "b", "c"]>(m)
        }"""
    )
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    session = rl.onnx.InferenceSession(model)
    tables = {"c": 2, "a": 1}, {"b": 4, "z": 5}, {}
    assert [session.run(None, {"m": m})[0].tolist() for m in tables] == [
        [[1, 0, 2]],
        [[0, 4, 0]],
        [[0, 0, 0]],
    ]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("s = SequenceConstruct(x) y = Neg(s)", 'Neg cannot take "s", which is a sequence'),
        ("y = SequenceLength(x)", 'SequenceLength cannot take "x", which is a tensor'),
        ("i = Shape(x) y = SequenceConstruct(x, i)", "one dtype, got float32 and int64"),
    ],
)
def test_a_value_of_the_wrong_kind_is_named(body, message):
    with pytest.raises(rl.DTypeError, match=message):
        rl.onnx.load(parse(f"(float[2] x) => (float[2] y) {{ {body} }}"))(ramp(2))


def collecting(appends, join="axis = 0", start="SequenceEmpty()", after=""):
    """What PyTorch's exporter writes for a list that is built in a loop."""
    return parse(
        f"""(int64 count, float[n, 3] x) => (y, last) {{
            start = {start}
            go = Constant<value = bool {{1}}>()
            items, last = Loop(count, go, start, x) <
                body = step (int64 i, bool c, seq(float) old, float[a, 3] h)
                    => (bool d, seq(float) new, float[b, 3] g) {{
                    d = Identity(c)
                    {appends}
                }}
            >
            y = ConcatFromSequence<{join}>(items)
            {after}
        }}""",
        17,
    )


ONE_APPEND = "g = Sin(h) new = SequenceInsert(old, g)"
TWO_APPENDS = "g = Sin(h) a = SequenceInsert(old, h) b = SequenceInsert(a, g) new = Identity(b)"


def counts(*values):
    return ({"count": np.array(count), "x": ramp(2 + count % 2, 3)} for count in values)


@pytest.mark.parametrize(
    "model",
    [
        collecting(ONE_APPEND),
        collecting(ONE_APPEND, "axis = -1, new_axis = 1", "SequenceConstruct(x, x)"),
        collecting(TWO_APPENDS, "axis = 1", "SequenceConstruct(x)"),
    ],
)
def test_a_loop_that_only_appends_to_a_sequence_is_compiled_once(model):
    assert check(model, *counts(3, 1, 8, 2500)).stats.compilations == 1


@pytest.mark.parametrize(
    "model",
    [
        collecting("g = Concat<axis = 0>(h, x) new = SequenceInsert(old, g)"),
        collecting("g = Sin(h) front = Sub(i, i) new = SequenceInsert(old, g, front)"),
        collecting("n = SequenceLength(old) f = Cast<to = 1>(n) g = Add(h, f) new = SequenceInsert(old, g)"),
        collecting(ONE_APPEND, after="unused = SequenceLength(items)"),
    ],
)
def test_a_loop_that_does_more_with_a_sequence_is_still_right(model):
    check(model, *counts(2, 3))


def test_a_loop_may_append_nothing():
    check(collecting(ONE_APPEND, start="SequenceConstruct(x)"), *counts(2, 0))
    session = check(collecting(ONE_APPEND), *counts(2))
    with pytest.raises(RuntimeError, match="empty sequence"):
        session.run(None, *counts(0))


def test_gradients_flow_through_what_a_loop_appends():
    model, x = rl.compile(rl.onnx.load(collecting(ONE_APPEND))), rl.tensor(ramp(2, 3), requires_grad=True)
    (gradient,) = rl.autograd.grad(model(rl.tensor(2), x)[0].sum(), [x])
    assert_same(gradient, np.cos(ramp(2, 3)) * (1 + np.cos(np.sin(ramp(2, 3)))))


def test_a_trip_count_that_data_chooses_is_compiled_once():
    """An integer Mod chooses by the signs of its operands."""
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 20]>
        doubling (float x, int64 number) => (float y) <int64 four = {4}> {
            count = Mod(number, four)
            y = Loop(count, , x) <body = body (int64 step, bool go, float z) => (bool still, float twice) {
                still = Identity(go)
                twice = Add(z, z)
            }>
        }
    """)
    fast = rl.compile(rl.onnx.load(model))
    for number in (5, -5, 0, -2, 7):
        assert fast(rl.tensor(1.0), rl.tensor(number)).item() == 2 ** (number % 4)
    assert fast.stats.compilations == 1


def test_a_side_refuses_bad_sizes_though_only_its_shape_is_read():
    model = parse(
        """(bool c, float[n] x) => (int64[0] y) {
            z = If(c) <
                then_branch = one () => (float r) <int64[2] halves = {2, -1}> {
                    rows = Reshape(x, halves)
                    r = ReduceSum<keepdims = 0>(rows)
                },
                else_branch = two () => (float r) { r = ReduceSum<keepdims = 0>(x) }
            >
            y = Shape(z)
        }"""
    )
    session = check(model, {"c": np.array(True), "x": ramp(4)}, {"c": np.array(False), "x": ramp(5)})
    with pytest.raises(rl.ShapeError):
        session.run(None, {"c": np.array(True), "x": ramp(5)})


def test_independent_ifs_make_one_program():
    nodes = " ".join(
        f"""i{n} = Constant <value = int64 {{{n}}}> () c{n} = Gather(flags, i{n})
            x{n + 1} = If(c{n}) <
                then_branch = yes () => (float[2] y) {{ y = Sin(x{n}) }},
                else_branch = no () => (float[2] y) {{ y = Add(x{n}, x{n}) }}
            >"""
        for n in range(7)
    )
    model = parse(f"(bool[7] flags, float[2] x0) => (float[2] x7) {{ {nodes} }}")
    feeds = ({"flags": (setting >> np.arange(7)) % 2 == 1, "x0": ramp(2)} for setting in range(128))
    assert check(model, *feeds).stats.compilations == 1


@pytest.mark.parametrize("rows", [0, 1])
def test_a_state_that_grows_is_compiled_once_for_every_count(rows):
    model = parse(
        """(int64 count, float[1, 2] x, float[n, 2] first) => (float[?, 2] all) {
            last, all = Loop(count, "", x, first) <
                body = step (int64 i, bool on, float[1, 2] h, float[?, 2] seen)
                    => (bool more, float[1, 2] g, float[?, 2] longer) {
                    more = Identity(on) g = Cos(h) longer = Concat <axis = 0> (seen, g)
                }
            >
        }"""
    )
    feeds = ({"count": np.array(n), "x": ramp(1, 2), "first": ramp(rows, 2)} for n in (100, 101, 200, 1, 0))
    assert check(model, *feeds).stats.compilations == 1
