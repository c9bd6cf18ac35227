"""`export`: layers, sizes, names, loaded models and files. ONNX Runtime runs what is written."""

import io

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper, parser

import rushlight as rl
import rushlight.nn.functional as F
from rushlight import nn
from rushlight.core.errors import ArgumentError, UnsupportedError
from rushlight.functions import control
from rushlight.onnx.writing import files
from tests.onnx.exported import assert_agrees, dimensions, exported, operators, run

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

# Two shapes for each kind of input. The axes on which they differ are dynamic.
ROWS, TOKENS = ((2, 4), (5, 4)), ((2, 3, 4), (3, 7, 4))
IMAGES, SIGNALS = ((2, 4, 8, 6), (3, 4, 11, 13)), ((2, 4, 8), (3, 4, 13))
BATCHES = (2, 4, 8, 6), (1, 4, 8, 6)


@pytest.fixture(autouse=True)
def seeded():
    rl.manual_seed(0)


def varying(first, second):
    return [{axis: f"axis{axis}" for axis, (a, b) in enumerate(zip(first, second)) if a != b}]


CAREFUL_POOL = "MaxPool IsNaN Less Cast Where MaxPool Equal Where Equal Where"
LAYERS = [
    (lambda: nn.Linear(4, 3), ROWS, "Gemm"),
    (lambda: nn.Linear(4, 3), TOKENS, "Transpose MatMul Add"),
    (lambda: nn.Conv1d(4, 6, 3, stride=2, groups=2), SIGNALS, "Conv"),
    (lambda: nn.Conv2d(4, 2, 3, padding=1, dilation=2), IMAGES, "Conv"),
    (lambda: nn.Conv2d(4, 2, 2, padding="same"), IMAGES, "Conv"),
    (lambda: nn.ConvTranspose2d(4, 2, 3, 2, 1, 1), IMAGES, "ConvTranspose"),
    (lambda: nn.MaxPool2d(3, 2, 1), IMAGES, CAREFUL_POOL),
    (lambda: nn.MaxPool2d(3, 2, ceil_mode=True), IMAGES, CAREFUL_POOL),
    (lambda: nn.AvgPool2d(3, 2, 1, count_include_pad=False), IMAGES, "AveragePool"),
    (lambda: nn.AvgPool2d(3, 2, 1, ceil_mode=True), IMAGES, None),
    (lambda: nn.AdaptiveAvgPool2d(1), IMAGES, "GlobalAveragePool"),
    (lambda: nn.AdaptiveAvgPool2d(2), BATCHES, "AveragePool"),
    (lambda: nn.AdaptiveAvgPool2d(3), IMAGES, None),
    (lambda: nn.BatchNorm2d(4), IMAGES, "BatchNormalization"),
    (lambda: nn.InstanceNorm2d(4, affine=True), BATCHES, "InstanceNormalization"),
    (lambda: nn.GroupNorm(2, 4), IMAGES, "GroupNormalization"),
    (lambda: nn.LayerNorm(4), TOKENS, "LayerNormalization"),
    (lambda: nn.RMSNorm(4), TOKENS, "RMSNormalization"),
    (lambda: nn.Upsample(scale_factor=3), IMAGES, "Resize"),
    (lambda: nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True), IMAGES, "Resize"),
    (lambda: nn.Upsample(scale_factor=0.5, mode="bicubic"), IMAGES, "Resize"),
    (lambda: nn.Upsample(scale_factor=1.5, mode="linear"), SIGNALS, None),
    (lambda: nn.Upsample((5, 9)), IMAGES, None),
    (lambda: nn.Upsample((5, 9), mode="bilinear"), IMAGES, None),
    (lambda: nn.ReflectionPad2d(2), BATCHES, "Pad"),
    (lambda: nn.PixelShuffle(2), IMAGES, "DepthToSpace"),
    (lambda: nn.Unfold(3, stride=2), IMAGES, None),
    (lambda: nn.Softmax(1), TOKENS, "Softmax"),
    (lambda: nn.LogSoftmax(-1), TOKENS, "LogSoftmax"),
    (nn.Flatten, BATCHES, "Reshape"),
    (nn.Dropout, ROWS, "Identity"),
    (nn.GELU, ROWS, "Gelu"),
    (nn.ReLU, ROWS, "Relu"),
    (nn.ReLU6, ROWS, "Clip"),
    (nn.Sigmoid, ROWS, "Sigmoid"),
    (nn.SiLU, ROWS, "Sigmoid Mul"),
    (nn.PReLU, ROWS, None),
    (lambda: nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), TOKENS, None),
]


