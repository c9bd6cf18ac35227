"""Each operator's gradient against central differences, on one of ONNX's own cases widened to float64."""

import copy
import functools

import numpy as np
import onnx
import pytest
from onnx_models import parse

import rushlight as rl
from rushlight.testing.calling import outputs_of
from tools.node_suite import Case, build_cases

FLOAT, DOUBLE = onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE
COMPILED = {"If", "Loop", "Scan", "SequenceMap", "Det", "sequences"}
#: By operator, the inputs that configure it or weigh its classes, and so have no gradient.
FIXED_INPUTS = {
    "Resize": (1, 2),
    "Upsample": (1,),
    "Dropout": (1,),
    "NegativeLogLikelihoodLoss": (2,),
    "SoftmaxCrossEntropyLoss": (2,),
}
#: Steps, draws and an optimiser's update.
NOT_DIFFERENTIABLE = {"Adam", "Bernoulli", "Binarizer", "Hardmax", "TreeEnsemble"}
#: These work in float32 whatever they are given, so their differences need a long step.
IN_FLOAT32 = {"DequantizeLinear", "LayerNormalization", "LinearAttention"}
#: For the operators that have no suitable case in the suite: the nodes from `x` to `y`.
OWN_CASES = {
    "Cast": "wide = Cast <to = 11> (x) y = CastLike(wide, x)",
    "Trilu": "y = Trilu(x)",
    "If": """flag = Constant <value = bool {1}> ()
        y = If(flag) <then_branch = yes () => (a) { a = Sin(x) },
            else_branch = no () => (b) { b = Neg(x) }>""",
    "MaxRoiPool": """regions = Constant <value = float[1, 5] {0, 0, 0, 2, 2}> ()
        y = MaxRoiPool <pooled_shape = [2, 2]> (x, regions)""",
    "sequences": """sine = Sin(x) pair = SequenceConstruct(x, sine) last = Constant <value = int64 {-1}> ()
        held = Optional(pair) again = OptionalGetElement(held) item = SequenceAt(again, last)
        shorter = SequenceErase(pair) longer = SequenceInsert(shorter, item)
        y = ConcatFromSequence <axis = 0> (longer)""",
    "DFT of a long signal": """length = Constant <value = int64 {1025}> ()
        flat = Constant <value = int64[3] {1, 9, 1}> ()
        signal = Reshape(x, flat) y = DFT(signal, length)""",
}


def widen(graph):
    def widened(tensor):
        if tensor.data_type == FLOAT:
            array = onnx.numpy_helper.to_array(tensor).astype(np.float64)
            tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))

    for value in (*graph.input, *graph.output):
        kind = value.type
        while (field := kind.WhichOneof("value")) in ("sequence_type", "optional_type"):
            kind = getattr(kind, field).elem_type
        if field == "tensor_type" and kind.tensor_type.elem_type == FLOAT:
            kind.tensor_type.elem_type = DOUBLE
    for tensor in graph.initializer:
        widened(tensor)
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        widened(attribute.t)
        widen(attribute.g)


def is_floating(value):
    return getattr(value, "dtype", None) in (np.float32, np.float64) and value.size > 0


@functools.cache
def cases_by_operator():
    """Of the cases with one node and floats both in and out, the first that has the most inputs."""
    found = {}
    for case in (case for name, case in build_cases().items() if "expanded" not in name):
        (inputs, outputs), nodes = case.data_sets[0], case.model.graph.node
        arrays = outputs_of(inputs)
        is_floating_through = any(map(is_floating, arrays)) and any(map(is_floating, outputs_of(outputs)))
        is_tame = all(x.size < 20_000 and np.isfinite(x).all() for x in arrays if is_floating(x))
        is_narrow = any(getattr(x, "dtype", None) == np.float16 for x in arrays)
        if len(nodes) == 1 and is_floating_through and is_tame and not is_narrow:
            found.setdefault(nodes[0].op_type, []).append(case)
    chosen = {name: max(cases, key=lambda case: len(case.data_sets[0][0])) for name, cases in found.items()}
    x = np.random.default_rng(0).standard_normal((1, 1, 3, 3))
    for name, nodes in OWN_CASES.items():
        model = parse(f"(float[1, 1, 3, 3] x) => (float[] y) {{ {nodes} }}", 18)
        chosen[name] = Case(model, [([x], [])], 0, 0)
    return chosen


def check(case, prepare):
    """Along one random direction for each input, which any wrong entry of the gradient would show in."""
    case = copy.deepcopy(case)
    widen(case.model.graph)
    node, generator = case.model.graph.node[0], np.random.default_rng(0)
    step, tolerance = (1e-2, 5e-3) if node.op_type in IN_FLOAT32 else (1e-6, 1e-5)
    fixed = [name for place, name in enumerate(node.input) if place in FIXED_INPUTS.get(node.op_type, ())]
    varied = []

    def as_tensors(value, name):
        if isinstance(value, list):
            return [as_tensors(item, name) for item in value]
        if not hasattr(value, "dtype"):
            return value
        array = np.array(value, np.float64 if value.dtype == np.float32 else value.dtype)
        if name in fixed or not is_floating(array):
            return rl.from_numpy(array)
        # The cases are full of ties and whole numbers, where many operators have a kink.
        moved = array * generator.uniform(0.98, 0.99, array.shape) + generator.uniform(
            1e-3, 5e-3, array.shape
        )
        varied.append((name, rl.tensor(np.asarray(moved), requires_grad=True)))
        return varied[-1][1]

    inputs = [
        as_tensors(value, each.name) for value, each in zip(case.data_sets[0][0], case.model.graph.input)
    ]

    def total(model):
        weights = np.random.default_rng(1)
        results = [y for y in outputs_of(model(*inputs)) if y.dtype.is_floating_point]
        return sum((y * rl.tensor(weights.uniform(0.5, 1.5, tuple(y.shape)))).sum() for y in results)

    def total_at(x, values):
        x.data = rl.from_numpy(np.asarray(values))
        return total(rl.onnx.load(case.model)).item()  # A new module draws the same random numbers.

    gradients = rl.autograd.grad(
        total(prepare(rl.onnx.load(case.model))), [x for _, x in varied], allow_unused=True
    )
    for (name, x), gradient in zip(varied, gradients):
        centre, direction = x.detach().numpy(), generator.standard_normal(tuple(x.shape))
        expected = (total_at(x, centre + step * direction) - total_at(x, centre - step * direction)) / (
            2 * step
        )
        x.data = rl.from_numpy(centre)
        actual = 0 if gradient is None else (gradient.numpy() * direction).sum()
        assert actual == pytest.approx(expected, rel=tolerance, abs=tolerance), (
            f"{name} of {case.model.graph.name}"
        )


@pytest.mark.parametrize("name", sorted(cases_by_operator().keys() - NOT_DIFFERENTIABLE))
def test_eager(name):
    check(cases_by_operator()[name], lambda model: model)


@pytest.mark.parametrize("name", sorted(cases_by_operator().keys() & COMPILED))
def test_compiled(name):
    check(cases_by_operator()[name], rl.compile)


def test_a_singular_matrix_has_the_gradient_of_its_determinant():
    x = rl.tensor([[1.0, 2.0], [2.0, 4.0]], requires_grad=True)
    rl.onnx.load(parse("(float[2, 2] x) => (float y) { y = Det(x) }"))(x).backward()
    rl.testing.assert_close(x.grad, rl.tensor([[4.0, -2.0], [-2.0, 1.0]]))
