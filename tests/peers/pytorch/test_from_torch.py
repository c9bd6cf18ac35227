"""`from_torch` beside eager PyTorch."""

import copy
import dataclasses
import gc
import io
import json
import pickle
import threading
import weakref
import zipfile

import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from torch import nn
from torch.export import Dim

import rushlight as rl
from rushlight.pytorch.tensors import to_torch_tensor


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def assert_close(ours, theirs):
    torch.testing.assert_close(to_torch_tensor(ours), theirs.detach(), atol=2e-5, rtol=1e-4)


def assert_same_gradients(module, model):
    for name, parameter in model.named_parameters():
        if parameter.grad is None:
            assert module.get_parameter(name).grad is None, name
        else:
            assert_close(module.get_parameter(name).grad, parameter.grad)


def module_of(forward, **members):
    model = type("Model", (nn.Module,), {"forward": forward})()
    for name, member in members.items():
        setattr(model, name, member)
    return model


def saved(program):
    file = io.BytesIO()
    torch.export.save(program, file)
    return io.BytesIO(file.getvalue())


def converted(route, model, args, kwargs=None, dynamic_shapes=None):
    if route == "module":
        return rl.from_torch(model, args, kwargs, dynamic_shapes)
    program = torch.export.export(model, args, kwargs, dynamic_shapes=dynamic_shapes)
    return rl.from_torch(program if route == "program" else saved(program))


routes = pytest.mark.parametrize("route", ["module", "program", "file"])


@routes
def test_a_transformer_keeps_its_names_results_and_gradients(route):
    config = transformers.BertConfig(
        vocab_size=20, hidden_size=8, num_attention_heads=2, num_hidden_layers=1, intermediate_size=8
    )
    model = transformers.BertForMaskedLM(config).eval()
    model.bert.embeddings.LayerNorm.bias.requires_grad_(False)

    def inputs(*shape):
        mask = torch.ones(shape).long()
        mask[0, -1] = shape[1] == 1
        return {"input_ids": torch.randint(20, shape), "attention_mask": mask}

    axes = {0: Dim.DYNAMIC, 1: Dim.DYNAMIC}
    module = converted(route, model, (), inputs(2, 5), {"input_ids": axes, "attention_mask": axes})
    assert sorted(module.state_dict()) == sorted(model.state_dict())
    assert {n: x.requires_grad for n, x in module.named_parameters()} == {
        n: x.requires_grad for n, x in model.named_parameters()
    }
    assert dict(module.named_buffers()).keys() == dict(model.named_buffers()).keys()
    assert module.cls.predictions.decoder.weight is module.bert.embeddings.word_embeddings.weight
    assert module.bert.encoder.layer[0].output.dense.weight.shape == (8, 8)
    given = inputs(3, 7)
    ours, theirs = module(**given), model(**given)
    assert type(ours) is type(theirs) and ours.keys() == theirs.keys() and ours[0] is ours.logits
    assert_close(ours.logits, theirs.logits)
    ours.logits.square().sum().backward()
    theirs.logits.square().sum().backward()
    assert_same_gradients(module, model)
    with pytest.raises(rl.InputError, match=r"input_ids\.shape\[1\] to be at most 512"):
        module(**inputs(1, 513))
    if route == "module":
        fast = rl.compile(module, fullgraph=True)
        with rl.no_grad():
            for shape in [(2, 4), (3, 9), (4, 6)]:
                given = inputs(*shape)
                assert_close(fast(*given.values(), token_type_ids=None).logits, model(**given).logits)
        assert fast.stats.compilations == 1


def convolutional():
    return nn.Sequential(
        nn.Conv2d(2, 4, 3, bias=False),
        nn.BatchNorm2d(4),
        nn.ReLU(inplace=True),
        nn.Flatten(),
        nn.Linear(16, 3),
    )


