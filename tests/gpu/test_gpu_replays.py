"""Captured graphs: what they must follow from one call to the next, and what they must leave alone."""

import copy
import ctypes
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rushlight as rl
from rushlight.core.errors import DivisionError, IndexRangeError, TerminatedError
from rushlight.functions import control
from rushlight.runtime.cancellation import Cancellation
from rushlight.runtime.gpu import function as gpu_function
from rushlight.runtime.gpu import workspace
from tests.gpu.beside_reference import GENERATOR, assert_agree, check, normal, on
from tests.gpu.simulation import driver

nn, F = rl.nn, rl.nn.functional
pytestmark = pytest.mark.usefixtures("cupy")


@pytest.fixture
def counts(cupy):
    if cupy.cuda.Stream is not driver.Stream:
        pytest.skip("only the simulation counts calls")
    driver.counts.clear()
    return driver.counts


def layer(x, weight):
    y = (x @ weight).tanh()
    return y, y @ y.T


def test_a_call_is_one_upload_and_one_replay(counts):
    fast, inputs = (
        rl.compile(lambda x, weight: (x @ weight).softmax(1)),
        on("cuda", normal(3, 4), normal(4, 5)),
    )
    for _ in range(2):
        fast(*inputs)
    counts.clear()
    fast(*inputs)
    assert counts == {"transfer": 1, "replay": 1}


def test_inputs_may_move_and_results_stay():
    fast, weight = rl.compile(layer), normal(4, 5)
    (fixed,) = on("cuda", weight)
    xs = [normal(3, 4) for _ in range(6)]
    inputs = on("cuda", *xs)
    # The weight stays in place for four calls, and then moves too.
    results = [fast(x, fixed if number < 4 else fixed.clone()) for number, x in enumerate(inputs)]
    for x, result in zip(xs, results):
        assert_agree(result, layer(*on("reference", x, weight)))


def test_strided_and_misaligned_inputs_are_read_and_written():
    def function(x, y):
        x += y @ y
        return x @ x

    fast, arrays = rl.compile(function), (normal(17), normal(4, 4))
    for _ in range(4):
        (x, y), (wanted_x, wanted_y) = on("cuda", *arrays), on("reference", *arrays)
        assert_agree(fast(x[1:].view(4, 4), y.T), function(wanted_x[1:].view(4, 4), wanted_y.T))
        assert_agree(x, wanted_x)


def test_a_misaligned_input_of_a_dtype_that_cupy_cannot_copy():
    (x,) = on("cuda", rl.arange(9.0).to(rl.float8_e4m3fn))
    assert rl.compile(lambda x: x.view(rl.uint8) + 1)(x[1:]).tolist() == [57, 65, 69, 73, 75, 77, 79, 81]


def test_a_table_stands_until_the_gpu_has_been_waited_for(counts, cupy, monkeypatch):
    """CUDA does not promise to have read an asynchronous copy's source on return, pinned or not."""
    runtime, pending, waits = cupy.cuda.runtime, [], []
    transfer = runtime.memcpyAsync

    def record(target, source, size, kind, stream):
        pending.append((source, ctypes.string_at(source, size)))
        transfer(target, source, size, kind, stream)

    def wait():
        waits.append(len(pending))
        assert all(ctypes.string_at(source, len(table)) == table for source, table in pending)
        pending.clear()

    fast, (x,) = rl.compile(rl.mul), on("cuda", normal(3))
    workspace.release()
    monkeypatch.setattr(workspace, "_MOST_UPLOADS", 4)
    monkeypatch.setattr(runtime, "memcpyAsync", record)
    monkeypatch.setattr(runtime, "deviceSynchronize", wait)
    for number in range(9):
        fast(x, rl.tensor(float(number)))
    assert [count for count in waits if count] == [4, 4]


def test_a_stream_is_held_while_its_work_may_use_the_arena(cupy):
    """Or a new stream with the same handle would pass for it, and use the arena at the same time."""
    with cupy.cuda.Stream(non_blocking=True) as stream:
        rl.compile(rl.neg)(*on("cuda", normal(3)))
    held = weakref.ref(stream)
    del stream
    assert held() is not None


