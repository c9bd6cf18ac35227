"""Reading the values of a config.json, with an error that names any that is of the wrong kind."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Collection, Mapping
from typing import Any

from rushlight.core.errors import ModelError, UnsupportedError

_LARGEST_SIZE = 2**31 - 1


def _is_positive(value: Any) -> bool:
    return type(value) in (int, float) and 0 < value < 1e38


class Settings:
    """A table of settings. A null counts as absent, and an absent setting without a default is an error."""

    def __init__(
        self, values: Mapping[str, Any], prefix: str = "", names: Mapping[str, str] | None = None
    ) -> None:
        self.values = {key: value for key, value in values.items() if value is not None}
        self._prefix, self._names = prefix, names or {}

    def _name(self, key: str) -> str:
        """Return what the file calls a setting."""
        return self._prefix + self._names.get(key, key)

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def _get(self, key: str, default: Any, is_valid: Callable[[Any], bool], kind: str) -> Any:
        value = self.values.get(key, default)
        if value is None:
            raise ModelError(f"the model's configuration lacks {self._name(key)}")
        if not is_valid(value):
            raise ModelError(f"the setting {self._name(key)} must be {kind}, got {reprlib.repr(value)}")
        return value

    def size(self, key: str, default: int | None = None, least: int = 1, most: int = _LARGEST_SIZE) -> int:
        """Return a whole number within bounds."""
        kind = f"a whole number from {least} to {most:,}"
        return self._get(key, default, lambda value: type(value) is int and least <= value <= most, kind)

    def number(self, key: str, default: float | None = None) -> float:
        """Return a positive number."""
        return float(self._get(key, default, _is_positive, "a positive number"))

    def number_or_zero(self, key: str) -> float:
        """Return a positive number, or 0 for a setting that is absent or switched off."""
        return self.number(key) if self.values.get(key, 0) != 0 else 0.0

    def flag(self, key: str, default: bool = False) -> bool:
        """Return a truth value."""
        return bool(self._get(key, default, lambda value: value in (False, True), "true or false"))

    def choice(self, key: str, choices: Collection[str], default: str | None = None) -> str:
        """Return one of the names that are supported."""
        value = self._get(key, default, lambda value: isinstance(value, str), "a name")
        if value not in choices:
            raise UnsupportedError(
                f"the {self._name(key)} {reprlib.repr(value)} is not supported. "
                f"These are: {', '.join(sorted(choices))}"
            )
        return value

    def numbers(self, key: str, count: int) -> list[float]:
        """Return a list of exactly `count` positive numbers."""

        def is_valid(value: Any) -> bool:
            return isinstance(value, list | tuple) and len(value) == count and all(map(_is_positive, value))

        return self._get(key, None, is_valid, f"a list of {count} positive numbers")

    def items(self, key: str, allowed: Collection[Any], least: int = 0) -> list[Any]:
        """Return a list of at least `least` items, each among those `allowed`."""

        def is_valid(value: Any) -> bool:
            is_list = isinstance(value, list | tuple)
            return is_list and len(value) >= least and all(item in allowed for item in value)

        return self._get(key, None, is_valid, f"a list of {f'{least} ' if least else ''}items of {allowed}")

    def token_ids(self, key: str) -> list[int]:
        """Return as a list what may be one id, several or none."""

        def is_valid(value: Any) -> bool:
            return all(type(item) is int for item in (value if isinstance(value, list) else [value]))

        ids = self._get(key, [], is_valid, "a token's id or a list of them")
        return ids if isinstance(ids, list) else [ids]

    def table(self, key: str) -> Settings:
        """Return the settings under a key, which are empty if it is absent."""
        values = self._get(key, {}, lambda value: isinstance(value, dict), "a table")
        return Settings(values, f"{self._name(key)}.")

    def over(self, defaults: Mapping[str, Any]) -> Settings:
        """Return these settings, with defaults for those that are absent."""
        return Settings({**defaults, **self.values}, self._prefix)

    def refuse_others(self, known: Collection[str]) -> None:
        """Raise an error if there is any setting but these."""
        if unknown := sorted(self.values.keys() - set(known)):
            raise UnsupportedError(f"the setting {self._name(unknown[0])} is not supported")
