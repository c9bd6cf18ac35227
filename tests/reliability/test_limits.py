"""Models that ask for more than there is are refused, before they take it."""

import mmap
import resource

import numpy as np
import onnx
import pytest
from capped import capped, run_script
from onnx import helper
from onnx_models import parse

import rushlight as rl
from rushlight.core import capacity
from rushlight.tensors import tracing

#: Each makes `y` from a vector `x` of one element, and a vector `size`.
GROWTHS = {
    "ConstantOfShape": "y = ConstantOfShape<value = float[1] {1}>(size)",
    "Expand": "y = Expand(x, size)",
    "Tile": "y = Tile(x, size)",
    "Range": "a = Constant<value_int = 0>() b = Constant<value_int = 1>() y = Range(a, size, b)",
    "Pad": "pads = Concat<axis = 0>(size, size) y = Pad(x, pads)",
    "Resize": 'y = Resize(x, "", "", size)',
    "OneHot": "values = Concat<axis = 0>(x, x) y = OneHot(x, size, values)",
    "a result inside": "a = Expand(x, size) b = Constant<value_int = 0>() c = CumSum(a, b) y = ReduceMax(c)",
    "a result on the host": "a = Cast<to = 8>(x) y = Tile(a, size)",
    "a loop's stack": """y = Loop(size, "") <body = b (int64 i, bool c) => (bool d, float z) {
        d = Identity(c) z = Identity(x) }>""",
}
ONE = np.ones(1, np.float32)


def runners(model):
    session, module = rl.onnx.InferenceSession(model), rl.onnx.load(model)
    return {"compiled": lambda **feeds: session.run(None, feeds)[0], "eager": lambda **feeds: module(**feeds)}


def assert_refused_beforehand(run, **feeds):
    """By our own check. The test's cap makes allocations fail too, as overcommitted memory would not."""
    with pytest.raises(rl.OutOfMemoryError, match=r"may use only|limit of 2\*\*48") as caught:
        run(**feeds)
    assert caught.value.__cause__ is None


@pytest.mark.parametrize("name", GROWTHS)
@capped(megabytes=1024)
def test_a_huge_tensor_is_refused_and_does_no_harm(name):
    ways = ["compiled"] if "loop" in name else ["compiled", "eager"]  # Eagerly, a loop grows step by step.
    varying = runners(parse(f"(float[1] x, int64[1] size) => (float y) {{ {GROWTHS[name]} }}", 18))
    for size in (2**31, 2**47, 2**62, 2**63 - 1):
        fixed = runners(parse(f"(float[1] x) => (float y) {{ {GROWTHS[name]} }}", 18, size=[size]))
        for way in ways:
            small = varying[way](x=ONE, size=[3]).tolist()
            assert_refused_beforehand(varying[way], x=ONE, size=[size])
            assert varying[way](x=ONE, size=[3]).tolist() == small
            assert_refused_beforehand(fixed[way], x=ONE)


@capped(megabytes=1024)
def test_sizes_whose_product_overflows_never_reach_generated_code():
    """The large tensor is never stored, so no allocation stands in the way. 2 ** 64 would wrap to 0."""
    graph = "(float x, int64[2] size) => (float y) { a = Expand(x, size) y = ReduceSum(a) }"
    run = runners(parse(graph))["compiled"]
    assert run(x=1.0, size=[2, 3]).item() == 6
    for size in ([2**32, 2**32], [0, 2**62]):
        with pytest.raises(rl.OutOfMemoryError, match=r"2\*\*48 elements\n  in node"):
            run(x=1.0, size=size)


@capped(megabytes=1024)
def test_a_huge_constant_is_not_folded():
    graph = """(int64[n] at) => (float[n] y) {
        ones = ConstantOfShape<value = float[1] {1}>(size) steps = Range(zero, size, one)
        floats = Cast<to = 1>(steps) table = Add(floats, ones) y = Gather(table, at)
    }"""
    run = runners(parse(graph, size=[2**40], zero=0, one=1))["compiled"]
    assert run(at=[0, 41]).tolist() == [1, 42]
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 512 << 10


