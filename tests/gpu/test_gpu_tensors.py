"""Tensors and modules on the GPU: moving, sharing memory, gradients, errors, and leaving the process."""

import copy
import io
import pickle

import numpy as np
import pytest
from hypothesis import find

import rushlight as rl
from rushlight import nn
from rushlight.core import gpu
from rushlight.testing import strategies

pytestmark = pytest.mark.usefixtures("cupy")


def test_the_device_is_found():
    assert (rl.cuda.is_available(), rl.cuda.device_count(), rl.cuda.synchronize()) == (True, 1, None)
    with pytest.raises(rl.DeviceError, match=r"one GPU.*CUDA_VISIBLE_DEVICES"):
        rl.ones(2).to("cuda:1")
    for call in (rl.cuda.synchronize, rl.ones(2).cuda):
        with pytest.raises(rl.DeviceError, match="needs a CUDA device"):
            call("cpu")


@pytest.mark.parametrize(
    "make",
    [
        lambda: rl.ones(2).to("cuda"),
        lambda: rl.ones(2).to(0),
        lambda: rl.ones(2).cuda(),
        lambda: rl.ones(2, dtype=rl.int8).to(rl.device("cuda", 0), rl.float32),
        lambda: rl.Tensor([1, 1], place="cuda"),
        lambda: rl.tensor([1.0, 1.0], device="cuda"),
        lambda: rl.ones(2, device="cuda"),
        lambda: rl.zeros(2, device="cuda").add_(1),
        lambda: rl.arange(2, device="cuda") * 0.0 + 1,
        lambda: rl.empty_strided((2,), (3,), device="cuda").copy_(rl.ones(2)),
        lambda: rl.ones(1).expand(2).cuda(),
        lambda: nn.init.ones_(rl.empty(2, device="cuda")),
    ],
)
def test_ways_onto_the_gpu(make, cupy):
    x = make()
    assert (str(x.device), x.is_cuda, x.dtype, x.tolist()) == ("cuda:0", True, rl.float32, [1, 1])
    assert isinstance(x._data, cupy.ndarray) and x.cuda() is x
    x[0] = 5
    assert x.cpu().numpy().tolist() == [5, 1]


def test_a_move_copies_and_keeps_the_memory_format():
    x = rl.zeros(2, 3, 4, 5).contiguous(memory_format=rl.channels_last)
    there = x.cuda()
    back = there.add_(1).cpu()
    assert x.sum() == 0 and back.sum() == 120
    assert there.stride() == (there * 2).stride() == there.exp().stride() == back.stride() == (60, 1, 15, 3)
    assert x.to("cuda", memory_format=rl.contiguous_format).is_contiguous()
    with pytest.raises(rl.ArgumentError, match="zero_copy"):
        rl.Tensor(np.zeros(2), place="cuda", zero_copy=True)


def test_views_share_memory_and_writes_may_overlap():
    a = rl.arange(4.0, device="cuda").view(2, 2)
    a += a.t()
    assert a.tolist() == [[0, 3], [3, 6]]
    flat = a.view(-1)
    flat[1:] = flat[:-1]
    assert a.tolist() == [[0, 0], [3, 3]]
    assert (flat[1:].storage_offset(), flat.data_ptr()) == (1, a.data_ptr())
    a.t().reshape(-1).zero_()  # That one is a copy.
    assert a.sum() == 6


def test_mixed_devices():
    x = rl.tensor([1.0, 2.0], device="cuda")
    assert (x * rl.tensor(3.0)).tolist() == (rl.tensor(3.0) * x).tolist() == [3, 6]
    assert x[rl.tensor([1, 0])].tolist() == [2, 1]
    mixtures = (rl.add, rl.matmul, rl.Tensor.add_, lambda x, y: rl.cat([x, y]), lambda x, y: x.sum() + y)
    for mixture in mixtures:
        with pytest.raises(rl.DeviceError, match=r"one device, got cuda.* and cpu"):
            mixture(x, rl.ones(2))
    for to_numpy in (rl.Tensor.numpy, np.asarray):
        with pytest.raises(TypeError, match=r"use cpu\(\)"):
            to_numpy(x)
    assert x.numpy(force=True).tolist() == [1, 2]


