"""Turning generated tokens into text as they come, up to a stop string."""

from __future__ import annotations

import codecs
from collections.abc import Iterable
from typing import TYPE_CHECKING

from rushlight.core.errors import ArgumentError

if TYPE_CHECKING:
    from rushlight.llm.tokenizer import Tokenizer


class TextStream:
    """The text that follows a prompt. Each token costs the same, however long the text has grown.

    SentencePiece puts a space before the first word, and again after each special token. A stream that begins
    at such a place, as a reply often does, leaves that space out.
    """

    def __init__(
        self, tokenizer: Tokenizer, prompt_ids: Iterable[int] = (), stops: str | Iterable[str] = ()
    ) -> None:
        self._tokenizer = tokenizer
        self._stops = (stops,) if isinstance(stops, str) else tuple(stops)
        for stop in self._stops:
            if not isinstance(stop, str) or not stop:
                raise ArgumentError(f"each stop must be a string of at least one character, got {stop!r}")
        self._characters = codecs.getincrementaldecoder("utf-8")("replace")
        self._held = ""
        self.is_stopped = False
        last = list(prompt_ids)[-3:]
        self._is_first = not last or last[-1] in tokenizer.special_tokens
        for token in () if self._is_first else last:  # The prompt may end inside a character.
            self._characters.decode(tokenizer.bytes_of(token))

    def add(self, token: int) -> str:
        """Take the next token, and return the text that is now certain."""
        if self.is_stopped:
            return ""
        if (name := self._tokenizer.special_tokens.get(token)) is not None:
            rest = self.flush() if name in self._stops else ""
            self.is_stopped |= name in self._stops
            return rest
        piece = self._tokenizer.bytes_of(token, is_first=self._is_first)
        self._is_first = False
        return self._release(self._characters.decode(piece))

    def flush(self) -> str:
        """Return all that was held back. An unfinished character becomes U+FFFD."""
        if self.is_stopped:
            return ""
        text = self._release(self._characters.decode(b"", final=True)) + self._held
        self._held = ""
        return text

    def _release(self, new: str) -> str:
        """Return the text before the first stop string, or else before an ending that may begin one."""
        if not self._stops:
            return new
        text = self._held + new
        if starts := [start for stop in self._stops if (start := text.find(stop)) >= 0]:
            self.is_stopped, self._held = True, ""
            return text[: min(starts)]
        beginnings = (n for n in range(len(text)) if any(stop.startswith(text[n:]) for stop in self._stops))
        cut = next(beginnings, len(text))
        self._held = text[cut:]
        return text[:cut]