def test_a_first_call_that_fails_is_not_followed_by_a_capture(counts, monkeypatch):
    fast, inputs = rl.compile(layer), on("cuda", normal(3, 4), normal(4, 5))
    with monkeypatch.context() as patch, pytest.raises(rl.cuda.OutOfMemoryError):
        patch.setattr(workspace.Workspace, "enter", lambda *_: rl.empty(1 << 50, device="cuda"))
        fast(*inputs)
    fast(*inputs)
    assert counts["product"] == 2 and not counts["capture"]


def test_a_written_input_that_cublas_reads_may_move():
    def function(x):
        x.copy_((x @ x).tanh())

    fast, arrays = rl.compile(function), [normal(4, 4) for _ in range(4)]
    for x, wanted in zip(on("cuda", *arrays), on("reference", *arrays)):
        fast(x), function(wanted)
        assert_agree(x, wanted)


def test_bundled_writes_wait_for_the_reads_before_them():
    def function(x, y, z):
        old = x.clone()
        x.copy_(y.flip(0))
        y.copy_(z - z.mean())
        z.copy_(old.cumsum(0))
        return old.softmax(0), y.amax()

    fast, arrays = rl.compile(function), [normal(700) for _ in range(3)]
    inputs, wanted = on("cuda", *arrays), on("reference", *arrays)
    for _ in range(3):
        assert_agree([*fast(*inputs), *inputs], [*function(*wanted), *wanted])
    assert "bundle" in fast.explain()


def test_graphs_are_bounded_and_survive_a_new_arena(counts, monkeypatch):
    monkeypatch.setattr(gpu_function, "MOST_GRAPHS", 2)
    fast = rl.compile(lambda x: (x - x.mean()).softmax(0), [{0: "count"}])

    def captures(*lengths):
        counts.clear()
        for length in lengths:
            x = normal(length)
            assert_agree(fast(*on("cuda", x)), rl.tensor(x).softmax(0))
        return counts["capture"]

    assert captures(3, 3, 4, 4, 3, 4) == 2
    assert captures(5, 5, 3, 3) == 2
    workspace.release()
    occupant = rl.zeros(1 << 18, device="cuda")
    captures(3, 5)
    assert not occupant.any()


def test_threads_and_streams(cupy):
    fast, weight = rl.compile(layer, [{0: "rows"}, None]), normal(4, 5)

    def work(x):
        with cupy.cuda.Stream(non_blocking=True):
            assert_agree(fast(*on("cuda", x, weight)), layer(*on("reference", x, weight)))

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, [normal(2 + number % 3, 4) for number in range(24)]))


def test_an_error_names_the_value_and_leaves_inputs_alone():
    def function(table, index, divisor):
        table += table[index].softmax(1).sum(0)
        return index // divisor

    fast, array = rl.compile(function), normal(5, 200)
    (table,), (wanted,) = on("cuda", array), on("reference", array)
    good, bad, one, zero = np.array([1, -2, 4]), np.array([1, 77, 4]), np.array(1), np.array(0)
    for _ in range(3):
        with pytest.raises(IndexRangeError, match="index 77 is out of range for an axis of size 5"):
            fast(table, *on("cuda", bad, one))
        assert_agree(fast(table, *on("cuda", good, one)), function(wanted, *on("reference", good, one)))
        assert_agree(table, wanted)
    with pytest.raises(DivisionError):
        fast(table, *on("cuda", good, zero))


def test_a_failed_check_has_its_message_and_leaves_inputs_alone():
    def function(total, chances):
        total += rl.bernoulli(chances)

    for form in function, rl.compile(function):
        total, good, bad = on("cuda", *(np.float32(values) for values in ([0, 0], [1, 0], [1, 2])))
        for _ in range(3):
            form(total, good)
            with pytest.raises(rl.ArgumentError, match="bernoulli needs probabilities between 0 and 1"):
                form(total, bad)
        assert total.tolist() == [3, 0]


