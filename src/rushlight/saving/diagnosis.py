"""Saying what a file is, and what to do about it, when it is not a whole checkpoint."""

from __future__ import annotations

from rushlight.core.errors import CheckpointError

#: By a file's first bytes.
_KINDS = {
    (
        b"version h",
    ): "a Git LFS pointer, which only stands for the real file. Fetch that with `git lfs pull`.",
    (b"\x93NUMPY",): "a NumPy array. Read it with rushlight.from_numpy(numpy.load(path)).",
    (b"GGUF",): "a GGUF file. Get the model's safetensors files instead.",
    (b"\x1f\x8b",): "compressed with gzip. Unpack it first.",
    (b"<!", b"<h", b"<H", b"<?"): "a web page, perhaps from a failed download. Download the file itself.",
    (b"PK\x03\x04",): "a zip archive, such as torch.save writes. Read it with load.",
    (b"././@Pax", b"sys_info"): "a tar archive, as PyTorch 0.1 wrote. Load it and save it again in PyTorch.",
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


def damaged(fault: str) -> CheckpointError:
    return CheckpointError(f"the file is damaged: {fault}. Download or save it again.")


def mismatch(fault: str) -> CheckpointError:
    """Return the error for a checksum that does not hold."""
    return CheckpointError(
        f"{damaged(fault)} If it was edited on purpose, or to rescue what is left, pass verify=False."
    )