@pytest.mark.parametrize("opset", [14, 23])
@pytest.mark.parametrize(("make", "shapes", "expected"), LAYERS)
def test_a_layer_is_its_operator_and_takes_other_sizes(make, shapes, expected, opset):
    layer = make().eval()
    for tensor in layer.state_dict().values():
        if tensor.dtype.is_floating_point:
            tensor.uniform_(0.25, 1)
    proto = exported(layer, rl.randn(shapes[0]), dynamic_shapes=varying(*shapes), opset_version=opset)
    assert_agrees(proto, layer, rl.randn(shapes[1]))
    if expected and opset == 23:
        # What checks the assumptions about sizes is not the layer's.
        is_checked = any(node.name.startswith("assumes") for node in proto.graph.node)
        assert (
            (f" {expected} " in f" {' '.join(operators(proto))} ")
            if is_checked
            else operators(proto) == expected.split()
        )


def test_expand_is_never_given_minus_one():
    proto = exported(lambda x: x.expand(-1, 3, 3, 1), rl.ones(3, 3, 1, 1))
    assert [numpy_helper.to_array(x).tolist() for x in proto.graph.initializer] == [[3, 3, 3, 1]]
    assert run(proto, np.ones((3, 3, 1, 1), np.float32))[0].shape == (3, 3, 3, 1)


@pytest.mark.parametrize("shape", [(0, 5), (2, 0), (1, 1), (6, 9)])
def test_size_arithmetic_rounds_down_and_takes_empty_tensors(shape):
    def model(x):
        rows, columns = x.shape
        return x.reshape(columns, rows), x.flip(1)[:, ::2], rl.arange(2) + (rows - 7) // 3 + (columns - 8) % 5

    assert_agrees(exported(model, rl.randn(3, 4), dynamic_shapes=[("a", "b")]), model, rl.randn(shape))


def test_sizes_that_depend_on_data():
    def model(x):
        return x[x > 0], x.nonzero(), x.sort().values.cummax(0).values

    proto = exported(model, rl.randn(5), dynamic_shapes=[["n"]])
    for x in (rl.randn(9), -rl.ones(3), rl.zeros(2)):
        assert_agrees(proto, model, x)


def test_integers_keep_all_their_bits():
    def model(x, y):
        return x // y, x % y, rl.fmod(x, y), y**39, x >> y.abs(), x << 70, rl.maximum(x, y), x.abs().cumsum(0)

    x, y = rl.tensor([-7, 7, 2**61 + 1, -(2**55) - 3]), rl.tensor([2, -2, 3, 3])
    assert_agrees(exported(model, x, y), model, x, y)


def test_bfloat16_is_computed_through_float32():
    def model(x):
        narrow = x.bfloat16()
        return rl.where(narrow > 0, narrow * narrow, -narrow).expand(2, 5).float()

    assert_agrees(exported(model, rl.randn(5)), model, rl.randn(5), tolerance=0)


def test_draws_are_fresh_and_have_their_distributions():
    def model(x):
        return (
            rl.rand_like(x),
            rl.rand_like(x),
            rl.randn_like(x),
            F.dropout(x, 0.25),
            rl.randint(3, 6, x.shape),
        )

    proto = exported(model, rl.ones(3), dynamic_shapes=[["n"]])
    first, second, normal, kept, whole = run(proto, np.ones(40_000, np.float32))
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.05
    measured = first.mean(), normal.std(), (kept == 0).mean(), whole.mean()
    np.testing.assert_allclose(measured, [0.5, 1, 0.25, 4], atol=0.05)
    assert set(whole) == {3, 4, 5}


