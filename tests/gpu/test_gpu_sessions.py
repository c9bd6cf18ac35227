"""The session's `CUDAExecutionProvider`, ONNX's node tests through it, and `--device cuda`."""

import numpy as np
import onnx
import pytest

import rushlight as rl
from rushlight import onnx as ort
from rushlight.cli import main
from rushlight.core import gpu
from rushlight.onnx import backend
from rushlight.runtime.gpu.executable import GpuExecutable
from tests.gpu.slices import some
from tools import node_suite

pytestmark = pytest.mark.usefixtures("cupy")

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
MODEL = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["" : 20]>
    scaled (float[n, 2] x) => (float[n, 2] y) <float[2, 2] w = {2, 0, 0, -3}> {
        product = MatMul(x, w)
        y = Relu(product)
    }
""").SerializeToString()
X, Y = np.array([[1, 1], [-1, -1], [2, -2]], np.float32), [[2, 0], [0, 3], [4, 6]]
CASES = node_suite.build_cases()


@pytest.fixture
def gpu_runs(monkeypatch):
    """Grows by one for each run of a program on the GPU."""
    runs, run = [], GpuExecutable.run
    monkeypatch.setattr(GpuExecutable, "run", lambda *arguments: runs.append(1) or run(*arguments))
    return runs


def result(session):
    (y,) = session.run(None, {"x": X})
    assert type(y) is np.ndarray
    return y.tolist()


@pytest.mark.parametrize(
    ("providers", "used"),
    [
        (None, [CPU]),
        ([CPU, CUDA], [CPU]),
        ([CUDA], [CUDA, CPU]),
        ([(CUDA, {"device_id": 0, "cudnn_conv_algo_search": "DEFAULT"}), CPU], [CUDA, CPU]),
    ],
)
def test_the_first_provider_runs(providers, used, gpu_runs):
    session = ort.InferenceSession(MODEL, providers=providers)
    assert (session.get_providers(), result(session), len(gpu_runs)) == (used, Y, CUDA in used)
    assert ort.get_available_providers() == [CUDA, CPU] and backend.supports_device("CUDA")


def test_a_session_moves(gpu_runs):
    session = ort.InferenceSession(MODEL)
    for providers, count in [([CPU], 0), ([CUDA], 1), ([CUDA, CPU], 2), (None, 2)]:
        session.set_providers(providers)
        assert (result(session), len(gpu_runs)) == (Y, count)


@pytest.mark.parametrize(
    ("options", "keywords", "reason"),
    [
        ({"device_id": 1}, {}, "device_id"),
        ({"gpu_mem_limit": 1}, {}, "gpu_mem_limit"),
        ({}, {"precision": "int8"}, "int8"),
    ],
)
def test_what_the_gpu_cannot_do_is_left_to_the_cpu_if_that_is_listed(options, keywords, reason):
    with pytest.raises(rl.UnsupportedError, match=reason):
        ort.InferenceSession(MODEL, providers=[(CUDA, options)], **keywords)
    with pytest.warns(UserWarning, match=f"so {CPU} is used.*{reason}"):
        assert ort.InferenceSession(MODEL, providers=[(CUDA, options), CPU], **keywords).get_providers() == [
            CPU
        ]


def test_a_run_that_fails_on_the_gpu_falls_back(monkeypatch):
    monkeypatch.setattr(GpuExecutable, "prepare", lambda *_: gpu.empty((1 << 50,), X.dtype))
    with pytest.raises(rl.cuda.OutOfMemoryError):
        result(ort.InferenceSession(MODEL, providers=[CUDA]))
    session = ort.InferenceSession(MODEL, providers=[CUDA, CPU])
    with pytest.warns(RuntimeWarning, match="on the CPU from now on: CUDA out of memory"):
        assert (result(session), session.get_providers()) == (Y, [CPU])


def command(*arguments):
    with pytest.raises(SystemExit) as exit:
        main([*map(str, arguments), "--device", "cuda"])
    return exit.value.code


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.onnx").write_bytes(MODEL)
    np.save("x.npy", X)
    return tmp_path


def test_the_run_command(folder, gpu_runs):
    assert command("run", "model.onnx", "-i", "x=x.npy", "-o", "y.npz") == 0
    assert (np.load("y.npz")["y"].tolist(), len(gpu_runs)) == (Y, 1)


def test_the_commands_with_no_gpu(folder, monkeypatch, capfd):
    monkeypatch.setattr(gpu, "absence", lambda: "this machine has none")
    assert command("inspect", "model.onnx", "--dump", "dump") == 0
    assert any(".entry" in file.read_text() for file in folder.glob("dump/*.ptx"))
    assert command("run", "model.onnx", "-i", "x=x.npy", "-o", "y.npz") != 0
    assert "this machine has none" in capfd.readouterr().err
    assert command("bench", "model.onnx", "--profile") != 0
    assert "can be profiled" in capfd.readouterr().err


def on_gpu(value):
    if isinstance(value, list):
        return list(map(on_gpu, value))
    return value if value is None else rl.from_numpy(np.array(value)).cuda()


def on_host(value):
    if isinstance(value, list):
        return list(map(on_host, value))
    return value if value is None else value.numpy(force=True)


@pytest.mark.parametrize("name", some((name for name in CASES if not node_suite.excuse_for(name)), 40))
def test_node(name):
    """Compiled, through the session; and eagerly, as a module."""
    case = CASES[name]
    node_suite.run_case(case, "CUDA")
    module = ort.load(case.model).to("cuda")
    for inputs, expected in case.data_sets:
        rl.manual_seed(0)
        with rl.no_grad():
            outputs = module(*on_gpu(inputs))
        node_suite.compare(on_host(list(outputs) if len(expected) > 1 else [outputs]), expected, case)


def test_16_bit_floats_are_wide_but_for_products():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 20]>
        halves (float16[2, 64] x, float16[64, 2] w) => (float16[] norm, float16[] scaled, float16[] y) {
            squares = Mul(x, x)
            axes = Constant<value_ints = [1]>()
            total = ReduceSum(squares, axes)
            norm = Sqrt(total)
            scaled = Gemm<alpha = 0.125>(x, w)
            signs = Sign(x)
            y = MatMul(signs, w)
        }
    """)
    feed = {"x": np.full((2, 64), 40, np.float16), "w": np.full((64, 2), 40, np.float16)}
    session = ort.InferenceSession(model, providers=[CUDA])
    eager = rl.onnx.load(model).to("cuda")(*(rl.from_numpy(x).to("cuda") for x in feed.values()))
    for results in (session.run(None, feed), [x.cpu().numpy() for x in eager]):
        assert [(x.dtype, *np.unique(x)) for x in results] == [(np.float16, n) for n in (320, 12_800, 2560)]
    (product,) = (line for line in session.explain().splitlines() if '"MatMul"' in line and "product" in line)
    assert "float16" in product
