"""PyTorch's own objects are not ours to compile, so their code simply runs at each call."""

import torch

import rushlight as rl


def test_a_pytorch_module_gives_the_new_answer():
    layer, x = torch.nn.Linear(2, 2), torch.ones(2)
    fast = rl.compile(layer)
    for _ in range(3):
        assert torch.equal(fast(x), layer(x))
        x.add_(5)
    assert fast.explain().startswith("The Python runs on each call")
