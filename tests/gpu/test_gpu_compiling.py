"""`compile` on tensors that are on the GPU, and eager operations that are large enough to be compiled."""

import numpy as np
import pytest

import rushlight as rl
from benchmarks.training_workloads import cnn, draw_weights, encoder, training_step
from rushlight import nn
from rushlight.core import gpu
from rushlight.primitives import on_gpu
from rushlight.runtime.gpu import blas
from rushlight.runtime.gpu.executable import GpuExecutable
from tests.gpu.slices import HAS_GPU, WHOLE
from tests.gpu.test_gpu_tensors import network, trained

pytestmark = pytest.mark.usefixtures("cupy")


def assert_close(actual, expected, tolerance=1e-4):
    rl.testing.assert_close(actual.cpu(), expected.cpu(), rtol=tolerance, atol=tolerance)


def test_a_function_serves_each_device_and_new_sizes(cupy):
    compiled = rl.compile(lambda x: (x * 2).softmax(-1), dynamic_shapes=[{0: "rows"}], strict=True)
    for device, rows in [("cuda", 3), ("cpu", 3), ("cuda", 5), ("cuda", 5), ("cuda", 5)]:
        x = rl.randn(rows, 7)
        result = compiled(x.to(device))
        assert result.device.type == device and isinstance(result._data, cupy.ndarray) == result.is_cuda
        assert_close(result, (x.to("reference") * 2).softmax(-1))
    assert compiled.stats.compilations == 2


def test_devices_inside_a_compiled_function():
    def function(x, scale):
        y = x.cuda() * scale + rl.arange(2, device="cuda")
        return y, y.cpu() + 1

    there, here = rl.compile(function)(rl.ones(2), rl.tensor(3.0))
    assert there.is_cuda and (there.tolist(), here.numpy().tolist()) == ([3, 4], [4, 5])
    with pytest.raises(rl.DeviceError, match="one device"):
        rl.compile(rl.add)(rl.ones(2).cuda(), rl.ones(2))
    with pytest.raises(rl.UnsupportedError, match="int8"):
        rl.compile(rl.relu, precision="int8")(rl.ones(2).cuda())


def test_a_compiled_module_follows_its_weights():
    layer = nn.Linear(2, 2)
    compiled = rl.compile(lambda: layer.weight * 2)
    with rl.no_grad():
        assert compiled().is_cpu
        layer.cuda()
        assert compiled().is_cuda
        layer.weight.fill_(3)
        assert compiled().tolist() == [[6, 6], [6, 6]]


def test_writes_reach_views_and_tensors_on_the_host():
    x, calls = rl.zeros(2, 3, device="cuda"), rl.zeros(())
    compiled = rl.compile(lambda column: (column.add_(1), calls.add_(1)))
    for _ in range(3):
        compiled(x[:, 1])
    assert (x.tolist(), calls.item()) == ([[0, 3, 0], [0, 3, 0]], 3)


def test_sizes_and_branches_that_depend_on_data():
    compiled = rl.compile(lambda x: rl.cond(x.sum() > 0, lambda: x[x > 0], lambda: -x))
    assert compiled(rl.tensor([3.0, -1.0, 2.0], device="cuda")).tolist() == [3, 2]
    assert compiled(rl.tensor([-3.0, -1.0, 2.0], device="cuda")).tolist() == [3, 1, -2]


def test_the_gradient_of_a_compiled_call():
    def gradient(device, wrapper):
        model = network().to(device)
        wrapper(model)(rl.randn(6, 4, device=device)).square().sum().backward()
        assert model[0].weight.grad.device.type == device
        return model[0].weight.grad

    assert_close(gradient("cuda", rl.compile), gradient("reference", lambda model: model))


def test_a_compiled_model_is_not_prepared_again_after_an_optimisers_step(monkeypatch):
    def states(device, wrapper):
        rl.manual_seed(0)
        model = encoder(rl, layers=1, width=8, heads=2, words=5).to(device)
        optimiser, forward = rl.optim.SGD(model.parameters(), lr=0.1), wrapper(model)
        for _ in range(3):
            optimiser.zero_grad()
            result = forward(rl.tensor([[1, 4, 2]], device=device))
            result[0, 0, 0].backward()
            optimiser.step()
        return result.detach()

    prepared, prepare = [], GpuExecutable.prepare
    monkeypatch.setattr(GpuExecutable, "prepare", lambda *given: prepared.append(given[0]) or prepare(*given))
    assert_close(states("cuda", rl.compile), states("reference", lambda model: model))
    assert len(prepared) == len(set(prepared))