def test_it_trains_in_one_program_and_its_state_goes_back():
    model, x = convolutional().eval(), torch.randn(5, 2, 4, 4)
    module = rl.from_torch(model, x).train()
    theirs = copy.deepcopy(model).train()
    optimisers = rl.optim.SGD(module.parameters(), 0.1), torch.optim.SGD(theirs.parameters(), 0.1)

    def step(network, optimiser, x):
        optimiser.zero_grad()
        (loss := network(x).square().mean()).backward()
        optimiser.step()
        return loss

    fast_step, fast = rl.compile(lambda x: step(module, optimisers[0], x)), rl.compile(module)
    for _ in range(3):
        assert_close(fast_step(rl.tensor(x)), step(theirs, optimisers[1], x))
    assert fast_step.explain().startswith("The Python is skipped")
    assert model[1].num_batches_tracked == 0 and not model.training
    with rl.no_grad():
        assert_close(fast.eval()(x), theirs.eval()(x))
        module[1].train(), theirs[1].train()
        assert_close(fast(x), theirs(x))
        model.load_state_dict(module.state_dict())
        torch.testing.assert_close(model.state_dict(), theirs.state_dict())
        fast.load_state_dict((other := convolutional().eval()).state_dict())
        assert_close(fast.eval()(x), other(x))
        assert_close(copy.deepcopy(module)(x), other(x))
    with pytest.raises(TypeError, match="state_dict"):
        pickle.dumps(module)


def test_modes_work_or_are_refused():
    class Frozen(nn.Sequential):
        def train(self, mode=True):
            super().train(mode)[0].eval()
            return self

    x = torch.ones(100)
    model = Frozen(nn.Dropout(0.5), nn.Dropout(0.5)).eval()
    module = rl.from_torch(model, x)
    assert set(module(x).tolist()) == {1} and set(module.train()(x).tolist()) == {0, 2}
    fixed = rl.from_torch(torch.export.export(model, (x,))).eval()
    model.lock = threading.Lock()
    for each in (fixed, rl.from_torch(model, x)):
        with pytest.raises(rl.UnsupportedError, match="exported in eval mode"):
            rl.nn.Sequential(each).train()
    program = torch.export.export(nn.ReLU(), (x,))
    for each in (rl.from_torch(program), rl.from_torch(program.module(), x)):
        with pytest.warns(UserWarning, match="does not show its mode"):
            each.train()


@dataclasses.dataclass
class Pair:
    first: object
    second: object = None


def test_structures_and_constants():
    def forward(self, pair, *others, scale=2, **options):
        total = pair.first * scale + pair.second["y"][0] + others[0] + options["z"] + self.table
        return {"pair": Pair(total, "text"), "top": total.max(0), "shape": total.shape}

    x, y = torch.randn(3), torch.randn(3)
    model = module_of(forward, table=torch.tensor([1.0, 2, 3]))
    module = rl.from_torch(model, (Pair(x, {"y": [x]}), x), {"z": x, "scale": 3})
    theirs = model(Pair(x, {"y": [y]}), y, z=y, scale=3)
    for each in (module, rl.compile(module)):
        ours = each(Pair(x.numpy(), {"y": (rl.tensor(y),)}), y, z=y, scale=3)
        assert_close(ours["pair"].first, theirs["pair"].first)
        assert (ours["pair"].second, ours["top"].indices, ours["shape"]) == (
            "text",
            theirs["top"][1].item(),
            (3,),
        )
    for args, kwargs, message in [
        ((Pair(x, {"y": [x]}), x), {"z": x, "scale": 4}, "scale=3 written into it, got 4"),
        ((Pair(x, {"y": [x]}), x), {"z": x}, "exported with the argument scale"),
        ((Pair(x, {"y": [x]}), x), {"z": x, "scale": 3, "w": x}, "not with w"),
        (
            (Pair(x, {"w": [x]}), x),
            {"z": x, "scale": 3},
            r"pair\['second'\] was exported as a container of \['y'\]",
        ),
        (
            (Pair(x, {"y": [x]}), x[:2]),
            {"z": x, "scale": 3},
            r"others_0 .* shape \(3\), got \(2,\).*dynamic_shapes",
        ),
        ((Pair(x, {"y": [x]}), x), {"z": x.double(), "scale": 3}, "z was exported with the dtype"),
    ]:
        with pytest.raises(rl.InputError, match=message):
            module(*args, **kwargs)


