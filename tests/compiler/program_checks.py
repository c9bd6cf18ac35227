"""Running a random tensor program through one compiled function, and on the reference device."""

import numpy as np
import pytest

import rushlight as rl
from tests.compiler.random_control import ControlProgram
from tests.compiler.random_programs import RandomProgram, with_gradients, with_writes

SIZES = [0, 1, 1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 33, 50]


def plain(program):
    return program


TRANSFORMS = [plain, with_gradients, with_writes]


def check_seed(seed, device="cpu"):
    """Check the program of this seed. Three in four have branches and loops."""
    devices, transform = (device, "reference"), TRANSFORMS[seed // 4 % 3]
    if seed % 4:
        program = ControlProgram(seed, devices, for_gradients=transform is with_gradients and seed % 7 > 0)
        check_program(program, seed, transform, size_count=2)
    else:
        check_program(RandomProgram(seed, devices=devices), seed, transform)


def calls(program, generator, count):
    """Yield sizes and inputs. With branches, each comes again with every condition reversed."""
    has_regions = isinstance(program, ControlProgram)
    choices = [size for size in SIZES if size <= 17 or not has_regions]
    for _ in range(count):
        sizes = {name: int(generator.choice(choices)) for name in "mn"}
        arrays = program.arrays(sizes, generator)
        yield sizes, arrays
        if has_regions:
            pairs = zip(arrays, program.arrays(sizes, generator))
            yield (
                sizes,
                [np.asarray(~old) if old.dtype == bool and not old.ndim else new for old, new in pairs],
            )


def compiled(program, function, transform, style):
    """Compile it whole, or in one of three styles that take other paths through `compile`."""
    shapes, log = program.dynamic_shapes(), []
    strict = program.devices[0] == "cpu" or not program.has_masks  # The GPU leaves `nonzero` to the host.
    if style == 0 and transform is with_gradients:  # The backward pass is a program of its own.
        return with_gradients(rl.compile(program, shapes, strict=strict))
    if style == 1:  # The Python has an effect, so it runs in every call.
        return rl.compile(lambda *inputs: log.append(None) or function(*inputs), shapes, strict=strict)
    return rl.compile(function, None if style == 2 else shapes, strict=strict)


def check_program(program, seed, transform=plain, size_count=3):
    function, device = transform(program), program.devices[0]
    fast = compiled(program, function, transform, seed % 5 if isinstance(program, ControlProgram) else None)

    def run(function, tensors):
        """End with a draw, which shows whether the right number of others has been made."""
        rl.manual_seed(seed)
        return [*function(*tensors), rl.rand(1, device=tensors[0].device)]

    for sizes, arrays in calls(program, np.random.default_rng(seed), size_count):
        given = [rl.from_numpy(array).to(device) for array in arrays]
        try:
            expected = run(function, [rl.tensor(array, device="reference") for array in arrays])
        except (rl.ShapeError, rl.IndexRangeError) as error:  # An axis is too short for a window or a side.
            with pytest.raises(type(error)):
                run(fast, given)
            continue
        message = "\n".join([f"at {sizes}", *program.log])
        for result, wanted in zip(run(fast, given), expected, strict=True):
            if result is None or wanted is None:
                # What would reach the result only after more steps than were taken gets zeros, not None.
                is_too_far = program.has_swaps and result is not None and not result.any()
                assert result is wanted or is_too_far, message
                continue
            assert result.device.type == device, message
            scale = np.abs(wanted.numpy()).max(initial=1)
            np.testing.assert_allclose(
                result.cpu().numpy(), wanted.numpy(), 0, 1e-4 * scale, err_msg=message, strict=True
            )
