"""The kernels that measure the machine do all the work that they are credited with."""

import numpy as np

from rushlight.core import dtypes
from rushlight.kernels import probes
from rushlight.kernels.language import Module
from rushlight.kernels.target import host_target
from rushlight.measurement.machine import Probe
from rushlight.runtime.threads import get_num_threads


def totals(probe, dtype):
    """Of each task's one vector of results."""
    return probe.results.reshape(-1, probes.RESULT_BYTES)[:, : host_target().vector_bytes].view(dtype).sum(1)


def test_every_multiply_add_is_done():
    module = Module(host_target())
    count = probes.write_multiplying(module, dtypes.float32)
    probe, ones = Probe(module), np.ones(64, np.float32)
    probe.seconds(0, [ones])
    before = totals(probe, np.float32)
    probe.seconds(100, [ones])  # Each x * 1 + 1 adds one.
    assert (totals(probe, np.float32) - before).tolist() == [100 * count] * get_num_threads()


def test_every_byte_is_read():
    module = Module(host_target())
    probes.write_reading(module)
    probe, task_bytes = Probe(module), 5 * probes.READ_VECTORS * host_target().vector_bytes
    memory = np.random.default_rng(0).integers(0, 1000, (get_num_threads(), task_bytes // 4), np.int32)
    probe.seconds(3, [memory], task_bytes)
    np.testing.assert_array_equal(totals(probe, np.int32), 3 * memory.sum(1))


def test_a_dot_product_counts_each_pair_of_elements():
    module = Module(host_target())
    count = probes.write_multiplying(module, dtypes.int16)
    probe, ones = Probe(module), np.ones(128, np.int16)
    probe.seconds(0, [ones])
    before = totals(probe, np.int32)
    probe.seconds(1, [ones])
    # Chain n starts as the words (1 + n, 1), and gains their sum.
    lanes = host_target().lanes(dtypes.int32)
    gain = lanes * sum(n + 2 for n in range(count // (2 * lanes)))
    assert (totals(probe, np.int32) - before).tolist() == [gain] * get_num_threads()