def test_a_size_that_the_code_fixes_is_reported():
    with pytest.warns(UserWarning, match="fixes batch at 3"):
        proto = exported(lambda x: x * len(x.unbind()), rl.ones(3, 2), dynamic_shapes=[("batch", "width")])
    assert dimensions(proto.graph.input[0]) == [3, "width"]


@pytest.mark.parametrize(
    ("model", "size"),
    [
        (lambda x: x + 1 if x.shape[0] > 2 else x, 2),
        (lambda x: rl.tensor(-1.0) if x.shape[0] == 0 else x.max(), 0),
        (lambda x: x.max() + (0 if x.numel() > 0 else 1), 0),
        (lambda x: x.sum() + (1 if x.shape[0] else 7), 0),
        (lambda x: x.sum() / max(x.shape[0], 1), 0),
        (lambda x: rl.arange(x.shape[0] - 3).sum() if x.shape[0] >= 3 else -x.sum(), 2),
        (lambda x: F.avg_pool1d(x[None], 3) if x.shape[0] >= 3 else x, 2),
        (lambda x: F.conv1d(x[None], rl.ones(1, 1, 3)) if x.shape[0] >= 3 else x, 2),
        (lambda x: rl.cond(rl.ones(x.shape).sum() > 0, rl.exp, rl.sum, (x,)), 0),
    ],
)
def test_the_file_fails_off_the_path_that_was_traced(model, size):
    with pytest.warns(UserWarning, match="holds only if"):
        proto = exported(model, rl.ones(5), dynamic_shapes=[["n"]])
    assert_agrees(proto, model, rl.ones(7))
    with pytest.raises(Exception, match=r"assumes|Conv node"):
        run(proto, np.ones(size, np.float32))


@pytest.mark.parametrize(
    ("model", "size"),
    [(rl.max, 0), (lambda x: F.avg_pool1d(x[None], 3), 2), (lambda x: x.unfold(0, 3, 1), 2)],
)
def test_the_file_checks_what_export_does_not_warn_of(model, size):
    proto = exported(model, rl.ones(5), dynamic_shapes=[["n"]])
    assert_agrees(proto, model, rl.ones(6))
    with pytest.raises(Exception, match="assumes"):
        run(proto, np.ones(size, np.float32))


def test_a_cache_may_start_empty():
    def model(x, past):
        keys, (held, new) = rl.cat([past, x], 1), (past.shape[1], x.shape[1])
        is_seen = rl.arange(held + new) <= rl.arange(held, held + new)[:, None]
        return F.scaled_dot_product_attention(x, keys, keys, is_seen), keys

    shapes = [{1: "new"}, {1: "held"}]
    proto = exported(model, rl.randn(2, 3, 4), rl.randn(2, 5, 4), dynamic_shapes=shapes)
    assert_agrees(proto, model, rl.randn(2, 2, 4), rl.randn(2, 0, 4))


NAN, INF = np.nan, np.inf
ODD = [[1, NAN, 3, 2], [NAN, INF, NAN, 0], [-INF, -INF, INF, NAN], [INF, -INF, 2, 2], [-INF, -INF, NAN, -INF]]
ODD_CASES = {
    "amax": (lambda x: x.amax(1), lambda x: x.max(1)),
    "amin": (lambda x: x.amin(0), lambda x: x.min(0)),
    "max": (lambda x: x.max(), np.max),
    "argmax": (lambda x: x.argmax(1), lambda x: x.argmax(1)),
    "argmin": (lambda x: x.argmin(1), lambda x: x.argmin(1)),
    "argsort": (lambda x: x.argsort(dim=1, stable=True), lambda x: x.argsort(1, kind="stable")),
    "topk": (lambda x: x.topk(2).values, lambda x: np.sort(x)[:, :1:-1]),
    "cummax": (lambda x: x.cummax(1).values, lambda x: np.maximum.accumulate(x, 1)),
    "pool": (lambda x: F.max_pool1d(x, 2), lambda x: x.reshape(5, 2, 2).max(2)),
    "scatter": (
        lambda x: x[:, :1].scatter_reduce(1, rl.zeros(5, 3, dtype=rl.int64), x[:, 1:], "amin"),
        lambda x: x.min(1, keepdims=True),
    ),
    "attention": (
        lambda x: F.scaled_dot_product_attention(rl.ones(5, 1).to(x), *[rl.ones(4, 1).to(x)] * 2, x)[4],
        lambda x: np.full(1, NAN, x.dtype),
    ),
}


