"""Generated tokens and sampling filters, beside transformers'."""

import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers

import rushlight as rl
from rushlight.llm.sampling import choose
from tests.peers.test_language_families import IDS, config_of, save_random

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
DRAWS, VOCABULARY = 20_000, 600
compiled_choose = rl.compile(choose)


def continuation(peer, ids, count, **options):
    with torch.no_grad():
        whole = peer.generate(torch.tensor([ids]), max_new_tokens=count, do_sample=False, **options)
    return whole[0, len(ids) :].tolist()


def test_smollm2_gives_transformers_greedy_tokens():
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM2)
    peer = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float32)
    model = rl.llm.load(SMOLLM2, precision="float32")
    text = "One, two, three, go. One, two,"
    for options in ({}, {"repetition_penalty": 1.3}):
        expected = continuation(peer, tokenizer.encode(text), 24, **options)
        for speculate in (False, True):
            assert [x.id for x in model.generate(text, 24, speculate=speculate, **options)] == expected

    messages = []
    for question in ("What is the capital of France?", "Write its name in Japanese."):
        messages.append({"role": "user", "content": question})
        ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
        expected, reply = continuation(peer, ids, 30), model.chat(messages, 30, temperature=0)
        tokens = list(reply)
        assert [token.id for token in tokens] == expected
        messages.append({"role": "assistant", "content": "".join(token.text for token in tokens)})
        assert messages[-1]["content"] == tokenizer.decode(expected, skip_special_tokens=True)
    assert reply.reused_tokens > 30


@pytest.mark.parametrize("case", ["longrope", "dynamic", "mixtral"])
def test_drafts_and_batches_past_a_window_or_a_short_context(case, tmp_path):
    peer = save_random(tmp_path, config_of(case))
    model, prompts = rl.llm.load(tmp_path), [IDS[0, :20].tolist(), IDS[0, :12].tolist()]
    expected = [continuation(peer, ids, 11, eos_token_id=None) for ids in reversed(prompts)][::-1]
    options = {"max_new_tokens": 11, "ignore_eos": True, "speculate": True}
    assert [[token.id for token in model.generate(ids, **options)] for ids in prompts] == expected
    tokens = list(model.generate(prompts, **options))
    assert [[token.id for token in tokens if token.prompt == n] for n in range(2)] == expected


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p", "min_p", "penalty"),
    [
        (1, 0, 1, 0, 1),
        (0.7, 12, 1, 0, 1),
        (1, 0, 0.6, 0, 1),
        (3, 0, 0.05, 0, 1),
        (1, 0, 0, 0, 1),
        (1.3, 0, 1, 0.2, 1),
        (1e9, 1, 1, 0, 1),
        (2, 30, 0.7, 0.3, 1.5),
        (1, 40, 0.8, 0, 0.7),
    ],
)
def test_draws_follow_transformers_processors(temperature, top_k, top_p, min_p, penalty):
    random = np.random.default_rng(0)
    logits = (2 * random.standard_normal(VOCABULARY) - 4).astype(np.float32)
    history = np.argsort(-logits)[
        [0, 3, 3, 20, 1]
    ]  # Its last comes after the position, and so does not count.
    processors = transformers.LogitsProcessorList(
        [
            transformers.RepetitionPenaltyLogitsProcessor(float(penalty)),
            transformers.TemperatureLogitsWarper(float(temperature)),
            transformers.TopKLogitsWarper(top_k or VOCABULARY),
            transformers.TopPLogitsWarper(top_p),
            transformers.MinPLogitsWarper(min_p),
        ]
    )
    expected = processors(torch.tensor(history[None, :4]), torch.tensor(logits[None])).softmax(-1)[0].numpy()

    tokens = compiled_choose(
        rl.tensor(logits).expand(1, DRAWS, -1),
        rl.tensor(history[None]),
        len(history),
        rl.full((1, DRAWS), 3),
        rl.tensor([temperature, top_k, top_p, min_p, penalty], dtype=rl.float32),
        rl.tensor(random.integers(-(2**63), 2**63, (1, DRAWS))),
    )
    counts = np.bincount(tokens[0].numpy(), minlength=VOCABULARY)
    assert not counts[expected == 0].any()
    assert (abs(counts - DRAWS * expected) <= 4.5 * np.sqrt(DRAWS * expected) + 2).all()


def test_the_command_holds_a_conversation():
    lines = "My dog is called Biscuit.\nWhat is my dog called?\n"
    command = [sys.executable, "-m", "rushlight", "chat", SMOLLM2, "--precision", "float32", "-n", "30"]
    result = subprocess.run(command, input=lines, capture_output=True, text=True, check=True)
    assert "Biscuit" in result.stdout.splitlines()[-1]
    assert result.stderr.count("generated: ") == 2
