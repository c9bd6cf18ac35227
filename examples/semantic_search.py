"""Search sentences by meaning, with MiniLM compiled to machine code for this processor.

    python examples/semantic_search.py ["a question of your own" ...]

The first run downloads the model (90 MB) from Hugging Face.
"""

import sys
import time

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import rushlight as rl

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "Let the dough rise overnight, then bake it in a very hot oven.",
    "The striker scored twice in the last ten minutes of the match.",
    "A compiler translates source code into machine instructions.",
    "The kitten slept all afternoon on the sunny windowsill.",
    "The central bank raised interest rates to slow inflation.",
    "Jupiter is the largest planet that orbits the Sun.",
    "Heavy rain and strong winds are expected along the coast tonight.",
    "The night train to Vienna leaves from platform nine.",
]
QUESTIONS = [
    "How do I make bread?",
    "Will I need an umbrella?",
    "Why are loans getting more expensive?",
    "What turns my program into something a processor can run?",
]


def embed(session: rl.onnx.InferenceSession, tokenizer: Tokenizer, texts: list[str]) -> np.ndarray:
    """One unit vector for each text: the direction of the mean of its tokens' states."""
    encodings = tokenizer.encode_batch(texts)
    mask = np.array([encoding.attention_mask for encoding in encodings], np.int64)
    inputs = {
        "input_ids": np.array([encoding.ids for encoding in encodings], np.int64),
        "token_type_ids": np.zeros_like(mask),
        "attention_mask": mask,
    }
    (states,) = session.run(None, inputs)
    sums = (states * mask[:, :, None]).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def main() -> None:
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()  # To the longest text of each batch: one compilation serves every shape.
    model = hf_hub_download(REPOSITORY, "onnx/model.onnx")

    start = time.perf_counter()
    # strict=True refuses the model unless all of it runs as generated code.
    session = rl.onnx.InferenceSession(model, strict=True)
    index = embed(session, tokenizer, SENTENCES)
    print(f"Compiled MiniLM and indexed {len(SENTENCES)} sentences in {time.perf_counter() - start:.1f} s.\n")

    for question in sys.argv[1:] or QUESTIONS:
        start = time.perf_counter()
        scores = index @ embed(session, tokenizer, [question])[0]
        print(f"{question}  ({(time.perf_counter() - start) * 1e3:.1f} ms)")
        for position in np.argsort(-scores)[:2]:
            print(f"  {scores[position]:5.2f}  {SENTENCES[position]}")
        print()
    print(f"Compilations: {session.stats.compilations}. Threads: {rl.get_num_threads()}.")


if __name__ == "__main__":
    main()
