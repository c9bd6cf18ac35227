"""The options of one generation: the caller's, over those of the model's generation config."""

from __future__ import annotations

import math
import numbers
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rushlight.core.dtypes import Array
from rushlight.core.errors import ArgumentError

#: Settings of transformers that would change the tokens, each with the value at which it does nothing.
_NOT_APPLIED: dict[str, object] = {
    "bad_words_ids": [],
    "begin_suppress_tokens": [],
    "dola_layers": None,
    "encoder_no_repeat_ngram_size": 0,
    "encoder_repetition_penalty": 1,
    "epsilon_cutoff": 0,
    "eta_cutoff": 0,
    "exponential_decay_length_penalty": None,
    "force_words_ids": [],
    "forced_bos_token_id": None,
    "forced_eos_token_id": None,
    "guidance_scale": 1,
    "min_length": 0,
    "min_new_tokens": 0,
    "no_repeat_ngram_size": 0,
    "num_beams": 1,
    "penalty_alpha": 0,
    "sequence_bias": [],
    "suppress_tokens": [],
    "token_healing": False,
    "top_h": None,
    "typical_p": 1,
    "watermarking_config": None,
}
#: All that is read of a generation config, but for its tokens.
CONFIG_SETTINGS = (
    *("do_sample", "temperature", "top_k", "top_p", "min_p", "repetition_penalty"),
    *("max_length", "max_new_tokens", "stop_strings", *_NOT_APPLIED),
)
GREEDY = np.array([0, 0, 1, 0, 1], np.float32)
_FLOAT32 = np.finfo(np.float32)


@dataclass(frozen=True)
class Options:
    #: Infinite if only the context limits it.
    max_new_tokens: float
    #: What `sampling.choose` takes.
    settings: Array
    seed: int | None
    stops: tuple[str, ...]
    end_ids: frozenset[int]
    speculate: bool


def read_options(
    config: Mapping[str, Any], vocabulary: int, context: int, end_ids: Iterable[int], given: Mapping[str, Any]
) -> Options:
    """Check the options that are `given`, and take those that are None from the config."""

    def number(name: str, default: Any, kind: type, most: float = math.inf) -> Any:
        source, value = ("", given[name]) if given[name] is not None else ("the model's ", config.get(name))
        if value is None:
            return default
        if isinstance(value, bool) or not isinstance(value, kind) or not 0 <= value <= most:  # type: ignore[operator]
            wanted = "a whole number" if kind is numbers.Integral else "a finite number"
            limits = "from 0 to 1" if most == 1 else "of at least 0"
            raise ArgumentError(f"{source}{name} must be {wanted} {limits}, got {value!r}")
        return value

    largest = float(_FLOAT32.max)
    temperature = number("temperature", 1, numbers.Real, largest)
    is_asked_to_sample = any(given[name] is not None for name in ("temperature", "top_k", "top_p", "min_p"))
    top_k = number("top_k", 0, numbers.Integral)
    settings = [
        temperature if is_asked_to_sample or config.get("do_sample") else 0,
        top_k if top_k < vocabulary else 0,
        number("top_p", 1, numbers.Real, 1),
        number("min_p", 0, numbers.Real, 1),
        number("repetition_penalty", 1, numbers.Real, largest),
    ]
    if settings[-1] < _FLOAT32.tiny:
        raise ArgumentError(f"repetition_penalty must be above 0, and 1 is none, got {settings[-1]!r}")
    if (seed := given["seed"]) is not None and not isinstance(seed, numbers.Integral):
        raise ArgumentError(f"seed must be a whole number or None, got {seed!r}")
    most_tokens, most_length = number("max_new_tokens", math.inf, numbers.Integral), config.get("max_length")
    unapplied = [name for name, idle in _NOT_APPLIED.items() if config.get(name) not in (None, idle)]
    if most_tokens == math.inf and isinstance(most_length, int) and most_length < context:
        unapplied.append("max_length")
    if unapplied:
        message = f"the model's generation config sets {', '.join(unapplied)}, which Rushlight does not apply"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    ends = config.get("eos_token_id")
    ends = [*end_ids, *([] if ends is None else ends if isinstance(ends, Iterable) else [ends])]
    return Options(
        most_tokens,
        np.array(settings, np.float32),
        None if seed is None else int(seed),
        _stops(config.get("stop_strings") if given["stop"] is None else given["stop"]),
        frozenset(() if given["ignore_eos"] else ends),
        bool(given["speculate"]),
    )


def _stops(stop: Any) -> tuple[str, ...]:
    """Return the stop strings as a tuple. `TextStream` checks each."""
    if stop is None:
        return ()
    return tuple(stop) if isinstance(stop, Iterable) and not isinstance(stop, str) else (stop,)
