"""Random valid ONNX graphs over the sizes `m` and `n`, in mixed dtypes.

A step proposes a node, and ONNX's own inference accepts or rejects it. Inputs are small multiples of a
quarter, so sums and products are exact. A value that may have been rounded carries a tolerance, and is kept
from operators with jumps (comparisons, Floor, casts to integers), where the last bit would pick the answer.
"""

import random
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET = 23
FLOATS = ["float32"] * 5 + ["float64", "float16"]
DTYPES = [*FLOATS, "int64", "int32", "int32", "int16", "int8", "uint8", "uint32", "bool"]
TOLERANCES = {"float16": 2e-2, "float32": 2e-4, "float64": 1e-9}
EXTENTS = ["m", "m", "n", "n", 1, 2, 3, 5, 16, 17]
BOUNDS = [-(2**63), -7, -2, -1, 0, 0, 1, 2, 9, 2**63 - 1]


class RejectedError(Exception):
    """The proposed node is not valid for these operands."""


@dataclass(frozen=True)
class Value:
    name: str
    dtype: str
    #: A size that inference cannot work out has a name of its own.
    shape: tuple
    tolerance: float = 0.0

    @property
    def rank(self):
        return len(self.shape)

    @property
    def declaration(self):
        return helper.make_tensor_value_info(self.name, code_of(self.dtype), self.shape)


def code_of(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def need(condition):
    if not condition:
        raise RejectedError


def random_array(generator, shape, dtype):
    whole = generator.integers(0 if dtype.startswith("u") else -8, 9, shape)
    return np.asarray(whole > 0 if dtype == "bool" else whole / 4 if dtype in FLOATS else whole).astype(dtype)


class GraphBuilder:
    def __init__(self, seed):
        self.random, self.generator = random.Random(seed), np.random.default_rng(seed)
        self.choice = self.random.choice
        self.inputs, self.nodes, self.stored = [], [], {}
        self.names_in_subgraphs = 0

    def next_name(self):
        return f"v{len(self.nodes) + self.names_in_subgraphs}"

    def input(self, shape, dtype):
        self.inputs.append(Value(f"x{len(self.inputs)}", dtype, tuple(shape)))
        return self.inputs[-1]

    def constant(self, data, dtype="int64"):
        array, name = np.asarray(data, dtype), f"c{len(self.stored)}"
        self.stored[name] = numpy_helper.from_array(array, name)
        return Value(name, dtype, array.shape)

    def weight(self, shape, dtype):
        """A new operand: stored if its sizes are fixed, else an input."""
        if all(isinstance(size, int) for size in shape) and self.random.random() < 0.7:
            return self.constant(random_array(self.generator, shape, dtype), dtype)
        need(all(isinstance(size, int) or size in "mn" for size in shape))
        return self.input(shape, dtype)

    def node(self, operator, *operands, count=1, rounds=False, jumps=False, shape=None, **attributes):
        """Add a node. `shape` is that of its result, where inference cannot tell."""
        given = [each for each in operands if each]
        tolerance = max(each.tolerance for each in given)
        need(not (jumps and tolerance))
        names = [f"{self.next_name()}_{place}" for place in range(count)]
        node = helper.make_node(
            operator, [each.name if each else "" for each in operands], names, **attributes
        )
        try:
            types = onnx.shape_inference.infer_node_outputs(
                onnx.defs.get_schema(operator, OPSET),
                node,
                {each.name: each.declaration.type for each in given},
                self.stored,
                [helper.make_opsetid("", OPSET)],
            )
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            raise RejectedError from None
        results = []
        for name in names:
            inferred = types[name].tensor_type
            need(shape is not None or inferred.HasField("shape"))
            dtype = helper.tensor_dtype_to_np_dtype(inferred.elem_type).name
            sizes = [
                size.dim_value if size.HasField("dim_value") else size.dim_param or f"{name}_{axis}"
                for axis, size in enumerate(inferred.shape.dim)
            ]
            own = TOLERANCES.get(dtype, 0) if rounds or tolerance else 0
            results.append(Value(name, dtype, tuple(sizes if shape is None else shape), max(tolerance, own)))
        self.nodes.append(node)
        return results[0] if count == 1 else results

    def model(self):
        inputs, outputs = ([each.declaration for each in values] for values in (self.inputs, self.outputs))
        graph = helper.make_graph(self.nodes, "random", inputs, outputs, self.stored.values())
        opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=11)

    def arrays(self, sizes, generator):
        return {
            each.name: random_array(generator, [sizes.get(size, size) for size in each.shape], each.dtype)
            for each in self.inputs
        }


