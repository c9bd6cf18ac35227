"""What must hold of any file: it is refused with one of our errors, or both devices give one result."""

import warnings

import numpy as np

import rushlight as rl
from rushlight.onnx.descriptions import Map
from rushlight.onnx.interpreter import step_observer

# A mutant may ask for a loop of any length, and is then right to run for long.
MOST_STEPS = 1000
# Of the largest finite element, by the bytes of the narrowest floating-point value in the run.
TOLERANCES = {1: 0.25, 2: 3e-2, 4: 3e-4, 8: 1e-9}
NOISE_SEEDS = range(16)


class LongLoopError(Exception):
    pass


class Reference:
    """A run on the reference device. With a seed, every rounded value is moved by about its last bits."""

    def __init__(self, contents, feeds, noise_seed=None):
        self.tolerance, self.may_overflow = 0, False
        #: Each node that ran, with the shapes of its results.
        self.steps = []
        self.noise = None if noise_seed is None else np.random.default_rng(noise_seed)
        module = rl.onnx.load(contents).to("reference")
        token = step_observer.set(self.observe)
        try:
            rl.manual_seed(0)
            with rl.no_grad():
                results = module(**feeds)
        finally:
            step_observer.reset(token)
        self.results = _leaves(list(results) if type(results) is tuple else [results])

    def observe(self, node, opset, inputs, results):
        self.steps.append((tuple(node.outputs), [getattr(result, "shape", None) for result in results]))
        if len(self.steps) > MOST_STEPS:
            raise LongLoopError
        for tensor in (*inputs, *results):
            if isinstance(tensor, rl.Tensor) and (tensor.dtype.is_floating_point or tensor.dtype.is_complex):
                width = tensor.dtype.itemsize // (1 + tensor.dtype.is_complex)
                self.tolerance = max(self.tolerance, TOLERANCES[width])
            if isinstance(tensor, rl.Tensor) and tensor.dtype is rl.float32:
                self.may_overflow |= bool(
                    np.any(np.isfinite(tensor._data) & (np.abs(tensor._data) > 2.0**64))
                )
        for tensor in results if self.noise else ():
            if isinstance(tensor, rl.Tensor) and tensor.dtype.is_floating_point:
                exact = tensor._data.astype(np.float64)
                # A short binary fraction was almost surely not rounded.
                is_rounded = (exact * 64 % 1 != 0) | (np.abs(exact) * rl.finfo(tensor.dtype).eps > 1 / 64)
                shift = self.noise.uniform(-4, 4, exact.shape) * rl.finfo(tensor.dtype).eps * is_rounded
                tensor._data = np.asarray(exact * (1 + shift)).astype(tensor._data.dtype)


def judge(contents, feeds):
    """The outcome in a word. Anything that it raises is a fault."""
    with warnings.catch_warnings(action="error"):
        try:
            reference = Reference(contents, feeds)
        except LongLoopError:
            return "long"
        except rl.RushlightError as error:
            reference, refusal = None, error
        try:
            session = rl.onnx.InferenceSession(contents)
            if reference is None and isinstance(refusal, rl.OutOfMemoryError):
                # Generated code stores fewer tensors, so it might work through this one for hours.
                with rl.no_grad():
                    rl.compile(rl.onnx.load(contents)).prepare(**feeds)
                return "refused"
            rl.manual_seed(0)
            results = _leaves(session.run(None, feeds))
        except rl.RushlightError as error:
            if reference is None:
                return "refused"
            if isinstance(error, rl.OutOfMemoryError):
                return "large"
            if "came out differently" in str(error) and _has_unstable_sizes(contents, feeds, reference):
                return "unstable"
            raise AssertionError(f"only compiled code refuses it: {error}") from error
    if reference is None:
        assert isinstance(refusal, rl.IndexRangeError | rl.DivisionError), (
            f"only the reference refuses: {refusal}"
        )
        return "unneeded"  # What no result needs is neither computed nor checked.
    with np.errstate(all="ignore"):
        return _compare(results, reference, lambda seed: Reference(contents, feeds, seed))


def _has_unstable_sizes(contents, feeds, reference):
    """Return whether the last bits of some value decide a size or a branch."""
    with np.errstate(all="ignore"):
        return any(Reference(contents, feeds, seed).steps != reference.steps for seed in NOISE_SEEDS)


def _compare(results, reference, noisy):
    assert [(x.dtype, x.shape) for x in results] == [(x.dtype, x.shape) for x in reference.results]
    wrong = [_differs(*pair, reference.tolerance) for pair in zip(results, reference.results)]
    if not any(map(np.any, wrong)):
        return "same"
    # A sum of products that overflow both ways is an infinity in one order, and NaN in another.
    if reference.may_overflow and all(
        not where.any() or (x.dtype.kind == "f" and np.isnan(x[where]).all())
        for x, where in zip(results, wrong)
    ):
        return "overflowing"
    # After a mutation the last bit may decide an element: it has no one answer if noise moves it too.
    for seed in NOISE_SEEDS:
        for place, pair in enumerate(zip(noisy(seed).results, reference.results)):
            if pair[0].shape == pair[1].shape:
                wrong[place] = wrong[place] & ~_differs(*pair, reference.tolerance / 4)
    for result, wanted, where in zip(results, reference.results, wrong):
        assert not where.any(), f"compiled code gives {result[where][:8]}, the reference {wanted[where][:8]}"
    return "unstable"


def _differs(result, wanted, tolerance):
    if wanted.dtype.kind in "biuOUS":
        return np.asarray(result != wanted)
    result, wanted = result.astype(np.complex128), wanted.astype(np.complex128)
    bound = tolerance * np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
    return np.asarray(~np.isclose(result, wanted, 0, bound, equal_nan=True))


def _leaves(value):
    """The arrays in sequences, maps and optionals."""
    if isinstance(value, rl.Tensor):
        return [value._data]
    if isinstance(value, Map):
        rows = value.values.tolist() if value.values.ndim > 1 else [value.values.tolist()]
        return _leaves([dict(zip(value.keys.tolist(), row)) for row in rows])
    if isinstance(value, dict):
        return [np.array(list(value)), np.array(list(value.values()))]
    return (
        [leaf for each in value for leaf in _leaves(each)] if isinstance(value, list) else [np.asarray(value)]
    )
