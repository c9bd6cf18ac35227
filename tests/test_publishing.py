import re
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from benchmarks import publishing
from benchmarks.chart import bar_chart


def test_a_table_replaces_only_its_own_section(tmp_path, monkeypatch):
    page = tmp_path / "performance.md"
    before, after = "<!-- a -->\nkept\n<!-- end of a -->\n<!-- b -->", "<!-- end of b -->\nlast\n"
    page.write_text(f"{before}\nstale\n{after}")
    monkeypatch.setattr(publishing, "DOCS", tmp_path)
    monkeypatch.setattr(sys, "argv", ["benchmarks/speed.py", "--publish", "--rounds", "3"])
    rows = [("name", "time"), ("x|y", "1 ms")]

    publishing.report("b", "Speed", rows, publish=False)
    assert "stale" in page.read_text()
    publishing.report("b", "Speed", rows, publish=True)
    text = page.read_text()
    assert text.startswith(before) and text.endswith(after) and "stale" not in text
    assert "`python -m benchmarks.speed --rounds 3`" in text
    assert "| name | time |\n|---|---|\n| x\\|y | 1 ms |\n" in text

    with pytest.raises(LookupError, match="<!-- c -->"):
        publishing.report("c", "Speed", rows, publish=True)
    assert page.read_text() == text


def test_the_docs_have_a_place_for_every_table():
    sources = "".join(path.read_text() for path in Path(publishing.__file__).parent.glob("*.py"))
    names = re.findall(r'(?:publishing\.report|compare)\(\s*"([\w-]+)"', sources)
    assert "inference" in names
    pages = "".join(page.read_text(encoding="utf-8") for page in publishing.DOCS.glob("*.md"))
    for name in names:
        assert "new table" in publishing.with_section(pages, name, "new table")


def test_bars_are_as_long_as_their_ratios():
    chart = ElementTree.fromstring(bar_chart("a & b", ["<peer>"], {"<fast>": [3.0], "slow": [0.5]}))
    *_, fast, slow = (float(box.get("width")) for box in chart.iterfind("{*}rect"))
    assert fast / slow == pytest.approx(6, rel=1e-2)
    assert "<fast>" in chart.itertext()
