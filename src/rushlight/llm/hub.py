"""Fetching a model from the Hugging Face hub into its usual cache: only the files that the loader reads."""

from __future__ import annotations

import re
from collections.abc import Collection
from pathlib import Path, PurePosixPath

import huggingface_hub
from huggingface_hub import errors

from rushlight.core.errors import ModelError
from rushlight.llm import folders
from rushlight.llm.configuration import read_configuration
from rushlight.llm.kinds import GENAI_CONFIG, Kind, choose_gguf, gguf_parts, kind_of
from rushlight.llm.text_files import read_json
from rushlight.saving.shards import shard_names

_TOKENIZER_FILES = re.compile(
    r"(tokenizer|tokenizer_config|special_tokens_map|added_tokens|generation_config|chat_template)\.json"
    r"|chat_template\.jinja|additional_chat_templates/[^/]+\.jinja"
)
_OLD_TOKENIZER_FILES = ("vocab.json", "merges.txt")


def fetch(name: str) -> Path:
    """Return the file or folder for `owner/model`, `owner/model/path` or `owner/model:quantisation`."""
    location, _, quantisation = name.partition(":")
    parts = PurePosixPath(location).parts
    repository, inner = _Repository("/".join(parts[:2]), name), PurePosixPath(*parts[2:])
    if inner.suffix.lower() == ".gguf":
        return repository.fetch(gguf_parts(str(inner))) / inner
    paths = map(PurePosixPath, repository.files)
    files = [str(path.relative_to(inner)) for path in paths if path.is_relative_to(inner)]
    where = f"the hub's repository {location!r}"

    def fetch_inner(names: Collection[str]) -> Path:
        return repository.fetch([str(inner / each) for each in names]) / inner

    kind = Kind.GGUF if quantisation else kind_of(files, where)
    if kind is Kind.GGUF:
        chosen = choose_gguf(files, where, quantisation)
        return fetch_inner(gguf_parts(chosen)) / chosen
    wanted = [file for file in files if _TOKENIZER_FILES.fullmatch(file)]
    if "tokenizer.json" not in files:
        wanted += [file for file in _OLD_TOKENIZER_FILES if file in files]
    if kind is Kind.GENAI:
        own = (file for file in files if file in (GENAI_CONFIG, folders.CONFIG) or ".onnx" in file)
        return fetch_inner([*wanted, *(file for file in own if "/" not in file)])
    folder = fetch_inner([folders.CONFIG])
    read_configuration(read_json(folder / folders.CONFIG))  # Refuse a model before its gigabytes come.
    if folders.WEIGHTS in files:
        return fetch_inner([*wanted, folders.WEIGHTS])
    shards = shard_names(fetch_inner([folders.INDEX]) / folders.INDEX, folders.SHARD_SUFFIX)
    return fetch_inner([*wanted, *sorted(set(shards.values()))])


class _Repository:
    """The newest revision of a repository, or the one in the cache if the hub does not give one."""

    def __init__(self, name: str, source: str) -> None:
        self._name, self._cached = name, None
        try:
            about = huggingface_hub.model_info(name)
        except errors.HFValidationError:
            raise FileNotFoundError(f"there is no file or folder {source!r}") from None
        except Exception as error:  # Its HTTP client's errors have no base in common with its own.
            self._cached = _cached_snapshot(name)
            if self._cached is None:
                raise _unavailable(source, error) from error
            files = (path for path in self._cached.rglob("*") if path.is_file())
            self.files = sorted(path.relative_to(self._cached).as_posix() for path in files)
        else:
            self.files = [file.rfilename for file in about.siblings or ()]
            self._revision = about.sha

    def fetch(self, files: Collection[str]) -> Path:
        """Bring these files into the cache, and return the folder that stands for the repository."""
        if absent := [file for file in files if file not in self.files]:
            where = "the hub" if self._cached is None else "the cache, and the hub cannot be reached"
            raise ModelError(f"the repository {self._name!r} has no {absent[0]} in {where}")
        if self._cached is not None:
            return self._cached
        for file in files:
            # Asking by the branch also records it, which is how the cache is found when offline.
            path = huggingface_hub.try_to_load_from_cache(self._name, file)
            if not isinstance(path, str) or self._revision not in Path(path).parts:
                path = huggingface_hub.hf_hub_download(self._name, file)
            root = Path(path).parents[file.count("/")]
        return root


def _cached_snapshot(name: str) -> Path | None:
    try:
        return Path(huggingface_hub.snapshot_download(name, local_files_only=True, allow_patterns=[]))
    except errors.LocalEntryNotFoundError:
        return None


def _unavailable(source: str, error: Exception) -> Exception:
    absent = f"there is no file or folder {source!r}"
    if isinstance(error, errors.RepositoryNotFoundError):
        return FileNotFoundError(
            f"{absent}, and the hub has no such model. For a private one, first run `hf auth login`"
        )
    reason = str(error).strip().partition("\n")[0] or type(error).__name__
    return FileNotFoundError(f"{absent}, and the hub did not give a model of that name: {reason}")
