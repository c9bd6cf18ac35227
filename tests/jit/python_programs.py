"""Random Python programs, each run eagerly and compiled over several calls. Everything must agree.

`python tests/jit/python_programs.py FIRST COUNT` runs many, and `--show SEED` prints one.
"""

import argparse
import collections
import dataclasses
import random
import textwrap
import types
import warnings

import numpy as np

import rushlight as rl

# What every program starts with. `a` and `b` always have the shape [n, 3].
WORLD = """
import collections, dataclasses, functools, itertools, math, random, types
import numpy as np
import rushlight as rl
from rushlight import nn
from rushlight.nn import functional as F

SCALE = 1.5
other = types.ModuleType("other")
other.rate = 0.5
array = np.array([1.0, 2.0, 3.0])
lent = rl.from_numpy(np_lent := np.array([0.5, 1.0, 2.0]))
lent_again = rl.from_numpy(np_lent[1:])
table = rl.randn(4, 3)
row, corner = table[1], table[:2].detach()
weight = rl.randn(3, requires_grad=True)
spare = rl.randn(3, requires_grad=True)
batches = itertools.cycle([rl.randn(3) for _ in range(3)])
log, history, cache = [], [], collections.OrderedDict()
settings = {"t": 2.0, "layers": [1.0, 0.5], "on": True}
generator = rl.Generator().manual_seed(1)

class Config:
    shared = 0.25
    def __init__(self):
        self.t, self.count, self.position, self.flag = 0.5, 0, 0, False
        self.x, self.keys, self.inner = rl.randn(3), None, types.SimpleNamespace(bias=0.1)
    @property
    def double(self):
        return self.t * 2
    def __call__(self, x):
        return x * self.t + self.shared

class Slotted:
    __slots__ = ("gain", "h")

@dataclasses.dataclass
class Pair:
    first: object
    second: object

Point = collections.namedtuple("Point", "x y")

class Double(rl.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x
    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0] * SCALE

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm, self.drop = nn.Linear(3, 3), nn.LayerNorm(3), nn.Dropout(0.25)
        self.register_buffer("mean", rl.zeros(3))
        self.hidden, self.aux, self.gain = rl.zeros(3), None, 1.0
    def forward(self, x):
        return self.norm(self.linear(x).tanh()) * self.gain

config, slotted, net = Config(), Slotted(), Net()
slotted.gain, slotted.h = 0.75, rl.zeros(3)
batch_norm = nn.BatchNorm1d(3)
optimizer = OPTIMIZER
scheduler = rl.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
scaled = functools.partial(lambda x, by: x * by[0], by=[2.0])
handles = []

def make_counter():
    count = 0
    def advance():
        nonlocal count
        count += 1
        return count
    def peek():
        return count
    return advance, peek
advance, peek = make_counter()

def differentiate_twice(result):
    (slope,) = rl.autograd.grad(result.square().sum(), weight, create_graph=True, allow_unused=True)
    if slope is not None and slope.requires_grad:
        slope.sum().backward()

def helper(x, factor=[1.25]):
    return x * factor[0] * SCALE
"""

OPTIMIZERS = [
    "rl.optim.SGD([weight, spare, *net.parameters()], lr=0.05)",
    "rl.optim.SGD([weight, spare, *net.parameters()], lr=0.05, momentum=0.5, dampening=0.25)",
    "rl.optim.AdamW([weight, spare, *net.parameters()], lr=0.05, eps=1e-3)",
]

