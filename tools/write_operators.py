"""Write docs/operators.md from the registry and the node tests' summary. `make docs` runs this."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import onnx

from rushlight.onnx.registry import NEWEST_OPSETS, OPERATORS
from rushlight.onnx.schema_bodies import has_body
from tools import node_suite
from tools.operator_families import FAMILIES, PRELUDE

PAGE = Path(__file__).parent.parent / "docs" / "operators.md"

_NOTICE = "<!-- Written by `make docs`. Edit tools/write_operators.py or tools/operator_families.py. -->"
_INTRODUCTION = """\
{passed:,} of the {total:,} node tests of onnx {version} pass through `rushlight.onnx.backend`, compiled, at
their own tolerances. {strict:,} pass with `strict=True`, which refuses a program if any tensor operation
would run outside generated code. The {excused} that do not pass are [listed with reasons](#excused-tests).

The tables give the first opset at which each operator runs. From there it has each version's meaning, up to
the newest opset: {newest}.

`python -m tools.node_suite [REGEX]` runs the tests. The examples below use this:"""


def _full_name(domain: str, name: str) -> str:
    return f"{domain}.{name}".lstrip(".")


def _supported() -> dict[str, tuple[str, int]]:
    """For each operator, the module that has it, or "" if it is a function body, and its first opset."""
    found: dict[str, tuple[str, int]] = {}
    for schema in sorted(onnx.defs.get_all_schemas_with_history(), key=lambda each: -each.since_version):
        if has_body(schema.domain, schema.name, schema.since_version):
            found[_full_name(schema.domain, schema.name)] = "", schema.since_version
    for key, versions in OPERATORS.items():
        first = min(versions, key=lambda version: version.since)
        module = first.function.__module__.removeprefix("rushlight.onnx.operators.").partition(".")[0]
        found[_full_name(*key)] = module, first.since
    return dict(sorted(found.items()))


def _counts(entries: Iterable[Mapping[str, Any]]) -> tuple[int, int, int]:
    """How many cases there are, how many pass, and how many do so strictly."""
    total = passed = strict = 0
    for entry in entries:
        passing = entry["cases"] - len(entry.get("excused", ()))
        total, passed = total + entry["cases"], passed + passing
        strict += passing - len(entry.get("not strict", ()))
    return total, passed, strict


def _table(*rows: Iterable[object]) -> str:
    head, *body = (list(map(str, row)) for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *body))


def _code(text: str) -> str:
    return f"```python\n{text.strip()}\n```"


def _paragraphs(summary: Mapping[str, Any]) -> Iterator[str]:
    total, passed, strict = _counts(summary.values())
    yield from (_NOTICE, "# ONNX operators")
    yield _INTRODUCTION.format(
        total=total,
        passed=passed,
        strict=strict,
        excused=total - passed,
        version=".".join(onnx.__version__.split(".")[:2]),
        newest=", ".join(f"{opset} of {domain or 'ai.onnx'}" for domain, opset in NEWEST_OPSETS.items()),
    )
    yield _code(PRELUDE)

    supported = _supported()
    listed = {module for family in FAMILIES for module in family.modules}
    if strays := {module for module, _ in supported.values()} - listed:
        raise LookupError(f"add these modules to a family in tools/operator_families.py: {sorted(strays)}")
    for family in FAMILIES:
        yield from (f"## {family.title}", family.text, _code(family.example))
        rows = (
            (name, since, *(_counts([summary[name]]) if name in summary else ("",) * 3))
            for name, (module, since) in supported.items()
            if module in family.modules
        )
        yield _table(("operator", "from opset", "node tests", "pass", "strict"), *rows)

    known = {_full_name(schema.domain, schema.name) for schema in onnx.defs.get_all_schemas()}
    if missing := sorted(known - supported.keys()):
        yield from (
            "## Not supported",
            f"A model is refused when it is loaded if it uses {', '.join(missing)}.",
        )

    yield "## Excused tests"
    excused = sorted(name for entry in summary.values() for name in entry.get("excused", ()))
    groups = {
        reason: [f"`{name}`" for name in excused if node_suite.excuse_for(name) == reason]
        for reason in node_suite.EXCUSED.values()
    }
    yield _table(("tests", "reason"), *(("<br>".join(names), reason) for reason, names in groups.items()))


def page() -> str:
    return "\n\n".join(_paragraphs(node_suite.read_summary())) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
