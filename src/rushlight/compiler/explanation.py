"""A program described for people."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from rushlight.core import expressions
from rushlight.core.expressions import Index, Symbol
from rushlight.primitives import Family
from rushlight.runtime import steps
from rushlight.runtime.program import HostOperation, Program, StageCode


def explain(program: Program, sizes: Mapping[Symbol, int]) -> str:
    """Describe the program's steps and launches, with its memory at these sizes."""
    inputs = ", ".join(f"{dtype.name}[{', '.join(map(str, shape))}]" for shape, dtype in program.inputs)
    weight_bytes = sum(
        expressions.product(shape) * dtype.itemsize for shape, dtype in program.prepared.values()
    )
    lines = [f"inputs: {inputs or 'none'}", f"weights: {_amount(weight_bytes, sizes)}"]
    lines += [f"guard: {guard}" for guard in program.guards]
    return "\n".join([*lines, *_block(program, program.steps, sizes)])


def _block(program: Program, block: Iterable[steps.Step], sizes: Mapping[Symbol, int]) -> Iterator[str]:
    number = 0
    for step in block:
        if isinstance(step, steps.Require):
            yield f"{'  ' * bool(number)}guard: {step.guard}"
        elif lines := _step(program, step, sizes):
            number += 1
            yield f"stage {number}: {lines[0]}"
            yield from _indented(lines[1:])


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def _step(program: Program, step: steps.Step, sizes: Mapping[Symbol, int]) -> list[str]:
    match step:
        case steps.Stage():
            return _stage(program.code.stages[step.number], sizes)
        case steps.Once():
            first, *rest = _step(program, step.stage, sizes)
            return [f"{first}, in the first step only", *rest]
        case steps.HostStep():
            return [describe_operation(program.operations[step.number])]
        case steps.ReadSize():
            return [f"{step.symbol} is read, since it depends on data{_where(step.origin)}"]
        case steps.Untraced():
            return [f"not compiled, since {step.reason}"]
        case steps.Branch():
            then, otherwise = (
                _indented(_block(program, side, sizes)) for side in (step.then, step.otherwise)
            )
            return [f"a branch{_where(step.origin)}", "if true:", *then, "if false:", *otherwise]
        case steps.Loop():
            is_counted = step.condition is None
            first = f"a loop of {step.length} steps" if is_counted else "a loop, while its condition holds"
            return [first, *_block(program, step.body, sizes)]
    return []


def describe_operation(operation: HostOperation) -> str:
    reason = "it has no kernel" if operation.primitive.family is Family.OTHER else "no kernel takes its dtype"
    return f"{operation.name} runs on the host, since {reason}{_where(operation.origin)}"


def _where(origin: str | None) -> str:
    return f" at {origin}" if origin else ""


def _amount(count: Index, sizes: Mapping[Symbol, int]) -> str:
    number = expressions.evaluate(count, sizes)
    return f"{number / 2**20:.1f} MiB" if number >= 2**20 else f"{number / 2**10:.1f} KiB"


def _stage(code: StageCode, sizes: Mapping[Symbol, int]) -> list[str]:
    kernels = {description.partition(":")[0] for description in code.descriptions}
    at = ", ".join(f"{symbol}={sizes[symbol]}" for symbol in code.symbols)
    return [
        f"generated code, {len(code.descriptions)} launches of {len(kernels)} kernels",
        f"arena: {_amount(sum(code.part_bytes), sizes)} in {len(code.part_bytes)} parts"
        + (f", and {_amount(code.scratch_bytes, sizes)} for each thread" if code.scratch_bytes else "")
        + (f", at {at}" if at else ""),
        *code.descriptions,
    ]