@routes
def test_sizes_are_held_to_what_the_export_assumed(route):
    def forward(self, x, y, *rest):
        return x + y[1:], rest[0] * (2 if rest[0].shape[0] % 3 else 5)

    length = Dim("length", min=3, max=9)
    shapes = ({0: length}, {0: length + 1}, ({0: Dim.AUTO},))
    module = converted(route, module_of(forward), (torch.ones(4), torch.ones(5), torch.ones(7)), None, shapes)
    for each in (module, rl.compile(module)):
        assert [x.tolist() for x in each(rl.ones(3), rl.ones(4), rl.ones(2))] == [[2, 2, 2], [2, 2]]
        for sizes, message in [
            ((2, 3, 2), "at least 3"),
            ((10, 11, 2), "at most 9"),
            ((3, 5, 2), r"y\.shape\[0\] to be 4, to go with x\.shape\[0\]"),
            ((3, 4, 6), r"holds only if.*% 3"),
        ]:
            with pytest.raises(rl.InputError, match=message):
                each(*map(rl.ones, sizes))


def test_a_dynamic_size_of_one_is_exported_for_itself():
    model = module_of(lambda self, x: x.squeeze() * (3 if x.shape[0] == 1 else 2))
    module = rl.from_torch(model, torch.ones(1, 2), dynamic_shapes={"x": {0: "batch"}})
    for batch in (3, 1):
        assert_close(module(torch.ones(batch, 2)), model(torch.ones(batch, 2)))


@routes
def test_branches_and_loops(route):
    def forward(self, x, steps):
        x = torch.cond(x.sum() > 0, lambda x: self.layer(x).sin(), lambda x: x.cos(), (x,))
        start = torch.zeros_like(steps)
        return torch.while_loop(
            lambda i, x: i < steps, lambda i, x: (i + 1, self.layer(x).tanh()), (start, x)
        )[1]

    def unrolled(x, steps):
        x = model.layer(x).sin() if x.sum() > 0 else x.cos()
        for _ in range(steps):
            x = model.layer(x).tanh()
        return x

    model = module_of(forward, layer=nn.Linear(3, 3))
    module = converted(route, model, (torch.ones(3), torch.tensor(2)))
    fast = rl.compile(module, fullgraph=True)
    for sign, steps in [(1, 1), (-1, 4)]:
        x, steps = sign * torch.rand(3), torch.tensor(steps)
        with rl.no_grad():
            assert_close(fast(x, steps), unrolled(x, steps))
        module(x, steps).sum().backward()
        unrolled(x, steps).sum().backward()
        assert_same_gradients(module, model)
    assert fast.stats.compilations == 1


@routes
def test_writes_to_buffers_and_inputs(route):
    def forward(self, x, y):
        old = self.total.clone()
        self.total += x
        x[:1] *= 2
        return old + y

    module = converted(
        route, module_of(forward, total=nn.Buffer(torch.zeros(2))), (torch.ones(2), torch.ones(2))
    )
    x, fast = rl.ones(2), rl.compile(module)
    assert [each(x, rl.zeros(2)).tolist() for each in (module, fast, fast)] == [[0, 0], [1, 1], [3, 2]]
    assert (x.tolist(), module.total.tolist()) == ([8, 1], [7, 3])
    for each in (module, fast):
        with pytest.raises(rl.InputError, match="writes to x, so it must not share memory with y"):
            each(x, x)


