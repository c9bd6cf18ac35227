"""The GPU's scatters and scans. Neither uses atomic arithmetic, so results repeat bit for bit."""

from __future__ import annotations

from rushlight.core import dtypes
from rushlight.core.expressions import Index, maximum, minimum, symbols_of
from rushlight.kernels.arithmetic import operations
from rushlight.kernels.gpu.frame import GridFrame, ThreadEvaluator, lanes_dividing
from rushlight.kernels.gpu.launching import Shape
from rushlight.kernels.gpu.teams import THREADS_WANTED, Teams, blocks_of, team_across, team_along
from rushlight.kernels.language import Value
from rushlight.kernels.language.grid import BLOCK
from rushlight.kernels.loops.sequential import ScanNest, ScatterNest
from rushlight.kernels.terms import Lookup, extent_of


def write_scatter(frame: GridFrame, nest: ScatterNest) -> Shape:
    """Each place has one owner. Every owner reads all the indices, and makes its own updates in order."""
    k, evaluator = frame.k, ThreadEvaluator(frame)
    lanes = lanes_dividing(extent_of(nest.column))
    width = blocks_of(nest.column, lanes)
    items = extent_of(nest.row) * width
    lookups, term = [], nest.store.value
    place: Index = 0
    places: Index = 1
    while isinstance(term, Lookup) and term.symbol in symbols_of(nest.store.offset):
        lookups.append(term)
        place, places, term = place * term.size + term.symbol.expression, places * term.size, term.body
    owners = maximum(1, minimum(minimum(extent_of(nest.step), places), THREADS_WANTED // items))
    shape = Shape(owners * items, 1)
    teams = Teams(frame, shape, interleaved=False)
    owner, frame.known[nest.row], block = teams.place(items, width)
    with k.when(teams.is_needed), frame.loop(nest.step):
        for lookup in lookups:
            evaluator.find(lookup)
        with (
            k.when(frame.index(place % owners).equals(owner)),
            evaluator.spreading(nest.column, lanes, block),
        ):
            evaluator.store(nest.store)
    return shape


def write_scan(frame: GridFrame, nest: ScanNest) -> Shape:
    """Each member totals its own run of steps, and then scans that from the total of the runs before it."""
    k, evaluator, dtype = frame.k, ThreadEvaluator(frame), nest.element.dtype
    steps, columns = extent_of(nest.step), extent_of(nest.column)
    items = extent_of(nest.row) * columns
    team = team_along(steps // 4) if columns == 1 else team_across(steps, items)
    # A run's product may overflow where a zero before it would have kept the whole product finite.
    shape = Shape(items, 1 if nest.combine == "multiply" and dtype.is_floating_point else team)
    teams = Teams(frame, shape, interleaved=columns != 1)
    frame.known[nest.row], frame.known[nest.column] = teams.place(columns)
    wide = dtypes.float64 if dtype.is_floating_point else dtype
    least, greatest = dtypes.extremes(wide)
    neutral = {"add": -0.0, "multiply": 1, "maximum": least, "minimum": greatest}[nest.combine]
    total = k.variable(k.constant(neutral, wide))

    def take_in(value: Value) -> None:
        total.value = operations.apply(k, nest.combine, [total.value, value.to(wide)], wide, wide)

    start, stop = teams.part(steps)
    if not teams.is_alone:
        with frame.loop(nest.step, start, stop):
            take_in(evaluator.value(nest.element))
        runs = k.shared_memory(wide, BLOCK)
        runs[teams.thread_of(teams.member)] = total.value
        k.barrier()
        total.value = neutral
        with k.loop(teams.member) as member:
            take_in(runs[teams.thread_of(member)])
    with k.when(teams.is_needed), frame.loop(nest.step, start, stop):
        take_in(evaluator.value(nest.element))
        frame.known[nest.total] = operations.apply(k, "cast", [total.value], wide, dtype)
        evaluator.store(nest.store)
    return shape
