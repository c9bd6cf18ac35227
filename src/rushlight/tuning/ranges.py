"""Calibration: the range of each layer's input that rounds the samples best."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from rushlight.core.dtypes import Array
from rushlight.runtime.packed_weights import WeightStore
from rushlight.tuning.choices import layer_products, simplified
from rushlight.tuning.trials import Sample, Traced, Trial

# A histogram has a bin for each value of a float32's upper half, so it needs no range beforehand.
_BINS = 1 << 16
_MIDDLES = ((np.arange(_BINS, dtype=np.uint32) << 16) | 0x8000).view(np.float32)
# The shares of the extremes at which a range may end. Later inputs go further than a few samples do.
_SHARES = 1.05 * 0.9 ** np.arange(12)


def input_ranges(samples: Iterable[Sample], store: WeightStore) -> dict[str, tuple[float, float]]:
    """Return a range for each layer whose inputs are all finite, and not all zero."""
    histograms: dict[str, Array] = defaultdict(lambda: np.zeros(_BINS, np.int64))
    probes: dict[Traced, tuple[Trial, list[str]]] = {}
    for sample in samples:
        if sample.traced not in probes:
            traced = simplified(sample.traced)
            products = layer_products(traced.graph, traced.names)
            graph = traced.graph.with_outputs([product.operands[0] for product in products])
            probes[sample.traced] = (
                Trial(replace(traced, graph=graph), "float32", store),
                [*products.values()],
            )
        trial, names = probes[sample.traced]
        for name, values in zip(names, trial.run(sample.inputs) or ()):
            histograms[name] += np.bincount(values[values != 0].view(np.uint32) >> 16, minlength=_BINS)
    found = {name: _best_range(histogram) for name, histogram in histograms.items()}
    return {name: ends for name, ends in found.items() if ends is not None}


def _best_range(histogram: Array) -> tuple[float, float] | None:
    """Return the range with the least squared error: that of clipping, and that of rounding the rest."""
    values, counts = _MIDDLES[histogram > 0], histogram[histogram > 0]
    if not values.size or not np.all(np.abs(values) < np.finfo(np.float32).max / 2):
        return None
    values = values.astype(np.float64)
    lows, highs = (_SHARES[:, None] * end for end in (values.min(initial=0), values.max(initial=0)))
    below, above = (np.square(np.maximum(beyond, 0)) @ counts for beyond in (lows - values, values - highs))
    errors = below[:, None] + above + counts.sum() * np.square((highs.T - lows) / 255) / 12
    low, high = np.unravel_index(errors.argmin(), errors.shape)
    # Four digits keep the plan readable.
    return float(f"{lows[low, 0]:.4g}"), float(f"{highs[high, 0]:.4g}")
