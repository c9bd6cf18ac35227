"""Guessing the next tokens from what followed the same tokens earlier, for speculative decoding."""

from __future__ import annotations

#: With the token before them, these are the most queries that attention computes exactly as it does one.
MOST_DRAFTED = 7
_NGRAM_LENGTHS = (4, 2)


class Drafter:
    """An index of the n-grams in a list of tokens that only grows."""

    def __init__(self, tokens: list[int]) -> None:
        self._tokens, self._indexed = tokens, 0
        #: Where each n-gram last ended.
        self._ends: dict[tuple[int, ...], int] = {}

    def draft(self) -> list[int]:
        """Return as many tokens as the match is long, since a wrong guess costs time."""
        tokens, count = self._tokens, len(self._tokens)
        for end in range(self._indexed, count):
            self._ends.update((tuple(tokens[end - n : end]), end) for n in _NGRAM_LENGTHS if n <= end)
        self._indexed = count
        end = next(filter(None, (self._ends.get(tuple(tokens[-n:])) for n in _NGRAM_LENGTHS)), 0)
        matched = 0
        while matched < min(end, MOST_DRAFTED) and tokens[end - 1 - matched] == tokens[-1 - matched]:
            matched += 1
        return [tokens[end + step % (count - end)] for step in range(matched)]
