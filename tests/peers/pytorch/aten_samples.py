"""PyTorch's own OpInfo samples, as calls of the table's operators, with the results that PyTorch gives.

A sample runs forward and backward under the back end's decompositions, and each operator of the table that
it reaches is one `Call`.
"""

import contextlib
import functools
import operator
import random
import warnings
from dataclasses import dataclass

import torch
from torch import fx
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.opinfo.core import SampleInput
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import rushlight as rl
from rushlight.pytorch import interpreter, registry
from rushlight.pytorch.tensors import from_torch_tensor, to_torch_tensor

aten = torch.ops.aten
DECOMPOSITIONS = registry.decompositions()

# Importing the samples forbids other tests to set PyTorch's flags.
vars(torch.backends.m)["__allow_nonbracketed_mutation_flag"] = True


def described(tensor):
    return f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"


def mapped(kind, function, values):
    return fx.node.map_aggregate(values, lambda x: function(x) if isinstance(x, kind) else x)


@dataclass(eq=False)
class Call:
    target: torch._ops.OpOverload
    args: tuple
    kwargs: dict
    expected: object
    source: str

    @property
    def tensors(self):
        found = []
        mapped(torch.Tensor, found.append, (self.args, self.kwargs))
        return found

    @property
    def form(self):
        """Return the dtypes and ranks of the tensors, and the types of the other arguments."""

        def kind(x):
            return (x.dtype, x.ndim, not x.numel()) if isinstance(x, torch.Tensor) else type(x)

        return repr(fx.node.map_aggregate((self.args, self.kwargs), kind))

    def __str__(self):
        return f"{self.target}{mapped(torch.Tensor, described, (*self.args, self.kwargs))} of {self.source}"

    def add_to(self, graph):
        """Add placeholders and this call to a graph, and return the nodes of the call and of its results."""

        def placeholder(tensor):
            with graph.inserting_before(next(x for x in graph.nodes if x.op != "placeholder")):
                node = graph.placeholder(f"input_{len(graph.nodes)}")
            node.meta["val"] = tensor
            return node

        node = graph.call_function(self.target)
        node.args, node.kwargs = mapped(torch.Tensor, placeholder, (self.args, self.kwargs))
        node.meta["val"] = self.expected
        if not isinstance(self.expected, tuple | list):
            return node, [node]
        return node, [graph.call_function(operator.getitem, (node, n)) for n in range(len(self.expected))]

    @functools.cached_property
    def node(self):
        """Return the call's node in a graph of its own."""
        graph = fx.Graph()
        node, results = self.add_to(graph)
        graph.output(results)
        return node


def snapshot(tensor):
    """Copy a tensor with its strides and the memory around it, since the sample may write to it later."""
    if tensor.layout is not torch.strided or tensor.is_conj() or tensor.is_neg() or tensor._is_zerotensor():
        return tensor.detach()
    with torch.inference_mode(False):
        storage = tensor.untyped_storage().clone()
        return torch.empty(0, dtype=tensor.dtype).set_(
            storage, tensor.storage_offset(), tensor.shape, tensor.stride()
        )


@functools.cache
def functional_form(target):
    """Return the overload that AOTAutograd puts in the place of one that writes, or else the same."""
    if target is aten.lift_fresh.default:
        return aten.lift_fresh_copy.default
    name, overload = target.overloadpacket.__name__, target._overloadname
    if target._schema.is_mutable and overload != "out":
        types = [str(x.type) for x in target._schema.arguments]
        for packet in (getattr(aten, name.rstrip("_") + suffix, None) for suffix in ("_functional", "")):
            for other in packet.op_overloads() if packet else ():
                if not other._schema.is_mutable and [str(x.type) for x in other._schema.arguments] == types:
                    return other
    return target


_is_composite = functools.cache(torch._ops.OpOverload._can_decompose)
_views_seen = set()


def _is_repeated(target, args):
    """Return whether this view was recorded before. Most calls are views, which read no values."""
    if args[0].layout is not torch.strided:
        return False
    count = len(_views_seen)
    _views_seen.add((target, args[0].dtype, args[0].shape, args[0].stride(), repr(args[1:])))
    return len(_views_seen) == count


