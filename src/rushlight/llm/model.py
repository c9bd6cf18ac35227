"""A network with its tokenizer and its settings for generation."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rushlight.llm.cache import Network
from rushlight.nn.module import Module
from rushlight.tensors.tensor import Tensor


class LanguageModel(Module):
    """What `load` returns."""

    def __init__(
        self, network: Network, tokenizer: Any = None, generation: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__()
        self.network, self.tokenizer, self.generation = network, tokenizer, dict(generation or {})

    def forward(self, ids: Tensor) -> Tensor:
        """Return the logits [batch, length, vocabulary] for ids [batch, length]."""
        return self.network(ids)
