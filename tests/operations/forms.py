"""The other names of an operation: its methods, in-place forms, aliases and operators."""

import inspect
from dataclasses import dataclass
from typing import Any

import rushlight as rl
from tests.operations import records
from tests.operations.samples import Sample, is_in_place, resolve

TABLE = records.collect()
_RECORDED = {record.name for record in TABLE}

#: The in-place forms that change a tensor's shape, not its values.
_RESHAPING = {"squeeze_", "unsqueeze_", "t_", "transpose_", "swapaxes_", "swapdims_", "as_strided_"}


@dataclass(frozen=True)
class Form:
    name: str
    in_place: bool = False
    #: Whether `self` is the second argument, as in `__radd__`.
    reflected: bool = False

    def takes(self, sample, result):
        """Whether the sample's call, which gave `result`, can be made in this form."""
        args, kwargs = sample.arguments(sample.tensors(), lambda name: getattr(rl, name))
        args = args[::-1] if self.reflected else args
        if (self.in_place or self.name.startswith("Tensor.")) and not (
            args and isinstance(args[0], rl.Tensor)
        ):
            return False
        function = resolve(rl, self.name)
        try:
            if callable(function):
                inspect.signature(function).bind(*args, **kwargs)
        except TypeError:
            return False
        if self.name.endswith("__") and (kwargs or len(args) > 2):
            return False
        return not self.in_place or (
            isinstance(result, rl.Tensor)
            and (result.shape == args[0].shape or self.name.rpartition(".")[2] in _RESHAPING)
            and result.dtype in (args[0].dtype, rl.bool)
        )

    def run(self, sample, tensors):
        if not self.reflected:
            return sample.run(tensors, name=self.name)
        (left, right), _ = sample.arguments(tensors, lambda name: getattr(rl, name))
        return resolve(rl, self.name)(right, left)


@dataclass(frozen=True)
class FormSample:
    form: Form
    sample: Sample
    result: Any

    def __str__(self):
        return f"{self.sample} as {self.form.name}"


def _candidates(name):
    owner, _, leaf = name.rpartition(".")
    yield Form(name, is_in_place(name))
    if leaf.startswith("__"):
        yield Form(f"Tensor.__r{leaf[2:]}", reflected=True)
        yield Form(f"Tensor.__i{leaf[2:]}", in_place=True)
    elif owner in ("", "nn.functional", "Tensor"):
        for prefix in ("Tensor.",) if owner == "Tensor" else ("", "nn.functional.", "Tensor."):
            yield Form(prefix + leaf, is_in_place(leaf))
            yield Form(f"{prefix}{leaf}_", in_place=True)


def forms(record):
    """The forms that exist, and have no record of their own."""
    if record.through:
        return []
    found = {form.name: form for name in (record.name, *record.aliases) for form in _candidates(name)}
    return [form for name, form in found.items() if name not in _RECORDED and resolve(rl, name) is not None]


def names(record):
    """Every public name that the record checks."""
    return [record.name, *record.aliases, *(form.name for form in forms(record))]
