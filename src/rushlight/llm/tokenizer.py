"""A model's tokenizer: the `tokenizers` package, with start and end tokens and the chat template."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import tokenizers

from rushlight.core.errors import ArgumentError, InputError

if TYPE_CHECKING:
    from rushlight.llm.templates import ChatTemplate

_BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")
# Byte-level BPE spells a printable byte as itself, and the others as the characters from U+0100 on.
_PRINTABLE = (*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100))
_BYTE_OF_CHARACTER = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(0x100 + place): byte for place, byte in enumerate(sorted(set(range(256)) - set(_PRINTABLE)))
}


class Tokenizer:
    """Converts between text and token ids.

    `templates` holds the chat templates by name, and `names` variables for them, such as `bos_token`.
    A conversation begins with the token `chat_start`, if one is given, even where its template writes none.
    """

    def __init__(
        self,
        backend: tokenizers.Tokenizer,
        *,
        end_ids: Iterable[int] = (),
        templates: Mapping[str, str] | None = None,
        names: Mapping[str, Any] | None = None,
        chat_start: int | None = None,
    ) -> None:
        backend.no_truncation()
        backend.no_padding()
        self._backend = backend
        self._templates = dict(templates or {})
        self._names = dict(names or {})
        self._chat_start = [] if chat_start is None else [chat_start]
        self._bytes: dict[tuple[int, bool], bytes] = {}
        self.end_ids = tuple(sorted(set(end_ids)))
        #: The tokens that are no part of a text, by id.
        self.special_tokens: dict[int, str] = {
            token: added.content
            for token, added in backend.get_added_tokens_decoder().items()
            if added.special
        }

    @staticmethod
    def from_folder(path: str | os.PathLike[str]) -> Tokenizer | None:
        """Read the tokenizer of a Hugging Face folder. Return None if it has none."""
        from rushlight.llm.tokenizer_files import read_tokenizer

        return read_tokenizer(path)

    @property
    def has_template(self) -> bool:
        return bool(self._templates)

    def encode(self, text: str) -> list[int]:
        """Return the ids of a text, after the model's start token unless the text begins with it."""
        encoding = self._encoding(text, add_special_tokens=True)
        ids = encoding.ids
        is_doubled = len(ids) > 1 and ids[0] == ids[1] and encoding.sequence_ids[0] is None
        return ids[1:] if is_doubled else ids

    def decode(self, ids: Iterable[int], *, skip_special_tokens: bool = True) -> str:
        tokens = [int(token) for token in ids]
        if tokens and not 0 <= min(tokens) <= max(tokens) < 2**32:
            raise InputError(f"token ids must be from 0 to 2**32 - 1, got {min(tokens)} to {max(tokens)}")
        return self._backend.decode(tokens, skip_special_tokens=skip_special_tokens)

    def render_chat(self, messages: Sequence[Mapping[str, Any]], **variables: Any) -> str:
        """Return a conversation as the chat template writes it, ending where the assistant's reply begins."""
        name = "tool_use" if variables.get("tools") and "tool_use" in self._templates else "default"
        if name not in self._templates:
            others = f" named 'default', only {sorted(self._templates)}" if self._templates else ""
            raise ArgumentError(f"this model has no chat template{others}: give `generate` a text instead")
        defaults = {"add_generation_prompt": True, "tools": None, "documents": None}
        return _compiled(self._templates[name]).render(messages, defaults | self._names | variables)

    def encode_chat(self, messages: Sequence[Mapping[str, Any]], **variables: Any) -> list[int]:
        """Return the ids of `render_chat`'s text."""
        ids = self._encoding(self.render_chat(messages, **variables), add_special_tokens=False).ids
        return ids if ids[:1] == self._chat_start else self._chat_start + ids

    def bytes_of(self, token: int, *, is_first: bool = False) -> bytes:
        """Return the UTF-8 that a token adds to a text. It may begin or end inside a character."""
        if (known := self._bytes.get((token, is_first))) is None:
            known = self._bytes[token, is_first] = self._decoded_bytes(token, is_first)
        return known

    def _decoded_bytes(self, token: int, is_first: bool) -> bytes:
        alone = self.decode([token])
        if "\ufffd" in alone:
            name = self._backend.id_to_token(token) or ""
            if match := _BYTE_TOKEN.fullmatch(name):
                return bytes.fromhex(match[1])
            if all(character in _BYTE_OF_CHARACTER for character in name):
                return bytes(_BYTE_OF_CHARACTER[character] for character in name)
        # Decoders treat a text's first token apart, so the second of two shows what a later one adds.
        return (alone if is_first else self.decode([token, token])[len(alone) :]).encode()

    def _encoding(self, text: str, *, add_special_tokens: bool) -> tokenizers.Encoding:
        if not isinstance(text, str):
            raise InputError(f"a text must be a str, got {type(text).__name__}")
        try:
            text.encode()
            return self._backend.encode(text, add_special_tokens=add_special_tokens)
        except Exception as error:  # The package raises nothing narrower.
            raise InputError(f"the tokenizer cannot encode this text: {error}") from error


@functools.lru_cache(maxsize=8)
def _compiled(source: str) -> ChatTemplate:
    from rushlight.llm.templates import ChatTemplate  # Only chats pay for importing Jinja.

    return ChatTemplate(source)
