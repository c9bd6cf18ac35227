"""`torch.compile(backend="rushlight")` means what eager PyTorch does."""

import copy
import gc
import importlib.metadata
import os
import subprocess
import sys
import threading
import weakref

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from rushlight.pytorch.backend import backend, explaining


@pytest.fixture(autouse=True)
def report():
    torch.compiler.reset()
    torch.manual_seed(0)
    with explaining() as report:
        yield report


def compiled(function, **settings):
    return torch.compile(function, backend=backend, fullgraph=True, **settings)


def check(function, *inputs, **settings):
    """Compare values, strides and what becomes of the inputs."""
    ours, theirs = copy.deepcopy(inputs), copy.deepcopy(inputs)
    assert_close(compiled(function, **settings)(*ours), function(*theirs), check_stride=True)
    assert_close(ours, theirs)


def check_training(model, *batches, **settings):
    other = copy.deepcopy(model)
    fast = compiled(other, **settings)
    for x in batches:
        outcomes = []
        for run, owner in ((fast, other), (model, model)):
            torch.manual_seed(1)
            result = run(x)
            (result * torch.linspace(-1, 2, result.numel()).view(result.shape)).sum().backward()
            gradients = [parameter.grad for parameter in owner.parameters()]
            outcomes.append((result, gradients, list(owner.buffers()), torch.rand(3)))
        assert_close(*outcomes, rtol=1e-4, atol=1e-4, check_stride=True)


