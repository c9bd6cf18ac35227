import copy
import pickle
import subprocess
import sys

import pytest

import rushlight as rl


def pickled(value):
    return pickle.loads(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, pickled])
@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_a_copy_of_a_view_stands_alone(duplicate, device):
    base = rl.Tensor([1.0, 1.0, 1.0], place=device)
    view = base[1:]
    view.name, view.persistable, view.notes = "gain", True, ["a"]
    twin = duplicate(view)
    twin += rl.tensor([1.0, 2.0], device=device)
    assert (twin.tolist(), base.tolist()) == ([2, 3], [1, 1, 1])
    assert (twin.name, twin.persistable, twin.notes) == ("gain", True, ["a"])
    assert twin.notes is not view.notes


@pytest.mark.parametrize(
    ("duplicate", "expected"), [(copy.deepcopy, [[0, 5], [5]]), (pickled, [[0, 0], [0]])]
)
def test_only_a_deep_copy_keeps_views_together(duplicate, expected):
    base = rl.zeros(2)
    written, *others = duplicate([base, base.detach(), base[1:]])
    written[1] = 5
    assert [other.tolist() for other in others] == expected


def test_history_is_never_copied():
    x = rl.ones(1, requires_grad=True)
    x.register_hook(lambda grad: grad * 5)
    y = x * 2
    y.backward()
    assert (copy.deepcopy(x).grad.item(), pickled(x).grad) == (10, None)
    assert pickled(y).is_leaf
    assert pickled(y).requires_grad
    assert copy.deepcopy(rl.nn.Parameter(x)).grad is None
    with pytest.raises(RuntimeError, match="leaf"):
        copy.deepcopy(y)


def test_a_shallow_copy_shares_memory():
    x = rl.zeros(1)
    copy.copy(x).fill_(3)
    assert x.item() == 3


def test_a_tensor_has_its_methods_in_a_process_that_only_unpickles_it():
    script = "import pickle, sys; print((pickle.load(sys.stdin.buffer) + 1).sum().item())"
    printed = subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps(rl.ones(3)))
    assert float(printed) == 6
