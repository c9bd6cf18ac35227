"""The working memory of a compiled training step: as the length grows, and with checkpoints."""

from __future__ import annotations

import argparse
import functools
from collections.abc import Callable, Iterator

import rushlight as rl
from benchmarks import publishing
from benchmarks.training_workloads import VOCABULARY, gpt
from rushlight.cli.printing import format_duration, format_size
from rushlight.measurement.memory import working_memory
from rushlight.measurement.timing import median_duration
from rushlight.nn import functional
from rushlight.utils.checkpoint import checkpoint

LENGTHS = (512, 1024, 2048, 4096)
HEADS, FEATURES = 4, 64
#: The settings of attention, from which keys are not padding.
ATTENTION = {
    "no mask": lambda is_real: {},
    "causal": lambda is_real: {"is_causal": True},
    "padding mask": lambda is_real: {"attn_mask": is_real},
    "causal, dropout": lambda is_real: {"is_causal": True, "dropout_p": 0.1},
}


def _bytes_for(step: Callable[[], object]) -> str:
    arena, scratch = working_memory(step)
    return format_size(arena + scratch * rl.get_num_threads())


def _attention_step(settings: Callable[[rl.Tensor], dict]) -> Callable[..., None]:
    projection = rl.nn.Linear(HEADS * FEATURES, 3 * HEADS * FEATURES)
    optimizer = rl.optim.AdamW(projection.parameters())

    def step(x: rl.Tensor, is_real: rl.Tensor) -> None:
        optimizer.zero_grad()
        operands = projection(x).unflatten(2, (3, HEADS, FEATURES)).permute(2, 0, 3, 1, 4)
        functional.scaled_dot_product_attention(*operands, **settings(is_real)).square().mean().backward()
        optimizer.step()

    return rl.compile(step, [{1: "length"}] * 2, fullgraph=True)


def attention_rows() -> Iterator[tuple[str, ...]]:
    steps = list(map(_attention_step, ATTENTION.values()))
    for length in LENGTHS:
        inputs = rl.randn(1, length, HEADS * FEATURES), rl.arange(length)[None] < length - 100
        sizes = (_bytes_for(functools.partial(step, *inputs)) for step in steps)
        yield str(length), *sizes, format_size(HEADS * length * length * 4)


def checkpoint_row(has_checkpoints: bool) -> tuple[str, ...]:
    rl.manual_seed(0)
    model, ids = gpt(rl, layers=8, length=256), rl.randint(VOCABULARY, (8, 256))
    for block in model.layers[:-2] if has_checkpoints else ():
        block.forward = functools.partial(checkpoint, block.forward)
    optimizer = rl.optim.AdamW(model.parameters())

    @rl.compile(fullgraph=True)
    def step() -> rl.Tensor:
        optimizer.zero_grad()
        loss = functional.cross_entropy(model(ids), ids.flatten())
        loss.backward()
        optimizer.step()
        return loss

    loss = [step().item() for _ in range(3)][-1]
    name = "each layer" if has_checkpoints else "none"
    return name, _bytes_for(step), format_duration(median_duration(step, 1.0)), f"{loss:.5f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    publishing.add_option(parser)
    publish = parser.parse_args().publish
    title = f"The working memory of a training step of one attention layer, with {HEADS} heads of {FEATURES}"
    rows = [("length", *ATTENTION, "all the scores would take"), *attention_rows()]
    publishing.report("training attention", title, rows, publish=publish)
    title = "A training step of a GPT of 8 layers of width 128, on 8x256 tokens"
    rows = [("checkpoints", "working memory", "step", "third loss"), *map(checkpoint_row, (False, True))]
    publishing.report("checkpoints", title, rows, publish=publish)


if __name__ == "__main__":
    main()
