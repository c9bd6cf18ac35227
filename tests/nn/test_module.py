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
