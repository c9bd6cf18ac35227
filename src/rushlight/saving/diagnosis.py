"""Saying what a file is, and what to do about it, when it is not a whole safetensors file."""

from __future__ import annotations

from rushlight.core.errors import CheckpointError

_CONVERT = """Rushlight never unpickles, because that can run any code. Convert it where PyTorch is installed:
    import torch, safetensors.torch
    weights = torch.load("old.pt", map_location="cpu", weights_only=True)
    safetensors.torch.save_file({k: v.contiguous().clone() for k, v in weights.items()}, "new.safetensors")"""

#: By a file's first bytes.
_KINDS = {
    (b"PK\x03\x04", b"PK\x05\x06"): f"a zip archive, such as torch.save writes around a pickle. {_CONVERT}",
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): f"a pickle, such as torch.save wrote. {_CONVERT}",
    (
        b"version h",
    ): "a Git LFS pointer, which only stands for the real file. Fetch that with `git lfs pull`.",
    (b"\x93NUMPY",): "a NumPy array. Read it with rushlight.from_numpy(numpy.load(path)).",
    (b"GGUF",): "a GGUF file. Get the model's safetensors files instead.",
    (b"\x1f\x8b",): "compressed with gzip. Unpack it first.",
    (b"<!", b"<h", b"<H", b"<?"): "a web page, perhaps from a failed download. Download the file itself.",
    (b'{"', b"{\n", b"{\r", b"{ "): "JSON. If it is the index of a model's shards, load each file it names.",
}


def foreign_file(opening: bytes) -> CheckpointError:
    """The error for a file whose first nine bytes, or all that it has, do not begin a safetensors file."""
    if len(opening) < 9:
        size = f"has only {len(opening)} bytes" if opening else "is empty"
        return CheckpointError(f"the file {size}, so it is truncated. Download or save it again.")
    for beginnings, kind in _KINDS.items():
        if opening.startswith(beginnings):
            return CheckpointError(f"the file is not safetensors but {kind}")
    return CheckpointError(
        f"the file is not safetensors: it begins with {opening!r}. To open an ONNX model, use onnx.load."
    )


def truncated(part: str, present: int, expected: int) -> CheckpointError:
    return CheckpointError(
        f"the file is truncated: it has {present:,} of the {expected:,} bytes of its {part}. "
        "Download or save it again."
    )