def test_gradients_cross_between_devices():
    x, scale = rl.tensor([1.0, 2.0], requires_grad=True), rl.tensor(3.0, requires_grad=True)
    y = rl.tensor([4.0, 5.0], device="cuda", requires_grad=True)
    (x.cuda() * y * scale).cpu().sum().backward()
    assert [(each.grad.device, each.grad.tolist()) for each in (x, y, scale)] == [
        (x.device, [12, 15]),
        (y.device, [3, 6]),
        (scale.device, 14),
    ]
    assert x.grad.numpy().tolist() == [12, 15]


def test_a_gradient_that_came_from_a_literal_is_on_the_gpu(cupy):
    x = rl.ones((), device="cuda", requires_grad=True)
    for _ in range(2):
        x.floor().backward()
    assert isinstance(x.grad._data, cupy.ndarray) and x.grad.item() == 0


def test_an_update_in_place_has_a_gradient():
    x = rl.tensor([1.0, 2.0], device="cuda", requires_grad=True)
    y = x.clone()
    y *= y
    y.sum().backward()
    assert x.grad.tolist() == [2, 4]


def test_a_saved_tensor_that_changed_is_noticed():
    x = rl.ones(2, device="cuda", requires_grad=True)
    y = x.exp()
    y.detach().zero_()
    with pytest.raises(rl.AutogradError, match="modified by an inplace"):
        y.sum().backward()


def test_what_cupy_would_get_wrong():
    def on_gpu(*values):
        return rl.tensor(values, device="cuda")

    with pytest.raises(rl.IndexRangeError, match="index 3 is out of range"):
        on_gpu(1, 2, 3)[on_gpu(0, 3)]
    with pytest.raises(rl.IndexRangeError, match="index 3 is out of range"):
        on_gpu(1, 2, 3)[on_gpu(0, 3)] = 0
    with pytest.raises(rl.DivisionError):
        on_gpu(1, 2) // on_gpu(1, 0)
    assert rl.fmod(on_gpu(2**62 + 1), 10).tolist() == [(2**62 + 1) % 10]
    assert (on_gpu(1, 1) << on_gpu(3, 64)).tolist() == [8, 0]
    assert on_gpu(1e30, -1e30, np.nan).long().tolist() == [2**63 - 1, -(2**63), 0]
    assert on_gpu(0, 0).index_put_((on_gpu(0, 0, 0),), on_gpu(1, 2, 3)).tolist() == [3, 0]
    assert rl.where(on_gpu(True, False), on_gpu(1.5, 1.5).bfloat16(), 2).tolist() == [1.5, 2]
    assert rl.full((2,), -0.0, device="cuda").signbit().all()


def test_storage_types():
    x = rl.tensor([[1.0, 2.0], [500.0, -0.5]], device="cuda").to(rl.float8_e4m3fn)
    assert rl.cat([x.t().reshape(-1), x[0]]).float().tolist() == [1, 448, 2, -0.5, 1, 2]


def test_running_out_of_memory():
    for make in (lambda: rl.zeros(1 << 46, device="cuda"), lambda: rl.ones(1).cuda().expand(1 << 46) + 1):
        with pytest.raises(rl.cuda.OutOfMemoryError, match="CUDA out of memory"):
            make()


def test_printing():
    assert repr(rl.tensor([1.5, 2.0], device="cuda")) == "tensor([1.5000, 2.0000], device='cuda:0')"
    assert f"{rl.tensor(1.25, device='cuda'):.1f}" == "1.2"


@pytest.mark.parametrize("size", [5, 10_000])
def test_random_numbers_are_those_of_the_cpu(size):
    rl.manual_seed(1)
    expected = rl.rand(size)
    rl.cuda.manual_seed(1)
    assert rl.equal(rl.rand(size, device="cuda").cpu(), expected)


def network():
    rl.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.GELU(), nn.Dropout(0.25), nn.Linear(8, 3))


def trained(device, optimiser_type, wrapper=lambda step: step):
    model = network().to(device)
    optimiser = optimiser_type(model.parameters(), lr=0.01, weight_decay=0.1)

    def step(x, labels):
        optimiser.zero_grad()
        loss = nn.functional.cross_entropy(model(x), labels)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        return loss

    step = wrapper(step)
    losses = [step(rl.randn(6, 4, device=device), rl.randint(3, (6,), device=device)) for _ in range(3)]
    assert {tensor.device.type for tensor in (*losses, *model.state_dict().values())} == {device}
    return [loss.item() for loss in losses], model[-1].weight.detach().cpu()


