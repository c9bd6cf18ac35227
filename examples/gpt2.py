"""GPT-2, written with `nn`, continuing a text with the weights of DistilGPT2.

    python examples/gpt2.py ["a beginning of your own"]

The first run downloads the weights (350 MB) from Hugging Face. The attributes below have the names
that the file gives its tensors.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import rushlight as rl
import rushlight.nn.functional as F
from rushlight import nn

REPOSITORY = "distilbert/distilgpt2"
PROMPT = "Once upon a time, in a village by the sea,"
NEW_TOKENS = 20

#: One layer's keys and values for the tokens so far, each (batch, heads, tokens, head width).
Past = tuple[rl.Tensor, rl.Tensor]


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.c_attn = nn.Linear(width, 3 * width)
        self.c_proj = nn.Linear(width, width)

    def forward(self, x: rl.Tensor, visible: rl.Tensor, past: Past | None) -> tuple[rl.Tensor, Past]:
        query, key, value = self.c_attn(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        if past is not None:
            key, value = rl.cat([past[0], key], dim=2), rl.cat([past[1], value], dim=2)
        mixed = F.scaled_dot_product_attention(query, key, value, attn_mask=visible)
        return self.c_proj(mixed.transpose(1, 2).flatten(2)), (key, value)


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.ln_1 = nn.LayerNorm(width)
        self.attn = Attention(width, heads)
        self.ln_2 = nn.LayerNorm(width)
        self.mlp = nn.Sequential(
            {
                "c_fc": nn.Linear(width, 4 * width),
                "activation": nn.GELU(approximate="tanh"),
                "c_proj": nn.Linear(4 * width, width),
            }
        )

    def forward(self, x: rl.Tensor, visible: rl.Tensor, past: Past | None) -> tuple[rl.Tensor, Past]:
        attended, past = self.attn(self.ln_1(x), visible, past)
        x = x + attended
        return x + self.mlp(self.ln_2(x)), past


class GPT2(nn.Module):
    def __init__(self, vocabulary: int, context: int, width: int, heads: int, layers: int) -> None:
        super().__init__()
        self.wte = nn.Embedding(vocabulary, width)
        self.wpe = nn.Embedding(context, width)
        self.h = nn.ModuleList(Block(width, heads) for _ in range(layers))
        self.ln_f = nn.LayerNorm(width)

    def forward(self, tokens: rl.Tensor, pasts: list[Past] | None = None) -> tuple[rl.Tensor, list[Past]]:
        """Scores for the token that comes after `tokens`, and the `pasts` to pass in with it."""
        start = pasts[0][0].shape[2] if pasts else 0
        positions = rl.arange(start + tokens.shape[1])
        visible = positions <= positions[start:, None]
        x = self.wte(tokens) + self.wpe(positions[start:])
        presents = []
        for block, past in zip(self.h, pasts or [None] * len(self.h)):
            x, present = block(x, visible, past)
            presents.append(present)
        return F.linear(self.ln_f(x[:, -1]), self.wte.weight), presents


def load_model() -> GPT2:
    config = json.loads(Path(hf_hub_download(REPOSITORY, "config.json")).read_text())
    model = GPT2(*(config[name] for name in ("vocab_size", "n_positions", "n_embd", "n_head", "n_layer")))
    stored = rl.load(hf_hub_download(REPOSITORY, "model.safetensors"))
    weights = {name: stored[f"transformer.{name}"] for name in model.state_dict()}
    for name, module in model.named_modules():
        if isinstance(module, nn.Linear):  # The file has these as (inputs, outputs).
            weights[f"{name}.weight"] = weights[f"{name}.weight"].T
    model.load_state_dict(weights)
    return model.eval()


@rl.no_grad()
def generate(model: GPT2, prompt: list[int], count: int) -> Iterator[int]:
    """The likeliest next token, `count` times over."""
    tokens, pasts = rl.tensor([prompt]), None
    for _ in range(count):
        scores, pasts = model(tokens, pasts)
        tokens = scores.argmax(-1, keepdim=True)
        yield tokens.item()


def main() -> None:
    text = " ".join(sys.argv[1:]) or PROMPT
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    model = load_model()
    stream = DecodeStream(skip_special_tokens=False)  # One character may take several tokens.
    print(text, end="", flush=True)
    for token in generate(model, tokenizer.encode(text).ids, NEW_TOKENS):
        print(stream.step(tokenizer, token) or "", end="", flush=True)
    print()


if __name__ == "__main__":
    main()
