"""What ONNX Runtime's own quantisers and optimisers write, compiled strictly, beside ONNX Runtime."""

import huggingface_hub
import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import quantization
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer

import rushlight as rl

GENERATOR = np.random.default_rng(0)


def draw(*shape):
    return GENERATOR.standard_normal(shape).astype(np.float32)


def model_of(text, **shapes):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 17, "com.microsoft" : 1]> g {text}')
    weights = (onnx.numpy_helper.from_array(draw(*shape) / 4, name) for name, shape in shapes.items())
    model.graph.initializer.extend(weights)
    return model


def check(path, feeds, operators, tolerance):
    """The file must have these operators, and give what ONNX Runtime does, before and after its optimiser."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = optimised = str(path.with_name("optimised.onnx"))
    expected = onnxruntime.InferenceSession(path, options).run(None, feeds)
    assert set(operators.split()) <= {
        x.op_type for file in (path, optimised) for x in onnx.load(file).graph.node
    }
    for file in path, optimised:
        for ours, theirs in zip(
            rl.onnx.InferenceSession(file, strict=True).run(None, feeds), expected, strict=True
        ):
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * np.abs(theirs).max())


@pytest.mark.parametrize("per_channel", [False, True])
def test_the_dynamic_quantiser(tmp_path, per_channel):
    model = model_of(
        """(int32[batch, length] ids, int32[batch, length] mask) => (float[batch, length, 8] y)
            <float[batch, length, 16] a> {
            e, counts = com.microsoft.EmbedLayerNormalization(ids, "", words, places, "", gamma, beta, mask)
            a = com.microsoft.Attention <num_heads = 2> (e, qkv, bias, counts)
            steps = Transpose <perm = [1, 0, 2]> (a)
            sides = LSTM <direction = "bidirectional", hidden_size = 16> (steps, w, r, b)
            joined = ReduceMean <axes = [1], keepdims = 0> (sides)
            rows = Transpose <perm = [1, 0, 2]> (joined)
            y = MatMul(rows, out)
        }""",
        **{
            "words": (20, 16),
            "places": (9, 16),
            "gamma": (16,),
            "beta": (16,),
            "qkv": (16, 48),
            "bias": (48,),
        },
        **{"w": (2, 64, 16), "r": (2, 64, 16), "b": (2, 128), "out": (16, 8)},
    )
    # ONNX Runtime's sums of full-range weights saturate on some processors.
    options = {"per_channel": per_channel, "reduce_range": True, "extra_options": {"DefaultTensorType": 1}}
    quantization.quantize_dynamic(model, tmp_path / "model.onnx", **options)
    feeds = {"ids": GENERATOR.integers(0, 20, (2, 7), np.int32), "mask": np.int32(np.arange(7) < [[7], [4]])}
    check(
        tmp_path / "model.onnx",
        feeds,
        "QEmbedLayerNormalization QAttention DynamicQuantizeLSTM DynamicQuantizeMatMul",
        0.02,
    )


class Samples(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self.left = [feeds]

    def get_next(self):
        return self.left.pop() if self.left else None


@pytest.mark.parametrize("form", [quantization.QuantFormat.QOperator, quantization.QuantFormat.QDQ])
def test_the_static_quantiser(tmp_path, form):
    model = model_of(
        """(float[2, 3, 8, 8] x) => (float[2, 5] y) {
            c = Conv <pads = [1, 1, 1, 1]> (x, w, b)
            leaky = LeakyRelu(c)
            gate = Sigmoid(c)
            gated = Mul(leaky, gate)
            sum = Add(gated, c)
            peaks = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (sum)
            means = AveragePool <kernel_shape = [2, 2], strides = [2, 2]> (sum)
            both = Concat <axis = 1> (peaks, means)
            pooled = GlobalAveragePool(both)
            flat = Flatten(pooled)
            logits = Gemm(flat, out, bias)
            y = Softmax(logits)
        }""",
        **{"w": (4, 3, 3, 3), "b": (4,), "out": (8, 5), "bias": (5,)},
    )
    feeds, path = {"x": draw(2, 3, 8, 8)}, tmp_path / "model.onnx"
    quantization.quantize_static(
        model, path, Samples(feeds), form, activation_type=quantization.QuantType.QUInt8, reduce_range=True
    )
    check(path, feeds, "QLinearConv QLinearLeakyRelu QLinearSigmoid QLinearConcat QLinearSoftmax", 0.05)


@pytest.mark.parametrize("kind", [MatMulBnb4Quantizer.FP4, MatMulBnb4Quantizer.NF4])
def test_the_bitsandbytes_quantiser(tmp_path, kind):
    model = model_of("(float[rows, 96] x) => (float[rows, 40] y) { y = MatMul(x, w) }", w=(96, 40))
    quantiser = MatMulBnb4Quantizer(model, kind, 64)
    quantiser.process()
    onnx.save(quantiser.model.model, tmp_path / "model.onnx")
    check(tmp_path / "model.onnx", {"x": draw(3, 96)}, "MatMulBnb4", 1e-5)


def test_the_optimiser_fuses_activations(tmp_path):
    names = [
        "HardSwish",
        "HardSigmoid",
        "LeakyRelu",
        "Elu",
        "Selu <gamma = 2.0>",
        "Softplus",
        "ThresholdedRelu",
    ]
    nodes = "\n".join(
        f"c{n} = Conv(x, w{n})  a{n} = {name} (c{n})  g{n} = Gemm(rows, m{n})  b{n} = {name} (g{n})"
        for n, name in enumerate(names)
    )
    outputs = ", ".join(f"float[1, 2, 3, 3] a{n}, float[3, 2] b{n}" for n in range(len(names)))
    shapes = {
        f"{kind}{n}": x for n in range(len(names)) for kind, x in {"w": (2, 2, 2, 2), "m": (4, 2)}.items()
    }
    model = model_of(f"(float[1, 2, 4, 4] x, float[3, 4] rows) => ({outputs}) {{ {nodes} }}", **shapes)
    onnx.save(model, tmp_path / "model.onnx")
    check(
        tmp_path / "model.onnx",
        {"x": draw(1, 2, 4, 4) * 4, "rows": draw(3, 4) * 4},
        "FusedConv FusedGemm",
        1e-5,
    )


def test_the_text_encoder_of_quantised_kokoro():
    """Past ALBERT one last bit changes this file's results by a fifth, in ONNX Runtime too."""
    path = huggingface_hub.hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model_quantized.onnx")
    model = onnx.load(path)
    rl.onnx.load(model)  # No operator of the whole file is refused.
    name = next(node.output[0] for node in model.graph.node if node.op_type == "DynamicQuantizeLSTM")
    model.graph.value_info.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None))
    encoder = onnx.utils.Extractor(model).extract_model(["input_ids"], [name]).SerializeToString()
    feeds = {"input_ids": np.array([[0, 50, 83, 54, 156, 57, 135, 0]])}
    sessions = rl.onnx.InferenceSession(encoder, strict=True), onnxruntime.InferenceSession(encoder)
    np.testing.assert_allclose(*(session.run(None, feeds) for session in sessions), rtol=0, atol=0.02)
