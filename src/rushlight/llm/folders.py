"""Reading a Hugging Face folder: config.json, safetensors files, and the tokenizer. Nothing in it is run."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rushlight.llm.options import CONFIG_SETTINGS
from rushlight.llm.settings import Settings
from rushlight.llm.sources import Source
from rushlight.llm.text_files import read_json
from rushlight.saving.mapping import mapped_tensors
from rushlight.saving.shards import read_shards
from rushlight.tensors.tensor import Tensor

CONFIG, WEIGHTS, INDEX = "config.json", "model.safetensors", "model.safetensors.index.json"
SHARD_SUFFIX = ".safetensors"
_TOKEN_SETTINGS = ("bos_token_id", "pad_token_id")


def read_folder(folder: Path) -> Source:
    """Return the model in a folder. Its weights are mapped, and so are read from the disk only when used."""
    from rushlight.llm.tokenizer import Tokenizer  # `load` first checks that its library is installed.

    config = read_json(folder / CONFIG)
    weights = _with_experts_apart(_weights(folder))
    tokenizer = Tokenizer.from_folder(folder)
    return Source(config, _generation(folder, config), weights, tokenizer)


def _weights(folder: Path) -> dict[str, Callable[[], Tensor]]:
    if (folder / WEIGHTS).exists():
        return mapped_tensors(folder / WEIGHTS)
    return read_shards(folder / INDEX, mapped_tensors, SHARD_SUFFIX)


def _with_experts_apart(weights: dict[str, Callable[[], Tensor]]) -> dict[str, Callable[[], Tensor]]:
    """Split and rename the stacks of experts that transformers 5 keeps, and on request saves."""

    def half(read: Callable[[], Tensor], which: int) -> Tensor:
        joined = read()
        return joined.tensor_split(2, dim=1)[which] if joined.ndim == 3 else joined

    for name in list(weights):
        path, _, last = name.rpartition(".")
        if path.endswith(".experts") and last == "gate_up_proj":
            read = weights.pop(name)
            weights[f"{path}.gate_proj.weight"] = functools.partial(half, read, 0)
            weights[f"{path}.up_proj.weight"] = functools.partial(half, read, 1)
        elif path.endswith(".experts") and last == "down_proj":
            weights[f"{name}.weight"] = weights.pop(name)
    return weights


def _generation(folder: Path, config: dict[str, Any]) -> dict[str, Any]:
    """Return the settings for generation, with the end tokens of all the files that name any."""
    own = read_json(folder / "generation_config.json", is_optional=True)
    own = own or {
        key: config[key] for key in CONFIG_SETTINGS if key in config
    }  # Where old folders have them.
    tables = [Settings(config).table("text_config"), Settings(config), Settings(own)]
    tokens = {key: table.values[key] for table in tables for key in _TOKEN_SETTINGS if key in table}
    ends = [token for table in reversed(tables) for token in table.token_ids("eos_token_id")]
    return {**own, **tokens, "eos_token_id": list(dict.fromkeys(ends))}
