"""Run ONNX's node tests through the compiled backend: `python -m tools.node_suite [REGEX]`."""

from __future__ import annotations

import argparse
import functools
import os
import pickle
import re
import sys
import tempfile
import traceback
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import platformdirs
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import rushlight as rl
from rushlight.onnx import backend

#: The cases that do not pass, as patterns of whole names, each with the reason why it has no claim to.
EXCUSED: dict[str, str] = {
    r"test_logsoftmax_small_log_probability_.*_expanded(_ver18)?": (
        "The expanded graph takes the logarithm of a sum that rounds to 1, so it gives 0. "
        "The test expects the result of LogSoftmax itself, and ONNX's reference fails it too."
    ),
    r"test_dft_inverse(_opset19)?": (
        "Where the exact result is 0, the test expects the rounding error of one float32 FFT, "
        "which is larger than its tolerance."
    ),
    r"test_attention_4d_causal_fp16_expanded": (
        "The expected values come from a Softmax that rounds each step to float16. "
        "With a correctly rounded Softmax, ONNX's reference misses the same two elements."
    ),
}


@dataclass(frozen=True)
class Case:
    name: str
    model: onnx.ModelProto
    #: Inputs, each with the outputs that they must give.
    data_sets: list[tuple[list[Any], list[Any]]]
    rtol: float
    atol: float


def excuse_for(name: str) -> str | None:
    return next((reason for pattern, reason in EXCUSED.items() if re.fullmatch(pattern, name)), None)


def _plain(value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value


@functools.cache
def pickled_cases() -> dict[str, bytes]:
    """Each case by name. ONNX takes long to build them, so they are kept in the user's cache."""
    folder = platformdirs.user_cache_path("rushlight-tests", ensure_exists=True)
    path = folder / f"node-cases-onnx-{onnx.__version__}-numpy-{np.__version__}.pickle"
    if not path.exists():
        with warnings.catch_warnings(action="ignore"):
            built = load_model_tests(kind="node")
        cases = {
            case.name: pickle.dumps((case.model, _plain(case.data_sets), case.rtol, case.atol))
            for case in built
        }
        assert len(cases) == len(built), "two cases have one name"
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
            pickle.dump(dict(sorted(cases.items())), file)
        os.replace(file.name, path)
    return pickle.loads(path.read_bytes())


def load_case(name: str) -> Case:
    return Case(name, *pickle.loads(pickled_cases()[name]))


def run_case(case: Case) -> bool:
    """Raise unless the case passes. Says whether it does so with `strict=True`.

    A strict program is refused before its code is generated, so trying that first compiles nothing twice.
    """
    try:
        _check(case, strict=True)
    except rl.UnsupportedError as error:
        if not str(error).startswith("strict=True"):
            raise
    else:
        return True
    _check(case, strict=False)
    return False


def _check(case: Case, *, strict: bool) -> None:
    prepared = backend.prepare(case.model, strict=strict)
    for inputs, expected in case.data_sets:
        _compare(list(prepared.run(inputs)), expected, case)


def _compare(actual: Any, expected: Any, case: Case) -> None:
    """By ONNX's own comparison, which is given one tensor at a time since it skips parts of sequences."""
    if expected is None:
        assert actual is None, f"expected an empty optional, got {actual!r}"
    elif isinstance(expected, list):
        assert isinstance(actual, list), f"expected a sequence, got {actual!r}"
        for pair in zip(actual, expected, strict=True):
            _compare(*pair, case)
    else:
        Runner.assert_similar_outputs([np.asarray(expected)], [actual], case.rtol, case.atol)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run the cases whose names contain a match")
    parser.add_argument(
        "-v", "--verbose", action="store_true", help="show tracebacks, and what is not strict"
    )
    arguments = parser.parse_args()
    names = [name for name in pickled_cases() if re.search(arguments.pattern, name)]
    passed = strict = faults = 0
    for name in names:
        try:
            is_strict = run_case(load_case(name))
        except Exception as error:
            if not excuse_for(name):
                faults += 1
                brief = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
                print(f"FAILED {name}: {traceback.format_exc() if arguments.verbose else brief}", flush=True)
            continue
        passed, strict = passed + 1, strict + is_strict
        if excuse_for(name):
            faults += 1
            print(f"EXCUSED, BUT PASSES {name}")
        elif arguments.verbose and not is_strict:
            print(f"not strict {name}")
    print(f"{passed} of {len(names)} pass, {strict} of them with strict=True")
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
