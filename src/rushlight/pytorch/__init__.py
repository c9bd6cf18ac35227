"""PyTorch's models on our compiler. This is the only package that imports torch. See docs/pytorch.md."""

import importlib.util

from rushlight.core.errors import UnsupportedError

if importlib.util.find_spec("torch") is None:
    raise UnsupportedError(
        "PyTorch's models need PyTorch, which the extra `torch` installs: "
        'run `pip install ".[torch]"` in the folder of Rushlight'
    )