class Recorder(TorchDispatchMode):
    def __init__(self, source):
        super().__init__()
        self.source, self.calls, self.unreached = source, [], set()

    def __torch_dispatch__(self, target, types, args=(), kwargs=None):
        kwargs, functional = kwargs or {}, functional_form(target)
        is_listed = str(functional) in registry.OPERATORS
        if is_listed and not (target.is_view and _is_repeated(target, args)):
            given = mapped(torch.Tensor, snapshot, (args, kwargs))
            self.calls.append(Call(functional, *given, functional(*given[0], **given[1]), self.source))
        # The back end sees only the parts of a composite operator, though the table may have it whole.
        if (target in DECOMPOSITIONS and not is_listed) or _is_composite(target):
            with self, contextlib.suppress(Exception):  # Many of them take only some arguments.
                result = DECOMPOSITIONS.get(target, target.decompose)(*args, **kwargs)
                if result is not NotImplemented:
                    return result
        elif not is_listed:
            self.unreached.add(str(functional))
        return target(*args, **kwargs)


def forward_calls(info, sample, recorder):
    with (
        torch.inference_mode(),
        recorder,
    ):  # Here composite operators arrive whole, as in an exported program.
        info(sample.input, *sample.args, **sample.kwargs)


def backward_calls(info, sample, recorder):
    inputs = [
        x for x in tree_leaves((sample.input, sample.args, sample.kwargs)) if getattr(x, "requires_grad", 0)
    ]
    with torch._dispatch.python.enable_python_dispatcher():
        results = tree_leaves(info(sample.input, *sample.args, **sample.kwargs))
    results = [x for x in results if getattr(x, "requires_grad", False)]
    if inputs and results:
        grads = [torch.randn(x.shape).to(x.dtype) for x in results]
        with recorder:
            torch.autograd.grad(results, inputs, grads, allow_unused=True)


def recorded_function(function, *inputs):
    """Return the `Recorder` of a function that is not among PyTorch's samples."""
    recorder, sample = (
        Recorder(f"the function at line {function.__code__.co_firstlineno}"),
        SampleInput(*inputs),
    )
    for run in (backward_calls, forward_calls):
        run(function, sample, recorder)
    return recorder


def _form(sample):
    """Return what decides a sample's overload: the types of its arguments, and its keywords."""
    return tuple(map(type, (sample.input, *sample.args))), frozenset(sample.kwargs)


def recorded_samples(info, dtype, all_samples=True):
    """Yield a `Recorder` for each of an OpInfo's samples, or for one in each form."""
    if not info.supports_dtype(dtype, "cpu"):
        return
    has_backward = info.supports_autograd and dtype in info.supported_backward_dtypes("cpu")
    has_backward = has_backward and dtype.is_floating_point
    torch.manual_seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        samples = list(
            enumerate(info.sample_inputs("cpu", dtype, requires_grad=has_backward, set_seed=False))
        )
        if not all_samples:
            random.Random(f"{info.full_name} {dtype}").shuffle(samples)
            samples = {_form(sample): (place, sample) for place, sample in samples}.values()
        for place, sample in samples:
            recorder = Recorder(f"{info.full_name}, sample {place}")
            for run in (backward_calls, forward_calls)[not has_backward :]:
                with contextlib.suppress(RuntimeError):  # PyTorch itself cannot run a few.
                    run(info, sample, recorder)
            yield recorder


@dataclass
class Module:
    """What the interpreter needs of a `GraphModule`, which takes long to make."""

    graph: fx.Graph


def graph_of(calls):
    graph = fx.Graph()
    graph.output(tuple(call.add_to(graph)[1] for call in calls))
    return graph


def interpreted(call):
    tensors = map(from_torch_tensor, call.tensors)
    return mapped(rl.Tensor, to_torch_tensor, interpreter.run(Module(call.node.graph), list(tensors)))


def compiled(calls, dynamic):
    """Return the results of all the calls, from one graph."""
    torch._dynamo.reset()
    with torch._dynamo.config.patch(capture_scalar_outputs=True, capture_dynamic_output_shape_ops=True):
        module = fx.GraphModule({}, graph_of(calls))
        function = torch.compile(module.forward, backend="rushlight", fullgraph=True, dynamic=dynamic)
        return function(*(snapshot(x) for call in calls for x in call.tensors))


def is_traceable(call):
    """Return whether PyTorch's own shape rule takes the call, and gives what its kernel does."""
    if call.target.name().startswith("aten::sym_"):  # Dynamo works sizes out by itself.
        return False
    if call.target is aten.masked_select.default and call.expected.numel() > call.args[0].numel():
        return False  # The rule bounds the result by the input's size, before broadcasting.
    with FakeTensorMode(shape_env=ShapeEnv(), static_shapes=True) as mode:
        args, kwargs = mapped(torch.Tensor, mode.from_tensor, (call.args, call.kwargs))
        try:
            fakes = _listed(call.target(*args, **kwargs))
        except RuntimeError:
            return False
    return all(
        fake.dtype == real.dtype
        and fake.ndim == real.ndim
        and all(not isinstance(size, int) or size == other for size, other in zip(fake.shape, real.shape))
        for fake, real in zip(fakes, _listed(call.expected))
        if torch.is_tensor(fake) and torch.is_tensor(real)
    )


