"""transformers' own loops, run on a model that the back end has compiled."""

import copy

import pytest
import torch
import transformers

from rushlight.pytorch.backend import explaining

SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "vocab_size": 99}


@pytest.fixture(autouse=True)
def report():
    torch.compiler.reset()
    torch.manual_seed(0)
    with explaining() as report:
        yield report
    assert report.programs and not report.fallbacks


@pytest.mark.parametrize(("cache", "freeze"), [("dynamic", False), ("static", True)])
def test_generate_gives_eagers_tokens(cache, freeze, report):
    config = transformers.LlamaConfig(
        **SIZES, num_hidden_layers=2, num_key_value_heads=2, initializer_range=0.3
    )
    model, ids = transformers.LlamaForCausalLM(config).eval(), torch.randint(3, 99, (2, 7))
    mask = torch.ones_like(ids)
    mask[0, :2] = 0
    settings = {"attention_mask": mask, "min_new_tokens": 12, "max_new_tokens": 12, "pad_token_id": 0}
    expected = model.generate(ids, cache_implementation=cache, **settings)
    model.forward = torch.compile(model.forward, backend="rushlight", options={"freeze": freeze})
    assert torch.equal(model.generate(ids, cache_implementation=cache, **settings), expected)
    assert len(expected[:, 7:].unique()) > 8 and len(report.programs) <= 3


def test_trainer_gives_eagers_losses_with_dropout(tmp_path):
    model = transformers.BertForSequenceClassification(transformers.BertConfig(**SIZES, num_hidden_layers=1))
    rows = [{"input_ids": ids, "labels": int(ids[0] > 50)} for ids in torch.randint(99, (16, 9))]

    def losses(model):
        arguments = transformers.TrainingArguments(
            tmp_path,
            per_device_train_batch_size=4,
            num_train_epochs=2,
            learning_rate=0.01,
            logging_steps=1,
            save_strategy="no",
            report_to=[],
            use_cpu=True,
        )
        trainer = transformers.Trainer(model, arguments, train_dataset=rows)
        trainer.train()
        return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]

    expected = losses(copy.deepcopy(model))
    model.compile(backend="rushlight")
    assert len(expected) == 8 and losses(model) == pytest.approx(expected, abs=2e-4)
