"""The logits at every position, by the program that generates."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from rushlight.core.capacity import check_memory
from rushlight.core.devices import CPU
from rushlight.llm.generation import chunks
from rushlight.llm.options import GREEDY
from rushlight.llm.plans import BoundStep, Stepper
from rushlight.llm.storage import Storage
from rushlight.tensors.autograd.differentiation import grad
from rushlight.tensors.autograd.function import Function
from rushlight.tensors.grad_mode import enable_grad, is_grad_enabled
from rushlight.tensors.tensor import Tensor, wrap


class Scoring(Function):
    """It saves no activations. If a gradient is asked for, the network runs again, eagerly."""

    @staticmethod
    def forward(ctx: Any, model: Any, stepper: Stepper, ids: Tensor, *weights: Tensor) -> Tensor:
        network, (batch, length) = model.network, ids._data.shape
        ctx.network, ctx.weights = network, weights
        ctx.save_for_backward(ids, *weights)
        check_memory(4 * batch * length * network.vocabulary, "the tensor of logits")
        logits = np.empty((batch, length, network.vocabulary), np.float32)
        storage = Storage(network, 1)
        storage.reserve(length)
        step = BoundStep(model, stepper, [GREEDY, *storage.rows(0, 1)])
        for row, (start, stop) in itertools.product(range(batch), chunks(0, length)):
            chunk = ids._data[row : row + 1, start:stop]
            logits[row, start:stop] = step(chunk, [(start, length)], np.zeros_like(chunk))[1][0]
        return wrap(logits, CPU)

    @staticmethod
    def backward(ctx: Any, of_logits: Tensor) -> tuple[Tensor | None, ...]:
        ids, keeps_graph = ctx.saved_tensors[0], is_grad_enabled()
        with enable_grad():
            logits = ctx.network(ids)
        return (
            None,
            None,
            None,
            *grad(logits, ctx.weights, of_logits, create_graph=keeps_graph, allow_unused=True),
        )