def test_a_whole_training_step():
    actual, expected = trained("cuda", rl.optim.AdamW, rl.compile), trained("reference", rl.optim.AdamW)
    rl.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)


def test_a_training_step_copies_nothing_to_the_host(monkeypatch):
    model = nn.Linear(4, 2).cuda()
    optimiser = rl.optim.AdamW(model.parameters())

    @rl.compile
    def step(x):
        optimiser.zero_grad()
        model(x).square().sum().backward()
        optimiser.step()

    x = rl.ones(3, 4, device="cuda")
    step(x)
    with monkeypatch.context() as patch:
        patch.setattr(gpu, "download", lambda array: pytest.fail("it waited for the GPU"))
        step(x)
        step(x)
    assert optimiser.state[model.weight]["step"].item() == 3
    assert step.explain().startswith("The Python is skipped")


@pytest.mark.parametrize(
    "operation",
    [
        lambda x: x.t().tanh(),
        lambda x: x @ x.t()[:, :4],
        lambda x: x.softmax(-1).sum(0),
        lambda x: (x * 100).long() // 7,
        lambda x: x.cummax(0).values,
    ],
)
def test_large_eager_operations_stay_on_the_gpu(operation, monkeypatch):
    monkeypatch.setattr(on_gpu, "through_host", lambda *_: pytest.fail("it went through the host"))
    x = rl.randn(96, 96)
    actual, expected = operation(x.cuda()), operation(x.to("reference"))
    assert actual.is_cuda and actual.stride() == expected.stride()
    assert_close(actual, expected)


def test_tf32_only_on_request():
    matmul = rl.backends.cuda.matmul
    assert (matmul.allow_tf32, rl.get_float32_matmul_precision()) == (False, "highest")
    factor = rl.eye(128, device="cuda") * (1 + 2**-20)  # TF32 has no room for that bit.
    assert (factor @ rl.eye(128, device="cuda"))[0, 0].item() == 1 + 2**-20
    try:
        rl.set_float32_matmul_precision("medium")
        assert (
            matmul.allow_tf32 and blas.settings.allow_tf32 and rl.get_float32_matmul_precision() == "medium"
        )
    finally:
        matmul.allow_tf32 = False
    assert not blas.settings.allow_tf32
    with pytest.raises(rl.ArgumentError, match="'highest', 'high' or 'medium'"):
        rl.set_float32_matmul_precision("low")


def networks():
    """A simulated grid is slow, so without a GPU they are small."""
    size = {} if HAS_GPU else {"layers": 1, "width": 32, "heads": 2, "words": 50}
    return {
        "encoder": (lambda: encoder(rl, **size), lambda: rl.randint(50, (2, 9 if size else 128))),
        "cnn": (lambda: cnn(rl), lambda: rl.randn(2, 3, *(4, 4) if size else (32, 32))),
    }


NETWORKS = networks()


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"] if WHOLE else ["float32"])
@pytest.mark.parametrize("name", NETWORKS if WHOLE else ["encoder"])
def test_a_network(name, dtype):
    make, make_input = NETWORKS[name]
    rl.manual_seed(0)
    model, x, tolerance = (
        make().eval(),
        make_input(),
        {"float32": 1e-4, "float16": 2e-2, "bfloat16": 1e-1}[dtype],
    )
    draw_weights(rl, model, np.random.default_rng(0))
    with rl.no_grad():
        expected = model.to("reference")(x.to("reference"))
        model.to("cuda", getattr(rl, dtype))
        x = x.to("cuda", getattr(rl, dtype) if x.is_floating_point() else None)
        compiled = rl.compile(model, strict=True)
        # The second compiled call captures a graph, and the third replays it.
        for run in (model, compiled, compiled, compiled):
            assert_close(run(x).float(), expected, tolerance)


@pytest.mark.skipif(not WHOLE, reason="it takes minutes on a simulated grid")
@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("name", ["gpt", "cnn"])
def test_training_a_network(name, compiled):
    steps = training_step(rl, name, compiled=compiled, device="cuda"), training_step(rl, name)
    actual, expected = ([step() for _ in range(3)] for step in steps)
    np.testing.assert_allclose(actual, expected, rtol=1e-3)