class RandomGraph(GraphBuilder):
    #: What `m` and `n` are tried at.
    SIZES = (0, 1, 1, 2, 3, 4, 7, 8, 9, 17)

    def __init__(self, seed, most_values=16):
        super().__init__(seed)
        self.values = [
            self.input(
                self.random.choices(EXTENTS, k=self.choice([0, 1, 2, 2, 3, 3, 4])), self.choice(dtypes)
            )
            for dtypes in (FLOATS, DTYPES)
        ]
        self.grow(self.random.randint(5, most_values))
        read = {name for node in self.nodes for name in node.input}
        self.outputs = [each for each in self.values if each.name not in read or self.random.random() < 0.15]

    def grow(self, wanted):
        """Take steps until there are this many values."""
        while len(self.values) < wanted:
            count = len(self.nodes)
            try:
                made = self.choose_step()(self.choice(self.values[-3:] * 2 + self.values))
            except RejectedError:
                del self.nodes[count:]
            else:
                self.values += made if isinstance(made, list) else [made]

    def choose_step(self):
        return getattr(self, self.choice([name for name in dir(self) if name.startswith("step_")]))

    def axis(self, x):
        need(x.rank)
        return self.random.randrange(-x.rank, x.rank)

    def axes(self, x):
        need(x.rank)
        return self.random.sample(range(x.rank), self.random.randint(1, x.rank))

    def partner(self, x, dtype=None):
        """A value that broadcasts to the shape of `x`."""
        dtype = dtype or x.dtype
        fitting = [
            each
            for each in self.values
            if each.rank <= x.rank and all(a in (1, b) for a, b in zip(each.shape[::-1], x.shape[::-1]))
        ]
        if self.random.random() < 0.5:
            return self.cast(self.choice(fitting), dtype)
        return self.weight(
            [self.choice([size, size, 1]) for size in x.shape[self.choice([0, 0, 1]) :]], dtype
        )

    def cast(self, x, dtype):
        return x if x.dtype == dtype else self.node("Cast", x, to=code_of(dtype), jumps=dtype not in FLOATS)

    def positive(self, x):
        return self.node("Max", self.node("Abs", x), self.constant(1, x.dtype))

    def step_cast(self, x):
        dtype = self.choice(DTYPES)
        return self.node("Cast", x, to=code_of(dtype), jumps=dtype not in FLOATS)

    def step_exact_function(self, x):
        return self.node(self.choice(["Abs", "Neg", "Relu", "Identity", "Not", "BitwiseNot"]), x)

    def step_jump(self, x):
        return self.node(self.choice(["Floor", "Ceil", "Round", "Sign", "ThresholdedRelu"]), x, jumps=True)

    def step_smooth_function(self, x):
        need(x.dtype in FLOATS)
        names = (
            "Tanh Sigmoid Erf Softplus Softsign Elu Selu LeakyRelu HardSwish HardSigmoid Gelu Mish Atan Sin"
        )
        return self.node(self.choice(names.split()), x, rounds=True)

    def step_function_of_positives(self, x):
        return self.node(self.choice(["Log", "Sqrt", "Reciprocal"]), self.positive(x), rounds=True)

    def step_arithmetic(self, x):
        operands = self.random.sample([x, self.partner(x)], 2)
        return self.node(self.choice(["Add", "Add", "Sub", "Mul", "Mul", "Max", "Min"]), *operands)

    step_more_arithmetic = step_arithmetic

    def step_divide(self, x):
        divisor = self.positive(self.partner(x))
        if self.choice([True, False]):
            return self.node("Div", x, divisor, rounds=True)
        return self.node("Mod", x, divisor, fmod=int(x.dtype in FLOATS or self.choice([0, 1])), jumps=True)

    def step_logic(self, x):
        names = "Less LessOrEqual Greater Equal And Or Xor BitwiseAnd BitwiseOr BitwiseXor"
        return self.node(self.choice(names.split()), x, self.partner(x), jumps=True)

    def step_where(self, x):
        return self.node("Where", self.partner(x, "bool"), x, self.partner(x))

    def step_clip(self, x):
        return self.node("Clip", x, self.choice([None, self.constant(1, x.dtype)]), self.constant(2, x.dtype))

    def step_reduce(self, x):
        name = self.choice(["Sum", "Sum", "Max", "Min", "L1", "SumSquare", "Mean", "L2", "LogSumExp"])
        rounds = name in ("Mean", "L2", "LogSumExp")
        need(x.dtype in FLOATS or not rounds)
        axes, keepdims = self.constant(self.axes(x)), self.choice([0, 1])
        return self.node(f"Reduce{name}", x, axes, keepdims=keepdims, rounds=rounds)

    def step_place_of_extreme(self, x):
        flags = {name: self.choice([0, 1]) for name in ("keepdims", "select_last_index")}
        return self.node(self.choice(["ArgMax", "ArgMin"]), x, axis=self.axis(x), jumps=True, **flags)

    def step_running_sum(self, x):
        flags = {name: self.choice([0, 1]) for name in ("exclusive", "reverse")}
        return self.node("CumSum", x, self.constant(self.axis(x)), rounds=x.dtype == "float16", **flags)

    def step_softmax(self, x):
        return self.node(self.choice(["Softmax", "LogSoftmax"]), x, axis=self.axis(x), rounds=True)

    def step_layer_norm(self, x):
        axis = self.axis(x)
        scale, bias = (self.weight(x.shape[axis:], x.dtype) for _ in range(2))
        return self.node("LayerNormalization", x, scale, bias, axis=axis, epsilon=0.5, rounds=True)

    def step_matmul(self, x):
        need(x.rank)
        columns = self.choice([(), (self.choice(EXTENTS),), (self.choice(EXTENTS),)])
        return self.node("MatMul", x, self.weight((x.shape[-1], *columns), x.dtype))

    def step_attention(self, x):
        need(x.rank > 1)
        keys = self.node("Transpose", x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
        weights = self.node("Softmax", self.node("MatMul", self.node("Tanh", x, rounds=True), keys))
        return self.node("MatMul", weights, x)

    def window(self, x):
        need(x.rank > 2)
        extents = [self.choice([1, 2, 3]) for _ in x.shape[2:]]
        pads = [self.random.randrange(extent) for extent in extents * 2]
        need(all(isinstance(size, str) or size >= extent for size, extent in zip(x.shape[2:], extents)))
        return {"kernel_shape": extents, "pads": pads, "strides": [self.choice([1, 2]) for _ in extents]}

    def step_convolve(self, x):
        window, name = self.window(x), self.choice(["Conv", "Conv", "ConvTranspose"])
        need(isinstance(x.shape[1], int) and x.shape[1])
        group, each = self.choice([1, x.shape[1]]), self.choice([1, 3])
        channels = (group * each, x.shape[1] // group) if name == "Conv" else (x.shape[1], each)
        weight = self.weight((*channels, *window["kernel_shape"]), x.dtype)
        return self.node(name, x, weight, self.weight([group * each], x.dtype), group=group, **window)

    def step_pool(self, x):
        name = self.choice(["MaxPool", "AveragePool"])
        return self.node(name, x, rounds=name == "AveragePool", **self.window(x))

    def step_resize(self, x):
        mode = self.choice(["nearest", "linear"])
        need(x.rank and (mode == "nearest" or x.dtype in FLOATS))
        scales = self.constant([self.choice([1, 1, 0.5, 1.5, 2]) for _ in x.shape], "float32")
        return self.node("Resize", x, None, scales, mode=mode, rounds=mode == "linear")

    def step_transpose(self, x):
        need(x.rank > 1)
        return self.node("Transpose", x, perm=self.random.sample(range(x.rank), x.rank))

    def step_flatten(self, x):
        return self.node("Flatten", x, axis=self.random.randint(0, x.rank))

    def step_unsqueeze(self, x):
        need(x.rank < 4)
        return self.node("Unsqueeze", x, self.constant([self.random.randint(0, x.rank)]))

    def step_reshape(self, x):
        """To its own sizes in another order, which are read at run time."""
        need(x.rank > 1)
        order = self.random.sample(range(x.rank), x.rank)
        sizes = self.node("Gather", self.node("Shape", x), self.constant(order))
        return self.node("Reshape", x, sizes, allowzero=1, shape=[x.shape[axis] for axis in order])

    def step_expand(self, x):
        return self.node("Expand", self.partner(x), self.node("Shape", x), shape=x.shape)

    def step_range(self, x):
        size = self.node("Gather", self.node("Shape", x), self.constant(axis := self.axis(x)))
        return self.node("Range", self.constant(0), size, self.constant(1), shape=[x.shape[axis]])

    def step_tile(self, x):
        need(0 < x.rank < 4)
        return self.node("Tile", x, self.constant([self.choice([1, 1, 2, 2, 0]) for _ in x.shape]))

    def step_slice(self, x):
        axes = self.axes(x)[:2]
        starts, ends, steps = (
            self.random.choices(pool, k=len(axes)) for pool in (BOUNDS, BOUNDS, [1, 2, -1, -3])
        )
        # Most slices should hold something.
        ordered = [sorted(pair, reverse=step < 0) for *pair, step in zip(starts, ends, steps)]
        starts, ends = self.choice([zip(*ordered), ([-(step < 0) for step in steps], ends)])
        return self.node("Slice", x, *map(self.constant, (starts, ends, axes, steps)))

    def step_pad(self, x):
        axes, mode = self.axes(x), self.choice(["constant", "constant", "edge", "reflect", "wrap"])
        pads = self.constant(self.random.choices([0, 1, 2], k=2 * len(axes)))
        return self.node("Pad", x, pads, self.weight([], x.dtype), self.constant(axes), mode=mode)

    def step_concat(self, x):
        axis, shape = self.axis(x), list(x.shape)
        shape[axis] = self.choice([0, *EXTENTS])
        return self.node("Concat", *self.random.choices([x, x, self.weight(shape, x.dtype)], k=3), axis=axis)

    def step_split(self, x):
        return self.node("Split", x, axis=self.axis(x), num_outputs=2, count=2)

    def step_gather(self, x):
        need(x.rank < 4)
        indices = self.generator.integers(-1, 1, self.choice([(), (3,), (2, 2), (0,)]))
        axis = self.axis(x)
        if not (isinstance(x.shape[axis], int) and x.shape[axis]):  # No index is valid in an empty axis.
            x = self.node("Pad", x, self.constant([0, 1]), None, self.constant([axis]))
        return self.node("Gather", x, self.constant(indices), axis=axis)

    def step_gather_or_scatter_elements(self, x):
        axis = self.axis(x)
        size = self.node("Gather", self.node("Shape", x), self.constant(axis))
        indices = self.node("Mod", self.cast(x, "int64"), self.positive(size))
        if self.choice([True, False]):
            return self.node("GatherElements", x, indices, axis=axis)
        reduction, rounds = self.choice(["add", "max", "min"]), x.dtype == "float16"
        return self.node("ScatterElements", x, indices, x, axis=axis, reduction=reduction, rounds=rounds)

    def step_triangle(self, x):
        return self.node("Trilu", x, self.constant(self.choice([-1, 0, 2])), upper=self.choice([0, 1]))

    def step_size_from_data(self, x):
        need(x.rank)
        if self.choice([True, False]):
            return self.node("GatherND", x, self.node("Transpose", self.node("NonZero", x, jumps=True)))
        return self.node("TopK", x, self.constant([1]), axis=self.axis(x), count=2, jumps=True)

    def step_quantise(self, x):
        need(x.dtype == "float32")
        scale, zero = self.constant(0.5, x.dtype), self.weight([], self.choice(["int8", "uint8"]))
        return self.node(
            "DequantizeLinear", self.node("QuantizeLinear", x, scale, zero, jumps=True), scale, zero
        )
