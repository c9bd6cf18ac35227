"""Seeded random tensor programs, which make sense at any value of their two free sizes."""

import random

import numpy as np

import rushlight as rl
from rushlight import functions as F
from rushlight import primitives

FIXED_SIZES = [1, 2, 3, 5, 8, 13, 16, 17, 33]
FREE_SIZES = ["m", "n"]


def strided(array, generator):
    """The same values, in memory that is transposed, reversed, spread out or misaligned."""
    kind = generator.integers(5) if array.ndim else 0
    if kind == 1:
        return np.asfortranarray(array)
    if kind == 2:
        return np.flip(np.flip(array).copy())
    if kind == 3:
        return np.repeat(array, 2, axis=-1)[..., ::2]
    if kind == 4 and array.size:
        raw = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
        raw[...] = array
        return raw
    return array


class RandomProgram:
    """A list of steps over a growing list of float32 values. Shapes hold integers and names of sizes.

    Every step keeps values of order 1 and is continuous in what was computed before it, so that
    rounding differences stay small. Conditions and indices come straight from inputs.
    """

    has_masks = has_swaps = False

    def __init__(self, seed, length=None, devices=("cpu", "reference")):
        self.devices = devices
        self.random = random.Random(seed)
        self.inputs = []  # (shape, kind)
        self.weights = []
        self.steps = []
        self.shapes = []
        self.log = []
        self.new_input([self.size() for _ in range(self.random.randint(1, 4))])
        self.grow(length or self.random.randint(2, 10))
        self.outputs = self.choose_outputs()

    def grow(self, length):
        for _ in range(length):
            recent = self.random.random() < 0.8
            self.random.choice(self.KINDS)(self, len(self.shapes) - 1 if recent else self.any_value())

    def choose_outputs(self):
        return sorted({len(self.shapes) - 1, *(self.any_value() for _ in range(self.random.randint(0, 2)))})

    def size(self):
        return self.random.choice(FREE_SIZES if self.random.random() < 0.4 else FIXED_SIZES)

    def any_value(self):
        return self.random.randrange(len(self.shapes))

    def add(self, name, shape, step):
        count = np.prod([20 if isinstance(size, str) else size for size in shape])
        if self.shapes and (count > 400_000 or len(shape) > 5):
            return len(self.shapes) - 1
        self.log.append(f"v{len(self.shapes)} = {name} -> {shape}")
        self.shapes.append(list(shape))
        self.steps.append(step)
        return len(self.shapes) - 1

    def declare(self, shape, kind):
        self.inputs.append((list(shape), kind))
        return len(self.inputs) - 1

    def new_input(self, shape):
        number = self.declare(shape, "float")
        return self.add("input", shape, lambda v, inputs: inputs[number])

    def operand(self, shape):
        """A function that gives an input or, if its shape is fixed, perhaps a weight."""
        if all(isinstance(size, int) for size in shape) and self.random.random() < 0.7:
            array = np.random.default_rng(self.random.getrandbits(32)).standard_normal(shape, np.float32)
            weights = {device: rl.tensor(array, device=device) for device in self.devices}
            return lambda v, inputs: weights[inputs[0].device.type]
        number = self.declare(shape, "float")
        return lambda v, inputs: inputs[number]

    def broadcastable(self, shape):
        shape = shape[self.random.randint(0, len(shape)) if self.random.random() < 0.4 else 0 :]
        return [1 if self.random.random() < 0.2 else size for size in shape]

    def unary(self, x):
        name, function = self.random.choice(list(UNARY.items()))
        self.add(f"{name}(v{x})", self.shapes[x], lambda v, _: function(v[x]))

    def binary(self, x):
        name, function = self.random.choice(list(BINARY.items()))
        if self.random.random() < 0.5:
            y = self.random.choice([n for n, shape in enumerate(self.shapes) if shape == self.shapes[x]])
            self.add(f"{name}(v{x}, v{y})", self.shapes[x], lambda v, _: function(v[x], v[y]))
        else:
            other = self.operand(self.broadcastable(self.shapes[x]))
            self.add(f"{name}(v{x}, new)", self.shapes[x], lambda v, i: function(v[x], other(v, i)))

    def where(self, x):
        mask = self.declare(self.broadcastable(self.shapes[x]), "bool")
        self.add(f"where(v{x})", self.shapes[x], lambda v, i: rl.where(i[mask], v[x], 0.5))

    def positions(self, x):
        if self.shapes[x]:
            self.add(
                f"v{x} + positions",
                self.shapes[x],
                lambda v, _: v[x] + (rl.arange(v[x].shape[-1], device=v[x].device) % 3).float(),
            )

    def reduce(self, x):
        shape = self.shapes[x]
        if shape:
            axes = tuple(self.random.sample(range(len(shape)), self.random.randint(1, min(2, len(shape)))))
            keep = self.random.random() < 0.6
            name, function = self.random.choice(list(REDUCTIONS.items()))
            result = [
                1 if axis in axes else size for axis, size in enumerate(shape) if keep or axis not in axes
            ]
            y = self.add(f"{name}(v{x}, {axes}, {keep})", result, lambda v, _: function(v[x], axes, keep))
            if keep and self.random.random() < 0.6:
                self.add(f"v{x} - v{y}", shape, lambda v, _: v[x] - v[y])

    def softmax(self, x):
        if self.shapes[x]:
            axis = self.random.randrange(len(self.shapes[x]))
            self.add(f"softmax(v{x}, {axis})", self.shapes[x], lambda v, _: rl.softmax(v[x], axis) * 4)

    def permute(self, x):
        axes = self.random.sample(range(len(self.shapes[x])), len(self.shapes[x]))
        self.add(
            f"permute(v{x}, {axes})", [self.shapes[x][axis] for axis in axes], lambda v, _: v[x].permute(axes)
        )

    def reshape(self, x):
        shape = self.shapes[x]
        if len(shape) < 2:
            self.add(f"v{x}[None]", [1, *shape], lambda v, _: v[x][None])
            return
        axis = self.random.randrange(len(shape) - 1)
        first, second = shape[axis : axis + 2]
        if isinstance(first, int) and isinstance(second, int) and self.random.random() < 0.6:
            merged = [*shape[:axis], first * second, *shape[axis + 2 :]]
            self.add(f"flatten(v{x}, {axis})", merged, lambda v, _: v[x].flatten(axis, axis + 1))
            return

        def swap_sizes(v, _):
            sizes = list(v[x].shape)
            sizes[axis : axis + 2] = sizes[axis + 1], sizes[axis]
            return v[x].reshape(sizes)

        self.add(
            f"reshape(v{x}, swapping {axis})", [*shape[:axis], second, first, *shape[axis + 2 :]], swap_sizes
        )

    def fixed_axis(self, x):
        axes = [axis for axis, size in enumerate(self.shapes[x]) if isinstance(size, int) and size]
        return self.random.choice(axes) if axes else None

    def resized(self, x, axis, size):
        return [*self.shapes[x][:axis], size, *self.shapes[x][axis + 1 :]]

    def slice(self, x):
        if (axis := self.fixed_axis(x)) is not None:
            size = self.shapes[x][axis]
            part = slice(self.random.randrange(size), None, self.random.choice([1, 1, 2, 3]))
            key = (slice(None),) * axis + (part,)
            self.add(f"v{x}[{key}]", self.resized(x, axis, len(range(size)[part])), lambda v, _: v[x][key])

    def roll(self, x):
        """Slices and a join along any axis, free sizes included."""
        if self.shapes[x]:
            axis, shift = self.random.randrange(len(self.shapes[x])), self.random.randint(1, 9)
            lead, flips = (slice(None),) * axis, self.random.random() < 0.3

            def step(v, _):
                head = v[x][(*lead, slice(shift))]
                return rl.cat([v[x][(*lead, slice(shift, None))], head.flip(axis) if flips else head], axis)

            self.add(f"roll(v{x}, {axis}, {shift}, {flips})", self.shapes[x], step)

    def join(self, x):
        if (axis := self.fixed_axis(x)) is not None:
            extra = self.random.choice(FIXED_SIZES)
            other = self.operand(self.resized(x, axis, extra))
            shape = self.resized(x, axis, 2 * self.shapes[x][axis] + extra)
            self.add(f"cat(v{x}, {axis})", shape, lambda v, i: rl.cat([v[x], other(v, i), -v[x]], axis))

    def pad(self, x):
        if (axis := self.fixed_axis(x)) is not None:
            low, high, fill = (
                self.random.randint(0, 3),
                self.random.randint(0, 9),
                self.random.choice([0.0, 1.5]),
            )
            amounts = [0, 0] * (len(self.shapes[x]) - 1 - axis) + [low, high]
            shape = self.resized(x, axis, low + self.shapes[x][axis] + high)
            self.add(f"pad(v{x}, {amounts}, {fill})", shape, lambda v, _: F.pad(v[x], amounts, value=fill))

    def expand(self, x):
        size = self.random.choice([2, 5])
        self.add(f"expand(v{x})", [size, *self.shapes[x]], lambda v, _: v[x].expand(size, *v[x].shape))

    def take(self, x):
        if (axis := self.fixed_axis(x)) is not None:
            count = self.size()
            index = self.declare([count], self.shapes[x][axis])
            self.add(
                f"take(v{x}, {axis})",
                self.resized(x, axis, count),
                lambda v, i: F.take_along(v[x], i[index], axis),
            )

    def matmul(self, x):
        shape = self.shapes[x]
        if len(shape) >= 2:
            columns = self.random.choice([self.size(), 48, 70])
            other = self.operand(
                [*self.broadcastable(shape[:-2])[: 9 * self.random.randint(0, 1)], shape[-1], columns]
            )
            self.add(f"v{x} @ new", [*shape[:-1], columns], lambda v, i: v[x] @ other(v, i) * 0.2)

    def gram(self, x):
        shape = self.shapes[x]
        if len(shape) >= 2:
            self.add(
                f"v{x}.mT @ v{x}",
                [*shape[:-2], shape[-1], shape[-1]],
                lambda v, _: rl.tanh(v[x].mT @ v[x] * 0.1),
            )

    def attention(self, x):
        shape = self.shapes[x]
        if len(shape) >= 2 and isinstance(shape[-1], int):
            count, width = self.size(), self.random.choice(FIXED_SIZES)
            batch = self.broadcastable(shape[:-2])
            keys, values = self.operand([*batch, count, shape[-1]]), self.operand([*batch, count, width])
            bias = self.operand(self.broadcastable([*shape[:-1], count]))

            def step(v, i):
                return rl.softmax(v[x] @ keys(v, i).mT * 0.2 + bias(v, i), -1) @ values(v, i)

            self.add(f"attention(v{x})", [*shape[:-1], width], step)

    def sliding(self, x):
        """A window over each axis after the first two, and the shape that results. Free sizes are kept."""
        window, strides, dilations, padding, result = [], [], [], [], []
        for size in self.shapes[x][2:]:
            taps, dilation = self.random.choice([1, 2, 3]), self.random.choice([1, 1, 2])
            span = (taps - 1) * dilation
            stride = self.random.choice([1, 2]) if isinstance(size, int) else 1
            low = self.random.randint(0, span)
            window, strides, dilations = [*window, taps], [*strides, stride], [*dilations, dilation]
            padding.append((low, span - low))
            result.append((size - 1) // stride + 1 if isinstance(size, int) else size)
        before, after = zip(*padding)
        geometry = {
            "strides": tuple(strides),
            "dilations": tuple(dilations),
            "before": before,
            "after": after,
        }
        return tuple(window), geometry, result

    def convolution(self, x):
        shape = self.shapes[x]
        if len(shape) >= 3 and isinstance(shape[1], int):
            window, geometry, places = self.sliding(x)
            groups = self.random.choice([1, 1, *(n for n in (2, 3, shape[1]) if shape[1] % n == 0)])
            filters = groups * self.random.choice([1, 1, 3, 16, 20] if groups < 5 else [1, 2])
            weight, scale = self.operand([filters, shape[1] // groups, *window]), 0.5 / shape[1] ** 0.5

            def step(v, i):
                return F.convolve(v[x], weight(v, i), None, groups=groups, **geometry) * scale

            self.add(f"conv(v{x}, {window}, {groups}, {geometry})", [shape[0], filters, *places], step)

    def pool(self, x):
        if len(self.shapes[x]) >= 3:
            window, geometry, places = self.sliding(x)

            def step(v, _):
                return F.max_pool(v[x], window=window, ceil_mode=False, **geometry).clamp(min=-3)

            self.add(f"pool(v{x}, {window}, {geometry})", [*self.shapes[x][:2], *places], step)

    def write(self, x):
        """Partial writes through views into a copy, along any axes, with reads of it between them."""
        shape = self.shapes[x]
        if shape:
            writes = [self.partial_write(shape) for _ in range(self.random.randint(1, 3))]

            def step(v, i):
                whole = v[x].clone()
                olds = [write(whole, v[x], i) for write in writes]
                return whole + rl.tanh(sum(old.sum() for old in olds) * 0.05)

            self.add(f"write(v{x}, {[write.text for write in writes]})", shape, step)

    def partial_write(self, shape):
        """Return `write(whole, source, inputs)`, which gives a copy of the elements that it replaces."""
        axes = self.random.sample(range(len(shape)), len(shape))
        fixed = [place for place, axis in enumerate(axes) if isinstance(shape[axis], int) and shape[axis]]
        kind = self.random.choice(["assign", "fill", "add", "shift", *["put", "accumulate"] * bool(fixed)])
        indexed = self.random.choice(fixed) if kind in ("put", "accumulate") else None
        index = None if indexed is None else self.declare([1 if kind == "put" else 3], shape[axes[indexed]])
        keys = [
            tuple(
                slice(None)
                if place == indexed or self.random.random() < 0.5
                else slice(self.random.randint(0, 2), *self.random.choice([(None,), (-1,), (9,), (None, 2)]))
                for place in range(len(shape))
            )
            for _ in range(self.random.randint(1, 2))
        ]
        keeps_old = self.random.random() < 0.5

        def view(whole):
            whole = whole.permute(axes)
            for key in keys:
                whole = whole[key][None][0]
            return whole

        def write(whole, source, inputs):
            part, new = view(whole), rl.sin(view(source))
            old = part.clone() if keeps_old else new.new_zeros(())
            if indexed is not None:
                part, new = part.movedim(indexed, 0), new.movedim(indexed, 0)
                part.index_put_((inputs[index],), new[inputs[index]], accumulate=kind == "accumulate")
            elif kind == "add":
                part += new
            elif kind == "shift":
                part[1:] = part[:-1].clone()
            else:
                part[...] = new if kind == "assign" else 0.5
            return old

        write.text = f"{kind} {axes} {keys} {indexed} {keeps_old}"
        return write

    def write_to_input(self):
        return self.partial_write(self.inputs[0][0])

    KINDS = (
        *(unary, unary, binary, binary, binary, where, positions, reduce, reduce, softmax, permute, permute),
        *(reshape, reshape, slice, roll, join, pad, expand, take, matmul, matmul, gram, attention),
        *(convolution, convolution, pool, write, write),
    )

    def __call__(self, *inputs):
        values = []
        for step in self.steps:
            values.append(step(values, inputs))
        return [values[number] for number in self.outputs]

    def dynamic_shapes(self):
        return [
            {axis: size for axis, size in enumerate(shape) if isinstance(size, str)}
            for shape, _ in self.inputs
        ]

    def arrays(self, sizes, generator):
        arrays = []
        for shape, kind in self.inputs:
            shape = [sizes.get(size, size) for size in shape]
            if kind == "float":
                array = generator.standard_normal(shape, np.float32)
            else:
                array = (
                    generator.random(shape) < 0.5
                    if kind == "bool"
                    else generator.integers(-kind, kind, shape)
                )
            arrays.append(strided(np.asarray(array), generator))
        return arrays


def with_writes(program):
    """The program, between partial writes to its first input. That input is the last result."""
    before, after = ([program.write_to_input() for _ in range(program.random.randint(n, 2))] for n in (1, 0))
    program.log += [f"before: {write.text}" for write in before] + [f"after: {write.text}" for write in after]

    def writing(*inputs):
        olds = [write(inputs[0], inputs[0], inputs) for write in before]
        outputs = [output.clone() for output in program(*inputs)]
        olds += [write(inputs[0], inputs[0], inputs) for write in after]
        return [*outputs, *olds, inputs[0]]

    return writing


def with_gradients(program):
    """The program, followed by the gradient of each floating input."""

    def differentiated(*inputs):
        inputs = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
        outputs = program(*inputs)
        leaves = [x for x in inputs if x.requires_grad]
        loss = sum(rl.sin(y).sum() for y in outputs)
        gradients = (
            rl.autograd.grad(loss, leaves, allow_unused=True) if loss.requires_grad else [None] * len(leaves)
        )
        return [x if x is None else x.detach() for x in (*outputs, *gradients)]

    return differentiated


def _extreme(primitive):
    return lambda x, axes, keep: F.reduce_axes(primitive, x, axes, keep).clamp(-4, 4)


UNARY = {
    "relu": rl.relu,
    "tanh": rl.tanh,
    "gelu": F.gelu,
    "sigmoid": rl.sigmoid,
    "negative": lambda x: -x,
    "log": lambda x: rl.log(x * x + 1),
    "sqrt": lambda x: rl.sqrt(abs(x) + 1),
    "sin": rl.sin,
    "through float64": lambda x: (x.double() / 3).float(),
}
BINARY = {
    "add": lambda x, y: (x + y) * 0.7,
    "plain add": rl.add,
    "subtract": rl.sub,
    "multiply": lambda x, y: rl.tanh(x * y),
    "divide": lambda x, y: x / (y * y + 1),
    "maximum": rl.maximum,
}
REDUCTIONS = {
    "sum": lambda x, axes, keep: rl.tanh(x.sum(axes, keep) * 0.05),
    "max": _extreme(primitives.reduce_max),
    "min": _extreme(primitives.reduce_min),
}
