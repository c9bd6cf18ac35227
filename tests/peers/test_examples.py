"""The training and generation examples, on their real data."""

import re

import torch
import transformers

from examples import digits, gpt2


def test_the_network_reads_held_out_digits(capsys):
    digits.main()
    accuracy = re.search(r"on 1,000 held-out digits: ([\d.]+)%", capsys.readouterr().out)
    assert float(accuracy[1]) >= 95


def test_gpt2_writes_what_transformers_does(capsys, monkeypatch):
    tokenizer = transformers.AutoTokenizer.from_pretrained(gpt2.REPOSITORY)
    peer = transformers.GPT2LMHeadModel.from_pretrained(gpt2.REPOSITORY).eval()
    prompt = tokenizer(gpt2.PROMPT).input_ids
    expected = peer.generate(torch.tensor([prompt]), max_new_tokens=gpt2.NEW_TOKENS, do_sample=False)[
        0
    ].tolist()

    model = gpt2.load_model()
    assert prompt + list(gpt2.generate(model, prompt, gpt2.NEW_TOKENS)) == expected

    monkeypatch.setattr("sys.argv", ["gpt2.py"])
    monkeypatch.setattr(gpt2, "load_model", lambda: model)
    capsys.readouterr()
    gpt2.main()
    assert capsys.readouterr().out == tokenizer.decode(expected) + "\n"
