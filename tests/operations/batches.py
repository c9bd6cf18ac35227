"""Compiling several records as one program, since starting a compilation costs more than a few kernels do."""

import functools

import rushlight as rl

RECORDS_IN_A_PROGRAM = 8


def batches(records):
    """Return the records in tuples that each make one program."""
    starts = range(0, len(records), RECORDS_IN_A_PROGRAM)
    return [tuple(records[start : start + RECORDS_IN_A_PROGRAM]) for start in starts]


@functools.cache
def _attempt(run, batch, *options):
    try:
        return run(batch, *options), None
    except Exception as error:
        return None, error


def result_in_batch(run, batch, record, *options):
    """Return `run(batch, *options)[record]`. The batch runs once, and if it raises, all its records fail."""
    results, error = _attempt(run, batch, *options)
    if error is None:
        return results[record]
    run((record,), *options)  # The record at fault fails here, with a smaller program to read.
    raise AssertionError(f"{record} runs alone, but the program of {batch} does not") from error


def computed(results):
    """Return the results with a copy of each view, which `compile` would otherwise leave to NumPy."""
    return [x.clone() if isinstance(x, rl.Tensor) and x._steps is not None else x for x in results]


def assert_one_program(compiled):
    """Fail if the call was cut, so that Python read values between programs, or if it ran no program."""
    assert not compiled._cuts and compiled.stats.compilations == 1, compiled.explain()
