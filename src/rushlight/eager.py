"""Loading pickles from releases that kept tensors and their functions under `rushlight.eager`.

A pickle names each class and function by its module, and a module may hold any function, such as its
activation. So every `rushlight.eager.*` imports, and finds each name where it is defined now.
"""

import functools
import importlib
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

__path__: list[str] = []

_HOMES = ("rushlight.tensors.", "rushlight.functions.")
_RENAMED = {"_unpickle": "_rebuild_tensor", "TensorMethods": "OperationMethods"}


def _find(old_module: str, name: str) -> Any:
    """Return what has this name now. Of several, take the one whose file has kept the old one's name."""
    if name.startswith("__"):
        raise AttributeError(name)
    package = importlib.import_module("rushlight")
    for public in ("nn", "linalg", "cond"):  # These import all the functions.
        getattr(package, public)
    name = _RENAMED.get(name, name)
    found = {
        home.rpartition(".")[2]: value
        for home, module in sorted(sys.modules.copy().items())
        if home.startswith(_HOMES) and getattr(value := vars(module).get(name), "__module__", None) == home
    }
    if (file := old_module.rpartition(".")[2]) in found:
        return found[file]
    return next(iter(found.values())) if len(found) == 1 else getattr(package, name)


class _OldModules(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name.startswith(f"{__name__}.") else None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = functools.partial(_find, module.__name__)


sys.meta_path.append(_OldModules())
