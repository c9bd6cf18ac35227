"""The default 4-bit file of ONNX Runtime GenAI's builder, in an ordinary cache loop, beside ONNX Runtime.

Both sides run the same program: NumPy arrays in and out, with each `present` fed back as the next `past`.
Each run is a fresh process that imports only its own runtime.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import publishing
from benchmarks.language_model_files import LLAMA_1B, SMOLLM2_REPOSITORY
from benchmarks.language_models import LENGTHS, MODELS, PAGE
from benchmarks.model_store import cached
from rushlight.cli.printing import progress
from rushlight.runtime.threads import get_num_threads

NEW_TOKENS = 32
# Both round activations to int8, and a tie that falls the other way spreads through the later layers.
TOLERANCE = 0.1
RUNTIMES = ("rushlight.onnx", "onnxruntime")

LOOP = """
import importlib, json, sys, time
import numpy as np
name, folder, threads, lengths, count = json.loads(sys.argv[1])
runtime = importlib.import_module(name)
options = runtime.SessionOptions()
options.intra_op_num_threads = threads
session = runtime.InferenceSession(f"{folder}/model.onnx", options)
sizes = json.load(open(f"{folder}/genai_config.json"))["model"]["decoder"]
pasts = [each.name for each in session.get_inputs() if each.name.startswith("past")]
outputs = ["logits", *(past.replace("past_key_values", "present") for past in pasts)]
empty = [np.zeros((1, sizes["num_key_value_heads"], 0, sizes["head_size"]), np.float32)] * len(pasts)

def step(ids, cache):
    mask = np.ones((1, cache[0].shape[2] + len(ids)), np.int64)
    feed = dict(zip(pasts, cache), input_ids=np.array([ids]), attention_mask=mask)
    logits, *cache = session.run(outputs, feed)
    return logits[0, -1].copy(), cache

def prompt(length):
    return np.random.default_rng(length).integers(100, 40000, length).tolist()
"""
LOGITS = """
first, cache = step(prompt(24), empty)
print(json.dumps([first.tolist(), step(prompt(1), cache)[0].tolist()]))
"""
TIMING = """
step(prompt(4), empty)
figures = {}
for length in lengths:
    start = time.perf_counter()
    logits, cache = step(prompt(length), empty)
    middle = time.perf_counter()
    for _ in range(count):
        logits, cache = step([logits.argmax()], cache)
    figures[f"decoding {length}"] = (time.perf_counter() - middle) / count
    figures[f"prompt {length}"] = (middle - start) / length
    del cache
    (peak,) = (int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmHWM"))
    figures[f"peak {length}"] = peak
print(json.dumps(figures))
"""


def genai_folder(model: str) -> Path:
    """Return what the builder makes of one of `MODELS` with `-p int4 -e cpu`. It is made once."""

    def write(folder: Path) -> None:
        import huggingface_hub
        import transformers

        from benchmarks.genai_files import build, write_random_model

        with tempfile.TemporaryDirectory() as scratch:
            if model == "smollm2":
                files = ["*.json", "*.safetensors"]
                build(huggingface_hub.snapshot_download(SMOLLM2_REPOSITORY, allow_patterns=files), folder)
            else:
                config = transformers.LlamaConfig(**LLAMA_1B, tie_word_embeddings=True, dtype="bfloat16")
                build(write_random_model(config, Path(scratch)), folder)

    return cached(f"{model}-genai-int4", write, "")


def run(runtime: str, program: str, folder: Path, cache: str) -> object:
    settings = json.dumps([runtime, str(folder), get_num_threads(), LENGTHS, NEW_TOKENS])
    command = [sys.executable, "-c", LOOP + program, settings]
    return json.loads(subprocess.check_output(command, env=os.environ | {"RUSHLIGHT_CACHE_DIR": cache}))


def measure(folder: Path, rounds: int) -> list[dict[str, float]]:
    """Return each runtime's best figures, in seconds for a token or in kibibytes."""
    with progress() as show_step, tempfile.TemporaryDirectory() as cache:
        show_step(f"{folder.name}: comparing the logits")
        ours, theirs = (np.array(run(runtime, LOGITS, folder, cache)) for runtime in RUNTIMES)
        errors = np.linalg.norm(ours - theirs, axis=1) / np.linalg.norm(theirs, axis=1)
        if not errors.max() < TOLERANCE:
            raise SystemExit(f"{folder.name}: the logits are {errors.max():.1%} from ONNX Runtime's")
        found = []
        for number in range(rounds):
            show_step(f"{folder.name}: round {number + 1} of {rounds}")
            found.append([run(runtime, TIMING, folder, cache) for runtime in RUNTIMES])
    return [{name: min(figures[name] for figures in runs) for name in runs[0]} for runs in zip(*found)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--rounds", type=int, default=2)
    publishing.add_option(parser)
    arguments, kinds = parser.parse_args(), ("prompt", "decoding")
    headings = [cell for kind in kinds for cell in (kind, "ONNX Runtime", "times as fast")]
    rows = [("model", "tokens", *headings, "peak memory", "ONNX Runtime")]
    for model in arguments.models:
        both = measure(genai_folder(model), arguments.rounds)
        for length in LENGTHS:
            cells = []
            for kind in kinds:
                ours, theirs = (figures[f"{kind} {length}"] for figures in both)
                cells += [f"{1 / ours:,.1f}", f"{1 / theirs:,.1f}", f"{theirs / ours:.2f}"]
            peaks = (f"{figures[f'peak {length}'] / 1024:,.0f} MiB" for figures in both)
            rows.append((MODELS[model], f"{length:,}", *cells, *peaks))
    publishing.report(
        "genai",
        f"Tokens a second in `InferenceSession`, in a prompt and for {NEW_TOKENS} tokens after it",
        rows,
        notes=[
            "The file gives logits for every position of a prompt. Our program comes from the disk cache."
        ],
        publish=arguments.publish,
        page=PAGE,
        packages=["onnxruntime", "onnxruntime-genai"],
    )


if __name__ == "__main__":
    main()
