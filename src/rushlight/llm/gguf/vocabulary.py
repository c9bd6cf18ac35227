"""The tokenizer that a GGUF file's metadata describes. It gives the tokens that llama.cpp gives."""

from __future__ import annotations

import re
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import tokenizers

from rushlight.core.errors import ModelError, RushlightError
from rushlight.llm.settings import Settings
from rushlight.llm.tokenizer import Tokenizer
from rushlight.llm.vocabularies import SPLITTINGS, add_around, byte_level_tokenizer, sentencepiece_tokenizer

_PREFIX, _TEMPLATE = "tokenizer.ggml.", "tokenizer.chat_template"
_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED = 1, 2, 3, 4
#: Many files name only one end token, so llama.cpp also knows these by their text.
_END_TEXTS = """
    <|eot_id|> <|eom_id|> <|eot|> <|im_end|> <|end|> <|endoftext|> <|end_of_text|> <end_of_turn>
    <end_of_utterance> <eos> <EOT> <\uff5cend\u2581of\u2581sentence\uff5c> <|fim_pad|> <|repo_name|>
    <|file_sep|> <fim_pad> <reponame>
"""
_END_KEYS = ("eos", "eot", "eom", "fim_pad", "fim_rep", "fim_sep")
#: A template's variables, by the keys of their tokens.
_VARIABLES = {"bos": "bos_token", "eos": "eos_token", "unknown": "unk_token", "padding": "pad_token"}
#: Phi-3's markers swallow the white space after them. GGUF has no key for that, so go by its name.
_PHI_3, _UNSTRIPPED = re.compile(r"phi[- ]?3", re.IGNORECASE), ("<unk>", "<s>", "<|endoftext|>")


def read_tokenizer(metadata: Mapping[str, Any]) -> Tokenizer | None:
    """Build the file's tokenizer. Return None if it has none."""
    settings = _settings(metadata)
    kind = settings.choice("model", ("gpt2", "llama", "no_vocab", "none"), "none")
    if kind in ("no_vocab", "none"):
        return None
    tokens = _list(settings, "tokens", str)
    types = _list(settings, "token_type", int, [_NORMAL] * len(tokens))
    ids = {text: token for token, text in enumerate(tokens)}
    named = {"unknown": 0, "bos": 1, "eos": 2} if kind == "llama" and len(tokens) > 2 else {}
    named |= _named_ids(settings, (*_VARIABLES, *_END_KEYS), len(tokens))
    try:
        backend, has_start = _backend(settings, kind, tokens, ids, named)
    except RushlightError:
        raise
    except Exception as error:  # `tokenizers` raises nothing narrower.
        raise ModelError(f"the file's tokenizer is damaged: {error}") from error
    known_ends = {ids[text] for text in _END_TEXTS.split() if text in ids}
    if "</s>" in ids and types[ids["</s>"]] == _CONTROL:  # To Qwen and Gemma it is only HTML.
        known_ends.add(ids["</s>"])
    strips = bool(_PHI_3.search(str(metadata.get("general.name", ""))))
    backend.add_tokens(_whole_tokens(tokens, types, known_ends, strips))
    start = named.get("bos") if settings.flag("add_bos_token", has_start) else None
    add_around(backend, start, named.get("eos") if settings.flag("add_eos_token") else None)
    return Tokenizer(
        backend,
        end_ids=known_ends | {named[key] for key in _END_KEYS if key in named},
        templates=_templates(metadata),
        names={variable: tokens[named[key]] for key, variable in _VARIABLES.items() if key in named},
        chat_start=start,
    )


def named_end_ids(metadata: Mapping[str, Any], vocabulary: int) -> list[int]:
    """Return the end tokens that have keys of their own, which even a file without a tokenizer may have."""
    return list(_named_ids(_settings(metadata), _END_KEYS, vocabulary).values())


def _settings(metadata: Mapping[str, Any]) -> Settings:
    own = {key.removeprefix(_PREFIX): value for key, value in metadata.items() if key.startswith(_PREFIX)}
    return Settings(own, _PREFIX)


def _named_ids(settings: Settings, keys: tuple[str, ...], count: int) -> dict[str, int]:
    # Some converters write -1, as an unsigned number, for a token that the model does not have.
    given = [key for key in keys if settings.values.get(f"{key}_token_id", -1) not in (-1, 2**32 - 1)]
    return {key: settings.size(f"{key}_token_id", least=0, most=count - 1) for key in given}


def _list(settings: Settings, key: str, kind: Any, default: list[Any] | None = None) -> list[Any]:
    """Return an array of the metadata. With a default, it must be at least as long as that."""
    items = settings.values.get(key, default)
    if (
        not isinstance(items, list)
        or (items and not isinstance(items[0], kind))
        or len(items) < len(default or ())
    ):
        raise ModelError(f"{_PREFIX}{key} is missing, too short or of the wrong type")
    return items


def _backend(
    settings: Settings, kind: str, tokens: list[str], ids: dict[str, int], named: dict[str, int]
) -> tuple[tokenizers.Tokenizer, bool]:
    """Return the tokenizer, and whether a text has a start token where the file does not say."""
    if kind == "llama":
        scores = _list(settings, "scores", int | float, [0] * len(tokens))
        unknown = tokens[named["unknown"]] if "unknown" in named else None
        adds_space = settings.flag("add_space_prefix", True)
        return sentencepiece_tokenizer(ids, scores, unknown, adds_space=adds_space), True
    if "pre" not in settings:
        warnings.warn(f"the file lacks {_PREFIX}pre, so its texts may be split wrongly", stacklevel=2)
    splitting = SPLITTINGS[settings.choice("pre", SPLITTINGS, "default")]
    splitting = replace(splitting, is_composed=settings.flag("normalizer.nfc"))
    merges = [tuple(merge.split(" ")) for merge in _list(settings, "merges", str)]
    return byte_level_tokenizer(ids, merges, splitting), splitting.takes_whole_words


def _whole_tokens(
    tokens: list[str], types: list[int], ends: set[int], strips: bool
) -> list[tokenizers.AddedToken]:
    """Return the tokens that are found in a text before it is split. Only user-defined ones are shown."""
    return [
        tokenizers.AddedToken(
            text,
            special=kind != _USER_DEFINED or token in ends,
            normalized=False,
            rstrip=strips and text not in _UNSTRIPPED,
        )
        for token, (text, kind) in enumerate(zip(tokens, types))
        if text and (_UNKNOWN <= kind <= _USER_DEFINED or token in ends)
    ]


def _templates(metadata: Mapping[str, Any]) -> dict[str, str]:
    return {
        key[len(_TEMPLATE) + 1 :] or "default": str(source)
        for key, source in metadata.items()
        if key == _TEMPLATE or key.startswith(f"{_TEMPLATE}.")
    }
