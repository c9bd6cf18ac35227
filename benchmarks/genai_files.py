"""Folders that ONNX Runtime GenAI's builder writes, for benchmarks and tests."""

import logging
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import onnxruntime_genai.models
import tokenizers
import torch
import transformers


def build(
    source: Path | str,
    folder: Path,
    precision: str = "int4",
    *options: str,
    provider: str = "cpu",
    adjust: Callable[[transformers.PretrainedConfig], None] | None = None,
) -> Path:
    """Run the builder on a Hugging Face folder. `adjust` may change the configuration that it has read."""
    # Its modules import each other by their bare names, as they do when it is run as a script.
    if (own := os.path.dirname(onnxruntime_genai.models.__file__)) not in sys.path:
        sys.path.append(own)
    from onnxruntime_genai.models import builder

    logging.getLogger("onnxruntime.quantization.matmul_nbits_quantizer").setLevel(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        arguments = None, str(source), str(folder), precision, provider, scratch
        parsed = builder.parse_extra_options(*arguments, [*options, "hf_token=false"])
        if adjust is not None:
            adjust(parsed["hf_details"]["hf_config"])
        builder.create_model(*arguments, **parsed)
    return folder


def write_random_model(config: transformers.PretrainedConfig, folder: Path) -> Path:
    """Write a Hugging Face folder with random weights, whose tokens are the words "w0", "w1" and so on."""
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for name, weight in model.named_parameters():
        if weight.ndim == 1 or "bias" in name:  # These start out all alike, which would hide mistakes.
            weight.data += torch.randn_like(weight) * 0.1
    model.save_pretrained(folder)
    words = {f"w{number}": number for number in range(config.vocab_size)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "w0"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)
    return folder
