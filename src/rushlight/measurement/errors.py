"""The ways in which a measurement fails."""

from rushlight.core.errors import RushlightError


class MeasurementError(RushlightError, RuntimeError):
    """A runtime that is missing, fails, or gives other results than its peer."""
