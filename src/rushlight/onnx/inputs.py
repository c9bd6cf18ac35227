"""Matching what a caller passes with the inputs that a graph declares."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from rushlight.core import dtypes, sizes
from rushlight.core.dtypes import Array, DType
from rushlight.core.errors import ArgumentError, InputError, UnsupportedError
from rushlight.onnx.descriptions import Map, ValueDefinition

if TYPE_CHECKING:
    from rushlight.onnx.definitions import GraphDefinition

#: Is given each checked array or tensor, with its dtype, and returns what is to take its place.
Adopt = Callable[[Any, DType], Any]

# The kinds of NumPy array that Python's own values may form, to be read as each kind of dtype.
_CONVERTIBLE = {
    "bool": "b",
    "signed": "biu",
    "unsigned": "biu",
    "float": "biuf",
    "complex": "biufc",
    "string": "U",
}


def holds_only_text(array: Array) -> bool:
    return {str}.issuperset(map(type, array.ravel().tolist()))


def misfit(name: str, result: Any, memory: Any) -> ArgumentError:
    """Make the error for an output that the array or tensor bound to it cannot take."""

    def layout(value: Any) -> str:
        if not hasattr(value, "shape"):
            return "no tensor"
        return f"{value.dtype.name}{[sizes.hint_of(size) for size in value.shape]}"

    return ArgumentError(f'output "{name}" is {layout(result)}, but is bound to memory of {layout(memory)}')


class _TensorInput:
    """One declared tensor, with what is needed to check a value quickly."""

    __slots__ = ("dtype", "fixed_sizes", "name", "numpy_dtype", "shape")

    def __init__(self, declared: ValueDefinition) -> None:
        if declared.dtype is None:
            raise UnsupportedError(
                f'input "{declared.name}" has the type {declared.type}, which is not supported'
            )
        self.name = declared.name
        self.dtype: DType = declared.dtype
        self.numpy_dtype = declared.dtype.numpy
        self.shape = declared.shape
        self.fixed_sizes = [
            (axis, size) for axis, size in enumerate(self.shape or ()) if isinstance(size, int)
        ]

    def accept(self, value: Any, adopt: Adopt) -> Any:
        if type(value) is np.ndarray and value.dtype is self.numpy_dtype and self.dtype is not dtypes.string:
            data = value
        elif isinstance(getattr(value, "dtype", None), DType):  # A tensor, whose class is slow to import.
            if value.dtype is not self.dtype:
                raise self._error(f"must be {self.dtype.name}, got {value.dtype.name}")
            data = value._data
        else:
            value = data = self._as_array(value)
        if self.shape:  # As in ONNX Runtime, an input that is declared with no axes takes any shape.
            shape = data.shape
            if len(shape) != len(self.shape):
                raise self._misshapen(shape, f"its rank is {len(shape)}, not {len(self.shape)}")
            for axis, size in self.fixed_sizes:
                if shape[axis] != size:
                    raise self._misshapen(shape, f"axis {axis} is {sizes.hint_of(shape[axis])}, not {size}")
        return adopt(value, self.dtype)

    def _as_array(self, value: Any) -> Array:
        """An array must have the right dtype already. Lists and numbers have none, so they take it."""
        if isinstance(value, list | tuple) or type(value) in (bool, int, float, complex, str):
            return self._from_python(value)
        if not hasattr(value, "__array__"):
            raise self._error(f"must be a tensor, an array or a list, got {type(value).__name__}")
        array = np.asarray(value)
        is_text = self.dtype is dtypes.string and array.dtype.kind in "OUT"
        if array.dtype.name != self.dtype.name and not is_text:
            raise self._error(f"must be {self.dtype.name}, got {array.dtype.name}")
        array = array.astype(self.numpy_dtype, copy=False)
        if is_text and not holds_only_text(array):  # Such as pandas' NaN. ONNX Runtime prints them too.
            return np.array([*map(str, array.flat)], object).reshape(array.shape)
        return array

    def _from_python(self, value: Any) -> Array:
        try:
            found = np.asarray(value)
        except ValueError as error:
            raise self._error("must be rectangular, got lists of unequal lengths") from error
        if found.size and found.dtype.kind not in _CONVERTIBLE[self.dtype.kind]:
            raise self._error(f"must be {self.dtype.name}, got values of {found.dtype.name}")
        with np.errstate(over="ignore"):
            array = found.astype(self.numpy_dtype)
        if self.dtype.is_integer and (lost := array != found).any():
            raise self._error(f"must be {self.dtype.name}, which cannot hold {found[lost].flat[0]}")
        return array

    def _misshapen(self, shape: sizes.Shape, reason: str) -> InputError:
        expected = ", ".join("?" if size is None else str(size) for size in self.shape or ())
        given = ", ".join(str(sizes.hint_of(size)) for size in shape)
        return self._error(f"must have shape [{expected}], got [{given}]: {reason}")

    def _error(self, complaint: str) -> InputError:
        return InputError(f'input "{self.name}" {complaint}')


class _SequenceInput:
    def __init__(self, declared: ValueDefinition) -> None:
        self.name = declared.name
        # Files often declare the shape of one element for all of them.
        self._element = _input_for(replace(declared.parts[0], shape=None))

    def accept(self, value: Any, adopt: Adopt) -> list[Any]:
        if not isinstance(value, list | tuple):
            raise InputError(f'input "{self.name}" is a sequence: give a list, not {type(value).__name__}')
        return [self._element.accept(item, adopt) for item in value]


class _OptionalInput:
    def __init__(self, declared: ValueDefinition) -> None:
        self.name = declared.name
        self._element = _input_for(declared.parts[0])

    def accept(self, value: Any, adopt: Adopt) -> Any:
        return None if value is None else self._element.accept(value, adopt)


class _MapInput:
    def __init__(self, declared: ValueDefinition) -> None:
        self.name = declared.name
        self._parts = [_TensorInput(replace(part, shape=(None,))) for part in declared.parts]

    def accept(self, value: Any, adopt: Adopt) -> Map:
        if isinstance(value, Mapping):
            columns: Sequence[Any] = list(value), list(value.values())
        elif isinstance(value, Map):
            columns = value
        else:
            raise InputError(f'input "{self.name}" is a map: give a dict, not {type(value).__name__}')
        return Map(*(part.accept(column, adopt) for part, column in zip(self._parts, columns)))


def _input_for(declared: ValueDefinition) -> _TensorInput | _SequenceInput | _OptionalInput | _MapInput:
    match declared.kind:
        case "seq":
            return _SequenceInput(declared)
        case "optional":
            return _OptionalInput(declared)
        case "map":
            return _MapInput(declared)
    return _TensorInput(declared)


class Inputs:
    """The inputs of a graph. One that is also an initializer is optional, and is given only by name."""

    def __init__(self, required: Sequence[ValueDefinition], overridable: Sequence[ValueDefinition]) -> None:
        self.required, self.overridable = tuple(required), tuple(overridable)
        self._required = list(map(_input_for, self.required))
        self._optional = list(map(_input_for, self.overridable))

    @staticmethod
    def of(graph: GraphDefinition) -> Inputs:
        return Inputs(
            [value for value in graph.inputs if value.name not in graph.initializers],
            [value for value in graph.inputs if value.name in graph.initializers],
        )

    def size_names(self) -> dict[str, dict[int, str]]:
        """For each input, a name for each axis whose size may vary."""
        return {
            value.name: {
                axis: size or f"{value.name}[{axis}]"
                for axis, size in enumerate(value.shape or ())
                if not isinstance(size, int)
            }
            for value in self.required
        }

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any], adopt: Adopt) -> dict[str, Any]:
        """The arguments as checked values, by name, in the graph's order."""
        given = self._by_name(args, kwargs) if args else kwargs
        bound = {}
        for each in self._required:
            if each.name not in given:
                if not isinstance(each, _OptionalInput):
                    raise self._misnamed(given)
                given = {**given, each.name: None}
            bound[each.name] = each.accept(given[each.name], adopt)
        if len(given) > len(bound):
            for each in self._optional:
                if each.name in given:
                    bound[each.name] = each.accept(given[each.name], adopt)
            if len(given) > len(bound):
                raise self._misnamed(given)
        return bound

    def _by_name(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        if len(args) > len(self._required):
            raise InputError(f"got {len(args)} inputs by position, but {self._listing()}")
        given = {each.name: value for each, value in zip(self._required, args)}
        for name, value in kwargs.items():
            if name in given:
                raise InputError(f'input "{name}" is given twice, by position and by name')
            given[name] = value
        return given

    def require_names(self, given: Mapping[str, Any]) -> None:
        if any(each.name not in given for each in self._required if not isinstance(each, _OptionalInput)):
            raise self._misnamed(given)

    def _misnamed(self, given: Mapping[str, Any]) -> InputError:
        known = {each.name for each in (*self._required, *self._optional)}
        faults = [f'there is no input "{name}"' for name in given if name not in known]
        needed = (each.name for each in self._required if not isinstance(each, _OptionalInput))
        faults += [f'input "{name}" is missing' for name in needed if name not in given]
        return InputError(f"{', '.join(faults)}: {self._listing()}")

    def _listing(self) -> str:
        names = ", ".join(f'"{each.name}"' for each in self._required)
        return f"the model takes {names or 'none'}"

    def disagreements(self, bound: Mapping[str, Any]) -> list[str]:
        """Where inputs differ on a named dimension. Real models allow some of this, so it is not refused."""
        uses = defaultdict(list)
        for value in self.required:
            for axis, declared in enumerate(value.shape or ()):
                if isinstance(declared, str):
                    uses[declared].append((value.name, sizes.hint_of(bound[value.name].shape[axis])))
        return [
            f'the inputs disagree on dimension "{dimension}": '
            + ", ".join(f'"{name}" has {size}' for name, size in found)
            for dimension, found in uses.items()
            if len({size for _, size in found}) > 1
        ]
