"""A process that goes on serving, or on opening models, does not go on growing."""

import gc
import mmap
import os
import sys
from pathlib import Path

import numpy as np
import onnx
from capped import capped

import rushlight as rl
from rushlight.core import allocation, expressions


def usage():
    gc.collect()
    return {
        "resident bytes": int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE,
        "Python's blocks": sys.getallocatedblocks(),
        "mappings": len(Path("/proc/self/maps").read_text().splitlines()),
        "descriptors": len(os.listdir("/proc/self/fd")),
        "threads": len(os.listdir("/proc/self/task")),
    }


#: What the allocators' own ups and downs may come to.
SLACK = {"resident bytes": 3 << 20, "Python's blocks": 1500, "mappings": 20, "descriptors": 0, "threads": 0}


def assert_flat(work, *, warm_up, count, slack=SLACK):
    for number in range(warm_up):
        work(number)
    before = usage()
    for number in range(warm_up, warm_up + count):
        work(number)
    growth = {name: after - before[name] for name, after in usage().items()}
    assert all(growth[name] <= slack[name] for name in growth), growth


def model(shift=0.0):
    text = f"""
        <ir_version: 9, opset_import: ["": 17]>
        model (float[m] x, float[n] y) => (float z) <float shift = {{{shift}}}> {{
            both = Concat <axis = 0> (x, y)  moved = Add(both, shift)  shares = Softmax(moved)
            z = ReduceMax <keepdims = 0> (shares)
        }}
    """
    return onnx.parser.parse_model(text).SerializeToString()


ONES = np.ones(400, np.float32)


def check(session, m, n):
    (share,) = session.run(None, {"x": ONES[:m], "y": ONES[:n]})
    assert abs(share * (m + n) - 1) < 1e-4


@capped
def test_100_000_runs_at_varying_shapes():
    session = rl.onnx.InferenceSession(model())

    def run(number):
        shape = number // 5  # 20,000 pairs of sizes: far more than any cache may keep.
        check(session, 1 + shape % 311, 1 + shape % 307)

    assert_flat(run, warm_up=12_000, count=100_000)
    assert session.stats.compilations == 1


@capped
def test_1000_sessions_opened_and_dropped(tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(model())
    assert_flat(lambda _: check(rl.onnx.InferenceSession(path), 3, 4), warm_up=64, count=1000)


@capped
def test_models_that_are_each_compiled_anew(tmp_path):
    os.environ["RUSHLIGHT_CACHE_DIR"] = str(tmp_path)

    def compile_and_drop(number):
        check(rl.onnx.InferenceSession(model(number + 0.5)), 3, 4)
        for cached in vars(
            expressions
        ).values():  # These have a bound, but one that would take long to reach.
            if hasattr(cached, "cache_clear"):
                assert cached.cache_parameters()["maxsize"]
                cached.cache_clear()

    assert_flat(compile_and_drop, warm_up=8, count=32, slack=SLACK | {"Python's blocks": 300})


def test_results_that_are_fed_back_reuse_their_memory_and_leave_none_as_they_grow(monkeypatch):
    """Together they are more than may otherwise lie idle, as a long KV cache is."""
    monkeypatch.setattr(allocation, "_MOST_SPARE_BYTES", 1 << 19)
    monkeypatch.setattr(allocation, "_spares", allocation.Spares())
    made, arena = [], allocation.Arena
    monkeypatch.setattr(allocation, "Arena", lambda size: made.append(size) or arena(size))

    def steps(size):
        for _ in range(6):
            held[:] = [allocation.result_array((size,), np.dtype(np.uint8), size) for _ in range(8)]

    held = []
    steps(1 << 18)
    assert len(made) == 16
    steps((1 << 18) + 1)
    assert len(made) == 32
    assert allocation._spares._bytes == sum(made[-8:])
