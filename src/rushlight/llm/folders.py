"""Reading a Hugging Face folder: config.json, safetensors files, and the tokenizer. Nothing in it is run."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rushlight.core.errors import ModelError
from rushlight.llm.sources import Source
from rushlight.saving.mapping import mapped_tensors
from rushlight.saving.shards import read_shards
from rushlight.tensors.tensor import Tensor

CONFIG, WEIGHTS, INDEX = "config.json", "model.safetensors", "model.safetensors.index.json"
SHARD_SUFFIX = ".safetensors"
_TOKEN_SETTINGS = ("bos_token_id", "eos_token_id", "pad_token_id")


def read_folder(folder: Path) -> Source:
    """Return the model in a folder. Its weights are mapped, and so are read from the disk only when used."""
    from rushlight.llm.tokenizer import Tokenizer  # `load` first checks that its library is installed.

    config = read_json(folder / CONFIG)
    weights = _with_experts_apart(_weights(folder))
    tokenizer = Tokenizer.from_folder(folder)
    return Source(config, _generation(folder, config), weights, tokenizer)


def read_json(path: Path) -> dict[str, Any]:
    """Return the table in a JSON file."""
    try:
        table = json.loads(path.read_bytes())
    except FileNotFoundError:
        raise ModelError(f"{str(path)!r} is missing, or is a link to nothing") from None
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{str(path)!r} is not valid JSON: {error}") from None
    if not isinstance(table, dict):
        raise ModelError(f"{str(path)!r} must hold a JSON object, not a {type(table).__name__}")
    return table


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
    path, inner = folder / "generation_config.json", config.get("text_config")
    tables = [inner if isinstance(inner, dict) else {}, config, read_json(path) if path.exists() else {}]
    tokens = {key: table[key] for table in tables for key in _TOKEN_SETTINGS if table.get(key) is not None}
    ends: list[int] = []
    for table in reversed(tables):
        found = table.get("eos_token_id")
        ids = found if isinstance(found, list) else [] if found is None else [found]
        if not all(type(each) is int for each in ids):
            raise ModelError(
                f"the setting eos_token_id must be a token's id or a list of them, got {found!r}"
            )
        ends += ids
    return {**tables[-1], **tokens, "eos_token_id": list(dict.fromkeys(ends))}