@routes
def test_gradients_stop_where_they_do_in_pytorch(route):
    def forward(self, x):
        with torch.no_grad():
            teacher = self.layer(x)
        return teacher * self.layer(x).exp() + self.layer.bias.detach() ** 2

    model, x = module_of(forward, layer=nn.Linear(2, 2)), torch.randn(2)
    module = converted(route, model, (x,))
    module(x).sum().backward()
    model(x).sum().backward()
    assert_same_gradients(module, model)


class StraightThrough(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.round())
    backward = staticmethod(lambda ctx, grad: grad)


def test_a_lost_backward_is_refused():
    model = module_of(lambda self, x: StraightThrough.apply(self.layer(x)), layer=nn.Linear(2, 2))
    module = rl.from_torch(model, x := torch.randn(2))
    for each in (module, rl.compile(module)):
        assert_close(result := each(x), model(x))
        with pytest.raises(rl.UnsupportedError, match="StraightThrough"):
            result.sum().backward()
    # Nothing before the Function requires a gradient, until the input does.
    model = module_of(lambda self, x: self.layer(StraightThrough.apply(x)), layer=nn.Linear(2, 2))
    module = rl.from_torch(model, x)
    module(x).sum().backward()
    model(x).sum().backward()
    assert_same_gradients(module, model)
    with pytest.raises(rl.UnsupportedError, match="StraightThrough"):
        module(rl.tensor(x, requires_grad=True)).sum().backward()


def test_effects_that_a_graph_loses_are_reported():
    def count(self, x):
        self.calls += 1
        return x * self.calls

    def clamp(self, x):
        with torch.no_grad():
            self.weight.clamp_(max=0.5)
        return x * self.weight

    x = torch.ones(1)
    with pytest.warns(UserWarning, match="sets its attribute calls"):
        rl.from_torch(module_of(count, calls=0), x)
    with pytest.raises(rl.UnsupportedError, match="changes a container"):
        rl.from_torch(module_of(lambda self, x, past: past.append(x) or x + 1), (x, []))
    module = rl.from_torch(module_of(clamp, weight=nn.Parameter(torch.ones(1))), x)
    result = module(x)
    assert result.item() == module.weight.item() == 0.5
    with pytest.raises(rl.UnsupportedError, match="in place under"):
        result.backward()


def test_compiled_code_sees_members_change():
    model, x = nn.Sequential(nn.Sequential(nn.Linear(1, 1, bias=False))), rl.ones(1)
    module = rl.from_torch(model, x)
    weight = weakref.ref(model[0][0].weight)
    del model
    gc.collect()
    assert weight() is None
    fast = rl.compile(lambda: module(x) * module[0].factor[0])
    module[0].factor = [1]
    for value in (2.0, 3.0):
        module.load_state_dict({"0.0.weight": rl.tensor([[value]])}, assign=True)
        assert [fast().item() for _ in range(3)] == [value] * 3
    module[0].factor[0] = 2
    assert fast().item() == 6
    module.requires_grad_(False)
    assert not fast().requires_grad


def test_what_a_graph_cannot_do_is_refused():
    x = torch.eye(2)
    with pytest.raises(rl.UnsupportedError, match=r"(?s)linalg_cholesky_ex.*linalg_qr"):
        rl.from_torch(module_of(lambda self, x: (torch.linalg.cholesky(x), torch.linalg.qr(x).Q)), x)
    with pytest.raises(rl.InputError, match="example arguments"):
        rl.from_torch(nn.ReLU())
    module = rl.from_torch(nn.Sequential(nn.Linear(2, 2), nn.ReLU()), x)
    with pytest.raises(rl.UnsupportedError, match="fixes its dtypes"):
        module.half()
    with pytest.raises(rl.UnsupportedError, match="hooked"):
        module[0].register_forward_hook(print)
    module.add_module("1", rl.nn.Tanh())
    with pytest.raises(rl.UnsupportedError, match="submodule 1 was replaced"):
        module(x)


