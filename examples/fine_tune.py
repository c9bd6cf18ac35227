"""Fine-tune MiniLM's ONNX file to tell which standard module a docstring is from, and export the result.

    python examples/fine_tune.py [OUTPUT.onnx]

The first run downloads the model (90 MB) from Hugging Face. The text is that of the Python which runs
this, by the Python Software Foundation and its contributors.
"""

import ast
import importlib.util
import random
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import rushlight as rl
from rushlight import nn
from rushlight.nn import functional as F

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
MODULES = (
    *("_pydecimal", "_pyio", "inspect", "ipaddress", "logging", "mailbox"),
    *("pdb", "tarfile", "threading", "typing", "imaplib", "doctest"),
)
TOKENS, BATCH, WIDTH = 24, 16, 384


class Classifier(nn.Module):
    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = nn.Linear(WIDTH, len(MODULES))

    def embed(self, tokens: rl.Tensor) -> rl.Tensor:
        mask = (tokens != 0).long()
        states = self.encoder(input_ids=tokens, attention_mask=mask, token_type_ids=rl.zeros_like(tokens))
        return F.normalize((states * mask.unsqueeze(2)).sum(1))

    def forward(self, tokens: rl.Tensor) -> rl.Tensor:
        return 20 * self.head(self.embed(tokens))


def docstrings() -> tuple[rl.Tensor, rl.Tensor]:
    """The tokens of each distinct first paragraph, and the number of its module, in a fixed random order."""
    labelled = {}
    for label, name in enumerate(MODULES):
        tree = ast.parse(Path(importlib.util.find_spec(name).origin).read_bytes())
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef | ast.ClassDef) and (text := ast.get_docstring(node)):
                labelled.setdefault(" ".join(text.split("\n\n")[0].lower().split()), label)
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_truncation(TOKENS)
    tokenizer.enable_padding(length=TOKENS)
    # Texts that are equal once cut short count once, so that none is on both sides of the split.
    rows = list({tuple(tokenizer.encode(text).ids): label for text, label in labelled.items()}.items())
    random.Random(0).shuffle(rows)
    return rl.tensor([tokens for tokens, _ in rows]), rl.tensor([label for _, label in rows])


def fine_tune(path: Path, epochs: int = 2) -> tuple[float, float, float]:
    """The held-out accuracy before and after, and how far ONNX Runtime's logits are from ours."""
    rl.manual_seed(0)
    tokens, labels = docstrings()
    held_out = len(labels) // 4
    test_tokens, test_labels = tokens[:held_out], labels[:held_out]
    tokens, labels = tokens[held_out:], labels[held_out:]

    model = Classifier(rl.onnx.load(hf_hub_download(REPOSITORY, "onnx/model.onnx")))
    # A third of the weights are the rows of words, and few of those occur in so little text.
    model.encoder.get_parameter("embeddings.word_embeddings.weight").requires_grad_(False)
    predict = rl.compile(model)

    @rl.no_grad()
    def accuracy() -> float:
        return (predict(test_tokens).argmax(1) == test_labels).float().mean().item()

    with rl.no_grad():
        # The head starts at each class's mean, so the first score is what the encoder gives untuned.
        embeddings = rl.compile(model.embed)(tokens)
        model.head.weight.copy_(F.normalize(F.one_hot(labels).float().T @ embeddings))
        model.head.bias.zero_()
    before = accuracy()
    print(f"{len(labels)} docstrings to train on, and {held_out} held out, from {len(MODULES)} modules.")
    print(f"Held-out accuracy before fine-tuning: {before:.1%}")

    groups = [{"params": model.encoder.parameters()}, {"params": model.head.parameters(), "lr": 2e-3}]
    optimizer = rl.optim.AdamW(groups, lr=5e-5)
    batches = len(labels) // BATCH
    scheduler = rl.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, epochs * batches)

    @rl.compile
    def step(tokens: rl.Tensor, labels: rl.Tensor) -> rl.Tensor:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(tokens), labels, label_smoothing=0.1)
        loss.backward()
        optimizer.step()
        return loss

    after = before
    for epoch in range(1, epochs + 1):
        start, total = time.perf_counter(), 0.0
        for rows in rl.randperm(len(labels)).split(BATCH)[:batches]:
            total += step(tokens[rows], labels[rows]).item()
            scheduler.step()
        seconds, after = time.perf_counter() - start, accuracy()
        print(f"Epoch {epoch}: loss {total / batches:.3f}, held-out accuracy {after:.1%}  ({seconds:.1f} s)")

    sizes = {"tokens": {0: "batch"}}
    rl.onnx.export(model, (tokens[:2],), path, output_names=["logits"], dynamic_shapes=sizes)
    (logits,) = onnxruntime.InferenceSession(path).run(None, {"tokens": test_tokens.numpy()})
    with rl.no_grad():
        difference = float(np.abs(logits - predict(test_tokens).numpy()).max())
    print(f"ONNX Runtime runs the exported file, and its logits are within {difference:.1e} of ours.")
    return before, after, difference


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        fine_tune(Path(sys.argv[1]) if sys.argv[1:] else Path(folder, "classifier.onnx"))


if __name__ == "__main__":
    main()