def test_the_name_finds_it_with_no_import_of_ours_and_no_cxx_compiler():
    assert "rushlight" in importlib.metadata.entry_points(group="torch_dynamo_backends").names
    code = """
import sys, torch
layer, x = torch.nn.Linear(3, 2), torch.ones(4, 3)
torch.compile(layer, backend="rushlight")(x).sum().backward()
assert layer.weight.grad.eq(4).all() and "rushlight.compiler" in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True, env={**os.environ, "PATH": "", "CXX": "none"})


LAYOUTS = {
    "row-major": lambda x: x,
    "channels-last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "permuted": lambda x: x.permute(2, 0, 3, 1),
    "offset": lambda x: x[1:],
    "gaps": lambda x: x[:, 1:, :, ::2],
    "expanded": lambda x: x[:, :1].clone().expand(-1, 3, -1, -1),
    "overlapping": lambda x: x[0].unfold(2, 3, 1),
    "empty": lambda x: x[:, :0],
    "negated": lambda x: x._neg_view(),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_strides_go_in_and_eagers_come_out(layout, dynamic, report):
    def function(x):
        return x.sin() + 1, x.sum(1), (x * 2).transpose(1, 3)[1:]

    x = LAYOUTS[layout](torch.randn(3, 4, 5, 6))
    assert_close(compiled(function, dynamic=dynamic)(x), function(x), check_stride=True)
    assert layout == "negated" or not report.fallbacks


def test_dense_tensors_cross_without_copies():
    fast = compiled(lambda x, y, z: x * y + z)
    x = torch.randn(2, 3, 4, 5)
    inputs = (
        LAYOUTS["channels-last"](x),
        x.transpose(0, 3).contiguous().transpose(0, 3),
        LAYOUTS["expanded"](x),
    )
    fast(*inputs)
    with torch.profiler.profile() as profile:
        result = fast(*inputs)
    assert {event.name for event in profile.events() if "aten::" in event.name} == {"aten::empty_strided"}
    assert result.untyped_storage().resizable() and x.untyped_storage().resizable()


def test_results_alias_as_eagers_do():
    def function(x):
        y = x + 1
        return x, x[1], y, y.t(), y[:, 1:], x + 1, x.clone()

    def sharing(tensors):
        return [
            [a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr() for a in tensors]
            for b in tensors
        ]

    x = torch.randn(3, 4)
    assert sharing([x, *compiled(function)(x)]) == sharing([x, *function(x)])
    check(function, x)


def test_one_program_serves_all_sizes_and_integers(report):
    def function(x, y, count):
        joined = torch.cat([x, y]).flatten()
        return joined.softmax(0) * count + x.shape[0], joined.shape[0] + count, x.mean(0) / y.shape[0]

    fast = compiled(function, dynamic=True)
    for first, second, width, count in (3, 4, 5, 6), (9, 2, 17, 2), (2, 2, 2, 1000):
        inputs = torch.randn(first, width), torch.randn(second, width), count
        assert_close(fast(*inputs), function(*inputs))
    assert len(report.programs) == 1 and not report.fallbacks
    for count in -7, 2**60:
        assert_close(fast(*inputs[:2], count), function(*inputs[:2], count))


def test_a_float_argument_may_change(report):
    fast, x = compiled(lambda x, factor: x * factor + 1), torch.randn(5)
    for factor in 0.5, 1.5, 2.5, -3.5:
        assert_close(fast(x, factor), x * factor + 1)
    assert len(report.programs) <= 2 and not report.fallbacks


def test_sizes_that_depend_on_data():
    def function(x):
        chosen = x[x > 0]
        return chosen * 2, torch.linalg.vander(chosen, N=2).sum(), (x < 0).sum().item() + 1

    fast = compiled(function)
    for x in torch.randn(9), torch.randn(9), -torch.ones(9):
        assert_close(fast(x), function(x))


def test_inputs_are_written_in_place(report):
    def function(x, y, cache, places):
        old = x.clone()
        x.copy_(y)
        y.copy_(old).mul_(2)
        cache.index_copy_(0, places, x)
        return old, cache.sum(), y

    x, places = torch.randn(2, 3), torch.tensor([4, 1])
    check(function, x, torch.randn(3, 2).t(), torch.zeros(6, 6)[:, ::2], places)
    assert len(report.programs) == 1 and not report.fallbacks


def test_a_write_is_counted_for_autograd():
    x = torch.ones(3, requires_grad=True)
    factor = torch.ones(3)
    product = (x * factor).sum()
    compiled(lambda x: x.add_(1))(factor)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()


@pytest.mark.parametrize("views", [lambda x: (x, x), lambda x: (x[:6], x[2:]), lambda x: (x[::2], x[1::2])])
def test_aliased_inputs(views):
    def function(a, b):
        a.mul_(2)
        return a + b.flip(0)

    ours, theirs = torch.arange(8.0), torch.arange(8.0)
    assert_close((compiled(function)(*views(ours)), ours), (function(*views(theirs)), theirs))


def convolutional():
    return nn.Sequential(
        *(nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 16, 3, groups=16), nn.Conv2d(16, 4, 1), nn.AdaptiveAvgPool2d(1)),
    )


def test_training_updates_buffers_at_any_batch(report):
    check_training(convolutional(), torch.randn(2, 3, 10, 10), torch.randn(5, 3, 10, 10), dynamic=True)
    assert len(report.programs) == 2 and not report.fallbacks


@pytest.mark.parametrize("dynamic", [False, True])
def test_training_on_large_images_with_a_strided_depthwise_layer(dynamic):
    model = nn.Sequential(
        *(nn.Conv2d(3, 32, 1), nn.BatchNorm2d(32), nn.ReLU6()),
        *(nn.Conv2d(32, 32, 3, 2, 1, groups=32), nn.Tanh(), nn.AdaptiveAvgPool2d(1)),
    )
    check_training(
        model, *[torch.randn(3, 3, 64, 57), torch.randn(2, 3, 31, 60)][: 1 + dynamic], dynamic=dynamic
    )


def test_gradients_that_are_kept_are_not_recycled():
    layer = nn.Linear(256, 256, dtype=torch.bfloat16)
    fast = compiled(layer)
    kept = [
        torch.autograd.grad(fast(torch.full((2, 256), n, dtype=torch.bfloat16)).sum(), layer.weight)[0]
        for n in range(3)
    ]
    assert [gradient.unique().tolist() for gradient in kept] == [[0], [2], [4]]


def test_gradients_may_be_lazy_zeros_or_lazily_negated(report):
    x, gradient = torch.randn(4, requires_grad=True), torch.randn(4)
    losses = [torch.sum, lambda y: y.sgn().sum()]
    fast = compiled(lambda x: x.sin())
    for loss in losses:
        assert_close(torch.autograd.grad(loss(fast(x)), x), torch.autograd.grad(loss(x.sin()), x))
    assert_close(torch.autograd.grad(fast(x), x, torch._neg_view(gradient))[0], -gradient * x.cos())
    assert not report.fallbacks


def test_tied_weights_sum_their_gradients():
    model = nn.Sequential(nn.Embedding(11, 8), nn.LayerNorm(8), nn.GELU(), nn.Linear(8, 11))
    model[3].weight = model[0].weight
    check_training(model, torch.randint(11, (3, 5)))


def test_saved_tensors_may_come_back_with_other_strides():
    with torch.autograd.graph.saved_tensors_hooks(lambda x: x.detach().contiguous(), lambda x: x):
        check_training(convolutional(), torch.randn(2, 3, 10, 10))


class Noisy(nn.Module):
    def __init__(self, is_checkpointed):
        super().__init__()
        self.layer, self.is_checkpointed = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.3), is_checkpointed

    def block(self, x):
        y = nn.functional.dropout(self.layer(x).transpose(0, 1), 0.5)
        return y * torch.randn_like(y) + torch.randn_like(y) * torch.empty_like(y).uniform_()

    def forward(self, x):
        return checkpoint(self.block, x, use_reentrant=False) if self.is_checkpointed else self.block(x)


@pytest.mark.parametrize(("is_checkpointed", "dynamic"), [(False, True), (True, False)])
def test_draws_are_eagers_and_cut_no_program(is_checkpointed, dynamic, report):
    check_training(Noisy(is_checkpointed), torch.randn(5, 3, 8), dynamic=dynamic)
    assert len(report.programs) == 2 and not report.fallbacks


def test_draws_that_read_values_keep_their_order():
    def function(x):
        return torch.multinomial(x.softmax(0), 3), torch.rand(2) + 1, torch.bernoulli(x.sigmoid())

    x, outcomes = torch.randn(20), []
    for run in compiled(function), function:
        torch.manual_seed(3)
        outcomes.append(run(x))
    assert_close(*outcomes)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("autocast", [False, True])
def test_narrow_floats(dtype, autocast, report):
    model, x = (
        nn.Sequential(nn.Linear(16, 24), nn.LayerNorm(24), nn.GELU(), nn.Linear(24, 4)),
        torch.randn(5, 16),
    )
    if not autocast:
        model, x = model.to(dtype), x.to(dtype)
    outcomes = []
    for run in compiled(model), model:
        with torch.autocast("cpu", dtype, enabled=autocast):
            result = run(x)
        outcomes.append((result, torch.autograd.grad(result.sum(), list(model.parameters()))))
    tolerance = 4 * torch.finfo(dtype).eps
    assert_close(*outcomes, rtol=tolerance, atol=tolerance)
    assert not report.fallbacks


calls = []


@torch.library.custom_op("rushlight_tests::doubled", mutates_args=())
def doubled(x: torch.Tensor) -> torch.Tensor:
    calls.append(x.stride())
    return x * 2


@torch.library.custom_op("rushlight_tests::increment", mutates_args=("x",))
def increment(x: torch.Tensor) -> None:
    x.add_(1)


doubled.register_fake(torch.empty_like)
doubled.register_autograd(lambda _, grad: doubled(grad))


def test_other_operators_run_in_pytorch_between_as_few_programs_as_can_be(report, caplog):
    def function(x):
        return doubled(x.sin().t()).cos().t() + doubled(x.exp()).tanh()

    calls.clear()
    check(function, torch.randn(3, 4))
    assert calls == [(1, 4), (4, 1)] * 2 and len(report.programs) == 2
    (reason,) = report.fallbacks
    assert "rushlight_tests.doubled" in reason and reason in caplog.text and reason in str(report)


def test_an_operator_that_writes():
    def function(x):
        y = x * 3
        increment(y[1:])
        increment(x)
        return x * y

    check(function, torch.randn(4))


def test_training_through_an_operator_that_we_lack(report):
    class Doubling(nn.Module):
        def forward(self, x):
            return doubled(x).square().flatten(2)

    check_training(nn.Sequential(nn.Conv2d(3, 8, 3), Doubling(), nn.Conv1d(8, 2, 1)), torch.randn(2, 3, 6, 6))
    assert report.fallbacks


def test_other_dtypes_and_devices_run_in_pytorch(report):
    def function(x, z):
        z.mul_(2)
        return torch.fft.rfft(x + 1).abs() * 2, z + 1

    check(function, torch.randn(8), torch.randn(3, dtype=torch.complex64))
    assert compiled(torch.sin)(torch.empty(3, device="meta")).is_meta
    assert all(any(word in reason for reason in report.fallbacks) for word in ("complex64", "meta", "fft"))


def test_a_piece_that_cannot_be_compiled_runs_in_pytorch(report, monkeypatch):
    def refuse(*arguments, **settings):
        raise MemoryError("too large")

    model, x = nn.Sequential(convolutional(), nn.Flatten()), torch.randn(2, 3, 10, 10)
    monkeypatch.setattr("rushlight.pytorch.compiling.programs.compile_graph", refuse)
    check_training(model, x)
    assert len(report.fallbacks) == 2 and all("too large" in reason for reason in report.fallbacks)


def test_a_float_that_is_read_from_a_tensor_stays_in_the_program(report):
    fast = compiled(lambda x, y: x * (y.item() / 2))
    for y in 1.5, -4.0:
        assert_close(fast(torch.ones(3), torch.tensor(y)), torch.full((3,), y / 2))
    assert len(report.programs) == 1 and not report.fallbacks


def test_branches_and_loops_stay_in_the_program(report):
    def function(x):
        y = torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))
        return torch.while_loop(lambda y: y.abs().sum() < 50, lambda y: (y * 2,), (y,))

    for x in torch.ones(4), -torch.ones(4):
        y = x.sin() if x.sum() > 0 else x.cos()
        assert_close(compiled(function)(x)[0], y * (16 if x.sum() > 0 else 32))
    assert len(report.programs) == 1 and not report.fallbacks


def test_a_bad_index_is_an_index_error():
    fast = compiled(nn.Embedding(4, 2))
    with pytest.raises(IndexError):
        fast(torch.tensor([1, 4]))
    assert fast(torch.tensor([1, 3])).shape == (2, 2)


@torch.no_grad()
def test_weights_are_read_as_they_are_now():
    model, x = (
        nn.Sequential(convolutional().eval(), nn.Flatten(), nn.Linear(4, 20)),
        torch.randn(2, 3, 10, 10),
    )
    fast = compiled(model)
    for change in lambda x: None, lambda x: x.data.mul_(2), lambda x: setattr(x, "data", x.data + 1):
        for parameter in model.parameters():
            change(parameter)
        assert_close(fast(x), model(x), rtol=1e-4, atol=1e-4)


@torch.no_grad()
def test_freezing_packs_each_modules_weights_once(report):
    first, second, x = nn.Linear(32, 40), nn.Linear(32, 40), torch.randn(6, 32)
    fast = compiled(lambda layer, x: layer(x), options={"freeze": True})
    before = first(x)
    assert_close([fast(first, x), fast(second, x)], [before, second(x)])
    assert len(report.programs) == 1 and report.programs[0].startswith("inputs: float32[6, 32]\n")
    first.weight.data.mul_(2)
    assert_close(fast(first, x), before)
    first.load_state_dict(second.state_dict())
    assert_close(fast(first, x), second(x))


@pytest.mark.parametrize("is_step_compiled", [False, True])
def test_a_frozen_model_follows_a_fused_optimiser(is_step_compiled):
    model, x = nn.Linear(4, 4), torch.randn(2, 4)
    fast = compiled(model, options={"freeze": True})
    step = torch.optim.AdamW(model.parameters(), lr=0.5, fused=True).step
    step = torch.compile(step, backend=backend) if is_step_compiled else step
    for _ in range(3):
        with torch.no_grad():
            assert_close(fast(x), model(x))
        model(x).sum().backward()
        step()


@torch.no_grad()
def test_a_frozen_model_follows_a_batch_norms_statistics():
    model, x = nn.BatchNorm1d(4), torch.randn(3, 4)
    fast = compiled(model, options={"freeze": True})
    for _ in range(2):
        model.eval()
        assert_close(fast(x), model(x))
        model.train()(x * 5 + 3)


@torch.no_grad()
def test_a_frozen_buffer_that_the_model_writes_stays_live():
    class Counting(nn.Linear):
        def forward(self, x):
            return super().forward(x) + self.calls.add_(1)

    model, x = Counting(4, 4), torch.randn(2, 4)
    model.register_buffer("calls", torch.zeros(()))
    fast = compiled(model, options={"freeze": True})
    assert_close(fast(x) + 1, fast(x))
    assert model.calls == 2


@torch.inference_mode()
def test_frozen_parameters_may_have_any_strides_and_come_from_inference_mode():
    layer, x = nn.Linear(6, 5), torch.randn(2, 6)
    layer.weight, layer.bias = (
        nn.Parameter(torch.randn(12, 5)[::2].t()),
        nn.Parameter(torch.ones(1).expand(5)),
    )
    assert_close(compiled(layer, options={"freeze": True})(x), layer(x))


def test_freezing_takes_buffers_but_not_a_cache_whose_writes_nobody_counts(report):
    norm, x = nn.BatchNorm1d(4).eval(), torch.randn(2, 4)
    fast = compiled(lambda x, cache: norm(x) + cache, options={"freeze": True})
    with torch.inference_mode():
        cache = torch.zeros(4)
        torch._dynamo.mark_static_address(cache)
        before = fast(x, cache)
        cache += 1
        assert_close(fast(x, cache), before + 1)
    assert report.programs[0].startswith("inputs: float32[2, 4], float32[4]\n")


@pytest.mark.parametrize(("precision", "tolerance"), [("bfloat16", 0.02), ("int8", 0.05)])
@torch.no_grad()
def test_frozen_weights_may_be_rounded(precision, tolerance):
    model, x = nn.Linear(256, 256), torch.randn(16, 256)
    error = (compiled(model, options={"freeze": True, "precision": precision})(x) - model(x)).abs().max()
    assert 1e-4 < error < tolerance


def test_freezing_a_call_that_records_gradients_warns():
    with pytest.warns(UserWarning, match="no_grad"):
        check_training(nn.Linear(3, 2), torch.randn(4, 3), options={"freeze": True})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"options": {"freezing": True}}, "no option 'freezing'"),
        ({"options": {"freeze": "yes"}}, "True or False"),
        ({"options": {"precision": "int8"}}, "needs the option 'freeze'"),
        ({"options": {"freeze": True, "precision": "int3"}}, "int3"),
        ({"mode": "max-autotune"}, "max-autotune"),
    ],
)
def test_bad_options_are_refused_by_name(settings, message):
    with pytest.raises(RuntimeError, match=message):
        compiled(torch.sin, **settings)(torch.ones(2))


def test_no_call_keeps_its_tensors_alive():
    fast, x = compiled(torch.sin), torch.ones(9)
    storages = [weakref.ref(each.untyped_storage()) for each in (x, fast(x))]
    del x
    gc.collect()
    assert [storage() for storage in storages] == [None, None]


@pytest.mark.skipif(sys.platform != "linux", reason="it counts the threads in /proc")
def test_pytorchs_threads_do_the_work_whatever_their_number():
    x, before = torch.randn(700, 700), torch.get_num_threads()
    fast = compiled(lambda x: (x @ x).relu())
    try:
        results = []
        for count in 1, 5:
            torch.set_num_threads(count)
            expected = (x @ x).relu()
            threads = len(os.listdir("/proc/self/task"))
            results.append(fast(x))
            assert len(os.listdir("/proc/self/task")) <= threads + 1  # Dynamo's progress bar may have one.
    finally:
        torch.set_num_threads(before)
    assert torch.equal(*results)
    assert_close(results[0], expected, rtol=1e-4, atol=1e-3)


def test_threads_may_call_at_once():
    fast, inputs, results = compiled(lambda x: (x @ x).sum(0)), torch.randn(4, 200, 200).unbind(), {}
    expected = list(map(fast, inputs))
    callers = [
        threading.Thread(target=lambda n=n: results.update({n: [fast(inputs[n]) for _ in range(5)]}))
        for n in range(4)
    ]
    for caller in callers:
        caller.start()
    for caller in callers:
        caller.join()
    assert all(torch.equal(result, expected[n]) for n in range(4) for result in results[n])


def test_integers_do_not_wrap():
    def function(x, n):
        return x + n * n * n % 1000003 + (x.shape[0] * n * n // 7 ^ 5) % 11

    fast = compiled(function, dynamic=True)
    for n in 5, 3_000_000_019, 7, -3_000_000_019:
        assert_close(fast(torch.arange(3), n), function(torch.arange(3), n))


def test_integers_from_data_do_not_wrap():
    def function(x):
        return x + (x.sum().item() * x.max().item()) % 1000003

    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        check(function, torch.tensor([5, 3_000_000_000_019]))


def test_a_write_with_a_tensor_for_its_factor_stays_in_the_program(report):
    check(lambda x, y, factor: x.add_(y, alpha=factor), torch.randn(4), torch.randn(4), torch.tensor(0.5))
    assert not report.fallbacks
