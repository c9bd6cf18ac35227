import copy
import multiprocessing
import pickle

import numpy as np
import pytest

import rushlight as rl
from rushlight import nn


class Scale(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(rl.tensor([2.0]))
        self.register_parameter("bias", None)
        self.register_buffer("shift", rl.tensor([1.0]))
        self.register_buffer("scratch", rl.zeros(1), persistent=False)

    def forward(self, x):
        return x * self.weight + self.shift


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = Scale(), Scale()
        self.second.weight = self.first.weight

    def forward(self, x):
        return self.second(self.first(x))


def test_a_shared_parameter_is_listed_once_and_saved_under_each_name():
    model = Tied()
    assert model(rl.tensor([1.0])).tolist() == [7.0]
    assert [name for name, _ in model.named_parameters()] == ["first.weight"]
    assert list(model.state_dict()) == ["first.weight", "first.shift", "second.weight", "second.shift"]


def test_modes_and_devices_reach_every_child():
    model = Tied()
    weight = model.first.weight
    assert model.second.training
    assert not model.eval().second.training
    model.to("reference")
    assert model.second.weight is weight
    assert {tensor.device.type for tensor in (*model.parameters(), *model.buffers())} == {"reference"}


def test_assignment_keeps_each_name_in_one_place():
    model = Scale()
    model.shift = rl.tensor([5.0])
    assert model.state_dict()["shift"].tolist() == [5.0]
    model.shift = nn.Parameter(model.shift)
    model.weight = None
    assert [name for name, _ in model.named_parameters()] == ["shift"]
    assert [name for name, _ in model.named_buffers()] == ["scratch"]
    with pytest.raises(TypeError, match="must be a Parameter"):
        model.shift = rl.zeros(1)
    del model.shift
    assert not hasattr(model, "shift")


@pytest.mark.parametrize("name", ["", "a.b", "weight", "forward"])
def test_bad_names_are_refused(name):
    with pytest.raises(KeyError):
        Scale().register_buffer(name, rl.zeros(1))


def values(module):
    return {name: tensor.tolist() for name, tensor in module.state_dict().items()}


def test_state_is_detached_but_shares_memory():
    model = Scale()
    model.state_dict()["weight"].fill_(3)
    assert model.weight.tolist() == [3.0]
    assert model.state_dict(keep_vars=True)["weight"] is model.weight


def test_tensors_that_ask_to_be_saved():
    model = nn.Module()
    model.plain = rl.ones(1)
    model.kept = rl.Tensor(np.ones(1, np.float32), persistable=True)
    model.buffer = nn.Buffer(rl.ones(1))
    model.scratch = nn.Buffer(rl.ones(1), persistent=False)
    assert list(model.state_dict()) == ["kept", "buffer"]
    model.double().load_state_dict({"kept": rl.zeros(1), "buffer": rl.zeros(1)})
    assert list(copy.deepcopy(model).state_dict()) == ["kept", "buffer"]
    assert (model.kept.tolist(), model.scratch.dtype, model.plain.dtype) == ([0], rl.float64, rl.float32)


def test_a_failed_load_lists_every_fault_and_changes_nothing():
    model = Tied()
    before = values(model)
    state = {
        "first.weight": rl.zeros(1),
        "first.shift": rl.zeros(2),
        "second.weight": 1.0,
        "extra": rl.zeros(1),
    }
    with pytest.raises(RuntimeError) as raised:
        model.load_state_dict(state)
    for fault in ("Missing.*second.shift", "Unexpected.*extra", "mismatch for first.shift", "got float"):
        raised.match(fault)
    assert values(model) == before


def test_loading_copies_unless_told_to_assign():
    model, source = Scale(), rl.tensor([7.0], dtype=rl.float64)
    weight = model.weight
    assert model.load_state_dict({"weight": source, "other": source}, strict=False) == (["shift"], ["other"])
    assert (model.weight is weight, weight.tolist(), weight.dtype) == (True, [7.0], rl.float32)
    model.load_state_dict({"weight": source, "shift": source}, assign=True)
    source.fill_(8)
    assert values(model) == {"weight": [8.0], "shift": [8.0]}
    assert model.weight.requires_grad
    assert not source.requires_grad


def test_hooks_and_extra_state_shape_a_checkpoint():
    class Counted(Scale):
        count = 0

        def get_extra_state(self):
            return self.count

        def set_extra_state(self, state):
            self.count = state

    def renaming(old, new):
        return lambda module, state, prefix, *_: state.update({prefix + new: state.pop(prefix + old)})

    saved, loaded = nn.Sequential(Counted()), nn.Sequential(Counted())
    saved[0].count = 5
    saved[0].register_state_dict_post_hook(renaming("weight", "gain"))
    loaded[0].register_load_state_dict_pre_hook(renaming("gain", "weight"))
    loaded.register_load_state_dict_post_hook(lambda module, keys: keys.missing_keys.remove("0.shift"))
    state = saved.state_dict()
    del state["0.shift"]
    loaded.load_state_dict(state)
    assert (loaded[0].count, list(state)) == (5, ["0._extra_state", "0.gain"])


def test_conversion_keeps_identity_ties_gradients_and_integers():
    model = Tied()
    model.second.shift = model.first.shift
    model.register_buffer("count", rl.tensor(3))
    weight = model.first.weight
    model(rl.ones(1)).backward()
    model.to("cpu", rl.float16)
    assert model.second.weight is weight
    assert model.second.shift is model.first.shift
    assert (weight.dtype, weight.grad.dtype, model.count.dtype) == (rl.float16, rl.float16, rl.int64)
    assert weight.grad.tolist() == [5.0]
    assert model.to(rl.zeros(1).double()).first.shift.dtype is rl.float64
    with pytest.raises(TypeError, match="floating"):
        model.to(rl.int32)


def test_a_memory_format_reaches_the_kernels_of_convolutions():
    model = nn.Conv2d(2, 4, 3).to(memory_format=rl.channels_last)
    assert (model.weight.stride(), model.bias.stride()) == ((18, 1, 6, 2), (1,))


def test_freezing_and_clearing_gradients():
    model = Scale()
    model(rl.ones(1)).backward()
    grad = model.weight.grad
    model.zero_grad(set_to_none=False)
    assert grad.tolist() == model.weight.grad.tolist() == [0.0]
    model.zero_grad()
    assert model.weight.grad is None
    assert not model.requires_grad_(False)(rl.ones(1)).requires_grad


def test_forward_hooks_change_inputs_and_outputs_until_removed():
    model = Scale()
    with model.register_forward_pre_hook(lambda module, args: args[0] + 1):
        model.register_forward_hook(lambda module, args, output: output * 10)
        handle = model.register_forward_hook(lambda module, args, output: output + 1, prepend=True)
        assert model(rl.ones(1)).tolist() == [60.0]
    handle.remove()
    model.register_forward_pre_hook(lambda module, args, kwargs: ((-kwargs["y"],), {}), with_kwargs=True)
    assert model(y=rl.ones(1)).tolist() == [-10.0]


def test_only_a_hook_that_asks_runs_after_a_failure():
    model, seen = nn.Module(), []
    model.register_forward_hook(lambda *_: seen.append("usual"))
    model.register_forward_hook(lambda *_: seen.append("always"), always_call=True)
    with pytest.raises(NotImplementedError):
        model()
    assert seen == ["always"]


@pytest.mark.parametrize("requires_grad", [True, False])
def test_backward_hooks_see_and_change_gradients(requires_grad):
    def after(module, grad_input, grad_output):
        seen.extend(None if grad is None else grad.item() for grad in (*grad_input, *grad_output))
        return (grad_input[0] + 1,) if requires_grad else None

    model, seen, x = Scale(), [], rl.ones(1, requires_grad=requires_grad)
    model.register_full_backward_pre_hook(lambda module, grads: (grads[0] * 3,))
    model.register_full_backward_hook(after)
    model(x).backward()
    assert seen == [6.0 if requires_grad else None, 3.0]
    assert model.weight.grad.item() == 3
    assert x.grad.item() == 7 if requires_grad else x.grad is None


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_is_independent_and_keeps_its_ties(duplicate):
    model = Tied().eval()
    twin = duplicate(model)
    assert type(twin.first.weight) is nn.Parameter
    assert twin.first.weight is twin.second.weight
    assert (twin.training, list(twin.state_dict())) == (False, list(model.state_dict()))
    twin(rl.ones(1)).backward()
    rl.optim.SGD(twin.parameters(), lr=1).step()
    assert (twin.first.weight.item(), model.first.weight.item()) == (-3, 2)
    assert not duplicate(model.requires_grad_(False)).first.weight.requires_grad


def test_a_module_runs_in_a_fresh_process():
    model = nn.Sequential(nn.Linear(3, 2), nn.ReLU())
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        result = (
            pool.apply(nn.utils.parameters_to_vector, (list(model.parameters()),)),
            pool.apply(model.eval),
        )
    assert result[0].tolist() == nn.utils.parameters_to_vector(model.parameters()).tolist()
    assert result[1](rl.ones(3)).tolist() == model(rl.ones(3)).tolist()


def test_members_are_found_by_dotted_name_and_visited_children_first():
    model, visited = Tied(), []
    assert model.get_parameter("second.weight") is model.first.weight
    assert model.get_buffer("first.scratch") is model.get_submodule("first").scratch
    with pytest.raises(AttributeError, match="no parameter"):
        model.get_parameter("first.shift")
    model.apply(visited.append)
    assert visited == [model.first, model.second, model]
    model.set_submodule("first.inner", visited[1])
    assert model.first.inner is model.second
    with pytest.raises(AttributeError, match="no module"):
        model.set_submodule("third", Scale(), strict=True)


def test_printing():
    model = nn.ModuleDict({"blocks": nn.ModuleList([Scale(), Scale(), nn.Sequential(Scale())])})
    assert repr(model).splitlines() == [
        "ModuleDict(",
        "  (blocks): ModuleList(",
        "    (0-1): 2 x Scale()",
        "    (2): Sequential(",
        "      (0): Scale()",
        "    )",
        "  )",
        ")",
    ]