# Statements that leave the Python free to be skipped, alone or after a first call.
READS = """
a = a * SCALE
a = a + other.rate
a = a * config.t
c = config; a = a + c.inner.bias
a = a * config.double
a = config(a)
a = a + config.x
a = a * slotted.gain
a = a * settings.get("t")
a = a * getattr(config, "t") + (1.0 if hasattr(config, "extra") else 0.0)
for factor in settings["layers"]: a = a * factor + b
a = -a if settings["on"] else a
a = scaled(a)
a = helper(a)
a = a + peek()
a = a * k
a = a + s["h"]
a = a * weight
b = (b * weight).tanh()
a = net(a)
b = net.linear(b)
a = net.drop(a)
a = batch_norm(rl.cat([a, b + 1]))[: a.shape[0]]
a = a + row
a = a * table[2] + corner[0]
a = a + lent
a = a + lent_again.sum()
a = a + rl.randn(3)
a = a * rl.rand(a.shape, generator=generator)
a = F.leaky_relu(a, k / 8)
a = F.dropout(a, k / 8)
a, b = b, a
a = (a @ table.T).softmax(-1) @ table
a = a.sin() + b.cumsum(0)
a = a / a.shape[0]
a = a * math.sqrt(a.shape[0])
n = a.shape[0]; a = a + (n >> 1) + divmod(n, 2)[1] + round(n * 0.8) + isinstance(n, int) + len(f"{n:d}")
a = a + rl.arange(len(a)).unsqueeze(1)
a = a * 2 if a.shape[0] > 2 else a - 1
a = rl.cat([a[1:], b[:1]])
a = a + table[int(k) % 4]
a = a + table[: int(k) % 4 + 1].sum(0)
a = a + table[index]
a = a + a[a[:, 0] > 0.01].sum(0)
a = rl.cond(a.sum() > 0.01, lambda a: a * config.t, lambda a: a + 1, [a])
(c,) = rl.while_loop(lambda c: c.abs().max() > 1, lambda c: (c * config.shared,), [b.detach() * 4]); a = a + c
a = a.t().contiguous().t()
a = (a.t() * 2).reshape(-1).view(3, -1).t()
a = a + 1; a[0] = b[-1]
a = a * 2; a[:, 1].mul_(k)
a = a * 1; a.contiguous().view(-1)[::2] = 0
c = a.t() * 2; c.contiguous().view(-1)[0] = 7; a = c.t()
c = a * 1; d = c[:, 1:]; d.reshape(-1)[0] = 3; a = c
c = a * 1; d = c[index % 1]; c += 1; a = a + d
c = rl.zeros(4, 3); c[index].copy_(a[0]); a = a + c.sum(0)
a = a * 2; a.unsqueeze_(0); a = a[0]
with rl.no_grad(): x.mul_(0.5)
with rl.no_grad(): table[index].add_(a.mean(0))
with rl.no_grad(): row.add_(a.mean(0))
with rl.no_grad(): table[int(k) % 4] = b[0]
with rl.no_grad(): lent.mul_(0.5).add_(a[0].tanh())
net.mean = 0.5 * net.mean + a.detach().mean(0); a = a - net.mean
a = a + net.hidden; net.hidden = a.detach().mean(0)
a = a + slotted.h; slotted.h = a.detach()[0]
net.aux = (a * spare).sum()
config.flag = True
c = config; c.keys = (a if c.keys is None else rl.cat([c.keys, a])).detach(); a = a + c.keys.mean(0)
optimizer.zero_grad(); (a * weight).square().mean().backward(); optimizer.step(); a, b = a.data, b.data
(b.detach() * weight).sum().backward()
(net(b.detach()) * a.detach()).sum().backward(); nn.utils.clip_grad_norm_(net.parameters(), 0.5)
net.zero_grad()
a = a if weight.grad is None else a + weight.grad
(c,) = rl.autograd.grad((weight * a).sin().sum(), weight, create_graph=True); a = a + c
a = a.detach()
a = a * 2 if x is y else a
a = a + rl.tensor([k, 1.0, 2.0])
"""