def test_export_to_onnx():
    model, file, x = convolutional().eval(), io.BytesIO(), torch.randn(3, 2, 4, 4)
    rl.onnx.export(model, (x[:1],), file, dynamic_shapes=[{0: "batch"}])
    session = onnxruntime.InferenceSession(file.getvalue())
    assert session.get_inputs()[0].shape == ["batch", 2, 4, 4]
    for batch in (x, x[:1]):
        np.testing.assert_allclose(
            session.run(None, {"input": batch.numpy()})[0], model(batch).detach(), atol=1e-5
        )


def test_compile_follows_a_pytorch_module():
    layer, x = nn.Linear(2, 2), torch.ones(2)
    fast = rl.compile(layer).eval()
    for _ in range(2):
        torch.testing.assert_close(fast(x), layer(x))
        assert_close(fast(rl.tensor(x)), layer(x))
        x.add_(5), layer.weight.data.add_(1)
    assert "program 1" in fast.explain()
    assert_close(rl.compile(torch.export.export(layer, (x,)))(x), layer(x))
    with pytest.raises(rl.ArgumentError, match="from_torch"):
        rl.compile(layer, precision="int8")


def test_our_compile_does_not_skip_pytorch_code():
    layer, x = nn.Linear(2, 2), torch.ones(2)
    fast = rl.compile(lambda: layer(x))
    for _ in range(3):
        assert torch.equal(fast(), layer(x))
        x.add_(5)
    assert fast.explain().startswith("The Python runs on each call")


@pytest.fixture(scope="module")
def small_file():
    model = module_of(lambda self, x, mode: self.layer(x).relu(), layer=nn.Linear(2, 2))
    return saved(
        torch.export.export(model, (torch.ones(3, 2), "plain"), dynamic_shapes=({0: Dim("n")}, None))
    )


def edited(file, entry, edit):
    result = io.BytesIO()
    with zipfile.ZipFile(file) as reader, zipfile.ZipFile(result, "w") as writer:
        for name in reader.namelist():
            data = reader.read(name)
            writer.writestr(name, edit(data) if name.endswith(entry) else data)
            assert not name.endswith(entry) or edit(data) != data
    return io.BytesIO(result.getvalue())


CODE = "__import__('os').mkdir('ran')"


@pytest.mark.parametrize(
    ("entry", "old", "new"),
    [
        ("weights_config.json", '"use_pickle": false', '"use_pickle": true'),
        ("model.json", '"expr_str": "', f'"expr_str": "{CODE} or '),
        ("model.json", '"guards_code": [', f'"guards_code": ["{CODE}"'),
        ("model.json", "torch.ops.aten.relu.default", "torch.os.mkdir"),
        ("model.json", "torch.ops.aten.relu.default", "torch.ops.aten.save.default"),
        ("model.json", '"forward_arg_names": ["x"', f'"forward_arg_names": ["x={CODE}"'),
        ("model.json", '"plain"', f"\"'+str({CODE})+'\""),
        ("model.json", '"layer.weight"', json.dumps(f'layer."+str({CODE})+"')),
    ],
)
def test_nothing_in_a_file_runs(entry, old, new, small_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file = edited(small_file, entry, lambda data: data.replace(old.encode(), new.encode()))
    with pytest.raises((rl.ModelError, rl.UnsupportedError), match=r"trust the file|cannot be checked"):
        rl.from_torch(file)(rl.ones(3, 2), "plain")
    assert not (tmp_path / "ran").exists()


def test_pickled_examples_are_left_unread(small_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file = edited(small_file, "sample_inputs/model.pt", lambda _: b"\x80\x02cos\nmkdir\n(U\x03rantR.")
    assert rl.from_torch(file)(rl.ones(4, 2), "plain").shape == (4, 2)
    assert not (tmp_path / "ran").exists()
