"""The perplexity of real models on real text, beside llama.cpp's on the same file, for each GGUF type.

SmolLM2 is 576 wide, which 256 does not divide, so llama.cpp stores most of its "K" files in other types.
GPT-2's widths take the K types. The text is the prose of Python's language reference.
"""

import argparse
import collections
import math
from pathlib import Path

import numpy as np

import rushlight as rl
from benchmarks import publishing, samples
from benchmarks.language_model_files import GPT2_REPOSITORY, SMOLLM2_REPOSITORY, gguf_file, silence_llama_cpp
from rushlight.cli.printing import progress
from rushlight.core.dtypes import Array
from rushlight.llm.gguf.header import read_header

_K_FILES = ("Q6_K", "Q5_K_M", "Q4_K_M", "Q3_K_M", "Q2_K")
_FILES = {
    "smollm2": (
        SMOLLM2_REPOSITORY,
        ("F32", "F16", "BF16", "Q8_0", "Q5_1", "Q5_0", "Q4_1", "Q4_0", *_K_FILES),
    ),
    # With a K type for its embedding, GPT-2 suffers from llama.cpp's rounding, which hides all else.
    "gpt2": (GPT2_REPOSITORY, (*(f"{name}+Q8_0" for name in (*_K_FILES, "IQ4_XS")), "Q6_K")),
}
_LENGTH = 512
_MOST_DIFFERENCE = 0.01


def _losses(logits: Array, tokens: Array) -> Array:
    """Return the negative log-likelihood of each token after the first."""
    shifted = logits[:-1] - logits[:-1].max(1, keepdims=True)
    return np.log(np.exp(shifted).sum(1, dtype=np.float64)) - shifted[np.arange(len(shifted)), tokens[1:]]


def _ours(path: Path, passages: Array, precision: str | None = None) -> Array:
    model = rl.llm.load(path, precision)
    with rl.no_grad():
        return np.concatenate([_losses(model(rl.tensor(x[None]))[0].float().numpy(), x) for x in passages])


def _theirs(path: Path, passages: Array) -> Array:
    import llama_cpp

    threads = dict.fromkeys(("n_threads", "n_threads_batch"), rl.get_num_threads())
    model = llama_cpp.Llama(str(path), n_ctx=_LENGTH, logits_all=True, verbose=False, **threads)
    losses = []
    for tokens in passages:
        model.reset()
        model.eval(tokens.tolist())
        losses.append(_losses(model.scores[:_LENGTH], tokens))
    model.close()
    return np.concatenate(losses)


def _perplexity(losses: Array) -> str:
    return f"{math.exp(losses.mean()):.2f}"


def _types(path: Path) -> str:
    """List the types that hold at least a hundredth of the weights, the commonest first."""
    counts: collections.Counter[str] = collections.Counter()
    for tensor in read_header(path).tensors.values():
        counts[tensor.type] += math.prod(tensor.shape)
    return ", ".join(name for name, count in counts.most_common() if count >= counts.total() / 100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--passages", type=int, default=4, help=f"how many, of {_LENGTH} tokens each")
    parser.add_argument("files", nargs="*", help="only these, such as smollm2-Q2_K")
    publishing.add_option(parser)
    arguments = parser.parse_args()
    silence_llama_cpp()
    rows, failures = [["file", "its types", "Rushlight", "llama.cpp", "difference", "unrounded"]], []
    with progress() as show_step:
        for model, (repository, quantisations) in _FILES.items():
            passages = samples.passages(repository, arguments.passages, _LENGTH)
            for quantisation in quantisations:
                name = f"{model}-{quantisation}"
                if arguments.files and name not in arguments.files:
                    continue
                show_step(name)
                path = gguf_file(model, quantisation)
                ours, theirs = _ours(path, passages), _theirs(path, passages)
                difference = math.expm1(ours.mean() - theirs.mean())
                error = (ours - theirs).std() / math.sqrt(len(ours))
                row = [
                    name,
                    _types(path),
                    _perplexity(ours),
                    _perplexity(theirs),
                    f"{difference:+.2%} ± {error:.2%}",
                ]
                is_close = abs(difference) <= _MOST_DIFFERENCE
                rows.append([*row, "" if is_close else _perplexity(_ours(path, passages, "float32"))])
                failures += [] if difference <= _MOST_DIFFERENCE else [name]
    publishing.report(
        "perplexity",
        f"Perplexity over {arguments.passages} passages of {_LENGTH} tokens",
        rows,
        publish=arguments.publish,
        page="language-models.md",
        notes=[
            'Where the two differ by over 1%, "unrounded" has the same weights with float32 activations. '
            "After the ± is the standard error of the difference, over the tokens."
        ],
        packages=["llama-cpp-python"],
    )
    if failures:
        raise SystemExit(f"more than {_MOST_DIFFERENCE:.0%} above llama.cpp: {', '.join(failures)}")


if __name__ == "__main__":
    main()
