"""The disk cache of compiled code. It is disposable: any fault in it costs only time."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
from pathlib import Path

import llvmlite
import platformdirs

from rushlight.core.files import replacing

_MOST_BYTES = 512 << 20
# Trimming lists the whole folder, so only one key in this many sets it off.
_TRIM_ONE_IN = 16
_SUFFIX = ".program"
# The packages whose source decides what code is generated.
_GENERATORS = ("core", "primitives", "kernels", "runtime", "compiler")


def folder() -> Path:
    return (
        Path(os.environ.get("RUSHLIGHT_CACHE_DIR") or platformdirs.user_cache_dir("rushlight")) / "programs"
    )


@functools.cache
def _generator_digest() -> bytes:
    digest = hashlib.sha256(llvmlite.__version__.encode())
    for package in _GENERATORS:
        for path in sorted((Path(__file__).parent.parent / package).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.digest()


def key_for(*descriptions: str) -> str:
    """A key that also changes whenever the compiler does."""
    return hashlib.sha256(_generator_digest() + ascii(descriptions).encode()).hexdigest()


def _checksum(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()


def _is_private(directory: Path) -> bool:
    """Entries are run as code, so nobody else may have been able to write them."""
    status = directory.stat()
    return not hasattr(os, "getuid") or (status.st_uid == os.getuid() and not status.st_mode & 0o022)


def read(key: str) -> bytes | None:
    path = folder() / (key + _SUFFIX)
    try:
        content = path.read_bytes() if _is_private(path.parent) else b""
    except OSError:
        return None
    checksum, payload = content[:32], content[32:]
    if checksum != _checksum(key, payload):
        return None
    with contextlib.suppress(OSError):
        path.touch()  # The least recently used go first.
    return payload


def write(key: str, payload: bytes) -> None:
    directory = folder()
    with contextlib.suppress(OSError):
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not _is_private(directory):
            return
        with replacing(directory / (key + _SUFFIX), durable=False) as file:
            file.write(_checksum(key, payload) + payload)
        if int(key, 16) % _TRIM_ONE_IN == 0:
            _trim(directory)


def _trim(directory: Path) -> None:
    entries = [(path.stat(), path) for path in directory.glob("*" + _SUFFIX)]
    total = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        total += status.st_size
        if total > _MOST_BYTES:
            path.unlink(missing_ok=True)
