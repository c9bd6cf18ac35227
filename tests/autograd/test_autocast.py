"""Autocast and the gradient scaler, in eager code and compiled."""

import threading

import pytest

import rushlight as rl
from rushlight import nn


def test_the_mode_nests_and_belongs_to_one_thread():
    x, elsewhere, mode = rl.ones(2, 2), [], rl.autocast("cpu", rl.float16)
    with mode, mode:
        thread = threading.Thread(target=lambda: elsewhere.append((x @ x).dtype))
        thread.start()
        thread.join()
        with rl.autocast("cpu", enabled=False):
            assert (x @ x).dtype is rl.float32
            assert rl.get_autocast_dtype("cpu") is rl.float16
        assert (x @ x).dtype is rl.float16
        assert not rl.is_autocast_enabled()  # That asks about the GPU.
    assert elsewhere == [rl.float32]
    assert (rl.is_autocast_enabled("cpu"), rl.get_autocast_dtype("cpu")) == (False, rl.bfloat16)


def test_float64_integers_and_work_in_place_are_not_cast():
    x = rl.full((2, 2), 1.001)
    exact = x @ x
    with rl.cpu.amp.autocast():
        assert (x.double() @ x.double()).dtype is rl.float64
        assert (x.long() @ x.long()).dtype is rl.int64
        assert rl.equal(rl.mm(x, x, out=rl.empty(2, 2)), exact)
        assert rl.equal(rl.zeros(2, 2).addmm_(x, x), exact)


def test_what_autocast_cannot_do_is_said():
    with pytest.raises(rl.ArgumentError, match="type of device"):
        rl.autocast("gpu")
    with pytest.warns(UserWarning, match="takes bfloat16 or float16"), rl.autocast("cpu", rl.float64):
        assert not rl.is_autocast_enabled("cpu")


def test_a_backward_pass_inside_the_block_keeps_the_forward_dtypes():
    x = rl.full((2, 2), 1.001, requires_grad=True)
    loss = (x @ x).sum()
    with rl.autocast("cpu"):
        loss.backward()
    rl.testing.assert_close(x.grad, rl.full((2, 2), 4.004))


@pytest.mark.parametrize(("cast_inputs", "expected"), [(None, rl.bfloat16), (rl.float32, rl.float32)])
def test_a_function_has_one_mode_in_both_directions(cast_inputs, expected):
    seen = []

    class Square(rl.autograd.Function):
        @staticmethod
        @rl.amp.custom_fwd(device_type="cpu", cast_inputs=cast_inputs)
        def forward(ctx, x):
            seen.append((x @ x).dtype)
            return x @ x

        @staticmethod
        @rl.amp.custom_bwd(device_type="cpu")
        def backward(ctx, grad):
            seen.append((grad.float() @ grad.float()).dtype)
            return grad

    with rl.autocast("cpu"):
        result = Square.apply(rl.ones(2, 2, dtype=rl.float16, requires_grad=True))
    result.sum().backward()
    assert seen == [expected, expected]


def test_a_replay_checks_the_mode():
    fast, x = rl.compile(lambda x: x @ x), rl.ones(2, 2)
    for _ in range(3):
        for dtype, is_on in (rl.bfloat16, False), (rl.bfloat16, True), (rl.float16, True):
            with rl.autocast("cpu", dtype, is_on):
                assert fast(x).dtype is (dtype if is_on else rl.float32)


def test_a_session_ignores_the_mode(tmp_path):
    layer, x = nn.Linear(4, 4), rl.randn(2, 4)
    rl.onnx.export(layer, (x,), tmp_path / "layer.onnx", input_names=["x"])
    with rl.autocast("cpu"):
        (result,) = rl.onnx.InferenceSession(tmp_path / "layer.onnx").run(None, {"x": x.numpy()})
    rl.testing.assert_close(rl.from_numpy(result), layer(x).detach())


def train(dtype, *, steps, is_compiled=True):
    """Fit a teacher's classes. The scale starts so high that float16 overflows in the first steps."""
    rl.manual_seed(0)
    model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
    x = rl.randn(128, 16)
    targets = (x @ rl.randn(16, 4)).argmax(1)
    optimizer = rl.optim.Adam(model.parameters(), lr=0.01)
    scaler = rl.amp.GradScaler("cpu", 2.0**22, growth_interval=50, enabled=dtype is rl.float16)

    def step():
        optimizer.zero_grad()
        with rl.autocast("cpu", dtype, enabled=dtype is not None):
            loss = nn.functional.cross_entropy(model(x), targets)
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        return loss

    run = rl.compile(step, fullgraph=True) if is_compiled else step
    return [run().item() for _ in range(steps)], run


def test_narrow_steps_learn_as_float32_does():
    wide, narrow, scaled = (train(dtype, steps=120) for dtype in (None, rl.bfloat16, rl.float16))
    assert wide[0][-1] < 0.02
    assert narrow[0][-1] == pytest.approx(wide[0][-1], rel=0.05)
    losses, step = scaled
    skipped = losses.count(losses[0]) - 1
    assert skipped > 0
    assert losses[-1] == pytest.approx(wide[0][-1 - skipped], rel=0.1)
    assert step.stats.compilations == 1
    assert "is skipped" in step.explain()


def test_the_scaler_refuses_calls_out_of_order():
    weight = rl.ones(2, requires_grad=True)
    optimizer, scaler = rl.optim.SGD([weight], lr=0.5), rl.GradScaler("cpu")
    with pytest.raises(rl.AutogradError, match="needs a step"):
        scaler.update()
    with pytest.raises(rl.AutogradError, match="has a gradient"):
        scaler.step(optimizer)
    scaler.scale(weight.sum()).backward()
    scaler.step(optimizer)
    for call in scaler.step, scaler.unscale_:
        with pytest.raises(rl.AutogradError, match="since the last update"):
            call(optimizer)
    assert weight.tolist() == [0.5, 0.5]
    scaler.update(8.0)
    restored = rl.GradScaler("cpu", growth_interval=1)
    restored.load_state_dict(scaler.state_dict())
    assert (restored.get_scale(), restored.get_growth_interval()) == (8.0, 2000)
