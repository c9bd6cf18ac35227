"""Language models beside llama.cpp on the same GGUF files: prompts, decoding, memory and the first token.

Each run is a fresh process that imports only its own runtime. llama.cpp runs with and without flash
attention, and each of its figures is the better of the two.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np

import rushlight as rl
from benchmarks import publishing
from benchmarks.language_model_files import gguf_file
from rushlight.cli.printing import progress
from rushlight.llm.gguf.header import read_header
from rushlight.measurement.machine import Machine
from rushlight.runtime.threads import get_num_threads

MODELS = {"smollm2": "SmolLM2-135M", "llama1b": "Llama 3.2 1B's sizes"}
QUANTISATIONS = ("Q4_0", "Q4_K_M", "Q8_0")
LENGTHS = (512, 2048)
NEW_TOKENS = 48
PAGE = "language-models.md"
# Each runtime rounds activations to int8 in its own way, which leaves logits about this far apart.
TOLERANCE = 0.1

# Each defines `tokens(prompt)`, a stream of greedy tokens, and `logits(ids)`, those after the last.
OURS = """
import rushlight as rl
model = rl.llm.load(path, context=context)

def tokens(prompt):
    return iter(model.generate(prompt, max_new_tokens=count + 1, temperature=0, ignore_eos=True))

def logits(ids):
    return model(rl.tensor([ids]))[0, -1].detach().numpy()
"""
PEER = """
import llama_cpp, numpy
model = llama_cpp.Llama(
    path, n_ctx=context, n_threads=threads, n_threads_batch=threads, flash_attn={flash}, verbose=False
)

def step(ids):
    model.eval(ids)
    return numpy.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(model.ctx, -1), (model.n_vocab(),))

def tokens(prompt):
    model.reset()
    ids = model.tokenize(prompt.encode()) if isinstance(prompt, str) else prompt
    while True:
        ids = [int(step(ids).argmax())]
        yield ids[0]

def logits(ids):
    model.reset()
    return step(ids)
"""
SETTINGS = "import json, sys, time\npath, context, count, threads, prompts = json.loads(sys.argv[1])\n"
TIMING = """
next(tokens("The capital of France is"))
figures = {"first": time.time()}
for prompt in prompts:
    start = time.perf_counter()
    stream = tokens(prompt)
    next(stream)
    middle = time.perf_counter()
    for _ in range(count):
        next(stream)
    figures[f"decoding {len(prompt)}"] = (time.perf_counter() - middle) / count
    figures[f"prompt {len(prompt)}"] = (middle - start) / len(prompt)
    stream = None