@capped(megabytes=1024)
def test_small_operands_that_broadcast_to_a_huge_result():
    model = parse("(bool[n, 1, 1] c, float[n, 1] a, float[n] b) => (float y) { y = Where(c, a, b) }")
    for run in runners(model).values():
        assert run(c=[[[True]]], a=[[1]], b=[2]).tolist() == [[[1]]]
        ones = np.ones(2000, np.float32)
        assert_refused_beforehand(run, c=ones.reshape(-1, 1, 1) > 0, a=ones.reshape(-1, 1), b=ones)


@capped(megabytes=1024)
def test_results_that_fit_only_one_at_a_time():
    nodes = " ".join(f"c{i} = Constant<value_float = {i}.0>() y{i} = Expand(c{i}, size)" for i in range(4))
    model = parse(f"(int64[1] size) => (float y0, float y1, float y2, float y3) {{ {nodes} }}")
    assert_refused_beforehand(runners(model)["compiled"], size=[100_000_000])


@capped(megabytes=1024)
def test_many_small_tensors_add_up():
    """The limit here is only reported, as a container's is: no allocation fails."""
    capacity._limits = lambda root: [300 << 20]
    graph = """(float[n] x) => (float y) {
        y = Loop(steps, "") <body = b (int64 i, bool c) => (bool d, float z) { d = Identity(c) z = Neg(x) }>
    }"""
    run = runners(parse(graph, steps=2**40))["eager"]
    assert_refused_beforehand(run, x=np.ones(1 << 16, np.float32))


@capped(megabytes=1024)
def test_a_sparse_tensor_that_would_be_huge():
    model = parse("() => (float y) { y = Neg(w) }")
    values, indices = (onnx.numpy_helper.from_array(x, "w") for x in (ONE, np.array([0])))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2**20, 2**20]))
    assert_refused_beforehand(rl.onnx.load, model=model)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y, z = Split<num_outputs = 2000000000>(x)", "a split would have 2,000,000,000 parts"),
        ("a = Expand(x, many) y = SplitToSequence(a)", "a sequence would have 10,000,000 parts"),
        ("a = Expand(many, many) y = Reshape(x, a)", "a list of sizes would have 10,000,000 parts"),
        ("y = Reshape(x, ones)", "65 axes, and the limit is 64"),
    ],
)
@capped
def test_lists_that_a_model_sizes_for_itself(body, message):
    model = parse(f"(float[1] x) => (float y) {{ {body} }}", 18, many=[10**7], ones=[1] * 65)
    for run in runners(model).values():
        with pytest.raises(rl.ShapeError, match=message):
            run(x=ONE)


@pytest.mark.parametrize(
    ("operation", "reference", "dtype"),
    [(rl.add, np.add, np.float32), (rl.fmod, np.fmod, np.int64), (rl.pow, np.power, np.float32)],
)
def test_arithmetic_broadcasts_at_the_highest_rank(operation, reference, dtype):
    x, y = np.arange(1, 5, dtype=dtype).reshape(2, *[1] * 62, 2), np.array([2, 3], dtype)
    assert operation(rl.tensor(x).transpose(0, -1), rl.tensor(y)).tolist() == reference(x.T, y).tolist()


def test_the_highest_rank_runs():
    x = np.arange(8, dtype=np.float32).reshape(2, *[1] * 61, 2, 2)
    graph = "(float[] x) => (float[] y) { a = Transpose(x) b = Add(a, a) y = ReduceMax<axes = [0]>(b) }"
    for run in runners(parse(graph)).values():
        assert run(x=x).tolist() == (2 * x.T).max(0, keepdims=True).tolist()
    with pytest.raises(rl.UnsupportedError, match='"x" has 65 axes, and the limit is 64'):
        rl.onnx.load(parse(f"(float[{', '.join('1' * 65)}] x) => (float y) {{ y = Neg(x) }}"))


@capped
def test_too_many_nodes():
    model = parse("(float x) => (float y) { y = Neg(x) }")
    nodes = onnx.GraphProto(node=[onnx.NodeProto()]).SerializeToString() * capacity.MOST_NODES
    model.graph.MergeFromString(nodes)
    with pytest.raises(rl.UnsupportedError, match="has more than 1,000,000 nodes"):
        rl.onnx.load(model)


def test_a_trace_cannot_grow_without_end(monkeypatch):
    monkeypatch.setattr(tracing, "MOST_NODES", 100)
    with pytest.raises(rl.UnsupportedError, match="at most 100 operations"):
        rl.compile(lambda x: sum([x] * 200))(rl.ones(2))


