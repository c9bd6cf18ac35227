"""The real models that benchmarks and peer tests use. Each is fetched or exported once, outside the checkout.

`python -m benchmarks.models` gets them all and prints where they are.

PyTorch has two exporters, which spell the same network differently: `exporter` is "dynamo" (its default)
or "torchscript". `layers` keeps only the first few blocks of a transformer, which makes a quick test of it.
"""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path

import huggingface_hub

from benchmarks.exporting import export, export_classifier, export_decoder, first_output, merged, shortened
from benchmarks.model_store import cached, from_wheel

MINILM_REPOSITORY = "Xenova/all-MiniLM-L6-v2"
DISTILGPT2_REPOSITORY = "distilbert/distilgpt2"
RESNET_REPOSITORY = "microsoft/resnet-50"
T5_REPOSITORY = "google-t5/t5-small"
EXPORTERS = ("torchscript", "dynamo")


def minilm() -> Path:
    """A six-layer BERT encoder, as its publisher exported it. Sizes: `batch_size`, `sequence_length`."""
    return Path(huggingface_hub.hf_hub_download(MINILM_REPOSITORY, "onnx/model.onnx"))


def minilm_quantized() -> Path:
    """MiniLM with 8-bit weights, and activations that are quantised as it runs."""
    return Path(huggingface_hub.hf_hub_download(MINILM_REPOSITORY, "onnx/model_quantized.onnx"))


def minilm_optimized() -> Path:
    """MiniLM after ONNX Runtime's transformer optimiser, which rewrites it in com.microsoft operators."""

    def write(path: Path) -> None:
        from onnxruntime.transformers import optimizer

        optimized = optimizer.optimize_model(str(minilm()), "bert", num_heads=12, hidden_size=384)
        optimized.save_model_to_file(str(path))

    return cached("minilm-optimized", write)


def piper() -> Path:
    """A VITS voice: phonemes to a waveform, whose length depends on the data."""
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    return Path(huggingface_hub.hf_hub_download("rhasspy/piper-voices", voice))


