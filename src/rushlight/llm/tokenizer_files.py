"""Reading the tokenizer files of a Hugging Face folder."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import tokenizers

from rushlight.core.errors import ModelError, RushlightError
from rushlight.llm.text_files import read_json, read_utf8
from rushlight.llm.tokenizer import Tokenizer
from rushlight.llm.vocabularies import SPLITTINGS, add_around, byte_level_tokenizer

# The classes whose vocab.json and merges.txt say all, with their way of splitting a text into words.
_SPLITTING_OF_CLASS = {"GPT2Tokenizer": "gpt-2", "Qwen2Tokenizer": "qwen2"}
_SPLITTING_OF_FAMILY = {"qwen2": "qwen2", "qwen2_moe": "qwen2", "qwen3": "qwen2", "qwen3_moe": "qwen2"}
_END_OF_TEXT = "<|endoftext|>"
_TOKEN_OPTIONS = ("single_word", "lstrip", "rstrip", "normalized", "special")


def read_tokenizer(path: str | os.PathLike[str]) -> Tokenizer | None:
    """Read tokenizer.json, or else vocab.json and merges.txt. Return None if the folder has neither."""
    try:
        return _read(Path(path))
    except (RushlightError, OSError):
        raise
    except Exception as error:  # `tokenizers` raises nothing narrower.
        raise ModelError(f"the tokenizer files in {path} are damaged: {error}") from error


def _read(folder: Path) -> Tokenizer | None:
    settings = _table(folder / "tokenizer_config.json")
    if "added_tokens_decoder" not in settings:
        settings |= _table(folder / "special_tokens_map.json")
    is_whole = os.path.lexists(folder / "tokenizer.json")
    if is_whole:
        backend = tokenizers.Tokenizer.from_buffer(read_utf8(folder / "tokenizer.json"))
    elif all(os.path.lexists(folder / name) for name in ("vocab.json", "merges.txt")):
        backend = _from_merges(folder, settings)
    else:
        return None
    names = _special_names(backend, settings)
    _add_tokens(backend, folder, settings, names)
    ids = {key: token for key, text in names.items() if (token := backend.token_to_id(text)) is not None}
    if not is_whole and settings.get("add_bos_token"):
        add_around(backend, ids["bos_token"], None)
    end_ids = [ids["eos_token"]] if "eos_token" in ids else []
    return Tokenizer(backend, end_ids=end_ids, templates=_read_templates(folder, settings), names=names)


def _table(path: Path) -> dict[str, Any]:
    return read_json(path, is_optional=True)


def _from_merges(folder: Path, settings: dict[str, Any]) -> tokenizers.Tokenizer:
    if name := settings.get("tokenizer_class"):
        splitting = _SPLITTING_OF_CLASS.get(name.removesuffix("Fast"))
        if splitting is None:
            raise ModelError(f"a {name} needs a tokenizer.json, which {folder} does not have")
    else:
        splitting = _SPLITTING_OF_FAMILY.get(_table(folder / "config.json").get("model_type", ""), "gpt-2")
    ids, lines = read_json(folder / "vocab.json"), read_utf8(folder / "merges.txt").splitlines()
    merges = [
        line.decode().partition(" ")[::2] for line in lines if line and not line.startswith(b"#version")
    ]
    adds_space = bool(settings.get("add_prefix_space"))
    return byte_level_tokenizer(ids, merges, SPLITTINGS[splitting], adds_space=adds_space)


def _special_names(backend: tokenizers.Tokenizer, settings: dict[str, Any]) -> dict[str, str]:
    """Return `bos_token` and the like. GPT-2's folders leave them to defaults."""
    has_defaults = backend.token_to_id(_END_OF_TEXT) is not None
    names = dict.fromkeys(("bos_token", "eos_token", "unk_token"), _END_OF_TEXT) if has_defaults else {}
    for key, value in settings.items():
        if key.endswith("_token") and isinstance(value, str | dict):
            names[key] = value if isinstance(value, str) else value["content"]
        elif value is None:
            names.pop(key, None)
    return names


def _add_tokens(
    backend: tokenizers.Tokenizer, folder: Path, settings: dict[str, Any], names: dict[str, str]
) -> None:
    """Add the tokens that only the settings list. Each new one takes the next id."""
    listed = {token: {"content": text} for text, token in _table(folder / "added_tokens.json").items()}
    listed |= {int(token): entry for token, entry in settings.get("added_tokens_decoder", {}).items()}
    further = settings.get("additional_special_tokens") or settings.get("extra_special_tokens") or []
    if isinstance(further, dict):
        further = further.values()
    special = [*names.values(), *(text if isinstance(text, str) else text["content"] for text in further)]
    known = {added.content for added in backend.get_added_tokens_decoder().values()}
    entries = [listed[token] for token in sorted(listed)] + [{"content": text} for text in special]
    new = []
    for entry in entries:
        if (text := entry["content"]) not in known:
            known.add(text)
            options = {"special": text in special} | {
                key: entry[key] for key in _TOKEN_OPTIONS if key in entry
            }
            new.append(tokenizers.AddedToken(text, **options))
    backend.add_tokens(new)


def _read_templates(folder: Path, settings: dict[str, Any]) -> dict[str, str]:
    """Return the chat templates by name. Files of their own come before the settings."""
    files = {path.stem: path for path in sorted(folder.glob("additional_chat_templates/*.jinja"))}
    if os.path.lexists(folder / "chat_template.jinja"):
        files["default"] = folder / "chat_template.jinja"
    if files:
        return {name: read_utf8(path).decode() for name, path in files.items()}
    stored = settings.get("chat_template") or _table(folder / "chat_template.json").get("chat_template")
    if isinstance(stored, list):
        return {entry["name"]: entry["template"] for entry in stored}
    return {"default": stored} if isinstance(stored, str) else dict(stored or {})
