"""The time of a compiled write of one row into a short cache, and into a long one."""

from collections.abc import Callable
from functools import partial
from typing import Any

import rushlight as rl
import rushlight.nn.functional as F
from rushlight.cli.printing import format_duration, progress
from rushlight.measurement.timing import median_duration, take_turns

LENGTHS = (128, 32_768)
HEADS, WIDTH = 4, 64
ROUNDS, SECONDS = 5, 0.04


def at_an_int(cache: rl.Tensor, x: rl.Tensor, position: int, places: rl.Tensor) -> None:
    cache[:, position : position + 1] = x


def at_a_tensor(cache: rl.Tensor, x: rl.Tensor, position: int, places: rl.Tensor) -> None:
    cache.transpose(0, 1)[places[0]].copy_(x[:, 0])


def adding(cache: rl.Tensor, x: rl.Tensor, position: int, places: rl.Tensor) -> None:
    cache[:, position : position + 1] += x


def index_copy(cache: rl.Tensor, x: rl.Tensor, position: int, places: rl.Tensor) -> None:
    cache.index_copy_(1, places, x)


def scatter(cache: rl.Tensor, x: rl.Tensor, position: int, places: rl.Tensor) -> None:
    cache.scatter_(1, places.expand(x.shape), x)


def then_attention(cache: rl.Tensor, x: rl.Tensor, position: int, places: rl.Tensor) -> rl.Tensor:
    cache[:, places] = x
    seen = cache[:, : position + 1]
    return F.scaled_dot_product_attention(x, seen, seen)


def timer(write: Callable[..., Any], length: int) -> Callable[[], float]:
    fast, cache, x = rl.compile(write), rl.zeros(HEADS, length, WIDTH), rl.randn(HEADS, 1, WIDTH)
    for position in range(60, 65):  # A position that changes becomes symbolic.
        call = partial(fast, cache, x, position, rl.tensor([position]))
        call()
    return partial(median_duration, call, SECONDS)


def main() -> None:
    for write in (at_an_int, at_a_tensor, adding, index_copy, scatter, then_attention):
        with progress() as show_step:
            timings = take_turns({str(length): timer(write, length) for length in LENGTHS}, ROUNDS, show_step)
        short, long = (timing.median for timing in timings.values())
        print(
            f"{write.__name__}: {format_duration(short)} with {LENGTHS[0]} rows, "
            f"{format_duration(long)} with {LENGTHS[1]:,}: {long / short:.2f} times as long"
        )


if __name__ == "__main__":
    main()
