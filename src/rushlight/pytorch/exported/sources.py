"""What `from_torch` needs to know of a model, whether that is a module or an ExportedProgram."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import GraphModule
from torch.utils import _pytree as pytree

from rushlight.core.errors import UnsupportedError
from rushlight.pytorch.exported.exporter import Exporter, Modes, modes_of
from rushlight.pytorch.exported.program import Program, copied
from rushlight.pytorch.exported.slots import Signature, Slot, leaves


class Weight(NamedTuple):
    name: str
    tensor: torch.Tensor
    is_parameter: bool
    is_persistent: bool


@dataclass(frozen=True, eq=False)
class Source:
    name: str
    signature: Signature
    program: Program
    #: Those for which `program` was exported.
    modes: Modes
    #: A value for each slot.
    examples: Sequence[Any]
    #: For each slot, the name of each axis that varies.
    size_names: Sequence[dict[int, str]]
    #: None if the program is all that there is.
    exporter: Exporter | None = None
    #: Whether the graph shows in which mode it was exported.
    shows_mode: bool = True

    def __deepcopy__(self, memo: dict[int, Any]) -> Source:
        return self

    def __reduce__(self) -> Any:
        raise TypeError("a module from from_torch cannot be pickled: save its state_dict(), or export it")


def read_module(
    model: torch.nn.Module, args: tuple[Any, ...], kwargs: Mapping[str, Any], dynamic_shapes: Any
) -> tuple[Source, list[Weight]]:
    exporter = Exporter(model, args, kwargs, dynamic_shapes)
    given = [{axis: getattr(size, "__name__", size) for axis, size in axes.items()} for axes in exporter.axes]
    source = Source(
        type(model).__name__,
        exporter.signature,
        exporter.program,
        modes_of(model),
        list(map(copied, exporter.examples)),
        _size_names(exporter.program, exporter.signature, given),
        exporter if exporter.can_export_again else None,
        not exporter.is_exported,
    )
    return source, [
        Weight(
            f"{path}.{name}".lstrip("."),
            x,
            table is module._parameters,
            name not in module._non_persistent_buffers_set,
        )
        for path, module in model.named_modules(remove_duplicate=False)
        for table in (module._parameters, module._buffers)
        for name, x in table.items()
        if x is not None
    ]


def read_program(
    exported: ExportedProgram, examples: Any, guards: Sequence[str]
) -> tuple[Source, list[Weight]]:
    args, kwargs = _template(exported.call_spec.in_spec, "arguments")
    names = exported.module_call_graph[0].signature.forward_arg_names or []
    order = (*names[: len(args)], *(f"args_{place}" for place in range(len(names), len(args))))
    signature = Signature(dict(zip(order, args)) | kwargs, order, {})
    program = Program(exported, signature, _template(exported.call_spec.out_spec, "results"), guards=guards)
    tensors = {**exported.constants, **exported.state_dict}
    specs = {
        x.target: x
        for x in exported.graph_signature.input_specs
        if x.kind in (InputKind.PARAMETER, InputKind.BUFFER)
    }
    weights = [
        Weight(
            name, tensors[name], isinstance(tensors[name], torch.nn.Parameter), name in exported.state_dict
        )
        for name in {**exported.state_dict, **specs}
    ]
    flags = set(_training_flags(exported.graph_module))
    paths = [x.name.split(".")[:depth] for x in weights for depth in range(x.name.count(".") + 1)]
    modes = dict.fromkeys(map(".".join, [[], *paths]), True in flags)
    size_names = _size_names(program, signature, [{} for _ in signature.paths()])
    examples = _examples(examples, program)
    return Source(
        "ExportedProgram", signature, program, modes, examples, size_names, None, bool(flags)
    ), weights


def _template(spec: Any, subject: str) -> Any:
    template = pytree.tree_unflatten(list(map(Slot, range(spec.num_leaves))), spec)
    if len({leaf.number for _, leaf in leaves(template, "") if isinstance(leaf, Slot)}) < spec.num_leaves:
        kinds = sorted({type(leaf).__name__ for _, leaf in leaves(template, "")} - {"Slot", "NoneType"})
        raise UnsupportedError(
            f"the program's {subject} hold tensors inside {', '.join(kinds)}, and only tuples, lists, dicts "
            "and dataclasses can be opened"
        )
    return template


def _training_flags(root: GraphModule) -> Iterator[bool]:
    """Yield what each dropout and batch norm says of the mode."""
    for node in (
        x for module in root.modules() if isinstance(module, GraphModule) for x in module.graph.nodes
    ):
        if isinstance(node.target, torch._ops.OpOverload):
            given = dict(zip((x.name for x in node.target._schema.arguments), node.args)) | dict(node.kwargs)
            if "no_training" in str(node.target):
                yield False
            elif given.get("dropout_p"):
                yield True
            elif given.get("running_mean", True) is not None:  # Without statistics, a norm always trains.
                yield from (bool(given[name]) for name in ("train", "training") if name in given)


def _examples(examples: Any, program: Program) -> list[Any]:
    """Return the program's own examples, or else zeros of the sizes that it was traced with."""
    expected = program.assumptions.examples
    if examples is not None and len(given := pytree.tree_leaves(examples)) == len(expected):
        return [copied(x) if isinstance(x, torch.Tensor) else x for x in given]
    return [
        copied(torch.zeros(list(map(_hint, x.shape)), dtype=x.dtype))
        if isinstance(x, torch.Tensor)
        else _hint(x)
        for x in expected
    ]


def _hint(size: Any) -> Any:
    return size.node.hint if isinstance(size, torch.SymInt) else size


def _size_names(
    program: Program, signature: Signature, given: Sequence[dict[int, Any]]
) -> list[dict[int, str]]:
    """Name each size as it was declared, or else after its first place. Equal sizes share a name."""
    paths, dynamic = signature.paths(), [size for size in program.assumptions.dynamic if size[1] is not None]
    labels: dict[Any, str] = {}
    for number, axis, expression in dynamic:
        if isinstance(label := given[number].get(axis), str) and label.isidentifier():
            labels.setdefault(expression, label)
    names: list[dict[int, str]] = [{} for _ in paths]
    for number, axis, expression in dynamic:
        own = given[number].get(axis)
        place = "_".join([*re.findall(r"\w+", paths[number]), f"size{axis}"])
        names[number][axis] = (
            own if isinstance(own, str) and own.isidentifier() else labels.setdefault(expression, place)
        )
    return names
