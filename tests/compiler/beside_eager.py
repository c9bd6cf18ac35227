"""Comparing a compiled function with plain Python, over several calls of one compiled object."""

import rushlight as rl


def check(function, *calls, plain=None, **options):
    """Return the compiled function, once it has given the results and made the writes that `plain` does."""
    fast = rl.compile(function, **options)
    for arguments in calls:
        outcomes = []
        for each in (plain or function, fast):
            own = [x.detach().clone().requires_grad_(x.requires_grad) for x in arguments]
            rl.manual_seed(0)
            outcomes.append([each(*own), own, rl.rand(2)])
        rl.testing.assert_close(outcomes[1], outcomes[0], rtol=1e-4, atol=1e-5)
    return fast