(figures["peak"],) = (int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(json.dumps(figures))
"""
LOGITS = "print(json.dumps(logits(prompts[0][:24]).tolist()))"
PEERS = [PEER.format(flash=flash) for flash in (True, False)]

#: By name, seconds or kibibytes.
Figures = dict[str, float]


def run(program: str, path: Path, folder: Path, lengths: tuple[int, ...] = LENGTHS) -> object:
    prompts = [np.random.default_rng(length).integers(100, 40000, length).tolist() for length in lengths]
    settings = json.dumps([str(path), max(LENGTHS) + 128, NEW_TOKENS, get_num_threads(), prompts])
    # Each side gets compiled bytecode, as after an installation by pip.
    changes = {
        "PYTHONPYCACHEPREFIX": str(folder / "bytecode"),
        "PYTHONDONTWRITEBYTECODE": "",
        "RUSHLIGHT_CACHE_DIR": str(folder / "cache"),
    }
    command = [sys.executable, "-c", SETTINGS + program, settings]
    return json.loads(subprocess.check_output(command, env=os.environ | changes))


def timed(runtime: str, path: Path, folder: Path, lengths: tuple[int, ...] = LENGTHS) -> Figures:
    start = time.time()
    figures = run(runtime + TIMING, path, folder, lengths)
    return figures | {"first": figures["first"] - start}


def compare_logits(path: Path, folder: Path) -> None:
    ours, theirs = (np.array(run(runtime + LOGITS, path, folder)) for runtime in (OURS, PEERS[0]))
    if not (error := np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)) < TOLERANCE:
        raise SystemExit(f"{path.name}: the logits are {error:.1%} from llama.cpp's")


def best_figures(path: Path, folder: Path, rounds: int, lengths: tuple[int, ...]) -> list[Figures]:
    """Return our best figures, and the peer's."""
    turns = [[timed(runtime, path, folder, lengths) for runtime in (OURS, *PEERS)] for _ in range(rounds)]
    sides = [turn[0] for turn in turns], [figures for turn in turns for figures in turn[1:]]
    return [{name: min(figures[name] for figures in runs) for name in runs[0]} for runs in sides]


def reading_rates(path: Path) -> tuple[float, float]:
    """Return the bytes of weights that decoding reads in a second, and the median share of the bandwidth.

    A shared machine's bandwidth drifts, so the two are measured in turns, each as the best of five.
    """
    # With a tied embedding, a token reads every tensor.
    size, machine = sum(tensor.size for tensor in read_header(path).tensors.values()), Machine()
    tokens = rl.llm.load(path).generate(range(100, 100 + LENGTHS[0]), temperature=0, ignore_eos=True)
    next(tokens)
    turns = [
        (size / min(timeit.repeat(tokens.__next__, number=1, repeat=5)), machine.bytes_per_second(1 << 30))
        for _ in range(9)
    ]
    return median(rate for rate, _ in turns), median(rate / most for rate, most in turns)


def speed_rows(path: Path, folder: Path, rounds: int) -> Iterator[list[str]]:
    compare_logits(path, folder)
    both = best_figures(path, folder, rounds, LENGTHS)
    for length in LENGTHS:
        cells = [f"{length:,}"]
        for kind in ("prompt", "decoding"):
            ours, theirs = (figures[f"{kind} {length}"] for figures in both)
            cells += [f"{1 / ours:,.1f}", f"{1 / theirs:,.1f}", f"{theirs / ours:.2f}"]
        yield cells + [f"{figures['peak'] / 1024:,.0f}" if length == max(LENGTHS) else "" for figures in both]


def start_rows(path: Path, folder: Path, rounds: int) -> Iterator[list[str]]:
    cold = timed(OURS, path, folder, ())["first"]
    ours, theirs = (figures["first"] for figures in best_figures(path, folder, 3 * rounds, ()))
    rate, share = reading_rates(path)
    yield [
        f"{ours:.2f}",
        f"{theirs:.2f}",
        f"{ours / theirs:.2f}",
        f"{cold:.1f}",
        f"{rate / 1e9:.1f}",
        f"{share:.0%}",
    ]


#: Each table's title, its heading after the model and the file, and what measures its rows.
TABLES = {
    "speed": (
        f"Tokens a second in a prompt and for {NEW_TOKENS} tokens after it, and peak memory",
        "tokens|prompt|llama.cpp|times as fast|decoding|llama.cpp|times as fast|MiB|llama.cpp",
        speed_rows,
    ),
    "start": (
        "Seconds to a process's first token, and how fast decoding reads the weights",
        "first token|llama.cpp|times as long|from an empty cache|GB/s|of the bandwidth",
        start_rows,
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--quantisations", nargs="+", default=QUANTISATIONS)
    parser.add_argument("--rounds", type=int, default=2)
    publishing.add_option(parser)
    arguments = parser.parse_args()
    for name in arguments.tables:
        (title, columns, measure), rows = TABLES[name], []
        for model, quantisation in itertools.product(arguments.models, arguments.quantisations):
            with tempfile.TemporaryDirectory() as folder, progress() as show_step:
                show_step(f"{name}: {model} {quantisation}")
                found = measure(gguf_file(model, quantisation), Path(folder), arguments.rounds)
                rows += [[MODELS[model], quantisation, *cells] for cells in found]
        heading, notes = ["model", "file", *columns.split("|")], []
        ratios = [column for label, *column in zip(heading, *rows) if label == "times as fast"]
        if means := [geometric_mean(map(float, column)) for column in ratios]:
            notes = [
                "In the geometric mean, prompts are {:.2f} times as fast, and decoding {:.2f} times.".format(
                    *means
                )
            ]
        options = {"publish": arguments.publish, "page": PAGE, "packages": ["llama-cpp-python"]}
        publishing.report(f"llama-{name}", title, [heading, *rows], notes=notes, **options)


if __name__ == "__main__":
    main()