@pytest.mark.parametrize(("dtype", "opset"), [(np.float32, 18), (np.float16, 20), (np.float64, 20)])
@pytest.mark.parametrize("name", ODD_CASES)
def test_nan_and_infinity_mean_what_they_do_in_numpy(name, dtype, opset):
    (model, reference), x = ODD_CASES[name], np.array(ODD, dtype)
    proto = exported(model, rl.from_numpy(np.ones_like(x)), opset_version=opset)
    np.testing.assert_array_equal(run(proto, x)[0], reference(x), strict=True)


def test_training_mode_is_reported_and_changes_nothing():
    layer = nn.BatchNorm1d(4)
    with pytest.warns(UserWarning, match="running_mean"):
        proto = exported(layer, rl.randn(3, 4))
    assert not layer.running_mean.any()
    assert_agrees(proto, layer, rl.randn(3, 4))


def test_what_onnx_lacks_is_refused_by_name():
    def on_host(x):
        return control.call_on_host("mystery", lambda a: (a,), [x], [(x.shape, x.dtype)])

    with pytest.raises(UnsupportedError, match="mystery"):
        exported(on_host, rl.ones(2))
    with pytest.raises(UnsupportedError, match="opset_version=18"):
        exported(lambda x: x & 3, rl.arange(2), opset_version=17)


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(7, 4), nn.Linear(4, 7)
        self.head.weight = self.table.weight

    def forward(self, tokens, *, scale):
        hidden = self.table(tokens) * scale
        hidden.name = "hidden"
        return {"logits": self.head(hidden), "tokens": tokens}


def test_names_and_tied_weights():
    model, arguments = Tied(), {"scale": rl.tensor(2.0)}
    axes = {"ids": {0: "length"}, "logits": {0: "rows"}}
    proto = exported(model, rl.tensor([1, 2]), kwargs=arguments, input_names=["ids"], dynamic_axes=axes)
    graph = proto.graph
    assert [(x.name, dimensions(x)) for x in graph.input] == [("ids", ["length"]), ("scale", [])]
    assert [(x.name, dimensions(x)) for x in graph.output] == [
        ("logits", ["rows", 7]),
        ("tokens", ["length"]),
    ]
    assert [x.name for x in graph.initializer] == ["table.weight", "head.bias"]
    assert ["hidden"] in [node.output for node in graph.node]
    assert_agrees(proto, lambda x, scale: model(x, scale=scale), rl.tensor([6, 0, 3]), rl.tensor(0.5))


@pytest.mark.parametrize(
    "options",
    [
        {"input_names": ["a", "b"]},
        {"input_names": "a"},
        {"input_names": ["a"], "output_names": ["a"]},
        {"dynamic_axes": {"missing": [0]}},
        {"dynamic_axes": {}, "dynamic_shapes": [None]},
        {"opset_version": 9},
        {"external_data": True},
    ],
)
def test_bad_options(options):
    with pytest.raises(ArgumentError):
        exported(lambda x: x + 1, rl.ones(2), **options)


SOURCE = """
<ir_version: 8, opset_import: ["": 17], doc_string: "about", metadata_props: ["author": "someone"]>
body (float[batch, 2] features) => (float[batch, 2] scores, int64[1, found] places)
    <float[2, 2] weight = {1, 2, 3, 4}, float step = {0.25}> {
    product = MatMul(features, weight)
    scores = Softmax(product)
    flat = ReduceMax<axes = [1], keepdims = 0>(features)
    places = NonZero(flat)
}"""


