import math

import numpy as np
import pytest

from rushlight.measurement.agreement import relative_error, require_agreement
from rushlight.measurement.errors import MeasurementError
from rushlight.measurement.timing import Timing, take_turns

NAN, INF = math.nan, math.inf


@pytest.mark.parametrize(
    ("actual", "expected", "error"),
    [
        ([1.0, -8.0], [1.5, -8.0], 0.0625),
        ([NAN, INF, 3.0], [NAN, INF, 4.0], 0.25),
        ([NAN, 1.0], [0.0, 1.0], INF),
        ([0.0, 1.0], [NAN, 1.0], INF),
        ([INF], [-INF], INF),
        ([0.5], [0.0], 0.5),
        ([], [], 0),
        (3.0, 4.0, 0.25),
        ([1.0], [[1.0]], INF),
        ([1], [1.0], INF),
        ([2**60], [2**60 + 1], INF),
        ([True, False], [True, False], 0),
    ],
)
def test_relative_error(actual, expected, error):
    assert relative_error(np.array(actual), np.array(expected)) == error


def test_every_output_must_agree():
    expected = {"large": np.array([1000.0]), "small": np.array([1.0])}
    actual = {"large": np.array([1000.0]), "small": np.array([1.25])}
    assert require_agreement(actual, expected, "peer", tolerance=0.5) == 0.25
    with pytest.raises(MeasurementError, match='output "small"'):
        require_agreement(actual, expected, "peer", tolerance=0.1)


def test_contenders_take_turns_going_first():
    clock = iter(range(6))
    timings = take_turns({"a": clock.__next__, "b": clock.__next__}, rounds=3, show_step=lambda step: None)
    assert timings == {
        "a": Timing(median=3, fastest=0, slowest=4),
        "b": Timing(median=2, fastest=1, slowest=5),
    }
