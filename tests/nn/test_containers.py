from collections import OrderedDict

import pytest

import rushlight as rl
from rushlight import nn


class Append(nn.Module):
    def __init__(self, letter):
        super().__init__()
        self.letter = letter

    def forward(self, text):
        return text + self.letter


@pytest.mark.parametrize("make", [lambda modules: nn.Sequential(*modules), nn.ModuleList])
def test_sequences_of_modules_behave_as_lists(make):
    expected = list(map(Append, "abcd"))
    container = make(expected)
    extra = list(map(Append, "efgh"))
    for items in (container, expected):
        items.append(extra[0])
        items.insert(-2, extra[1])
        items[-1] = extra[2]
        del items[:2]
        items += [items.pop(1), extra[3]]
    assert list(container) == expected
    assert [name for name, _ in container.named_children()] == list("01234")
    assert list(container[1:3].append(extra[0])) == [*expected[1:3], extra[0]]
    with pytest.raises(IndexError):
        container[5]
    with pytest.raises(TypeError):
        container.insert(0, len)
    assert list(container) == expected


def test_sequential_runs_in_order_and_keeps_names():
    model = nn.Sequential(OrderedDict(first=Append("a"), second=Append("b")))
    assert model[1:].second is model.second
    assert (model + model[:1] * 2)("") == "abaa"


def test_a_dictionary_of_modules():
    modules = nn.ModuleDict([("b", Append("b")), ("a", Append("a"))])
    modules.update(nn.ModuleDict({"c": modules.pop("b")}))
    assert [(name, module.letter) for name, module in modules.items()] == [("a", "a"), ("c", "b")]
    with pytest.raises(KeyError, match="already exists"):
        modules["keys"] = Append("k")


def test_containers_of_parameters_adopt_tensors():
    model = nn.Module()
    model.list = nn.ParameterList([rl.zeros(1), "note"]).append(rl.ones(2))
    model.dict = nn.ParameterDict({"gain": rl.ones(3), "dropped": rl.ones(1), "absent": None})
    del model.dict["dropped"]
    assert [name for name, _ in model.named_parameters()] == ["list.0", "list.2", "dict.gain"]
    assert model.list[1:][-1] is model.list[2]
    assert (list(model.dict), model.dict.get("dropped")) == (["gain", "absent"], None)
    assert (model.dict.copy().popitem(), len(model.dict)) == (("absent", None), 2)
    with pytest.raises(KeyError):
        model.dict["training"]