@pytest.mark.parametrize("optimiser_type", [rl.optim.SGD, rl.optim.AdamW])
def test_training(optimiser_type):
    rl.testing.assert_close(
        trained("cuda", optimiser_type), trained("reference", optimiser_type), rtol=1e-4, atol=1e-5
    )


def test_a_module_moves_with_its_gradients():
    model = network()
    weight = model[0].weight
    model(rl.ones(2, 4)).sum().backward()
    assert model.cuda()[0].weight is weight and weight.is_cuda and weight.grad.is_cuda
    assert model.to(rl.float64, True)[1].running_mean.is_cuda
    assert model.cpu()[0].weight.grad.is_cpu and model.to(0)[0].weight.is_cuda


def test_saving_and_loading(monkeypatch):
    x = rl.arange(6.0, device="cuda").view(2, 3)
    file = io.BytesIO()
    rl.save({"x": x, "tied": x.detach(), "turned": x.t(), "host": rl.ones(1)}, file)

    def load(**options):
        return rl.load(io.BytesIO(file.getvalue()), **options)

    loaded = load()
    assert [each.device.type for each in loaded.values()] == ["cuda", "cuda", "cuda", "cpu"]
    assert loaded["x"].data_ptr() == loaded["tied"].data_ptr() and rl.equal(loaded["turned"], x.t())
    for state in (loaded, load(map_location="cpu")):
        state["x"][0, 1] = -1
        assert state["turned"].tolist() == [[0, 3], [-1, 4], [2, 5]]
    assert load(map_location={"cuda:0": "cpu"})["x"].is_cpu and load(map_location="cuda")["host"].is_cuda
    with monkeypatch.context() as patch:
        patch.setattr(gpu, "absence", lambda: "this machine has none")
        with pytest.raises(rl.DeviceError, match=r"has none. Pass map_location='cpu'"):
            load()
        assert load(map_location="cpu")["x"].tolist() == [[0, 1, 2], [3, 4, 5]]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies(duplicate):
    x = rl.ones(2, device="cuda")
    other = duplicate(x).add_(1)
    assert (other.device, other.tolist(), x.tolist()) == (x.device, [2, 2], [1, 1])


def test_export_and_a_loaded_model(tmp_path):
    model, x = network().eval(), rl.randn(2, 4)
    expected = model(x)
    rl.onnx.export(model.cuda(), (x.cuda(),), tmp_path / "first.onnx")
    loaded = copy.deepcopy(rl.onnx.load(tmp_path / "first.onnx").to("cuda"))
    rl.testing.assert_close(loaded(x.cuda()).cpu(), expected)
    rl.onnx.export(loaded, (x.cuda(),), tmp_path / "second.onnx")
    rl.testing.assert_close(rl.onnx.load(tmp_path / "second.onnx")(x), expected)


def test_dlpack(cupy):
    x = rl.zeros(2, 3, device="cuda")
    assert x.__dlpack_device__() == (2, 0)
    theirs = cupy.from_dlpack(x.t())
    ours = rl.from_dlpack(theirs)
    ours[2, 0] = 7
    assert ours.is_cuda and x[0, 2] == 7 and theirs.get()[2, 0] == 7
    used = cupy.get_default_memory_pool().used_bytes()
    narrow = rl.from_dlpack(x.bfloat16())
    assert cupy.get_default_memory_pool().used_bytes() > used  # The capsule keeps the temporary alive.
    assert (narrow.dtype, narrow.tolist()) == (rl.bfloat16, x.tolist())
    assert np.from_dlpack(x, device="cpu").tolist() == x.tolist()


def test_assert_devices_takes_in_the_gpu():
    rl.testing.assert_devices(rl.tanh, [np.ones(3, np.float32)])
    with pytest.raises(AssertionError, match="on cuda:0 differs"):
        rl.testing.assert_devices(lambda x: x + int(x.is_cuda), [np.ones(3, np.float32)])


def test_a_drawn_tensor_is_in_the_memory_of_the_gpu(cupy):
    assert isinstance(find(strategies.tensors((2,), device="cuda"), lambda _: True)._data, cupy.ndarray)