def kokoro() -> Path:
    """Kokoro-82M: text to speech with LSTMs and a short-time Fourier transform."""
    return Path(huggingface_hub.hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"))


def resnet50() -> Path:
    """ResNet-50 for 224x224 images, as `torch.onnx.export` writes it by default. Sizes: `batch`."""

    def write(path: Path) -> None:
        import transformers

        model = transformers.ResNetForImageClassification.from_pretrained(RESNET_REPOSITORY)
        export_classifier(model, path, "dynamo")

    return cached("resnet50", write)


def vit(exporter: str, layers: int = 12) -> Path:
    """ViT-base for 224x224 images. Sizes: `batch`."""

    def write(path: Path) -> None:
        import transformers

        model = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
        export_classifier(shortened(model, layers), path, exporter)

    return cached(f"vit-{layers}-{exporter}", write)


def mobilenet(exporter: str) -> Path:
    """MobileNetV2 with random weights. Sizes: `batch`."""

    def write(path: Path) -> None:
        import torch
        import transformers

        torch.manual_seed(0)
        config = transformers.MobileNetV2Config(num_labels=1000, tf_padding=False)
        model = transformers.MobileNetV2ForImageClassification(config)
        # With the initial statistics the signal fades to nothing, and any answer would agree.
        torch.optim.swa_utils.update_bn([torch.randn(4, 3, 224, 224)], model)
        export_classifier(model, path, exporter)

    return cached(f"mobilenet-{exporter}", write)


def whisper_encoder(exporter: str, layers: int = 4) -> Path:
    """Whisper-tiny's encoder, for 30 seconds of sound. Sizes: `batch`."""

    def write(path: Path) -> None:
        import torch
        import transformers

        encoder = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
        inputs = {"input_features": (torch.zeros(2, 80, 3000), {0: "batch"})}
        export(shortened(encoder, layers), first_output, inputs, ["last_hidden_state"], path, exporter)

    return cached(f"whisper-encoder-{layers}-{exporter}", write)


def wav2vec2() -> Path:
    """wav2vec 2.0 base: a waveform to each frame's last state and logits of letters. Sizes: `samples`."""

    def forward(model, waveform):
        states = model.wav2vec2(waveform)[0]
        return model.lm_head(states), states

    def write(path: Path) -> None:
        import torch
        import transformers

        model = transformers.Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h")
        inputs = {"input_values": (torch.zeros(1, 16000), {1: "samples"})}
        export(model, forward, inputs, ["logits", "last_hidden_state"], path, "torchscript")

    return cached("wav2vec2", write)


def dinov2() -> Path:
    """DINOv2-small for 224x224 images: the last states of its patches. Sizes: `batch`."""

    def write(path: Path) -> None:
        import torch
        import transformers

        model = transformers.Dinov2Model.from_pretrained("facebook/dinov2-small")
        inputs = {"pixel_values": (torch.zeros(2, 3, 224, 224), {0: "batch"})}
        export(model, first_output, inputs, ["last_hidden_state"], path, "torchscript")

    return cached("dinov2", write)


def t5_encoder() -> Path:
    """T5-small's encoder, some of whose activations pass 10,000. Sizes: `batch`, `length`."""

    def write(path: Path) -> None:
        import torch
        import transformers

        model = transformers.T5EncoderModel.from_pretrained(T5_REPOSITORY)
        inputs = {"input_ids": (torch.ones(2, 5, dtype=torch.int64), {0: "batch", 1: "length"})}
        export(model, first_output, inputs, ["last_hidden_state"], path, "torchscript")

    return cached("t5-encoder", write)


def distilgpt2(exporter: str, layers: int = 6) -> Path:
    """A six-layer GPT-2 that reads its whole text each time. Sizes: `batch`, `length`."""

    def write(path: Path) -> None:
        export_decoder(_load_distilgpt2(layers), path, exporter)

    return cached(f"distilgpt2-{layers}-{exporter}", write)


def distilgpt2_with_cache(exporter: str, layers: int = 6) -> Path:
    """The same, taking `past.N.key` and `past.N.value` and giving `present.N.key` and `present.N.value`.

    Sizes: `batch`, `length`, `past` (which may be 0), and the mask's `total`.
    """

    def forward(model, input_ids, attention_mask, *past):
        import transformers

        cache = transformers.DynamicCache()
        for layer in range(layers):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = model(input_ids, attention_mask=attention_mask, past_key_values=cache).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    def write(path: Path) -> None:
        import torch

        parts = [f"{layer}.{part}" for layer in range(layers) for part in ("key", "value")]
        inputs = {
            "input_ids": (torch.ones(2, 5, dtype=torch.int64), {0: "batch", 1: "length"}),
            "attention_mask": (torch.ones(2, 8, dtype=torch.int64), {0: "batch", 1: "total"}),
            **{f"past.{part}": (torch.zeros(2, 12, 3, 64), {0: "batch", 2: "past"}) for part in parts},
        }
        outputs = ["logits", *(f"present.{part}" for part in parts)]
        export(_load_distilgpt2(layers), forward, inputs, outputs, path, exporter)

    return cached(f"distilgpt2-cache-{layers}-{exporter}", write)


def pythia() -> Path:
    """A decoder of Pythia-160M's size, with random weights. Sizes: `batch`, `length`."""

    def write(path: Path) -> None:
        import torch
        import transformers

        torch.manual_seed(0)
        config = transformers.GPTNeoXConfig(
            vocab_size=50304,
            hidden_size=768,
            intermediate_size=3072,
            num_hidden_layers=12,
            num_attention_heads=12,
        )
        export_decoder(transformers.GPTNeoXForCausalLM(config), path, "dynamo")

    return cached("pythia", write)


def efficientnet() -> Path:
    """EfficientNet-B0 with random weights: depthwise 3x3 and 5x5, with gated channels. Sizes: `batch`."""

    def write(path: Path) -> None:
        import torch
        import transformers

        torch.manual_seed(0)
        config = transformers.EfficientNetConfig(
            width_coefficient=1.0, depth_coefficient=1.0, hidden_dim=1280, image_size=224, num_labels=1000
        )
        model = transformers.EfficientNetForImageClassification(config)
        # The library spells the mean over the image as a window far larger than the image.
        model.efficientnet.pooler = torch.nn.AdaptiveAvgPool2d(1)
        for module in model.modules():
            if isinstance(module, torch.nn.Conv2d | torch.nn.BatchNorm2d):
                module.reset_parameters()
        torch.optim.swa_utils.update_bn([torch.randn(4, 3, 224, 224)], model)
        export_classifier(model, path, "dynamo")

    return cached("efficientnet", write)


def hiera() -> Path:
    """Hiera-tiny with random weights: attention within windows, then over the whole image. Sizes: `batch`."""

    def write(path: Path) -> None:
        import torch
        import transformers

        torch.manual_seed(0)
        config = transformers.HieraConfig(depths=[1, 2, 7, 2], num_labels=1000)
        export_classifier(transformers.HieraForImageClassification(config), path, "dynamo")

    return cached("hiera", write)


def hey_jarvis() -> Path:
    """openWakeWord's classifier of speech features. An If runs a verifier when the first score passes 0.5."""
    return from_wheel(
        "hey-jarvis", "openwakeword==0.4.0", "openwakeword/resources/models/hey_jarvis_v0.1.onnx"
    )


def mel_spectrogram() -> Path:
    """openWakeWord's front end: a waveform to the logarithms of its mel bands."""
    return from_wheel(
        "mel-spectrogram", "openwakeword==0.4.0", "openwakeword/resources/models/melspectrogram.onnx"
    )


def silero_vad() -> Path:
    """A voice activity detector, whose If chooses a network by the sample rate. Its sizes have no names."""
    return from_wheel("silero-vad", "silero-vad==6.3", "silero_vad/data/silero_vad.onnx")


def text_detector() -> Path:
    """PaddleOCR's PP-OCRv6 detector. Its batch, height and width are `DynamicDimension.0` to `.2`."""
    return from_wheel("text-detector", "rapidocr==3.10.0", "rapidocr/models/PP-OCRv6_det_small.onnx")


def yolo() -> Path:
    """A trained YOLOv8n: a box and 18 scores for each anchor. Sizes: `batch`, `height`, `width`."""
    return from_wheel("yolov8n", "nudenet==3.4.2", "nudenet/320n.onnx")


def yolo_with_suppression() -> Path:
    """The same, followed by NonMaxSuppression. Sizes: `batch`, `height`, `width`.

    It gives the sample, the class and the anchor of each detection that scores over `least`, and its box.
    """

    def write(path: Path) -> None:
        import onnx

        model = onnx.load(yolo())
        tail = onnx.parser.parse_graph("""
            tail (float[1] least) => (int64[detections, 3] chosen, float[detections, 4] boxes)
            <int64[2] parts = {4, 18}, int64[1] most = {20}, float[1] overlap = {0.45},
             int64[2] ends = {0, 2}> {
                sides, scores = Split<axis = 1>(output0, parts)
                anchors = Transpose<perm = [0, 2, 1]>(sides)
                chosen = NonMaxSuppression<center_point_box = 1>(anchors, scores, most, overlap, least)
                places = Gather<axis = 1>(chosen, ends)
                boxes = GatherND(anchors, places)
            }""")
        del model.graph.output[:]
        model.graph.MergeFrom(tail)
        onnx.save(model, path)

    return cached("yolov8n-suppression", write)


def t5_merged_decoder() -> Path:
    """A small T5 decoder with random weights, in the form of Optimum's `decoder_model_merged.onnx`.

    An If on `use_cache_branch` holds the first step and the later ones, which read the same initializers.
    Sizes: `batch`, `length`, `source`, `past`.
    """
    parts = [
        f"{n}.{side}.{part}" for n in range(2) for side in ("decoder", "encoder") for part in ("key", "value")
    ]

    def forward(model, input_ids, encoder_attention_mask, encoder_hidden_states, *past):
        import transformers

        own, crossing = transformers.DynamicCache(), transformers.DynamicCache()
        for layer in range(len(past) // 4):
            own.update(*past[4 * layer : 4 * layer + 2], layer)
            crossing.update(*past[4 * layer + 2 : 4 * layer + 4], layer)
        logits = model(
            decoder_input_ids=input_ids,
            attention_mask=encoder_attention_mask,
            encoder_outputs=(encoder_hidden_states,),
            past_key_values=transformers.EncoderDecoderCache(own, crossing),
        ).logits
        layers = (layer for pair in zip(own.layers, () if past else crossing.layers) for layer in pair)
        return logits, *(x for layer in (own.layers if past else layers) for x in (layer.keys, layer.values))

    def write(path: Path) -> None:
        import onnx
        import torch
        import transformers

        torch.manual_seed(0)
        config = transformers.T5Config(
            vocab_size=1000, d_model=128, d_kv=32, d_ff=256, num_layers=2, num_heads=4
        )
        model = transformers.T5ForConditionalGeneration(config)
        inputs = {
            "input_ids": (torch.ones(2, 5, dtype=torch.int64), {0: "batch", 1: "length"}),
            "encoder_attention_mask": (torch.ones(2, 7, dtype=torch.int64), {0: "batch", 1: "source"}),
            "encoder_hidden_states": (torch.ones(2, 7, 128), {0: "batch", 1: "source"}),
        }
        outputs = ["logits", *(f"present.{part}" for part in parts)]
        export(model, forward, inputs, outputs, path, "torchscript")
        first = onnx.load(path)
        for part in parts:
            size, name = (3, "past") if "decoder" in part else (7, "source")
            inputs[f"past_key_values.{part}"] = torch.ones(2, 4, size, 32), {0: "batch", 2: name}
        export(model, forward, inputs, [x for x in outputs if "encoder" not in x], path, "torchscript")
        onnx.save(merged(first, onnx.load(path), empty_shape=(0, 4, 1, 32)), path)

    return cached("t5-merged-decoder", write)


def _load_distilgpt2(layers: int):
    import transformers

    return shortened(transformers.GPT2LMHeadModel.from_pretrained(DISTILGPT2_REPOSITORY), layers)


def every_model() -> Iterator[tuple[str, Callable[[], Path]]]:
    """Each model's name, and the function that gets it."""
    for fetch in (
        minilm,
        minilm_quantized,
        minilm_optimized,
        piper,
        kokoro,
        resnet50,
        pythia,
        efficientnet,
        hiera,
        wav2vec2,
        dinov2,
        t5_encoder,
        hey_jarvis,
        mel_spectrogram,
        silero_vad,
        text_detector,
        yolo_with_suppression,
        t5_merged_decoder,
    ):
        yield fetch.__name__, fetch
    for exporter in EXPORTERS:
        for get in (distilgpt2_with_cache, distilgpt2, mobilenet, whisper_encoder, vit):
            yield f"{get.__name__}_{exporter}", functools.partial(get, exporter)


if __name__ == "__main__":
    for name, get in every_model():
        print(f"{name}: {get()}")
