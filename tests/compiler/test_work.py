"""The work and the working memory that a program reports are those of its mathematics."""

from functools import partial

import numpy as np
import pytest

import rushlight as rl
from rushlight.core import expressions
from rushlight.core.devices import CPU
from rushlight.functions import control
from rushlight.measurement.memory import working_memory
from rushlight.measurement.profile import profile
from rushlight.runtime.timeline import Timeline, current_timeline, recording
from rushlight.tensors.dispatch import located

F = rl.nn.functional


def launches(function, *tensors):
    """Each launch's work, as numbers."""
    fast = rl.compile(function, [{0: f"size{number}"} for number in range(len(tensors))], strict=True)
    expected = fast(*tensors)
    with recording() as timeline:
        np.testing.assert_array_equal(fast(*tensors).numpy(), expected.numpy())
    assert current_timeline() is None
    (call,) = timeline.stages
    number = partial(expressions.evaluate, bindings=dict(zip(call.code.symbols, call.sizes)))
    return [expressions.map_sizes(work._asdict(), number) for work in call.code.work()]


def test_a_matmul_with_its_epilogue():
    weight, bias = rl.randn(40, 192), rl.randn(192)
    (work,) = launches(lambda x: rl.tanh(x @ weight + bias), rl.randn(7, 40))
    assert (work["multiply_adds"], work["operand_dtype"].name) == (7 * 40 * 192, "float32")
    assert work["operations"] == 2 * 7 * 192
    assert work["weight_bytes"] == 4 * (40 * 192 + 192)
    assert (work["read_bytes"], work["written_bytes"]) == (4 * 7 * 40, 4 * 7 * 192)


def test_a_lookup_reads_only_its_rows():
    table = rl.randn(1000, 16)
    (work,) = launches(lambda ids: table[ids], rl.tensor([3, 999, 7]))
    assert (work["weight_bytes"], work["read_bytes"], work["written_bytes"]) == (
        4 * 3 * 16,
        8 * 3,
        4 * 3 * 16,
    )


def test_what_is_read_twice_counts_once():
    (work,) = launches(lambda x: x[:, 1:] - x[:, :-1], rl.randn(5, 33))
    assert (work["read_bytes"], work["written_bytes"]) == (4 * 5 * 33, 4 * 5 * 32)


def test_only_the_elements_that_a_slice_takes_are_counted():
    (work,) = launches(lambda x: -(x * x + 1)[:, :3], rl.randn(5, 1000))
    assert work["operations"] == 3 * 5 * 3


def test_attention_has_two_products():
    (work,) = launches(lambda x: (x @ x.transpose(1, 2)).softmax(-1) @ x, rl.randn(3, 50, 16))
    assert work["multiply_adds"] == 2 * 3 * 50 * 50 * 16
    assert work["may_skip"]


def test_a_weight_that_launches_share_is_set_against_its_own_size():
    weight = rl.randn(96, 96) / 10
    fast = rl.compile(lambda x: ((x @ weight).tanh() @ weight).tanh() @ weight)
    measured = profile(partial(fast, rl.randn(1, 96)), seconds=0)
    assert sum(row.launches for row in measured.rows) == 3
    assert max(measured.bytes_per_second) == 96 * 96 * 4


def test_the_profilers_own_work_is_not_pythons(monkeypatch):
    """The clock moves only while the profiler runs a stage."""
    clock, run_stage = [0], Timeline.run_stage
    monkeypatch.setattr("time.perf_counter_ns", lambda: clock[0])

    def slowly(*arguments):
        clock[0] += 1000
        run_stage(*arguments)
        clock[0] += 1000

    monkeypatch.setattr(Timeline, "run_stage", slowly)
    assert profile(partial(rl.compile(lambda x: x + 1), rl.ones(3)), seconds=0).other_seconds == 0
    assert clock[0] > 0


def test_a_profile_counts_every_step_of_a_loop():
    weight = rl.randn(16, 16)

    def recur(x):
        return control.repeat(lambda _, states: ([rl.tanh(states[0] @ weight)], []), [x], 37, CPU)[0][0]

    measured = profile(partial(rl.compile(recur), rl.randn(2, 16)), seconds=0)
    assert sum(row.demand.multiply_adds for row in measured.rows) == 37 * 2 * 16 * 16
    assert [row.launches for row in measured.rows if row.demand.multiply_adds] == [37]
    (loop,) = (event for event in measured.events if event.kind == "loop")
    inside = [event for event in measured.events if loop.start < event.start < loop.start + loop.seconds]
    assert len(inside) >= 37


def test_ten_times_the_batch_takes_at_most_ten_times_the_arena():
    block = rl.nn.TransformerEncoderLayer(32, 2, 64, batch_first=True).eval().requires_grad_(False)
    fast = rl.compile(lambda x: block(x), [{0: "batch"}], strict=True)
    small, large = (working_memory(partial(fast, rl.randn(batch, 24, 32))) for batch in (2, 20))
    assert 0 < large.arena <= 10 * small.arena
    assert large.scratch == small.scratch


@pytest.mark.parametrize("is_causal", [False, True])
def test_the_memory_of_attention_is_linear_in_the_length(is_causal):
    attend = rl.compile(
        lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=is_causal), [{2: "length"}], strict=True
    )
    short, long = (sum(working_memory(partial(attend, rl.randn(1, 2, n, 16)))) for n in (256, 2048))
    assert 0 < long <= 8 * short


def test_each_launch_names_the_nodes_whose_work_it_does():
    filters, weights = rl.randn(8, 3, 3, 3), rl.randn(3, 8, 16).unbind()

    def function(x):
        with located("convolution"):
            x = F.conv2d(x, filters, padding=1).permute(0, 2, 3, 1)
        parts = []
        for name, weight in zip("qkv", weights):
            with located(name):
                parts.append(x @ weight)
        with located("join"):
            return parts[0] * parts[1] + parts[2]

    padding, convolution, merged, join = (x["origins"] for x in launches(function, rl.randn(2, 3, 6, 6)))
    assert padding == convolution == ("convolution",)
    assert (merged, join) == (("q", "k", "v"), ("join",))
