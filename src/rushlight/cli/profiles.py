"""A profile as tables, and as a trace in Chrome's JSON format, which Perfetto opens."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from rushlight.cli import printing
from rushlight.core.files import replacing
from rushlight.measurement.profile import Demand, Event, Profile

_NODE = re.compile(r'node "(.*)" of .*', re.DOTALL)
_MOST_NODES = 10


def _node_names(origins: Iterable[str]) -> list[str]:
    return [match[1] if (match := _NODE.fullmatch(origin)) else origin for origin in origins]


def _share(demand: Demand, seconds: float) -> str:
    if (share := demand.share_of_limit(seconds)) is None:
        return ""
    return f"{'at most ' * bool(demand.skipping)}{share:.0%}"


def _rate(amount: float, seconds: float) -> str:
    return f"{amount / seconds / 1e9:.1f}" if amount and seconds else ""


def print_profile(profile: Profile, operators: Mapping[str, str]) -> None:
    """Print the tables, from the coarsest to the finest. `operators` has each node's, by its name."""

    def operator_of(origin: str) -> str:
        """A node inside a function has the call's name in front of its own, and counts as that."""
        name = call = _node_names([origin])[0]
        while call and call not in operators:
            call = call.rpartition("/")[0]
        return operators.get(call, name)

    title = f"Costliest operators (medians of {profile.runs} runs)"
    printing.print_table(title, _costliest(profile, "operator", operator_of, operator_of))
    nodes = _costliest(profile, "node", lambda origin: _node_names([origin])[0], operator_of)
    printing.print_table("Costliest nodes", nodes[: _MOST_NODES + 1])
    printing.print_table("Kernels", _kernels(profile))
    printing.print_table(
        "Limits of this machine",
        [
            *(
                (f"{name} arithmetic", f"{_rate(rate, 1)} G mul-add/s")
                for name, rate in profile.multiply_adds_per_second.items()
            ),
            *(
                (f"reading {printing.format_size(size)}", f"{_rate(rate, 1)} GB/s")
                for size, rate in profile.bytes_per_second.items()
            ),
        ],
    )
    printing.print_table(
        "Nodes of each kernel", ((row.name, ", ".join(_node_names(row.origins))) for row in profile.rows)
    )


def _time(profile: Profile, seconds: float) -> tuple[str, str]:
    return printing.format_duration(seconds), f"{seconds / profile.seconds:.1%}"


def _costliest(
    profile: Profile, heading: str, key_of: Callable[[str], str], operator_of: Callable[[str], str]
) -> list[tuple[str, ...]]:
    """Add up the launches by their chief nodes. Those of one kernel share its time by their work."""
    launches = defaultdict(list)
    for event in profile.events:
        launches[event.name].append(event)
    seconds, counts, fused = (
        defaultdict[str, float](float),
        Counter[str](),
        defaultdict[str, Counter[str]](Counter),
    )
    for row in profile.rows:
        total = sum(event.demand.least_seconds for event in launches[row.name])
        for event in launches[row.name]:
            key = key_of(event.origins[0]) if event.origins else "(copies)"
            seconds[key] += row.seconds * (event.demand.least_seconds / total if total else 1 / row.launches)
            counts[key] += 1
            fused[key].update(map(operator_of, event.origins[1:]))
    rows = [
        (key, str(counts[key]), *_time(profile, seconds[key]), ", ".join(x for x in fused[key] if x != key))
        for key in sorted(seconds, key=lambda key: -seconds[key])
    ]
    return [(heading, "launches", "time", "of run", "with the work of"), *rows]


def _kernels(profile: Profile) -> list[tuple[str, ...]]:
    def line(name: str, launches: str, seconds: float, demand: Demand, work: str) -> tuple[str, ...]:
        share, longest = _share(demand, seconds), seconds + demand.timing_seconds
        rates = (_rate(amount, longest) if share else "" for amount in (demand.multiply_adds, demand.bytes))
        limit = demand.bound if share else "unknown" if demand.least_seconds else ""
        return name, launches, *_time(profile, seconds), *rates, share, limit, work

    # Work that was skipped would count as done.
    done = (row.demand for row in profile.rows if row.demand.share_of_limit(row.seconds) is not None)
    return [
        ("kernel", "launches", "time", "of run", "G mul-add/s", "GB/s", "of limit", "limit", "work"),
        *(
            line(row.name, str(row.launches), row.seconds, row.demand, row.description)
            for row in profile.rows
        ),
        line("Python", "", profile.other_seconds, Demand(), "checking inputs and making results"),
        line("all", "", profile.seconds, sum(done, Demand()), ""),
    ]


def _trace_event(event: Event) -> dict[str, Any]:
    details: dict[str, Any] = {"work": event.description, "nodes": _node_names(event.origins)}
    if event.demand.least_seconds:
        details |= {
            "multiply-adds": event.demand.multiply_adds,
            "other operations": event.demand.operations,
            "bytes": event.demand.bytes,
            "limit": event.demand.bound,
            "share of limit": _share(event.demand, event.seconds),
        }
    return _complete_event(event.name, event.kind, event.start, event.seconds) | {"args": details}


def _complete_event(name: str, category: str, start: float, seconds: float) -> dict[str, Any]:
    """The format counts in microseconds. Events of one thread nest by their times."""
    times = {"ts": round(start * 1e6, 3), "dur": round(seconds * 1e6, 3)}
    return {"name": name, "cat": category, "ph": "X", **times, "pid": 1, "tid": 1}


def write_trace(path: Path, profile: Profile) -> None:
    events = [
        {"name": "process_name", "ph": "M", "pid": 1, "tid": 1, "args": {"name": "rushlight"}},
        _complete_event("run", "run", 0, profile.run_seconds),
        *map(_trace_event, profile.events),
    ]
    with replacing(path) as file:
        file.write(json.dumps({"traceEvents": events}).encode())
    print(printing.printable(f"Wrote the fastest run to {path}. Open it at https://ui.perfetto.dev"))
