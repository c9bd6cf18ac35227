"""Opening and running compiled files, whose format docs/compiled-files.md describes.

Every later release must open today's files. So this package knows the format, and nothing of the compiler or
of its programs. `deploy/compiled/` writes the files.
"""

import os

SUFFIX = ".rushlight"
MAGIC = b"\x89RUSHLT\n"


def is_compiled_file(source: object) -> bool:
    """Tell by the name alone, so that a program which takes ONNX files never runs a stranger's code."""
    return isinstance(source, str | os.PathLike) and os.fsdecode(source).lower().endswith(SUFFIX)
