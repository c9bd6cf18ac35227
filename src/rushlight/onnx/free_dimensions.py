"""Fixing the sizes that a model leaves open, by their names or by their denotations."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from rushlight.core.errors import InputError
from rushlight.onnx.descriptions import Interface, ValueDefinition
from rushlight.onnx.model_files import SERIALISED, ModelFiles


class Overrides(NamedTuple):
    by_name: Mapping[str, int]
    #: In lower case, since ONNX Runtime ignores the case.
    by_denotation: Mapping[str, int]


def overridden(interface: Interface, source: object, overrides: Overrides) -> Interface:
    denoted = _denoted_sizes(source, overrides)
    return interface._replace(
        required=_with_sizes(interface.required, overrides.by_name, denoted),
        outputs=_with_sizes(interface.outputs, overrides.by_name, denoted),
    )


def _denoted_sizes(source: object, overrides: Overrides) -> dict[tuple[str, int], int]:
    """Return the size of each axis that an override denotes, by its value's name and its number."""
    if not overrides.by_denotation:
        return {}
    from rushlight.onnx.messages import messages

    model = source
    if isinstance(source, SERIALISED):
        with ModelFiles(source).open() as file:
            model = messages.ModelProto.FromString(file.read())
    assert isinstance(model, messages.ModelProto)
    return {
        (value.name, axis): size
        for value in (*model.graph.input, *model.graph.output)
        for axis, dimension in enumerate(value.type.tensor_type.shape.dim)
        if (size := overrides.by_denotation.get(dimension.denotation.lower())) is not None
    }


def _with_sizes(
    values: Sequence[ValueDefinition], named: Mapping[str, int], denoted: Mapping[tuple[str, int], int]
) -> tuple[ValueDefinition, ...]:
    def size_of(value: ValueDefinition, axis: int, declared: int | str | None) -> int | str | None:
        size = named.get(declared, declared) if isinstance(declared, str) else declared
        wanted = denoted.get((value.name, axis), size)
        if isinstance(size, int) and wanted != size:
            raise InputError(f'axis {axis} of "{value.name}" is {size}, so no override can make it {wanted}')
        return wanted

    return tuple(
        replace(value, shape=value.shape and tuple(size_of(value, *axis) for axis in enumerate(value.shape)))
        for value in values
    )
