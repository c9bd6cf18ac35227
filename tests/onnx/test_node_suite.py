"""ONNX's own tests, through the compiled backend and at their own tolerances."""

import re

import pytest
from onnx.backend.test import BackendTest
from onnx.backend.test.loader import load_model_tests

from rushlight.onnx import backend
from rushlight.onnx.registry import OPERATORS
from tools import node_suite, write_operators

CASES = node_suite.build_cases()
SUMMARY = node_suite.read_summary()
NOT_STRICT = {name for entry in SUMMARY.values() for name in entry.get("not strict", ())}
RECORD = "run `python -m tools.node_suite --record`, then `make docs`"


@pytest.mark.parametrize("name", CASES)
def test_node(name):
    if node_suite.excuse_for(name):
        # It must run, and differ only in its values.
        with pytest.raises(AssertionError, match=r"Not equal to tolerance|Arrays are not equal"):
            node_suite.run_case(CASES[name])
    else:
        is_strict = node_suite.run_case(CASES[name])
        assert is_strict == (name not in NOT_STRICT), RECORD


def test_few_cases_are_excused_and_no_excuse_is_idle():
    assert sum(not node_suite.excuse_for(name) for name in CASES) >= 2200
    assert [each for each in node_suite.EXCUSED if not any(re.fullmatch(each, name) for name in CASES)] == []


def test_the_summary_and_the_page_are_current():
    assert node_suite.summarise(CASES, NOT_STRICT) == SUMMARY, RECORD
    assert write_operators.PAGE.read_text(encoding="utf-8") == write_operators.page(), "run `make docs`"


def test_no_version_of_an_operator_is_registered_twice():
    assert [key for key, each in OPERATORS.items() if len({x.since for x in each}) < len(each)] == []


@pytest.fixture(scope="module")
def runners():
    return BackendTest(backend).test_cases


@pytest.mark.parametrize(
    ("kind", "name"),
    sorted(
        (kind, case.name)
        for kind in ("simple", "real")
        for case in load_model_tests(kind=kind)
        # Any other would be downloaded.
        if case.model_dir or case.url.startswith("onnx/backend/test/data/light/")
    ),
)
def test_model(runners, kind, name, tmp_path, monkeypatch):
    monkeypatch.setenv("ONNX_MODELS", str(tmp_path))
    runners[f"OnnxBackend{kind.title()}ModelTest"](f"{name}_cpu").debug()
