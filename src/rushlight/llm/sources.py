"""What the reader of any kind of file gives the loader.

Names and conventions are transformers' own:

- Queries and keys rotate the two halves of a head, rather than neighbouring pairs.
- Gemma's norms multiply by `1 + weight`.
- Phi-3 has `qkv_proj` and `gate_up_proj` in one piece each.
- GPT-2's float matrices in `h.N` are `[inputs, outputs]`. A `BlockMatrix` is always `[outputs, inputs]`.

Two things go beyond them, for files that store them so:

- A layer's experts may come stacked on a leading axis, as `model.layers.N.mlp.experts.gate_proj.weight`,
  `up_proj.weight` and `down_proj.weight`. Their router is `model.layers.N.mlp.gate.weight`.
- `rope_scaling` or `rope_parameters` may have `frequency_factors`, a list that divides the frequencies,
  beside any `rope_type`. The two tables of "longrope" are its usual `short_factor` and `long_factor`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rushlight.functions.linear_algebra.blocks import BlockMatrix
    from rushlight.llm.tokenizer import Tokenizer
    from rushlight.tensors.tensor import Tensor


@dataclass
class Source:
    """A model's settings, weights and tokenizer."""

    #: As config.json.
    config: dict[str, Any]
    #: As generation_config.json, with every end token in `eos_token_id`.
    generation: dict[str, Any]
    #: Each is read when its function is called.
    weights: Mapping[str, Callable[[], Tensor | BlockMatrix]]
    tokenizer: Tokenizer | None
