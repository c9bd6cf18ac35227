"""Machine code is shared between launches and between programs, and does not depend on the threads."""

import numpy as np
import onnx
import pytest

import rushlight as rl
from rushlight.compiler import object_files
from rushlight.kernels import machine_code
from rushlight.runtime import cache


@pytest.fixture
def translated(monkeypatch, tmp_path):
    """The IR that LLVM is given for files of kernels, with an empty cache."""
    sources = []

    def noting(source, target):
        sources.append(source)
        return machine_code.Translation(source, target)

    monkeypatch.setenv("RUSHLIGHT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(object_files, "Translation", noting)
    return sources


def run_layer(activation):
    """Check a layer against NumPy, and return its code."""
    weight, x = np.arange(64 * 40, dtype=np.float32).reshape(64, 40) % 7 - 3, np.ones((9, 64), np.float32)
    tensor = rl.tensor(weight)
    layer = rl.compile(lambda x: getattr(rl, activation)(x @ tensor), [{0: "rows"}])
    np.testing.assert_array_equal(layer(rl.tensor(x)), getattr(np, activation)(x @ weight))
    return layer._programs.all()[0].executable.program.code


def microkernels(sources):
    return sum("define void @multiply_" in source for source in sources)


def test_another_program_finds_a_kernel_in_the_cache(translated):
    run_layer("abs")
    assert microkernels(translated) == 1
    run_layer("square")
    assert microkernels(translated) == 1
    for entry in cache.folder(cache.KERNELS).iterdir():
        entry.write_bytes(entry.read_bytes()[:-9])
    run_layer("negative")
    assert microkernels(translated) == 2


def test_the_files_are_the_same_at_any_number_of_threads(translated, monkeypatch):
    monkeypatch.setenv("RUSHLIGHT_CACHE_MIB", "0")
    codes = []
    for count in (1, 4):
        monkeypatch.setattr(object_files, "get_num_threads", lambda count=count: count)
        codes.append(run_layer("abs"))
    assert microkernels(translated) == 2
    assert len({(code.object_code, code.kernel_files) for code in codes}) == 1


def test_no_kernel_of_a_model_in_memory_reaches_the_disk(translated):
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 21]> g (float[n, 64] x, float[64, 40] w) => (float[n, 40] y)'
        "{ y = MatMul(x, w) }"
    )
    feed = {"x": np.ones((9, 64), np.float32), "w": np.ones((64, 40), np.float32)}
    assert (rl.onnx.InferenceSession(model.SerializeToString()).run(None, feed)[0] == 64).all()
    assert translated
    assert not cache.folder(cache.KERNELS).exists()


def test_kernels_that_differ_only_in_their_symbols_are_one():
    both = rl.compile(lambda x, y: (x + 1, y + 1), [{0: "n"}, {0: "m"}])
    for sizes in [(3, 40), (50, 2)]:
        results = both(*map(rl.arange, sizes))
        assert [x.tolist() for x in results] == [list(range(1, size + 1)) for size in sizes]
    assert both.explain().count("loop_0:") == 2
