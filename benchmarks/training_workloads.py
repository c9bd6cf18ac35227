"""Networks and their training steps, written once for any library with PyTorch's API."""

from __future__ import annotations

import contextlib
import functools
import random
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

VOCABULARY, CONTEXT = 65, 64


def mlp(library: ModuleType) -> Any:
    nn = library.nn
    return nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 10))


def cnn(library: ModuleType) -> Any:
    nn, layers = library.nn, []
    for before, after, pools in [
        (3, 32, False),
        (32, 32, True),
        (32, 64, False),
        (64, 64, True),
        (64, 128, False),
    ]:
        layers += [nn.Conv2d(before, after, 3, padding=1, bias=False), nn.BatchNorm2d(after), nn.ReLU()]
        layers += [nn.MaxPool2d(2)] * pools
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10))


def gpt(
    library: ModuleType, *, layers: int = 4, width: int = 128, heads: int = 4, length: int = CONTEXT
) -> Any:
    nn = library.nn

    class Block(nn.Module):  # type: ignore[name-defined,misc]
        def __init__(self) -> None:
            super().__init__()
            self.norm = nn.LayerNorm(width)
            self.attention = nn.Linear(width, 3 * width)
            self.projection = nn.Linear(width, width)
            self.mlp = nn.Sequential(
                nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
            )

        def forward(self, x: Any) -> Any:
            batch, length, _ = x.shape
            parts = self.attention(self.norm(x)).split(width, dim=2)
            q, k, v = (part.view(batch, length, heads, width // heads).transpose(1, 2) for part in parts)
            mixed = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + self.projection(mixed.transpose(1, 2).reshape(batch, length, width))
            return x + self.mlp(x)

    class Gpt(nn.Module):  # type: ignore[name-defined,misc]
        def __init__(self) -> None:
            super().__init__()
            self.tokens = nn.Embedding(VOCABULARY, width)
            self.positions = nn.Embedding(length, width)
            self.layers = nn.Sequential(
                *(Block() for _ in range(layers)), nn.LayerNorm(width), nn.Linear(width, VOCABULARY)
            )

        def forward(self, ids: Any) -> Any:
            places = library.arange(ids.shape[1], device=ids.device)
            return self.layers(self.tokens(ids) + self.positions(places)).flatten(0, 1)

    return Gpt()


def encoder(
    library: ModuleType, *, layers: int = 6, width: int = 384, heads: int = 12, words: int = 30522
) -> Any:
    """A BERT encoder, by default of the size of MiniLM-L6."""
    nn = library.nn

    class Layer(nn.Module):  # type: ignore[name-defined,misc]
        def __init__(self) -> None:
            super().__init__()
            self.attention = nn.ModuleList(nn.Linear(width, width) for _ in range(3))
            self.projection = nn.Linear(width, width)
            self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
            self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))

        def forward(self, x: Any) -> Any:
            q, k, v = (part(x).unflatten(2, (heads, -1)).transpose(1, 2) for part in self.attention)
            mixed = nn.functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
            x = self.norms[0](x + self.projection(mixed))
            return self.norms[1](x + self.mlp(x))

    class Encoder(nn.Module):  # type: ignore[name-defined,misc]
        def __init__(self) -> None:
            super().__init__()
            self.tokens = nn.Embedding(words, width)
            self.positions = nn.Embedding(512, width)
            self.layers = nn.Sequential(nn.LayerNorm(width), *(Layer() for _ in range(layers)))

        def forward(self, ids: Any) -> Any:
            places = library.arange(ids.shape[1], device=ids.device)
            return self.layers(self.tokens(ids) + self.positions(places))

    return Encoder()


#: For each network: its maker, the shape of a batch, the number of targets and of classes.
NETWORKS = {
    "mlp": (mlp, (64, 784), 64, 10),
    "cnn": (cnn, (32, 3, 32, 32), 32, 10),
    "gpt": (gpt, (12, CONTEXT), 12 * CONTEXT, VOCABULARY),
    "large gpt": (
        functools.partial(gpt, layers=6, width=384, heads=6, length=256),
        (4, 256),
        4 * 256,
        VOCABULARY,
    ),
}


def draw_weights(library: ModuleType, model: Any, generator: np.random.Generator) -> None:
    """The same weights in every library."""
    with library.no_grad():
        for parameter_name, parameter in model.named_parameters():
            if parameter.ndim > 1:
                scale = np.prod(parameter.shape[1:]) ** -0.5
                parameter.copy_(library.from_numpy(generator.uniform(-scale, scale, tuple(parameter.shape))))
            elif parameter_name.endswith("bias"):
                parameter.zero_()


def training_step(
    library: ModuleType,
    name: str,
    *,
    compiled: bool = False,
    device: str = "cpu",
    draws: bool = False,
    autocast: bool = False,
) -> Callable[[], float]:
    """A function that takes one AdamW step and gives the loss. Every library starts from the same weights.

    If it `draws`, Python's own generator scales the logits, so the Python has to run at each step.
    With `autocast`, the forward pass is in bfloat16.
    """
    make, shape, target_count, classes = NETWORKS[name]
    model, generator = make(library), np.random.default_rng(0)
    draw_weights(library, model, generator)
    model.to(device)
    inputs = (
        generator.integers(classes, size=shape)
        if name.endswith("gpt")
        else generator.standard_normal(shape, np.float32)
    )
    batch = [
        library.from_numpy(x).to(device) for x in (inputs, generator.integers(classes, size=target_count))
    ]
    optimizer = library.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    # `torch.compile` is at its best on the model alone, beside the fused optimiser.
    is_torch = library.__name__ == "torch"
    forward = library.compile(model) if compiled and is_torch else model

    python_random = random.Random(0)

    def step(x: Any, targets: Any) -> Any:
        optimizer.zero_grad()
        with library.autocast(device, library.bfloat16) if autocast else contextlib.nullcontext():
            logits = forward(x)
            if draws:
                logits = logits * python_random.uniform(0.9, 1.1)
            loss = library.nn.functional.cross_entropy(logits, targets)
        loss.backward()
        optimizer.step()
        return loss

    run = library.compile(step) if compiled and not is_torch else step
    return lambda: run(*batch).item()