EFFECTS = """
a = a * random.random()
a = a * np.random.beta(2.0, 2.0) + b
a = a if random.random() < 0.5 else net(a)
a = a + next(batches)
a = a * rl.tensor(array)
c = rl.from_numpy(np.zeros(3)); c += a.detach()[0]; a = a + c
c = a + lent; np_lent[0] += 1; a = c + lent * 2
with rl.no_grad(): lent.add_(1)\\na = a * float(np_lent.sum())
s["h"] = s["h"] + a.detach().mean(0)
s["seen"] = s.get("seen", 0) + a.shape[0]
history.append(a); a = a + len(history)
log.append(a.sum().item())
log.append(f"{a.mean() + 0.0123456:.3f} {tuple(a.shape)}")
a = a * 2 if a.sum() > 0.01 else a * b
a = a + advance()
config.count += 1; a = a * min(1.0, config.count / 3)
config.position += a.shape[0]; a = a + rl.arange(config.position, config.position + 3)
cache[len(cache) % 2] = a.detach(); a = a + sum(value.mean() for value in cache.values())
settings["t"] *= 0.9
optimizer.param_groups[0]["lr"] = k / 16
scheduler.step()
a = Double.apply(a * weight)
a = a * weight; a.register_hook(lambda grad: grad * config.t)
a = a * weight; a.retain_grad(); history.append(a)
weight.data = weight.data * 0.9
a = a + rl.from_numpy(a.detach().numpy() * 2)
(a.detach() * 1).numpy()[0] = 5
c = b.detach() * 1; c.numpy()[0] = 5; a = a + c
(a * weight).sum().backward(retain_graph=True)
(c,) = rl.while_loop(lambda c: c.abs().max() > 1, lambda c: (c / (1 + advance()),), [b.data * 4]); a = a + c
if k == 3: raise ValueError("three")
a = a + table[rl.tensor([int(k)]) + index * 0].sum(0)
try: a = a + table[index + 1]\\nexcept IndexError: a = a * 2
a = a + table[index + 1]
net.train(not net.training)
"""

RESULTS = """
a
a, b
a.sum(), a.shape[0]
{"a": a, "rest": [b, x]}
Pair(a, b.t())
Point(a[0], a)
a[:, 1:], a.detach()
x[0], table[index], a
(a - a.detach()).square().mean() + a.sum(), (a - a.detach()).square().mean().sqrt()
a.mean(), (b * spare).sum()
types.SimpleNamespace(a=a, config=config)
a.t().contiguous(), a.t().reshape(-1)
"""

CHANGES = """
SCALE += 0.5
other.rate *= 2
config.t += 0.25
config.inner.bias -= 1
config.inner = types.SimpleNamespace(bias=3.0)
Config.shared = 0.5
config.x = rl.randn(3)
config.x.add_(1)
config.extra = 1
config.keys = None
config.flag = False
slotted.gain *= 2
settings["t"] = 0.125
settings["layers"].append(0.75)
settings["layers"][0] = -1.0
settings["on"] = not settings["on"]
scaled.keywords["by"][0] += 1
helper.__defaults__[0][0] += 1
helper = lambda x, factor=[1.0]: x - factor[0]
advance()
array[0] += 1
np_lent[1] += 1
table.numpy()[2] += 1
table.mul_(0.5)
table = rl.randn(4, 3)
weight.data.add_(0.5)
weight.data = rl.randn(3)
weight.grad = None
optimizer.zero_grad()
optimizer.step()
optimizer.param_groups[0]["lr"] *= 0.5
net.gain *= 2
net.eval(); batch_norm.eval()
net.train(); batch_norm.train()
net.linear.weight = nn.Parameter(rl.randn(3, 3))
net.linear.bias.requires_grad_(False)
net.norm = nn.Identity()
net.hidden = rl.ones(3)
Net.forward = lambda self, x: self.linear(x) * 2
handles.append(net.linear.register_forward_hook(lambda module, args, output: output * config.t))
handles.append(net.linear.register_forward_hook(lambda module, args, output: history.append(output)))
handles.append(weight.register_hook(lambda grad: grad * SCALE))
handles and handles.pop().remove()
rl.manual_seed(3)
"""

