"""Architectures of transformers and timm, with tiny random weights, compiled beside eager PyTorch.

Each runs at two shapes. `PYTORCH_SWEEP=1` runs them all, and ten for their gradients.
"""

import copy
import functools
import os

import pytest
import torch
import transformers
from torch.utils._pytree import tree_leaves

from benchmarks.timm_models import timm
from rushlight.pytorch.backend import explaining

SWEEPS = bool(os.environ.get("PYTORCH_SWEEP"))
VOCABULARY = 50
SIZES = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
TEXT = {**SIZES, "vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
DECODER = {**TEXT, "num_key_value_heads": 1, "head_dim": 8, "use_cache": False}
TRANSLATOR = {
    **{f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in
       {"layers": 1, "attention_heads": 2, "ffn_dim": 32}.items()},
    **{"d_model": 16, "vocab_size": VOCABULARY, "use_cache": False},
    **{"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 1},
}  # fmt: skip


def tokens(batch, length):
    return torch.randint(3, VOCABULARY, (batch, length))


def text(step):
    ids = tokens(2 + step, 7 + 4 * step)
    mask = torch.ones_like(ids)
    mask[0, -2:] = 0
    return {"input_ids": ids, "attention_mask": mask}


def labelled_text(step):
    given = text(step)
    return {**given, "labels": given["input_ids"].masked_fill(given["attention_mask"] == 0, -100)}


def translation(step):
    return {**text(step), "decoder_input_ids": tokens(2 + step, 5 + step)}


def spectrogram(step):
    return {"input_features": torch.randn(2 + step, 8, 20), "decoder_input_ids": tokens(2 + step, 5 + step)}


def waveform(step):
    return {"input_values": torch.randn(2 + step, 200 + 90 * step)}


def images(step):
    return {"x": torch.randn(4 + step, 3, 64 + 32 * step, 64)}


def square_images(step):
    return {"x": torch.randn(2 + step, 3, 32, 32)}


def from_transformers(name, inputs, **settings):
    def make():
        kind = getattr(transformers, name)
        return kind(kind.config_class(**settings))

    return make, inputs


def from_timm(name, inputs, **settings):
    return lambda: timm.create_model(name, num_classes=5, **settings), inputs


def mobilenet():
    stages = [["ds_r1_k3_s1_e1_c8_nre"], ["ir_r1_k5_s2_e3_c8_se0.25_nre"], ["ir_r2_k3_s2_e2_c16_se0.25"]]
    blocks = timm.models._efficientnet_builder.decode_arch_def(stages)
    gate = functools.partial(timm.models._efficientnet_blocks.SqueezeExcite, gate_layer="hard_sigmoid")
    return timm.models.MobileNetV3(blocks, 5, num_features=32, act_layer=torch.nn.Hardswish, se_layer=gate)


ARCHITECTURES = {
    "bert": from_transformers("BertForMaskedLM", labelled_text, **TEXT),
    "deberta": from_transformers(
        "DebertaV2Model",
        text,
        **TEXT,
        relative_attention=True,
        position_buckets=4,
        pos_att_type=["p2c", "c2p"],
    ),
    "modernbert": from_transformers(
        "ModernBertModel",
        text,
        **TEXT | {"num_hidden_layers": 2},
        local_attention=4,
        cls_token_id=1,
        sep_token_id=2,
    ),
    "gpt2": from_transformers("GPT2LMHeadModel", labelled_text, **TEXT, use_cache=False),
    "llama": from_transformers("LlamaForCausalLM", labelled_text, **DECODER),
    "gemma2": from_transformers("Gemma2ForCausalLM", text, **DECODER, sliding_window=4),
    "bloom": from_transformers(
        "BloomModel", text, vocab_size=VOCABULARY, hidden_size=16, n_layer=1, n_head=2, use_cache=False
    ),
    "mixtral": from_transformers("MixtralForCausalLM", labelled_text, **DECODER, num_local_experts=4),
    "t5": from_transformers(
        "T5Model",
        translation,
        vocab_size=VOCABULARY,
        d_model=16,
        d_kv=8,
        d_ff=32,
        num_layers=1,
        num_heads=2,
        use_cache=False,
    ),
    "bart": from_transformers("BartModel", translation, **TRANSLATOR),
    "whisper": from_transformers(
        "WhisperModel", spectrogram, **TRANSLATOR, num_mel_bins=8, max_source_positions=10
    ),
    "wav2vec2": from_transformers(
        "Wav2Vec2Model",
        waveform,
        **SIZES,
        conv_dim=(8, 8),
        conv_kernel=(10, 3),
        conv_stride=(5, 2),
        num_conv_pos_embeddings=4,
        num_conv_pos_embedding_groups=2,
    ),
    "segformer": from_transformers(
        "SegformerForSemanticSegmentation",
        lambda step: {"pixel_values": images(step)["x"]},
        num_encoder_blocks=2,
        depths=[1, 1],
        hidden_sizes=[8, 16],
        num_attention_heads=[1, 2],
        decoder_hidden_size=8,
    ),
    "vit": from_timm(
        "vit_tiny_patch16_224", square_images, img_size=32, patch_size=8, embed_dim=16, depth=1, num_heads=2
    ),
    "swin": from_timm(
        "swin_tiny_patch4_window7_224",
        square_images,
        img_size=32,
        window_size=4,
        embed_dim=8,
        depths=(2, 1),
        num_heads=(1, 2),
    ),
    "mixer": (
        lambda: timm.models.MlpMixer(5, img_size=32, patch_size=8, num_blocks=1, embed_dim=16),
        square_images,
    ),
    "convnext": from_timm("convnextv2_atto", images, depths=(1, 1, 1, 1), dims=(8, 8, 16, 16)),
    "efficientnet": from_timm("test_efficientnet", images),
    "mobilenet": (mobilenet, images),
    "resnet": from_timm("resnet50", images, layers=(1, 1, 1, 1), channels=(4, 4, 8, 8), base_width=64),
    # These five were chosen after the table was written.
    "mamba": from_transformers(
        "MambaModel",
        text,
        vocab_size=VOCABULARY,
        hidden_size=16,
        state_size=4,
        num_hidden_layers=1,
        use_cache=False,
    ),
    "longformer": from_transformers("LongformerModel", text, **TEXT, attention_window=4),
    "dac": from_transformers(
        "DacModel",
        lambda step: {"input_values": waveform(step)["input_values"][:, None]},
        encoder_hidden_size=2,
        downsampling_ratios=[2],
        decoder_hidden_size=4,
        n_codebooks=2,
        codebook_size=8,
        codebook_dim=4,
    ),
    "deformable_detr": from_transformers(
        "DeformableDetrModel",
        lambda step: {"pixel_values": square_images(step)["x"]},
        d_model=32,
        num_queries=3,
        num_feature_levels=1,
        **{name: size for name, size in TRANSLATOR.items() if name.endswith(("layers", "heads", "dim"))},
        backbone_config=transformers.ResNetConfig(
            embedding_size=4, hidden_sizes=[8], depths=[1], out_indices=[1]
        ),
    ),
    "volo": (
        lambda: timm.models.VOLO(
            [1, 1], 32, num_classes=5, stem_hidden_dim=4, embed_dims=(8, 16), num_heads=(2, 2)
        ),
        square_images,
    ),
}
# Each takes PyTorch several seconds to trace, so by default only a few unlike ones run.
INFERRED = ARCHITECTURES if SWEEPS else ("deberta", "wav2vec2", "convnext", "dac")
TRAINED = ("bert", "mixtral", "resnet")
if SWEEPS:
    TRAINED += ("gpt2", "llama", "t5", "whisper", "vit", "swin", "mobilenet")


def random_model(name):
    """Return the model with no weight at 0 or 1, where it would hide a mistake."""
    torch.manual_seed(0)
    model = ARCHITECTURES[name][0]().eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += torch.randn_like(parameter) * 0.1
    return model


def inputs_of(name, step):
    """Leave the sizes that change dynamic from the first call on, which spares a compilation."""
    torch.manual_seed(step)
    given, others = (ARCHITECTURES[name][1](each) for each in (step, 1 - step))
    for x, other in zip(given.values(), others.values()):
        torch._dynamo.maybe_mark_dynamic(
            x, [axis for axis in range(x.ndim) if x.shape[axis] != other.shape[axis]]
        )
    return given


def tensors_in(results):
    return [x for x in tree_leaves(results) if isinstance(x, torch.Tensor)]


def assert_agree(actual, expected, tolerance):
    """Weigh errors against the largest element of all, since some gradients are nothing but rounding."""
    largest = max(x.abs().max().item() for x in expected.values() if x is not None)
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance * largest)


@pytest.fixture(autouse=True)
def only_our_programs():
    torch._dynamo.reset()
    with explaining() as report:
        yield
    assert report.programs
    assert not report.fallbacks


@pytest.mark.parametrize("name", INFERRED)
def test_inference_agrees_with_eager(name):
    model = random_model(name)
    compiled = torch.compile(model, backend="rushlight")
    for step in range(2):
        given = inputs_of(name, step)
        with torch.no_grad():
            actual, expected = (dict(enumerate(tensors_in(each(**given)))) for each in (compiled, model))
        assert_agree(actual, expected, 1e-5)


@pytest.mark.parametrize("name", TRAINED)
def test_gradients_agree_with_eager(name):
    model = random_model(name)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.train()
    twin = copy.deepcopy(model)
    twin.compile(backend="rushlight")

    def step_of(module, given):
        module.zero_grad()
        results = tensors_in(module(**given))
        torch.manual_seed(0)
        results[0].backward(torch.randn(results[0].shape))
        gradients = {name: parameter.grad for name, parameter in module.named_parameters()}
        return dict(enumerate(results)), gradients, dict(module.named_buffers())

    for step in range(2):
        given = inputs_of(name, step)
        for actual, expected in zip(step_of(twin, given), step_of(model, given)):
            if expected:
                assert_agree(actual, expected, 5e-5)