def test_an_error_names_its_node():
    from onnx import parser

    model = parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
        graph (float[n, 4] table, int64[2] index) => (float[2, 4] rows) {
            [pick] rows = Gather(table, index)
        }""")
    fast = rl.compile(rl.onnx.load(model).to("cuda"))
    for rows in (3, 0):
        with pytest.raises(IndexRangeError, match=rf'(?s)index 3 .* size {rows}.*node "pick"'):
            fast(*on("cuda", normal(rows, 4), np.array([3, 3])))


def test_several_stages():
    def function(x):
        kept = x[x > 0] * 2
        return kept.sort()[0].cumsum(0), kept.to(rl.float8_e4m3fn).float() + 1

    check(function, *([normal(9)] for _ in range(4)), [-abs(normal(9))], strict=False)


def test_top_k_and_suppression_run_on_the_host():
    from tests.compiler.test_sorting import detections, greedy, suppression

    check(lambda x: (x * 2).topk(3), [normal(4, 9)], [normal(4, 9)], strict=False)
    model, feeds = rl.onnx.load(suppression()).to("cuda"), detections(2, 3, 20)
    for function in (model, rl.compile(model)):
        assert function(*on("cuda", *feeds.values())).tolist() == greedy(**feeds).tolist()


def test_trees_run_on_the_host():
    from test_tree_ensembles import edge_rows, ensemble, random_forest, walked

    x, forest = edge_rows(np.float32, 5), random_forest(np.float32, trees=3)
    model = rl.onnx.load(ensemble(x, forest)).to("cuda")
    for function in (model, rl.compile(model)):
        assert function(*on("cuda", x)).tolist() == walked(x, forest).tolist()


def test_loops():
    def recur(x, weight):
        def body(step, states):
            hidden = rl.tanh(x.index_select(0, step[None])[0] + states[0] @ weight)
            return [hidden], [hidden * 2, step]

        (last,), stacks = control.repeat(body, [x.new_zeros(x.shape[1:])], x.shape[0], x._device)
        return last, *stacks

    check(
        recur, *([normal(length, 2, 4), normal(4, 4)] for length in (5, 1, 2)), dynamic=[{0: "length"}, None]
    )


def test_a_loop_can_be_terminated(monkeypatch):
    def count(x):
        return control.repeat(lambda _, states: ([states[0] + 1], []), [x], 1000, x._device)[0][0]

    fast, inputs, cancellation = rl.compile(count), on("cuda", normal(2)), Cancellation()
    fast.prepare(*inputs)
    call, calls = gpu_function.GpuFunction.__call__, []

    def interrupted(*arguments):
        calls.append(arguments)
        if len(calls) == 5:
            cancellation.request()
        return call(*arguments)

    monkeypatch.setattr(gpu_function.GpuFunction, "__call__", interrupted)
    with cancellation.active(), pytest.raises(TerminatedError):
        fast(*inputs)
    assert len(calls) == 5


def transformer():
    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.2, activation="gelu", batch_first=True)
    return nn.Sequential(nn.Embedding(11, 16), layer, nn.Flatten(), nn.Linear(5 * 16, 3))


def cnn():
    first = nn.Conv2d(3, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2)
    return nn.Sequential(*first, nn.Conv2d(16, 4, 2, groups=2), nn.Flatten(), nn.Linear(16, 3))


@pytest.mark.parametrize(
    ("make", "batch"),
    [(transformer, lambda: GENERATOR.integers(11, size=(4, 5))), (cnn, lambda: normal(4, 3, 6, 6))],
)
def test_training_and_then_inference(make, batch):
    """With dropout, running statistics and a learning rate that changes."""
    rl.manual_seed(0)
    original, batches = make(), [(batch(), GENERATOR.integers(3, size=4)) for _ in range(4)]

    def train(device, compile):
        model = copy.deepcopy(original).to(device)
        optimizer = rl.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
        schedule = rl.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)

        @compile
        def step(x, targets):
            optimizer.zero_grad()
            loss = F.cross_entropy(model(x), targets)
            loss.backward()
            optimizer.step()
            return loss

        rl.manual_seed(1)
        losses = []
        for arrays in batches:
            losses.append(step(*on(device, *arrays)))
            schedule.step()
        with rl.no_grad():
            return [*losses, *model.state_dict().values(), compile(model.eval())(*on(device, batches[0][0]))]

    assert_agree(train("cuda", rl.compile), train("reference", lambda function: function), 1e-4)
