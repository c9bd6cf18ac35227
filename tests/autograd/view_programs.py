"""Random programs of views, writes and arithmetic, which run the same under Rushlight and PyTorch."""

import random


def _view(choice, x):
    kind = choice.randrange(5) if x.ndim else 3
    axis = choice.randrange(x.ndim) if x.ndim else 0
    if kind == 0:
        return x.transpose(axis, -1)
    if kind == 1:
        return x.select(axis, choice.randrange(x.shape[axis]))
    if kind == 2:
        return x[(*[slice(None)] * axis, slice(choice.randrange(x.shape[axis]), None, choice.randint(1, 2)))]
    return x.unsqueeze(axis) if kind == 3 else x.reshape(-1)


def run(library, seed, x, w):
    """The values of every tensor made, and the gradients of their weighted sum for `x` and `w`."""
    choice = random.Random(seed)
    tensors = [x * 1, library.ones(x.shape, dtype=x.dtype)]
    for _ in range(14):
        target, other, action = choice.choice(tensors), choice.choice(tensors), choice.randrange(9)
        _ = target.grad_fn  # Until it is asked, PyTorch takes a view for a leaf if its base once was.
        if action < 4:
            tensors.append(_view(choice, target))
        elif action == 4:
            target.add_(other.sum() * 0.25 + w)
        elif action == 5:
            target.mul_(w * 1)
        elif action == 6:
            target.copy_((target * 0.5).sin() + other.mean())
        elif action == 7:
            tensors.append(target + w)
        else:
            target.detach().mul_(0.5)
    total = (x * w).sum()
    for number, tensor in enumerate(tensors):
        weights = library.arange(number, number + tensor.numel(), dtype=x.dtype).cos()
        total = total + (tensor * weights.reshape(tensor.shape)).sum()
    return [*(tensor.detach() for tensor in tensors), *library.autograd.grad(total, (x, w))]


def inputs(library):
    x = library.arange(24, dtype=library.float64).reshape(2, 3, 4).sin()
    return x.requires_grad_(), library.tensor(1.5, dtype=library.float64, requires_grad=True)