def compiled_faults(calls, dynamic):
    """Return the disagreements. If the graph fails as a whole, halve it to name the call."""
    try:
        results = compiled(calls, dynamic)
    except Exception as error:
        if len(calls) == 1:
            return [f"{calls[0]}: {error!r}"]
        halves = calls[: len(calls) // 2], calls[len(calls) // 2 :]
        faults = [fault for half in halves for fault in compiled_faults(half, dynamic)]
        return faults or [f"{len(calls)} calls together: {error!r}"]
    faults = (disagreement(*pair) for pair in zip(calls, results, strict=True))
    return [f"{call}: {fault}" for call, fault in zip(calls, faults) if fault]


# Comparing

# Among equal elements, PyTorch does not say which index these give.
_CHOOSERS = {aten.kthvalue, aten.median, aten.nanmedian, aten.sort, aten.topk}
_UNITS = {torch.float16: 2**-10, torch.bfloat16: 2**-7, torch.float32: 2**-19, torch.float64: 2**-44}


def _is_close(call, actual, expected):
    if (is_equal := torch.equal(actual, expected)) or not actual.is_floating_point():
        return is_equal
    unit, actual, expected = _UNITS[actual.dtype], actual.double(), expected.double()
    # The terms of a sum cancel, so its error is weighed against the largest result as well as its own.
    magnitudes = expected[expected.isfinite()].abs()
    has_sums = magnitudes.numel() and torch.Tag.pointwise not in call.target.tags
    floor = max(magnitudes.max().item() if has_sums else 0, 1)
    return bool(torch.isclose(actual, expected, 2 * unit, 2 * unit * floor, equal_nan=True).all())


def _in_float64(call):
    def widened(x):
        return x.double() if x.is_floating_point() else x

    args, kwargs = mapped(torch.Tensor, widened, (call.args, call.kwargs))
    args, kwargs = mapped(torch.dtype, lambda x: torch.float64 if x in _UNITS else x, (args, kwargs))
    return _listed(call.target(*args, **kwargs))


def _listed(results):
    return list(results) if isinstance(results, tuple | list) else [results]


def disagreement(call, results):
    """Return how the results differ from PyTorch's, or None. Where PyTorch rounds more, float64 decides."""
    name, expected = call.target.overloadpacket.__name__, _listed(call.expected)
    has_values = "empty" not in name and not interpreter.is_random(call.node)
    if call.target.overloadpacket in _CHOOSERS and len(results) == 2 and call.args[0].ndim:
        results, expected = (_chosen(call, *pair) for pair in (results, expected))
    for place, (actual, wanted) in enumerate(zip(results, expected, strict=True)):
        if not isinstance(wanted, torch.Tensor):
            if wanted is not None and actual != wanted and wanted == wanted:
                return f"result {place} is {actual}, not {wanted}"
        elif actual is None and name.endswith("backward") and not call.args[-1][place]:
            continue
        elif (actual.dtype, actual.shape) != (wanted.dtype, wanted.shape):
            return f"result {place} is {described(actual)}, not {described(wanted)}"
        elif (
            has_values
            and not _is_close(call, actual, wanted)
            and not _is_close(call, actual, _in_float64(call)[place])
        ):
            error = (actual.double() - wanted.double()).abs().nan_to_num(0, torch.inf).max().item()
            return f"result {place} is off by {error or 'a NaN'}"
    return None


def _chosen(call, values, indices):
    """Return the values, and the elements that the indices name."""
    defaults = {x.name: x.default_value for x in call.target._schema.arguments}
    named = defaults | dict(zip(defaults, call.args)) | call.kwargs
    x, dim = named["self"], named["dim"]
    if named.get("stable"):
        return [values, indices]
    pair = values, x.gather(dim, indices if indices.ndim == x.ndim else indices.unsqueeze(dim))
    return list(pair) if named.get("sorted", True) else [each.sort(dim).values for each in pair]


INFOS = [info for info in op_db if not info.name.startswith("jiterator")]  # Those need a GPU.
