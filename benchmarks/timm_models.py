"""timm's models, without torchvision: `from benchmarks.timm_models import timm`.

PyPI's torchvision does not load beside PyTorch's CPU build, and transformers fails if it finds one that does
not load. timm needs it only for data sets and image transforms, so a mock serves while timm is imported.
"""

import importlib
import importlib.util
import sys
from unittest import mock

_MODULES = ("", ".datasets", ".ops", ".ops.misc", ".transforms", ".transforms.functional")


def _import_timm():
    if importlib.util.find_spec("torchvision") is not None:
        return importlib.import_module("timm")
    # timm subclasses or tests for these, so they must be classes.
    classes = {name: type(name, (), {}) for name in ("FrozenBatchNorm2d", "ToTensor")}
    torchvision = mock.MagicMock(**classes)
    torchvision.transforms = torchvision
    importlib.import_module("torch._dynamo")  # It looks for torchvision, and must not see the mock.
    sys.modules.update({f"torchvision{name}": torchvision for name in _MODULES})
    try:
        return importlib.import_module("timm")
    finally:
        for name in _MODULES:
            del sys.modules[f"torchvision{name}"]


timm = _import_timm()
