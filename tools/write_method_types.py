"""Write the stub from which type checkers and editors learn the methods of `Tensor`.

The methods are functions of the layer above, so naming them from `tensors` would close a circle of imports.
"""

from __future__ import annotations

import ast
import builtins
import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rushlight.functions.methods import METHODS

STUB = Path(__file__).parent.parent / "src" / "rushlight" / "tensors" / "method_types.pyi"

#: The types that the stub names, by module. An annotation with any other becomes `Any`.
_IMPORTS = {
    "collections.abc": ["Callable", "Iterator", "Sequence"],
    "typing": ["Any", "Literal"],
    "rushlight.core.devices": ["Device"],
    "rushlight.core.dtypes": ["DType"],
    "rushlight.core.sizes": ["Size"],
    "rushlight.tensors.tensor": ["Tensor"],
}
_KNOWN = {*vars(builtins), *(name for names in _IMPORTS.values() for name in names)}
# Methods hide these built-in types inside the class.
_HIDDEN = {name for name in METHODS if isinstance(getattr(builtins, name, None), type)}


class _Text(str):
    __repr__ = str.__str__


def _annotation(given: Any) -> _Text:
    if not isinstance(given, str):
        return _Text("Any")
    tree = ast.parse(given.strip("'"))
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    if not _KNOWN.issuperset(node.id for node in names):
        return _Text("Any")
    for node in names:
        node.id = f"builtins.{node.id}" if node.id in _HIDDEN else node.id
    return _Text(ast.unparse(tree))


def _definition(name: str, function: Any) -> Iterator[str]:
    signature = inspect.signature(function)
    first, *rest = signature.parameters.values()
    if first.kind is first.VAR_POSITIONAL:
        rest.insert(0, first)
    parameters = [
        inspect.Parameter("self", min(first.kind, first.POSITIONAL_OR_KEYWORD)),
        *(
            each.replace(
                annotation=_annotation(each.annotation),
                default=each.empty if each.default is each.empty else _Text("..."),
            )
            for each in rest
        ),
    ]
    returns = _annotation(signature.return_annotation)
    header = f"def {name}{inspect.Signature(parameters, return_annotation=returns)}:"
    if summary := (inspect.getdoc(function) or "").partition("\n")[0]:
        yield from (header, f"    {summary!r}")
    else:
        yield f"{header} ..."


def text() -> str:
    lines = []
    for name, method in sorted(METHODS.items()):
        if not isinstance(method, property):
            lines += _definition(name, method)
            continue
        lines += ["@property", *_definition(name, method.fget)]
        lines += [f"@{name}.setter", *_definition(name, method.fset)] if method.fset else []
    head = ["# Written by `make docs`. Do not edit.", "# fmt: off", "# ruff: noqa"]
    head += ['# mypy: disable-error-code="override"', "import builtins"]
    head += (f"from {module} import {', '.join(names)}" for module, names in _IMPORTS.items())
    return "\n".join([*head, "", "class TensorMethods:", *(f"    {line}" for line in lines), ""])


if __name__ == "__main__":
    STUB.write_text(text(), encoding="utf-8")
