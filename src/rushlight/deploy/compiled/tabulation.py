"""From today's program to the table that a compiled file holds for it.

When the compiler changes, this module changes with it, so that the format need not.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rushlight.core import errors
from rushlight.core.capacity import MOST_ELEMENTS
from rushlight.core.expressions import Atom, Index, Operation, Symbol, symbols_of
from rushlight.core.guards import Guard
from rushlight.deploy.messages import place_text
from rushlight.onnx.compiled.host import CHECK_ERRORS
from rushlight.onnx.descriptions import Map, Scores, ValueDefinition
from rushlight.runtime import steps
from rushlight.runtime.program import Check, Program

_OPERATIONS = {"floor_divide": "//", "min": "min", "max": "max"}
_ERROR_NAMES = {error: name for name, error in CHECK_ERRORS.items()}


def value_entry(value: ValueDefinition) -> dict[str, Any]:
    return {
        "name": value.name,
        "type": value.type,
        "dtype": value.dtype and value.dtype.name,
        "shape": value.shape,
        "parts": list(map(value_entry, value.parts)),
    }


def result_entry(template: Any, coded: Iterable[int]) -> Any:
    """Describe a plan's results. The outputs with the numbers in `coded` stand for strings."""
    if type(template) is int:
        return {"strings": template} if template in coded else template
    if template is None:
        return None
    if type(template) is Scores:
        return {"labels": template.labels, "values": result_entry(template.values, coded)}
    parts = [result_entry(part, coded) for part in template]
    return dict(zip(("keys", "values"), parts)) if type(template) is Map else parts


class _Formulas:
    """Writes sizes in terms of the context's slots. A symbol that the driver never reads gets a new one."""

    def __init__(self, program: Program) -> None:
        self._slots, self.slot_count = program.code.context.symbol_slots(), program.code.slot_count

    def of(self, size: Index) -> Any:
        if isinstance(size, int):
            return size
        terms = (
            _joined("*", [*([scale] if scale != 1 or not monomial else []), *map(self._of_atom, monomial)])
            for monomial, scale in sorted(size.terms.items())
        )
        return _joined("+", list(terms))

    def _of_atom(self, atom: Atom) -> Any:
        if isinstance(atom, Operation):
            return [_OPERATIONS[atom.kind], self.of(atom.left), self.of(atom.right)]
        assert isinstance(atom, Symbol)
        if atom not in self._slots:
            self._slots[atom], self.slot_count = self.slot_count, self.slot_count + 1
        return ["slot", self._slots[atom]]

    def of_guard(self, guard: Guard) -> Any:
        """Return a formula that is negative where the guard fails."""
        if guard.relation == ">=":
            return self.of(guard.difference)
        both = self.of(guard.difference), self.of(-guard.difference)
        return ["min", *both] if guard.relation == "==" else ["+", -1, ["max", *both]]

    def of_room(self, shapes: Iterable[Sequence[Index]]) -> Any:
        """Return a formula that is negative where one of the shapes is so large that offsets overflow."""
        # Of the shapes with the same symbolic sizes, the one with the most elements decides.
        scales: dict[tuple[Index, ...], int] = {}
        for shape in shapes:
            varying, scale = tuple(sorted((x for x in shape if symbols_of(x)), key=repr)), 1
            for size in shape:
                scale *= max(size, 1) if isinstance(size, int) else 1
            scales[varying] = max(scale, scales.get(varying, 1))
        spans = (["*", -scale, *(["max", 1, self.of(x)] for x in sizes)] for sizes, scale in scales.items())
        return ["+", MOST_ELEMENTS, ["min", 0, *spans]]


def _joined(operation: str, operands: list[Any]) -> Any:
    return operands[0] if len(operands) == 1 else [operation, *operands]


def tabulate(program: Program, input_names: Sequence[str], weights: Sequence[int]) -> dict[str, Any]:
    """Return what a host needs to call the program's code. `weights` has the section of each prepared one."""
    code, plan, formulas = program.code, program.buffers, _Formulas(program)
    first = code.context.first_address
    names = [*input_names, *["a random stream"] * (len(program.inputs) - len(input_names))]
    given_away = {plan.block_of(register) for register, _ in program.outputs}
    return {
        "inputs": [
            {"slot": slot, "shape": list(map(formulas.of, shape)), "text": f'"{name}" is {list(shape)}'}
            for slot, (name, (shape, _)) in enumerate(zip(names, program.inputs), first)
        ],
        "conditions": [
            *([formulas.of_guard(guard), str(guard)] for guard in program.guards),
            [formulas.of_room(shape for shape, _ in code.shapes), "no tensor has over 2**48 elements"],
        ],
        "weights": list(enumerate(weights, first + len(program.inputs))),
        "outputs": [
            {
                "slot": first + plan.buffer_of[register],
                "dtype": dtype.name,
                "shape": list(map(formulas.of, shape)),
                "in_block": plan.block_of(register) is not None,
            }
            for register, (shape, dtype) in program.outputs
        ],
        "blocks": [
            {
                "slot": first + plan.first_block + number,
                "capacity": code.context.first_capacity + number,
                "is_output": number in given_away,
            }
            for number in range(len(plan.blocks))
        ],
        "stops": list(map(_assumption, code.stops)),
        "checks": [list(_check_entries(checks)) for stage in code.stages for checks in stage.checks],
        "slots": formulas.slot_count,
    }


def _assumption(stop: object) -> str:
    match stop:
        case steps.Require():
            return f"{stop.guard}{place_text(stop.origin)}"
        case steps.ReadSize():
            return f"a size from data has the sign that it had when compiled{place_text(stop.origin)}"
        case steps.Untraced():
            return f"no run takes the branch that could not be compiled{place_text(stop.origin)}"
    return ""


def _check_entries(checks: Iterable[Check]) -> Iterator[dict[str, Any]]:
    for check in checks:
        error = _ERROR_NAMES.get(getattr(errors, check.error, errors.ArgumentError), "argument")
        yield {"error": error, "message": check.message, "place": check.origin}
