"""Random ONNX graphs with nested If, Loop and Scan nodes, and with partial writes."""

from dataclasses import replace

from onnx import helper
from random_graphs import FLOATS, TOLERANCES, RandomGraph, Value, need

DEEPEST = 3
# Rounding differences grow with each step.
MOST_STEPS = 4


class RandomSubgraphs(RandomGraph):
    """A subgraph is a few more steps, which see every value before them."""

    def __init__(self, seed):
        #: For each open subgraph, the number of its step: None in an If, and False in a Scan.
        self.counters = []
        self.has_subgraph = False
        super().__init__(seed, most_values=8)

    def choose_step(self):
        depth, chance = len(self.counters), self.random.random()
        if (not depth and not self.has_subgraph and len(self.values) > 2) or (
            depth < DEEPEST and chance < 0.25 / (depth or 1)
        ):
            return self.choice([self.branch, self.branch, self.branch, self.loop, self.loop, self.scan])
        if chance > 0.7:
            return self.choice([self.write_row, self.write_row, self.select_rows, self.demand])
        return super().choose_step()

    def own_name(self):
        """Return a name that no node's result has, for a subgraph's input or for a size."""
        self.names_in_subgraphs += 1
        return f"u{self.names_in_subgraphs}"

    def subgraph(self, inputs, counter, start, finish):
        """Return a graph that goes on from the values `start`, and its outputs, which `finish(new)` gives."""
        node_count, value_count = len(self.nodes), len(self.values)
        self.counters.append(counter)
        self.values += start
        try:
            self.grow(len(self.values) + self.choice([0, 1, 1, 2, 2, 3]))
            read = {name for node in self.nodes[node_count:] for name in node.input}
            unread = [x for x in self.values[value_count + len(start) :] if x.name not in read]
            outputs = [self.node("Identity", x, shape=x.shape) for x in finish(unread)]
            declared = ([x.declaration for x in values] for values in (inputs, outputs))
            return helper.make_graph(self.nodes[node_count:], self.own_name(), *declared), outputs
        finally:
            self.names_in_subgraphs += len(self.nodes) - node_count
            del self.nodes[node_count:], self.values[value_count:], self.counters[-1]

    def control(self, operator, operands, results, **attributes):
        """Add a node that has subgraphs. `results` are values of the types that it gives."""
        results = [replace(x, name=f"{self.next_name()}_{place}") for place, x in enumerate(results)]
        names = [x.name if x else "" for x in operands]
        self.nodes.append(helper.make_node(operator, names, [x.name for x in results], **attributes))
        self.has_subgraph |= not self.counters
        return results

    def total(self, x):
        small = self.node("Clip", self.cast(x, "float32"), *(self.constant(n, "float32") for n in (-2, 2)))
        return self.node("ReduceSum", small, keepdims=0, shape=())

    def blend(self, like, unread):
        """Return a value of the type of `like`, in which all the `unread` values have a part."""
        y = next(x for x in reversed([like, *self.values]) if x.shape == like.shape)
        result = self.cast(y, like.dtype)
        for x in (x for x in unread if x is not y):
            operator = "Xor" if like.dtype == "bool" else "Add"
            result = self.node(operator, result, self.cast(self.total(x), like.dtype), shape=like.shape)
        return result

    def number(self):
        """Return an int64 scalar that is 0 or more: the step of a loop around here, or one from an input."""
        counters = [counter for counter in self.counters if counter]
        if counters and self.random.random() < 0.6:
            return self.choice(counters)
        return self.node("Mod", self.input([], "int64"), self.constant(MOST_STEPS))

    def flag(self, x):
        """Return a condition. Each is reversed by an input, so that both sides can be taken."""
        kind, given = self.choice(["input", "input", "data", "number"]), self.input([], "bool")
        if kind == "number":
            return self.node("Xor", given, self.node("Less", self.number(), self.constant(2)))
        if kind == "input" or x.tolerance:
            return given
        return self.node("Xor", given, self.node("Greater", self.total(x), self.constant(0, "float32")))

    def size(self, x, axis):
        return self.node("Gather", self.node("Shape", x), self.constant(axis))

    def write_row(self, x):
        """Replace one row, or add to it."""
        need(x.rank)
        if not (isinstance(x.shape[0], int) and x.shape[0]):  # No index is valid in an empty axis.
            x = self.node("Pad", x, self.constant([0, 1]), None, self.constant([0]))
        return self.written(x)

    def written(self, x):
        index = self.node("Mod", self.number(), self.size(x, 0))
        row = self.node("Gather", x, self.constant(-1), shape=x.shape[1:])
        reduction = self.choice(["none", "none", "add" if x.dtype != "bool" else "none"])
        index = self.node("Unsqueeze", index, self.constant([0]))
        return self.node("ScatterND", x, index, row, reduction=reduction, shape=x.shape)

    def select_rows(self, x):
        """Keep the rows that a mask chooses, so that a size comes from data."""
        need(x.rank)
        mask, shape = self.weight(x.shape[:1], "bool"), (self.own_name(), *x.shape[1:])
        return self.node("Compress", x, mask, axis=0, shape=shape)

    def demand(self, x):
        """Do what is valid only at some sizes. It is an error only on a side that is taken."""
        need(None in self.counters and any(isinstance(size, str) for size in x.shape))
        if self.choice([True, False]):
            return self.node("Reshape", x, self.constant([2, -1]), shape=(2, self.own_name()))
        axis = self.choice([axis for axis, size in enumerate(x.shape) if isinstance(size, str)])
        third = self.node("Slice", x, *(self.constant([n]) for n in (2, 3, axis)))
        return self.node("Squeeze", third, self.constant([axis]), shape=x.shape[:axis] + x.shape[axis + 1 :])

    def branch(self, x):
        flag, keeps_shape = self.flag(x), self.random.random() < 0.6
        likes = [x, *self.random.choices(self.values, k=self.choice([0, 0, 1]))]

        def finish(unread):
            first = x
            if x.rank and not keeps_shape:
                y = next(y for y in reversed(self.values) if y.rank == x.rank)
                resize = self.choice([self.step_concat, self.step_slice, self.select_rows])
                first = self.cast(resize(y), x.dtype)
            return [self.blend(like, unread) for like in (first, *likes[1:])]

        def side():
            return self.subgraph([], None, [x], finish)

        (then, outputs), (otherwise, others) = side(), side()
        results = [
            Value(
                "",
                one.dtype,
                tuple(a if a == b else self.own_name() for a, b in zip(one.shape, other.shape)),
                max(one.tolerance, other.tolerance),
            )
            for one, other in zip(outputs, others)
        ]
        return self.control("If", [flag], results, then_branch=then, else_branch=otherwise)

    def state_for(self, x, shape=None):
        """Return a body's input. Whether it may have been rounded must be settled before the body is."""
        tolerance = TOLERANCES[x.dtype] if x.dtype in FLOATS and self.choice([True, False]) else 0
        return Value(
            self.own_name(), x.dtype, x.shape if shape is None else shape, max(x.tolerance, tolerance)
        )

    def next_state(self, state, unread):
        """Return a value for the next step. It is kept small, and if it is exact, short."""
        y = self.blend(state, unread)
        need(y.tolerance <= state.tolerance)
        if state.rank and isinstance(state.shape[0], int) and state.shape[0] and self.choice([True, False]):
            target = self.choice([y, state])
            written = self.written(target)
            # Dead code is dropped with its errors, so `y` must keep a part.
            y = written if target is y else self.node("Xor" if y.dtype == "bool" else "Add", written, y)
        if y.dtype not in FLOATS:
            return y if y.dtype == "bool" else self.node("Mod", y, self.constant(7, y.dtype))
        if state.tolerance:
            return self.node("Tanh", y, rounds=True)
        return self.node("Round", self.node("Clip", y, *(self.constant(n, y.dtype) for n in (-4, 4))))

    def loop(self, x):
        """Carry `x`. A second state may grow by a row in each step, or trade places with the first."""
        count = self.choice([None, "size", "number", "number", 0, 1, 3])
        if count == "size":
            count = self.node("Min", self.size(x, self.axis(x)), self.constant(MOST_STEPS))
        elif count is not None:
            count = self.number() if count == "number" else self.constant(count)
        limit = self.number() if count is None or self.random.random() < 0.4 else None
        second = self.choice([None, None, "swaps", *["grows"] * (x.rank < 4)])
        stack_count = self.choice([0, 1, 1]) * (x.rank < 4)
        step, going, state = (
            Value(self.own_name(), "int64", ()),
            Value(self.own_name(), "bool", ()),
            self.state_for(x),
        )
        states, firsts = [state], [x]
        if second == "grows":
            states.append(replace(state, name=self.own_name(), shape=(self.own_name(), *x.shape)))
            row = self.node("Unsqueeze", x, self.constant([0]))
            firsts.append(self.node("Slice", row, *(self.constant([n]) for n in (0, self.choice([0, 1]), 0))))
        elif second:
            states.append(replace(state, name=self.own_name()))
            firsts.append(self.cast(self.node("Where", self.partner(x, "bool"), x, self.partner(x)), x.dtype))
            need(firsts[1].tolerance <= state.tolerance)

        def finish(unread):
            new = self.next_state(state, unread)
            following = [states[1], new] if second == "swaps" else [new]
            if second == "grows":
                row, shape = self.node("Unsqueeze", new, self.constant([0])), (self.own_name(), *x.shape)
                following.append(self.node("Concat", states[1], row, axis=0, shape=shape))
            goes = self.node("Less", self.node("Add", step, self.constant(1)), limit) if limit else going
            return [goes, *following, *[self.blend(state, unread) for _ in range(stack_count)]]

        body, outputs = self.subgraph([step, going, *states], step, states[::-1], finish)
        finals = [replace(y, shape=(self.own_name(), *x.shape)) if y.rank > x.rank else y for y in states]
        stacks = [self.stack_of(y) for y in outputs[1 + len(states) :]]
        goes = limit and self.node("Less", self.constant(0), limit)
        return self.control("Loop", [count, goes, *firsts], [*finals, *stacks], body=body)

    def stack_of(self, row):
        """With no step, the sizes that only a step could show are 0, so only the fixed ones are known."""
        sizes = (size if isinstance(size, int) else self.own_name() for size in row.shape)
        return replace(row, shape=(self.own_name(), *sizes))

    def scan(self, x):
        need(x.rank)
        axis = self.axis(x) % x.rank
        rows = self.node("Slice", x, *(self.constant([n]) for n in (0, MOST_STEPS, axis)))
        row = replace(x, name=self.own_name(), shape=x.shape[:axis] + x.shape[axis + 1 :])
        first = self.choice([y for y in self.values if y.rank < 4] or [None])
        need(first)
        state = self.state_for(first)

        def finish(unread):
            return [self.next_state(state, [*unread, row]), self.blend(row, unread)]

        body, (_, stacked) = self.subgraph([state, row], False, [state, row], finish)
        directions = {f"scan_{end}_directions": [self.choice([0, 1])] for end in ("input", "output")}
        results = [state, self.stack_of(stacked)]
        return self.control(
            "Scan", [first, rows], results, body=body, num_scan_inputs=1, scan_input_axes=[axis], **directions
        )