@pytest.mark.parametrize(("depth", "as_bytes"), [(65, False), (40, True), (2000, False)])
@capped
def test_subgraphs_that_nest_too_deep(depth, as_bytes):
    model = parse("(bool c) => (bool c) {}")
    graph = model.graph
    for _ in range(depth):
        graph = graph.node.add(op_type="If").attribute.add(name="then_branch", type="GRAPH").g
    graph.name = "innermost"
    with pytest.raises(rl.UnsupportedError, match="nests subgraphs more"):
        rl.onnx.load(model.SerializeToString() if as_bytes else model)


@capped(seconds=300)
def test_arithmetic_on_sizes_stays_small_and_wraps_as_integers_do():
    """As a polynomial in `n`, the last value would have 2 ** 40 terms."""
    nodes = " ".join(f"a{i} = Add(s{i}, one) s{i + 1} = Mul(a{i}, s{i})" for i in range(40))
    model = parse(f"(float[n] x) => (int64[1] s40) {{ s0 = Shape(x) {nodes} }}", one=[1])
    for run in runners(model).values():
        for n in (0, 3):
            wanted = np.array([n])
            for _ in range(40):
                wanted = (wanted + 1) * wanted
            assert run(x=np.ones(n, np.float32)).tolist() == wanted.tolist()


def test_a_size_at_the_end_of_a_long_chain():
    nodes = " ".join(f"s{i + 1} = Add(s{i}, one)" for i in range(1200))
    model = parse(f"(int64[1] s0) => (float y) {{ {nodes} y = ConstantOfShape(s1200) }}", one=[1])
    assert runners(model)["compiled"](s0=[5]).shape == (1205,)


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/pod/task", {"pod/memory.max": 1 << 28, "pod/task/memory.max": "max"}),
        ("3:cpu:/\n2:memory:/pod", {"memory/memory.limit_in_bytes": 1 << 28}),
    ],
)
def test_a_containers_limit_counts_less_what_is_in_use(membership, limits, tmp_path):
    files = {"proc/self/cgroup": membership, "proc/self/statm": "9000 300 100 1 0 500 0"}
    for name, text in (files | {f"sys/fs/cgroup/{name}": value for name, value in limits.items()}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert capacity.memory_left(tmp_path) == (1 << 28) - 200 * mmap.PAGESIZE


def test_weights_that_fit_once_but_not_twice(tmp_path):
    """A session drops each weight once it is packed. A module keeps its own, so it has no room."""
    for name, count, size in (("small", 1, 64), ("large", 24, 1024)):
        nodes = " ".join(f"v{i + 1} = MatMul(v{i}, w{i})" for i in range(count))
        weights = {f"w{i}": np.roll(np.eye(size, dtype=np.float32), i, 1) for i in range(count)}
        onnx.save(
            parse(f"(float[1, {size}] v0) => (float v{count}) {{ {nodes} }}", **weights), tmp_path / name
        )
    script = """
        import os, sys
        import numpy as np, rushlight as rl
        from rushlight.core import capacity
        small, large = sys.argv[1:]
        x = np.arange(1024, dtype=np.float32)[None]
        rl.onnx.InferenceSession(small).run(None, {"v0": x[:, :64]})  # Loads the compiler.
        capacity._limits = lambda root: [1 << 40]
        limit = (1 << 40) - capacity.memory_left() + os.path.getsize(large) * 5 // 3
        capacity._limits, capacity._allowance = lambda root: [limit], 0
        print(rl.onnx.InferenceSession(large).run(None, {"v0": x})[0].argmin())
        try:
            rl.compile(rl.onnx.load(large).requires_grad_(False))(x)
        except rl.OutOfMemoryError as error:
            print(error)
    """
    # The threshold makes the C library give each weight's memory back, whatever was freed before.
    environment = {"MALLOC_MMAP_THRESHOLD_": str(1 << 20), "RUSHLIGHT_CACHE_DIR": str(tmp_path / "cache")}
    printed = run_script(script, tmp_path / "small", tmp_path / "large", environment=environment)
    assert printed.startswith(f"{sum(range(24))}\na packed weight needs")
