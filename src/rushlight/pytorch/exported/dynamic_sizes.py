"""Reading `dynamic_shapes`, in PyTorch's forms and in ours, as the axes of each example that vary."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from rushlight.core.errors import InputError
from rushlight.core.sizes import normalise_axis
from rushlight.pytorch.exported.slots import Slot
from rushlight.tensors import structures

#: By axis: a name, or what `torch.export` takes for one size.
Axes = dict[int, Any]


def dynamic_axes(arguments: Mapping[str, Any], declared: Any, ranks: list[int]) -> list[Axes]:
    """Return the axes for each slot in the arguments. Those that are not mentioned are fixed."""
    axes: list[Axes] = [{} for _ in ranks]
    for slot, given in _by_slot(dict(arguments), declared, "the arguments", is_root=True):
        if not isinstance(given, Mapping | tuple | list):
            raise InputError(
                f'dynamic_shapes needs axes for each tensor, such as {{0: "batch"}}, got {given!r}'
            )
        pairs = given.items() if isinstance(given, Mapping) else enumerate(given)
        axes[slot.number] = {
            normalise_axis(axis, ranks[slot.number]): size for axis, size in pairs if _varies(size)
        }
    return axes


def _varies(size: Any) -> bool:
    return not (
        size is None or isinstance(size, int) or getattr(getattr(size, "type", None), "name", "") == "STATIC"
    )


def _by_slot(value: Any, declared: Any, path: str, *, is_root: bool = False) -> Iterator[tuple[Slot, Any]]:
    if declared is None:
        return
    if isinstance(value, Slot):
        yield value, declared
        return
    parts = dict(structures.parts_of(value))
    if not structures.is_container(value) or not isinstance(declared, Mapping | tuple | list):
        raise InputError(
            f"dynamic_shapes has {declared!r} for {path}, which is not a tensor. For an integer that varies, "
            "give from_torch the result of torch.export.export"
        )
    entries = list(declared.values() if isinstance(declared, Mapping) else declared)
    if not is_root and not any(isinstance(x, Mapping | tuple | list) for x in entries) and any(entries):
        # These are axes, which hold for every tensor inside.
        declared = {
            key: declared for key, x in parts.items() if isinstance(x, Slot) or structures.is_container(x)
        }
    elif not isinstance(declared, Mapping):
        if len(entries) > len(parts):
            raise InputError(
                f"dynamic_shapes has {len(entries)} entries for {path}, and there are {len(parts)}"
            )
        declared = dict(zip(parts, entries))
    if unknown := [key for key in declared if key not in parts]:
        raise InputError(f"dynamic_shapes names {unknown}, but {path} are {list(parts)}")
    for key, inner in declared.items():
        yield from _by_slot(parts[key], inner, str(key) if is_root else f"{path}[{key!r}]")