# What the caller does with a call's tensors, `made`.
USES = """
pass
pass
tracked and tracked[0].sum().backward()
tracked and tracked[-1].square().sum().backward()
tracked and sum(each.sum() for each in tracked).backward()
tracked and (net.eval(), tracked[0].sum().backward())
tracked and log.append(rl.autograd.grad(tracked[0].sum(), [weight, tracked[-1]], allow_unused=True))
tracked and tracked[-1].register_hook(lambda grad: grad * 3) and tracked[0].sum().backward()
tracked and differentiate_twice(tracked[0])
net.aux is not None and net.aux.requires_grad and (net.aux.backward(retain_graph=True))
made[0].detach().add_(1)
made[-1].detach().mul_(2)
x.detach().zero_()
"""

STATE = """SCALE, array, np_lent, table, row, weight, spare, log, history, cache, settings, peek(),
vars(config), slotted.h, dict(net.named_parameters()), net.mean, net.hidden, net.aux, net.training,
batch_norm.state_dict(), list(optimizer.state.values()), optimizer.param_groups[0]["lr"],
random.getstate()[1][-1], rl.get_rng_state(), generator.get_state(), x, y, s, source"""


def lines(text):
    return [line.replace("\\n", "\n") for line in text.strip().splitlines()]


def program(seed):
    """The source that defines `f`, the code around each call, and the options for `compile`."""
    choose = random.Random(seed)
    share = choose.choice([0, 0, 0.15, 0.4])
    body = [
        choose.choice(lines(EFFECTS if choose.random() < share else READS))
        for _ in range(choose.randint(1, 6))
    ]
    body = "\n".join(["a, b = x, y", *body, f"return {choose.choice(lines(RESULTS))}"])
    source = WORLD.replace("OPTIMIZER", choose.choice(OPTIMIZERS))
    source += f"\ndef f(x, y, k, s, index):\n{textwrap.indent(body, '    ')}\n"
    # Changes to what the function names are the ones that can go wrong.
    words = {word for word in "".join(c if c.isalnum() else " " for c in body).split() if len(word) > 2}
    changes = lines(CHANGES)
    changes += [change for change in changes if any(word in change for word in words)] * 4
    sizes = choose.choice([[2], [3], [1, 2, 4], [2, 3, 5]])
    numbers, use = choose.choice([[2.0], [1.0, 2.0, 3.0, 5.0]]), choose.choice(lines(USES))
    makers = [
        "rl.randn({n}, 3)",
        "rl.randn({n}, 3, requires_grad=True)",
        "rl.randn(3, {n}).t()",
        "rl.randn({n}, 3) * source",
    ]
    makers = choose.sample(makers, choose.choice([1, 1, 2]))
    calls = []
    for _ in range(choose.randint(4, 8)):
        n = choose.choice(sizes)
        before = [choose.choice(changes) for _ in range(choose.choice([0, 0, 0, 1, 2]))]
        before += [
            f"x = {choose.choice(makers).format(n=n)}",
            f"y = {'x' if choose.random() < 0.05 else f'rl.randn({n}, 3)'}",
            f"k, index = {choose.choice(numbers)}, rl.tensor({choose.randrange(4)})",
        ]
        mode = "rl.no_grad()" if choose.random() < 0.1 else "rl.enable_grad()"
        calls.append(("\n".join(before), mode, use if choose.random() < 0.8 else choose.choice(lines(USES))))
    options = choose.choice(
        [{}, {}, {}, {"dynamic": True}, {"dynamic_shapes": {"x": {0: "n"}, "y": {0: "n"}}}]
    )
    return source, calls, options