@pytest.mark.parametrize("opset", [None, 21])
def test_a_loaded_model_keeps_its_face_and_has_its_present_weights(opset):
    model = rl.onnx.load(parser.parse_model(SOURCE))
    model.load_state_dict({"weight": rl.randn(2, 2)})
    proto = exported(model, *([rl.ones(1, 2)] if opset else []), opset_version=opset)
    assert (proto.opset_import[0].version, proto.doc_string, proto.graph.name) == (
        opset or 17,
        "about",
        "body",
    )
    assert {entry.key: entry.value for entry in proto.metadata_props} == {"author": "someone"}
    assert [(x.name, dimensions(x)) for x in proto.graph.input] == [("features", ["batch", 2])]
    assert [x.name for x in proto.graph.output] == ["scores", "places"]
    assert_agrees(proto, model, rl.randn(5, 2))


def test_a_loaded_model_with_branches_is_written_back_whole():
    text = """<ir_version: 8, opset_import: ["": 17]>
    main (bool flag, float[n] x) => (float[n] y) {
        y = If(flag) <then_branch = a () => (float[n] p) <float[1] w = {2}> { p = Mul(x, w) },
                      else_branch = b () => (float[n] q) { q = Neg(x) }>
    }"""
    model, file = rl.onnx.load(parser.parse_model(text)), io.BytesIO()
    with rl.no_grad():
        next(model.parameters()).fill_(5)
    rl.onnx.export(model, file)
    proto, x = onnx.ModelProto.FromString(file.getvalue()), np.ones(1, np.float32)
    assert [run(proto, flag, x)[0].item() for flag in (True, False)] == [5, -1]


def test_a_loaded_model_inside_a_module_keeps_operators_that_run_on_the_host():
    text = """<ir_version: 8, opset_import: ["": 17]>
    main (float[n, 3, 3] x) => (float[n] y) { y = Det(x) }"""
    model = nn.Sequential(rl.onnx.load(parser.parse_model(text)), nn.Tanh())
    proto = exported(model, rl.randn(2, 3, 3), dynamic_shapes=[{0: "n"}])
    assert operators(proto) == ["Det", "Tanh"]
    assert_agrees(proto, model, rl.randn(4, 3, 3))


def test_a_large_model_has_external_data(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "LARGEST_MESSAGE", 20_000)
    model, x, path = nn.Linear(600, 500), rl.randn(2, 600), tmp_path / "large.onnx"
    rl.onnx.export(model, x, path)
    assert path.stat().st_size < 1000 < (tmp_path / "large.onnx.data").stat().st_size
    onnx.checker.check_model(path, full_check=True)
    (result,) = onnxruntime.InferenceSession(path).run(None, {"input": x.numpy()})
    np.testing.assert_allclose(result, model(x).detach().numpy(), atol=1e-5)
    with pytest.raises(ArgumentError, match="2 GB"):
        rl.onnx.export(model, x, path, external_data=False)


@pytest.mark.parametrize("external_data", [False, True])
def test_a_failed_write_leaves_the_earlier_files(tmp_path, monkeypatch, external_data):
    def full_disk(_):
        raise OSError("no space left")

    path = tmp_path / "model.onnx"
    rl.onnx.export(nn.Linear(40, 40), rl.ones(1, 40), path, external_data=external_data)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        rl.onnx.export(nn.Linear(40, 40), rl.ones(1, 40), path, external_data=external_data)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


@pytest.mark.parametrize("dtype", [rl.float32, rl.float16, rl.int64, rl.bool])
def test_writes_to_slices_serve_every_size(dtype):
    def model(x, y):
        whole = rl.cat([x, y.expand(4, -1)], 1).to(dtype)
        whole[1:3, x.shape[1] :] = (-y).to(dtype)
        whole[0, 1::2] = 1
        whole.T[4:][:, ::3] = 0
        return whole

    proto = exported(model, rl.randn(4, 7), rl.randn(3), dynamic_shapes=[{1: "columns"}, {0: "new"}])
    for columns, new in [(7, 3), (9, 9), (5, 2), (1, 1), (6, 0), (0, 0)]:
        assert_agrees(proto, model, rl.randn(4, columns) * 3, rl.randn(new) * 3)
