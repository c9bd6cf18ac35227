"""Seeing that tests reach generated code, with its branches and loops, and not only the fallbacks."""

import collections
import contextlib
import functools

import pytest

from rushlight import primitives
from rushlight.compiler.assembly import Assembler
from rushlight.jit.settling import Settlement
from rushlight.runtime import steps
from rushlight.tensors.scopes import AbandonRegion

_REGIONS = ("branch", "loop")
FEATURES = {
    *_REGIONS,
    *(f"{inner} in {outer}" for inner in (*_REGIONS, "size read", "partial write") for outer in _REGIONS),
    *(f"loop with {part}" for part in ("condition", "stack", "growth")),
    *("branch of two shapes", "untraced side"),
}


@contextlib.contextmanager
def without_quiet_fallback():
    """Fail where `compile` drops a program's results for NumPy's, which would hide a wrong kernel."""
    interpret = Settlement._interpret

    def only_without_a_program(settlement):
        if settlement.bound_program is not None:
            pytest.fail("a size that depends on data came out differently in generated code and in NumPy")
        return interpret(settlement)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Settlement, "_interpret", only_without_a_program)
        yield


@contextlib.contextmanager
def census():
    """Yield a set that gains a name for each feature of the programs that the block compiles.

    It has "fallback" if some branch or loop could not be traced as a region, and ran as plain Python.
    """
    found, assemble = set(), Assembler.assemble

    def counting(assembler, graph):
        outline = assemble(assembler, graph)
        found.update(_features(outline.steps, outline.stages, None))
        return outline

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Assembler, "assemble", counting)
        # No Python function, since `compile` would take that for the user's code having an effect.
        patch.setattr(AbandonRegion, "__init__", staticmethod(functools.partial(found.add, "fallback")))
        yield found


def count_features(check, seeds):
    """Call `check` on each seed, and return how many of them had each feature."""
    counts = collections.Counter()
    for seed in seeds:
        with census() as features:
            try:
                check(seed)
            except Exception as error:
                error.add_note(f"in the seed {seed}")
                raise
        counts.update(features)
    return counts


def _features(block, stages, outer):
    for step in block:
        match step:
            case steps.Branch():
                yield f"branch in {outer}" if outer else "branch"
                sides = (*step.then, *step.otherwise)
                if any(
                    isinstance(inner, steps.SetSizes) for inner in (*step.then[-1:], *step.otherwise[-1:])
                ):
                    yield "branch of two shapes"
                yield from _features(sides, stages, "branch")
            case steps.Loop():
                yield f"loop in {outer}" if outer else "loop"
                parts = {"condition": step.condition is not None, "stack": step.stacks, "growth": step.swaps}
                yield from (f"loop with {name}" for name, part in parts.items() if part)
                yield from _features(step.body, stages, "loop")
            case steps.Untraced():
                yield "untraced side"
            case steps.ReadSize() if outer:
                yield f"size read in {outer}"
            case steps.Stage() if outer:
                used = {node.primitive for node in stages[step.number].nodes}
                if used & {primitives.scatter, primitives.update_slice}:
                    yield f"partial write in {outer}"
