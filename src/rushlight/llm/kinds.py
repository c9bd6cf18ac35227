"""Telling from the names of its files what kind of model a folder or a repository holds."""

from __future__ import annotations

import enum
import re
from collections.abc import Collection
from pathlib import PurePosixPath

from rushlight.core.errors import ModelError, UnsupportedError
from rushlight.llm.folders import CONFIG, INDEX, WEIGHTS

GENAI_CONFIG = "genai_config.json"
_SPLIT = re.compile(r"(.*)-(\d{5})-of-(\d{5})\.gguf")


class Kind(enum.Enum):
    SAFETENSORS = enum.auto()
    GGUF = enum.auto()
    GENAI = enum.auto()


def kind_of(files: Collection[str], where: str) -> Kind:
    """Return the kind of model that these relative paths make up."""
    if GENAI_CONFIG in files:
        return Kind.GENAI
    if CONFIG in files and (WEIGHTS in files or INDEX in files):
        return Kind.SAFETENSORS
    if _gguf_models(files):
        return Kind.GGUF
    if inner := [str(path.parent) for path in map(PurePosixPath, files) if path.name == GENAI_CONFIG]:
        raise ModelError(f"{where} has its models in folders. Add one to its name: {', '.join(inner)}")
    if CONFIG not in files:
        raise ModelError(f"{where} holds no model: it has no {CONFIG}, {GENAI_CONFIG} or GGUF file")
    if pickles := [name for name in files if name.endswith((".bin", ".pt", ".pth"))]:
        raise UnsupportedError(
            f"{where} has no {WEIGHTS}, and {min(pickles)} is a pickle, which can run any code. "
            "Convert the model with transformers' save_pretrained"
        )
    raise ModelError(f"{where} has no weights: neither {WEIGHTS} nor {INDEX}")


def _gguf_models(files: Collection[str]) -> list[str]:
    """Return each model's file, or its first part. An `mmproj` file is an encoder of images."""
    found = (file for file in files if file.lower().endswith(".gguf") and "mmproj" not in file.lower())
    return sorted(file for file in found if gguf_parts(file)[0] == file)


def choose_gguf(files: Collection[str], where: str, quantisation: str = "") -> str:
    """Return the only GGUF model among the files, or the only one with this quantisation in its name."""
    models = _gguf_models(files)
    ending = re.compile(rf"(^|[-._/]){re.escape(quantisation)}(-\d+-of-\d+)?\.gguf$", re.IGNORECASE)
    matches = list(filter(ending.search, models)) if quantisation else models
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise ModelError(f"{where} has several GGUF files. Add a slash and one of them: {', '.join(matches)}")
    raise ModelError(f"{where} has no GGUF file of {quantisation}. It has: {', '.join(models) or 'none'}")


def gguf_parts(file: str) -> list[str]:
    """Return the names of all the parts of a model that is split over files, or else just this one."""
    if (match := _SPLIT.fullmatch(file)) is None or int(match[3]) == 0:
        return [file]
    return [f"{match[1]}-{number:05}-of-{match[3]}.gguf" for number in range(1, int(match[3]) + 1)]