def described(value, tensors=None):
    """The value as plain data, with each tensor's values, grad and place in autograd."""
    if isinstance(value, rl.Tensor):
        if tensors is not None:
            tensors.append(value)
        grad = None if value.grad is None else np.array(value.grad.tolist())
        return (
            np.array(value.tolist()).reshape(value.shape),
            str(value.dtype),
            value.requires_grad,
            value.is_leaf,
            grad,
        )
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, dict):
        return [(key, described(item, tensors)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value).__name__, [described(item, tensors) for item in value]
    if dataclasses.is_dataclass(value) or isinstance(value, types.SimpleNamespace):
        return type(value).__name__, described(vars(value), tensors)
    return value if isinstance(value, int | float | str | None) else type(value).__name__


def run(seed, compile):
    """Yield all that can be seen after each call, and after what the caller then does."""
    source, calls, options = program(seed)
    rl.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)
    world = {"__name__": "program"}
    exec(source + 's = {"h": rl.zeros(3)}\nsource = rl.ones(3, requires_grad=True)', world)
    f = world["fast"] = compile(world["f"], **options)
    for before, mode, use in calls:
        exec(before, world)
        made = []
        try:
            with eval(mode, world):
                result = f(*(world[name] for name in ("x", "y", "k", "s", "index")))
            yield described(result, made), described(eval(f"({STATE})", world))
            world |= {"made": made, "tracked": [each for each in made if each.requires_grad]}
            exec(use, world)
            yield described(result)
        except (RuntimeError, ValueError) as error:
            if "modified by an inplace" in str(error):
                return  # Compiled code may still have the old values, and then gives the right gradient.
            yield type(error).__name__
            if not isinstance(error, ValueError | IndexError):
                return
        yield described(eval(f"({STATE})", world))
    return f


def assert_same(actual, expected, path="value"):
    if isinstance(expected, list | tuple):
        assert type(actual) is type(expected) and len(actual) == len(expected), (
            f"{path}: {actual} for {expected}"
        )
        for place, pair in enumerate(zip(actual, expected)):
            assert_same(*pair, f"{path}[{place}]")
    elif isinstance(expected, np.ndarray | float):
        assert isinstance(actual, type(expected)), f"{path}: {actual} for {expected}"
        np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-7, err_msg=path, strict=True)
    else:
        assert actual == expected, f"{path}: {actual!r} for {expected!r}"


def check(seed):
    """Raise if compiled and eager code differ. Count the calls that skipped the Python, and that ran it."""
    counts, default = collections.Counter(), rl.get_default_dtype()

    def counting(function, **options):
        fast = rl.compile(function, **options)

        def call(*args):
            result = fast(*args)
            counts["ran" if fast._misses else "skipped"] += 1
            return result

        return call

    rl.set_default_dtype(rl.float64)  # So that rounding never decides a branch.
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*keeps being compiled")
            expected = list(run(seed, lambda function, **_: function))
            actual = run(seed, counting)
            for step, value in enumerate(expected):
                assert_same(
                    next(actual, "an error about an inplace operation"), value, f"seed {seed}, step {step}"
                )
    finally:
        rl.set_default_dtype(default)
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int, nargs="?", default=1)
    parser.add_argument(
        "--show", action="store_true", help="print the first program, and stop at its failure"
    )
    arguments = parser.parse_args()
    if arguments.show:
        source, calls, options = program(arguments.first)
        print(source[source.index("def f(") :], options, *("\n".join(call) for call in calls), sep="\n\n")
        print(check(arguments.first))
        return
    counts = collections.Counter()
    for seed in range(arguments.first, arguments.first + arguments.count):
        try:
            counts += check(seed)
        except Exception as error:
            counts["failed"] += 1
            print(f"seed {seed}: {type(error).__name__}: {' '.join(str(error).split())[:200]}", flush=True)
    print(
        f"{arguments.count} programs, {counts['failed']} failed. "
        f"{counts['skipped']} calls skipped the Python, and {counts['ran']} ran it."
    )
    raise SystemExit(counts["failed"] > 0)


if __name__ == "__main__":
    main()
