"""`load`: from a name or a path to a language model."""

from __future__ import annotations

import importlib.util
import numbers
import os
import warnings
from pathlib import Path

from rushlight.core.allocation import release_free_memory
from rushlight.core.errors import ArgumentError, ModelError, UnsupportedError
from rushlight.llm.configuration import read_configuration
from rushlight.llm.decoder import Decoder
from rushlight.llm.folders import read_folder
from rushlight.llm.kinds import Kind, choose_gguf, kind_of
from rushlight.llm.model import LanguageModel
from rushlight.llm.precisions import PRECISIONS
from rushlight.llm.sources import Source
from rushlight.llm.weights import Inventory, Progress, Weights
from rushlight.tensors.grad_mode import inference_mode, no_grad


def load(
    source: str | os.PathLike[str],
    precision: str | None = None,
    context: int | None = None,
    *,
    progress: Progress | None = None,
) -> LanguageModel:
    """Open a language model: a name on the Hugging Face hub, its folder, a GGUF file or a GenAI folder.

    `precision` is "float32", "bfloat16", "float16", "int8" or "int4". By default weights keep the file's.
    `context` is the most tokens that a sequence may have, by default as many as the model was trained for.
    `progress(done, total)` is called as the tensors are read. No code in a model's files is ever run.
    """
    if precision is not None and precision not in PRECISIONS:
        raise ArgumentError(f"precision must be None or one of {', '.join(PRECISIONS)}, got {precision!r}")
    if context is not None and (
        type(context) is bool or not isinstance(context, numbers.Integral) or context < 1
    ):
        raise ArgumentError(f"context must be a positive whole number of tokens, got {context!r}")
    _check_extra()
    kind, path = _locate(source)
    if kind is Kind.GGUF:
        from rushlight.llm.gguf import read_gguf  # It imports packages of the extra.

        return from_source(read_gguf(path), precision, context, progress)
    if kind is Kind.GENAI:
        from rushlight.llm.genai import load_genai  # The ONNX operators are slow to import.

        return load_genai(path, precision, context, progress)
    return from_source(read_folder(path), precision, context, progress)


def from_source(
    source: Source, precision: str | None = None, context: int | None = None, progress: Progress | None = None
) -> LanguageModel:
    """Build the decoder around a source's weights."""
    configuration = read_configuration(source.config)
    if context is not None and context > configuration.context:
        excess = f"a context of {context} is more than the {configuration.context} tokens"
        if configuration.family.is_like_gpt2:
            raise ArgumentError(f"{excess} that the model has positions for")
        warnings.warn(f"{excess} that the model was trained for", stacklevel=3)
    with inference_mode(False), no_grad():
        inventory = Inventory(source.weights, configuration, precision, progress)
        decoder = Decoder(configuration, Weights(inventory))
    inventory.check_all_taken()
    release_free_memory()
    decoder.context = int(context or decoder.context)
    return LanguageModel(decoder, source.tokenizer, source.generation).eval()


def _check_extra() -> None:
    packages = ("gguf", "huggingface_hub", "jinja2", "tokenizers")
    if absent := [name for name in packages if importlib.util.find_spec(name) is None]:
        raise UnsupportedError(
            f"language models need {', '.join(absent)}, which the extra `llm` installs: "
            'run `pip install ".[llm]"` in the folder of Rushlight'
        )


def _locate(source: str | os.PathLike[str]) -> tuple[Kind, Path]:
    """Return a model's kind and its file or folder. What is no path here is looked for on the hub."""
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"load needs a model's name or path, got {type(source).__name__}")
    path = Path(os.path.expanduser(source))
    if source == "" or not path.exists():
        if not _may_be_on_hub(source):
            raise FileNotFoundError(f"there is no file or folder {os.fspath(source)!r}")
        from rushlight.llm.hub import fetch  # Its library is slow to import.

        path = fetch(str(source))
    if not path.is_dir():
        if path.suffix in (".safetensors", ".json", ".onnx"):
            raise ModelError(f"{str(path)!r} is only part of a model. Give its folder, {str(path.parent)!r}")
        return Kind.GGUF, path
    files, where = os.listdir(path), f"the folder {str(path)!r}"
    kind = kind_of(files, where)
    return kind, path / choose_gguf(files, where) if kind is Kind.GGUF else path


def _may_be_on_hub(source: str | os.PathLike[str]) -> bool:
    if not isinstance(source, str) or not source[:1].isalnum() or "\\" in source or os.path.isabs(source):
        return False
    return ".." not in source and (source.count("/") > 1 or not source.lower().endswith(".gguf"))
