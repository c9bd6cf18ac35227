"""Random tensor programs with nested branches and loops, which write, draw and read sizes from data."""

import contextlib

import rushlight as rl
from rushlight.core import sizes
from rushlight.functions import control
from tests.compiler.random_programs import FREE_SIZES, RandomProgram

DEEPEST = 3
# Rounding differences grow with each step.
MOST_STEPS = 4


class UnfitError(Exception):
    """The step needs an input whose shape depends on data."""


class ControlProgram(RandomProgram):
    """A region is a list of steps too, which sees the values before it and adds its own to a copy of them.

    Inside a loop, the last of the inputs is the number of the step. A value whose shape is None is no tensor,
    but a region's results or a memory, and only the step that made it picks from it.
    """

    def __init__(self, seed, devices=("cpu", "reference"), for_gradients=False):
        """`for_gradients` leaves out what makes a region with a gradient take the fallback.

        That is a size that is found inside it, or a history for the outer memory that it writes.
        """
        #: The kind of each region that is being written, and the shape of each memory that it can see.
        self.nesting, self.memories = [], {}
        self.found_sizes = 0
        self.for_gradients, self.stored = for_gradients, rl.Tensor.detach if for_gradients else lambda x: x
        super().__init__(seed, 2 + seed % 3, devices)

    def grow(self, length):
        """At the top, one step is sure to be a branch or a loop."""
        sure = None if self.nesting else self.random.randrange(length)
        for number in range(length):
            x = len(self.shapes) - 1 if self.random.random() < 0.8 else self.any_value()
            is_region = len(self.nesting) < DEEPEST and self.random.random() < 0.25 / (len(self.nesting) or 1)
            kinds = self.EFFECTS if self.random.random() < (0.45 if self.nesting else 0.2) else self.KINDS
            with contextlib.suppress(UnfitError):
                self.random.choice(self.REGIONS if is_region or number == sure else kinds)(self, x)

    def choose_outputs(self):
        """Return every value that a region gives, and every memory, so that none of that is dead code."""
        for memory in list(self.memories):
            self.read(memory)
        picked = (n for n, step in enumerate(self.steps) if getattr(step, "is_pick", False))
        return sorted({*super().choose_outputs(), *picked})

    def any_value(self):
        return self.random.choice([n for n, shape in enumerate(self.shapes) if shape is not None])

    def declare(self, shape, kind):
        if not all(isinstance(size, int) or size in FREE_SIZES for size in shape):
            raise UnfitError
        return super().declare(shape, kind)

    def add(self, name, shape, step):
        return super().add("    " * len(self.nesting) + name, shape, step)

    def place(self, name, shape, step):
        """Add a value of any size, or one that is no tensor."""
        self.log.append(f"v{len(self.shapes)} = {'    ' * len(self.nesting)}{name} -> {shape}")
        self.shapes.append(shape)
        self.steps.append(step)
        return len(self.shapes) - 1

    def pick(self, source, position, shape, function=lambda x: x):
        def step(v, _):
            return function(v[source][position])

        step.is_pick = True
        return self.place(f"v{source}[{position}]", list(shape), step)

    def found_size(self):
        """Return a name for a size that only running the program finds."""
        self.found_sizes += 1
        return f"found{self.found_sizes}"

    def may_find_sizes(self):
        return not (self.for_gradients and self.nesting)

    # Effects

    def new_memory(self, x):
        """Add a tensor to write to, with a view of it. It is read by copying, so no gradient goes stale."""

        def step(v, _):
            whole = self.stored(v[x]).clone()
            return whole, whole[None][0]

        memory = self.place(f"memory(v{x})", None, step)
        self.memories[memory] = self.shapes[x]
        self.read(memory)
        return memory

    def read(self, memory):
        self.pick(memory, self.random.randrange(2), self.memories[memory], rl.clone)

    def mutate(self, x):
        """Write all or part of a memory, which may be from outside the region."""
        memory = self.random.choice(list(self.memories)) if self.memories else self.new_memory(x)
        shape, position = self.memories[memory], self.random.randrange(2)
        write = self.partial_write(shape) if shape and self.random.random() < 0.8 else _write_all
        source = self.random.choice([n for n, other in enumerate(self.shapes) if other == shape])

        def step(v, i):
            return v[x] + _summary(write(v[memory][position], self.stored(v[source]), i))

        self.add(f"v{x} + write(v{memory}[{position}], v{source}, {write.text})", self.shapes[x], step)
        if self.random.random() < 0.4:
            self.read(memory)

    def draw(self, x):
        name, function = self.random.choice(list(DRAWS.items()))
        self.add(f"{name}(v{x})", self.shapes[x], lambda v, _: function(v[x]))

    def select(self, x):
        """Keep the rows that a mask chooses, or as many, so that a size comes from data."""
        if (shape := self.shapes[x]) and self.may_find_sizes():
            mask, shape = self.declare(shape[:1], "bool"), [self.found_size(), *shape[1:]]
            if self.random.random() < 0.5:
                self.add(f"v{x}[:mask.sum()]", shape, lambda v, i: v[x][: i[mask].sum()])
            else:
                self.has_masks = True
                self.add(f"v{x}[mask]", shape, lambda v, i: v[x][i[mask]])

    def demand(self, x):
        """Do what is valid only at some sizes. It is an error only on a side that is taken."""
        free = [axis for axis, size in enumerate(self.shapes[x]) if isinstance(size, str)]
        if free and "branch" in self.nesting:
            axis, (name, function) = self.random.choice(free), self.random.choice(list(DEMANDS.items()))
            self.add(f"{name}(v{x}, {axis})", self.shapes[x], lambda v, _: function(v[x], axis))

    def again(self, x):
        """Take a few earlier steps once more. `compile` makes equal nodes one, in a region or outside it."""
        last = self.any_value()
        first = max(last - self.random.randint(0, 2), 0)
        steps = self.steps[first : last + 1]

        def step(v, inputs):
            values = v[:first]
            for earlier in steps:
                values.append(earlier(values, inputs))
            return values[-1] + _summary(v[x])

        if None not in steps:
            shape = [
                self.found_size() if str(size).startswith("found") else size for size in self.shapes[last]
            ]
            self.place(f"again(v{first} to v{last}) + summary(v{x})", shape, step)

    EFFECTS = (mutate, mutate, mutate, draw, draw, select, demand, again, again)

    # Regions

    def region(self, kind, x, given, finish):
        """Write a few steps after `x`, or after the values that are `given` with these shapes.

        `finish(first)` gets the number of the region's first value, and returns those of its results. Return
        `run(values, inputs, *given)` and the results' shapes.
        """
        first, memories = len(self.shapes), dict(self.memories)
        self.nesting.append(kind)
        self.log.append("    " * len(self.nesting) + kind)
        for shape in given:
            self.place("given", list(shape), None)
        if not given:
            self.place(f"v{x}", self.shapes[x], lambda v, _: v[x])
        self.grow(self.random.choice([0, 1, 1, 2, 2, 3]))
        results = finish(first)
        self.log.append("    " * len(self.nesting) + f"return {results}")
        steps, shapes = self.steps[first + len(given) :], [self.shapes[n] for n in results]
        del self.steps[first:], self.shapes[first:], self.nesting[-1]
        self.memories = memories

        def run(outer, inputs, *arguments):
            values = [*outer, *arguments]
            for step in steps:
                values.append(step(values, inputs))
            return tuple(values[n] for n in results)

        return run, shapes

    def latest(self, fits):
        return max(n for n, shape in enumerate(self.shapes) if shape is not None and fits(shape))

    def blend(self, like, last):
        """Return the latest value of the shape of `like`, after mixing in a summary of the value `last`."""
        y = self.latest(lambda shape: shape == self.shapes[like])
        if y == last:
            return y
        return self.place(f"v{y} + summary(v{last})", self.shapes[y], lambda v, _: v[y] + _summary(v[last]))

    def flag(self):
        """Return a function that gives a condition. In a loop it may change from step to step."""
        number = self.declare([], "bool")
        if "loop" in self.nesting and self.random.random() < 0.6:
            return lambda i: i[number] ^ (i[-1] % 2 == 1)
        return lambda i: i[number]

    def with_memory(self, x):
        if not self.memories and self.random.random() < 0.4:
            self.new_memory(x)

    def branch(self, x):
        self.with_memory(x)
        flag, rank, second = self.flag(), len(self.shapes[x]), self.random.choice([None, self.any_value()])
        keeps_shape = self.random.random() < 0.6 or not self.may_find_sizes()

        def finish(_):
            last = len(self.shapes) - 1
            if not keeps_shape and rank:
                y = self.latest(lambda shape: len(shape) == rank)
                with contextlib.suppress(UnfitError):
                    self.random.choice([self.slice, self.pad, self.double, self.select])(y)
            like = x if keeps_shape else self.latest(lambda shape: len(shape) == rank)
            return [self.blend(like, last), *([] if second is None else [self.blend(second, last)])]

        (then, shapes), (otherwise, others) = (self.region("branch", x, [], finish) for _ in range(2))
        made = self.place(
            "cond", None, lambda v, i: rl.cond(flag(i), lambda: then(v, i), lambda: otherwise(v, i))
        )
        for position, pair in reversed(list(enumerate(zip(shapes, others)))):
            self.pick(
                made, position, [one if one == other else self.found_size() for one, other in zip(*pair)]
            )

    def double(self, x):
        size = self.shapes[x][0]
        shape = self.resized(x, 0, 2 * size if isinstance(size, int) else self.found_size())
        self.add(f"cat(v{x}, -v{x})", shape, lambda v, _: rl.cat([v[x], -v[x]]))

    def loop(self, x):
        """Carry `x`. A second state may grow by a row in each step, or trade places with the first."""
        self.with_memory(x)
        shape, choice = self.shapes[x], self.random.choice
        form = choice(
            [
                "counted",
                "counted",
                *["scan"] * bool(shape),
                *["while", "while", "both"] * self.may_find_sizes(),
            ]
        )
        second = choice(
            [None, None, "swaps", "stays", *["grows"] * 2 * (len(shape) < 4 and not self.for_gradients)]
        )
        stacks, reverse = form != "while" and len(shape) < 4 and choice([True, True, False]), choice([0, 1])
        self.has_swaps |= second == "swaps"
        count, limit = self.count(), self.declare([], MOST_STEPS)
        given = [
            shape,
            *([] if not second else [[self.found_size(), *shape] if second == "grows" else shape]),
        ]

        def finish(first):
            y = self.blend(first, len(self.shapes) - 1)
            new = self.place(f"mix(v{first}, v{y})", shape, lambda v, _: rl.tanh((v[first] + v[y]) * 0.5))
            states = [first + 1, new] if second == "swaps" else [new, first + 1][: len(given)]
            if second == "grows":
                states[1] = self.place("append", given[1], lambda v, _: rl.cat([v[first + 1], v[y][None]]))
            return [*states, *[y] * stacks]

        body, _ = self.region("loop", x, [*given, *[shape[1:]] * (form == "scan")], finish)
        starts_empty = choice([0, 1])

        def step(v, i):
            states = [v[x], v[x][None][starts_empty:] if second == "grows" else -v[x]][: len(given)]
            last, device = i[limit].abs(), v[x].device
            if form == "while":
                start = rl.zeros((), dtype=rl.int64, device=device)
                return rl.while_loop(
                    lambda n, *_: n < last, lambda n, *xs: (n + 1, *body(v, (*i, n), *xs)), [start, *states]
                )[1:]
            header = [last > 0] if form == "both" else []

            def advance(n, values):
                results = body(v, (*i, n), *values[len(header) :])
                return [*(n + 1 < last for _ in header), *results[: len(given)]], results[len(given) :]

            rows = [v[x][:MOST_STEPS]] if form == "scan" else []
            finals, stacked = control.repeat(
                advance,
                [*header, *states],
                rows[0].shape[0] if rows else count(i),
                device,
                conditional=bool(header),
                scanned=rows,
                reverse=bool(rows and reverse),
            )
            return *finals[len(header) :], *(stacked or [v[x].new_zeros((0, *v[x].shape))] * stacks)

        made = self.place(f"{form} loop(v{x}, {second}, {reverse}, {starts_empty}, {count.text})", None, step)
        shapes = [[self.found_size(), *shape] if each is not shape else shape for each in given]
        for position, each in reversed(list(enumerate([*shapes, *[[self.found_size(), *shape]] * stacks]))):
            self.pick(made, position, each)

    def count(self):
        """Return a function that gives a number of steps: a fixed one, or one that follows a free size."""
        size = self.random.choice([0, 1, 2, 3, 3, *FREE_SIZES])
        number = self.declare([size], "bool")

        def count(inputs):
            return sizes.minimum(inputs[number].shape[0], MOST_STEPS)

        count.text = size
        return count

    REGIONS = (branch, loop)

    def write_to_input(self):
        """Return a partial write, which is made on one side of a branch or in each step of a loop."""
        write, flag, limit = super().write_to_input(), self.flag(), self.declare([], MOST_STEPS)
        in_loop = self.random.random() < 0.5

        def nested(whole, source, i):
            def once():
                return _summary(write(whole, source, i))

            zero = whole.new_zeros(())
            if not in_loop:
                return rl.cond(flag(i), once, lambda: zero)
            start = rl.zeros_like(i[limit])
            return rl.while_loop(lambda n, _: n < i[limit], lambda n, x: (n + 1, x + once()), [start, zero])[
                1
            ]

        nested.text = f"{write.text} in a {'loop' if in_loop else 'branch'}"
        return nested


def _summary(x):
    return rl.tanh(x.sum() * 0.05)


def _write_all(whole, source, _):
    whole.mul_(0.5).add_(rl.sin(source))
    return source.new_zeros(())


_write_all.text = "all"

DRAWS = {
    "uniform": lambda x: x + rl.rand_like(x),
    "normal": lambda x: x + rl.randn(x.shape[-1:], device=x.device),
    "dropout": lambda x: rl.nn.functional.dropout(x, 0.25),
}
DEMANDS = {
    "needs an even size": lambda x, axis: (
        x.unflatten(axis, (x.shape[axis] // 2, 2)).flip(axis).reshape(x.shape)
    ),
    "needs 4 elements": lambda x, axis: x - x.narrow(axis, 3, 1),
}
