"""Run seeded cases in capped children, and print the seed of each that fails, crashes or hangs.

graphs     random valid graphs, compiled and on the reference device
programs   random tensor programs, likewise
mutations  damaged copies of those, and of our other small models
operators  damaged copies of ONNX's node tests, which reach every operator
"""

import argparse
import collections
import functools
import json
import os
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

import numpy as np
import pytest
from capped import ChildError, run_capped
from graph_checks import check_graph
from mutations import Mutant
from random_graphs import RandomGraph
from small_models import GRAPHS, small_model
from verdicts import judge

from rushlight.kernels import machine_code
from tests.census import census, without_quiet_fallback
from tests.compiler.program_checks import check_seed
from tools.node_suite import cached_cases

BATCH = 500
# Of processor time for one case, so that a busy machine shows no false hang.
SECONDS = 30
MEGABYTES = 1024


def mutant_of_our_model(seed):
    generator = np.random.default_rng(seed)
    if seed % 2:
        return Mutant(*small_model(seed // 2 % len(GRAPHS), generator), seed)
    graph = RandomGraph(seed, most_values=8)
    return Mutant(graph.model(), graph.arrays({"m": 3, "n": 4}, generator), seed)


@functools.cache
def _node_tests():
    """Those of each operator, so that one with hundreds of tests gets no more turns than the rest."""
    found = collections.defaultdict(list)
    for name, case in cached_cases().items():
        if "_expanded" not in name:
            found[case.model.graph.node[-1].op_type].append(case)
    return list(found.values())


def mutant_of_node_test(seed):
    cases = _node_tests()[seed % len(_node_tests())]
    case = cases[np.random.default_rng(seed).integers(len(cases))]
    names = [value.name for value in case.model.graph.input]
    return Mutant(case.model, dict(zip(names, case.data_sets[0][0])), seed)


MUTANTS = {"mutations": mutant_of_our_model, "operators": mutant_of_node_test}
CHECKS = {"graphs": check_graph, "programs": check_seed}


def run_case(kind, seed):
    """Return the outcome in a word, and after it the features of the programs that were compiled."""
    if kind in CHECKS:
        with without_quiet_fallback(), census() as features:
            CHECKS[kind](seed)
        return ", ".join(["same", *sorted(features)])
    mutant = MUTANTS[kind](seed)
    return judge(mutant.contents, mutant.feeds)


def run_case_quickly(kind, seed):
    machine_code._OPTIMISATION_LEVEL = 0
    return run_case(kind, seed)


def _run_batch(run, kind, seeds, log):
    with log.open("w", buffering=1) as lines:
        for seed in seeds:
            signal.setitimer(signal.ITIMER_PROF, SECONDS)  # Its signal ends even generated code.
            try:
                entry = run(kind, seed), ""
            except (Exception, pytest.fail.Exception) as error:
                frame = traceback.extract_tb(error.__traceback__)[-1]
                message = " ".join(str(error).split())[:200]
                entry = (
                    "FAILED",
                    f"{type(error).__name__}: {message} ({Path(frame.filename).name}:{frame.lineno})",
                )
            print(json.dumps(entry), file=lines)


def outcomes(kind, seeds, run=run_case):
    """Each seed, with its outcome and what went wrong. After a crash, a new child takes the next seed."""
    while seeds:
        with tempfile.TemporaryDirectory() as folder:
            log, crash = Path(folder, "log"), []
            try:
                run_capped(
                    _run_batch, run, kind, seeds[:BATCH], log, seconds=BATCH * SECONDS, megabytes=MEGABYTES
                )
            except ChildError as error:
                crash = [("FAILED", str(error).replace(f"status {-signal.SIGPROF}", "status of a hang"))]
            entries = [*map(json.loads, log.read_text().splitlines()), *crash]
        yield from ((seed, *entry) for seed, entry in zip(seeds, entries))
        seeds = seeds[len(entries) :]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kind", choices=[*CHECKS, *MUTANTS])
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=10_000)
    parser.add_argument("--show", type=int, metavar="SEED", help="print one case, and run it in this process")
    parser.add_argument("--quick", action="store_true", help="have LLVM write unoptimised machine code")
    arguments = parser.parse_args()
    run = run_case_quickly if arguments.quick else run_case
    kind, counts, start = arguments.kind, collections.Counter(), time.monotonic()
    os.environ.setdefault("RUSHLIGHT_VERIFY", "1")
    with tempfile.TemporaryDirectory() as os.environ["RUSHLIGHT_CACHE_DIR"]:
        if arguments.show is not None:
            print(MUTANTS[kind](arguments.show) if kind in MUTANTS else "", flush=True)
            print(run(kind, arguments.show))
            return 0
        seeds = range(arguments.first, arguments.first + arguments.count)
        for seed, outcome, fault in outcomes(kind, seeds, run):
            counts.update(outcome.split(", "))
            if fault:
                print(f"{kind} --show {seed}: {fault}", flush=True)
            if (seed + 1) % BATCH == 0 or seed == seeds[-1]:
                seconds, tally = time.monotonic() - start, dict(sorted(counts.items()))
                print(f"{kind} {seeds[0]} to {seed}, {seconds:.0f} s: {tally}", flush=True)
    return int(counts["FAILED"] > 0)


if __name__ == "__main__":
    sys.exit(main())
