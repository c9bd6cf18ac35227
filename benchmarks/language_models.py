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
from pathlib import Path
from statistics import geometric_mean

import numpy as np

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
#: Further runs that only give the first token, whose time varies most.
STARTS = 3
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


def measure(path: Path, rounds: int, folder: Path, machine: Machine) -> tuple[Figures, Figures]:
    """Return our best figures, and the peer's."""
    with progress() as show_step:
        show_step(f"{path.name}: comparing the logits")
        cold = timed(OURS, path, folder, ())
        ours, theirs = (np.array(run(runtime + LOGITS, path, folder)) for runtime in (OURS, PEERS[0]))
        if not (error := np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)) < TOLERANCE:
            raise SystemExit(f"{path.name}: the logits are {error:.1%} from llama.cpp's")
        found: dict[str, list[Figures]] = {runtime: [] for runtime in (OURS, *PEERS)}
        bandwidth = 0.0
        for number in range(rounds):
            show_step(f"{path.name}: round {number + 1} of {rounds}")
            for runtime, runs in found.items():
                bandwidth = max(bandwidth, machine.bytes_per_second(1 << 30))
                runs.append(timed(runtime, path, folder))
        for _, runtime in itertools.product(range(STARTS), (OURS, PEERS[0])):
            found[runtime].append({"first": timed(runtime, path, folder, ())["first"]})
    best = [
        {name: min(figures[name] for figures in runs if name in figures) for name in runs[0]}
        for runs in (found.pop(OURS), [figures for runs in found.values() for figures in runs])
    ]
    return best[0] | {"cold": cold["first"], "bandwidth": bandwidth}, best[1]


def weight_bytes(path: Path) -> int:
    """Count the bytes of the file's tensors. With a tied embedding, a token reads every one."""
    return sum(tensor.size for tensor in read_header(path).tensors.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--quantisations", nargs="+", default=QUANTISATIONS)
    parser.add_argument("--rounds", type=int, default=2)
    publishing.add_option(parser)
    arguments, machine = parser.parse_args(), Machine()
    speeds = [
        (
            "model",
            "file",
            "tokens",
            *(x for kind in ("prompt", "decoding") for x in (kind, "llama.cpp", "times as fast")),
        )
    ]
    costs = [
        (
            "model",
            "file",
            "peak memory",
            "llama.cpp",
            "first token",
            "llama.cpp",
            "from an empty cache",
            "weights read",
            "of the bandwidth",
        )
    ]
    ratios: dict[str, list[float]] = {"prompt": [], "decoding": []}
    for model in arguments.models:
        for quantisation in arguments.quantisations:
            path = gguf_file(model, quantisation)
            with tempfile.TemporaryDirectory() as folder:
                ours, theirs = both = measure(path, arguments.rounds, Path(folder), machine)
            for length in LENGTHS:
                cells = []
                for kind, found in ratios.items():
                    seconds = [figures[f"{kind} {length}"] for figures in both]
                    found.append(seconds[1] / seconds[0])
                    cells += [*(f"{1 / each:,.1f}" for each in seconds), f"{found[-1]:.2f}"]
                speeds.append((MODELS[model], quantisation, f"{length:,}", *cells))
            rate = weight_bytes(path) / ours[f"decoding {LENGTHS[0]}"]
            costs.append(
                (
                    MODELS[model],
                    quantisation,
                    *(f"{figures['peak'] / 1024:,.0f} MiB" for figures in both),
                    *(f"{seconds:.2f} s" for seconds in (ours["first"], theirs["first"], ours["cold"])),
                    f"{rate / 1e9:.1f} GB/s",
                    f"{rate / ours['bandwidth']:.0%}",
                )
            )
    prompts, decoding = map(geometric_mean, ratios.values())
    notes = [
        f"In the geometric mean, prompts are {prompts:.2f} times as fast, and decoding {decoding:.2f} times."
    ]
    options = {"publish": arguments.publish, "page": PAGE, "packages": ["llama-cpp-python"]}
    title = f"Tokens a second in a prompt, and for {NEW_TOKENS} tokens after it"
    publishing.report("llama-speed", title, speeds, notes=notes, **options)
    title = "A whole process's memory and time to its first token, and how fast decoding reads the weights"
    publishing.report("llama-costs", title, costs, **options)


if __name__ == "__main__":
    main()
