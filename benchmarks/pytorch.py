"""PyTorch's models through our back end, beside eager PyTorch and Inductor, once the results agree."""

from __future__ import annotations

import argparse
import contextlib
import functools
import os
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import model_store, publishing, workloads
from rushlight.cli.printing import format_duration, progress
from rushlight.measurement.agreement import require_agreement
from rushlight.measurement.timing import median_duration, take_turns
from rushlight.measurement.worker import Worker


class Network(NamedTuple):
    #: The names in transformers of the model's class and of its configuration's.
    model: str
    configuration: str
    settings: dict[str, Any]
    training_batch: int


# No dropout, whose masks Inductor draws otherwise: the losses could not be compared.
NETWORKS = {
    "BERT-base": Network(
        "BertForSequenceClassification",
        "BertConfig",
        {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0, "num_labels": 10},
        4,
    ),
    "ViT-base": Network("ViTForImageClassification", "ViTConfig", {"num_labels": 1000}, 2),
    "ResNet-50": Network("ResNetForImageClassification", "ResNetConfig", {"num_labels": 1000}, 8),
    "MobileNetV2": Network(
        "MobileNetV2ForImageClassification",
        "MobileNetV2Config",
        {"num_labels": 1000, "tf_padding": False, "classifier_dropout_prob": 0.0},
        8,
    ),
    "Llama-40M": Network(
        "LlamaForCausalLM",
        "LlamaConfig",
        {
            "hidden_size": 512,
            "intermediate_size": 1408,
            "num_hidden_layers": 8,
            "num_attention_heads": 8,
            "num_key_value_heads": 4,
            "vocab_size": 16000,
            "use_cache": False,
        },
        4,
    ),
}
#: The contenders in each part. The first is what the others must agree with.
PARTS = {
    "inference": ("eager", "Inductor", "rushlight"),
    "frozen": ("eager", "ONNX file", "frozen", "from_torch"),
    "training": ("eager", "Inductor", "rushlight"),
}
TOKENS = 128
TOLERANCE = 2e-3


def build(name: str) -> Any:
    """Return a network with the same random weights in every process, as a module that gives its logits."""
    import torch
    import transformers

    class Logits(torch.nn.Module):
        def __init__(self, model: Any) -> None:
            super().__init__()
            self.model = model

        def forward(self, x: Any) -> Any:
            return self.model(x).logits

    network = NETWORKS[name]
    torch.manual_seed(0)
    configuration = getattr(transformers, network.configuration)(**network.settings)
    model = Logits(getattr(transformers, network.model)(configuration))
    # With the initial statistics the signal fades or explodes, and any answer would agree.
    torch.optim.swa_utils.update_bn([example(name, 2)], model)
    return model.eval()


def example(name: str, batch: int) -> Any:
    import torch

    generator = torch.Generator().manual_seed(1)
    if NETWORKS[name].model.endswith("ImageClassification"):
        return torch.randn(batch, 3, 224, 224, generator=generator)
    return torch.randint(1000, (batch, TOKENS), generator=generator)


def onnx_file(name: str, batch: int) -> Path:
    def write(path: Path) -> None:
        import torch

        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(build(name), (example(name, batch),), path, external_data=False, verbose=False)

    return model_store.cached(f"random-{name}-{batch}", write)


class Contender:
    """One way to run one network, in a process of its own."""

    def __init__(self, contender: str, name: str, batch: int, cache: str) -> None:
        os.environ["RUSHLIGHT_CACHE_DIR"] = os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
        os.environ["TMPDIR"] = tempfile.tempdir = cache  # Inductor keeps its precompiled headers there.
        self._contender, self._name, self._x = contender, name, example(name, batch)
        self._model = onnx_file(name, batch) if contender == "ONNX file" else build(name)
        self._action: Callable[[], Any] = lambda: None

    def _compiled(self) -> Any:
        import torch

        if self._contender == "eager":
            return self._model
        backend = "inductor" if self._contender == "Inductor" else "rushlight"
        options = {"freeze": True} if self._contender == "frozen" else None
        return torch.compile(self._model, backend=backend, options=options, dynamic=False)

    def _inference(self) -> Callable[[], Any]:
        import torch

        import rushlight as rl

        if self._contender == "ONNX file":
            session = rl.onnx.InferenceSession(self._model)
            feed = {session.get_inputs()[0].name: self._x.numpy()}
            return lambda: session.run(None, feed)[0]
        if self._contender == "from_torch":
            fast, x = rl.compile(rl.from_torch(self._model, (self._x,))), rl.tensor(self._x.numpy())
            return rl.no_grad()(lambda: fast(x).numpy())
        model = self._compiled()
        return torch.no_grad()(lambda: model(self._x).numpy())

    def _training(self) -> Callable[[], Any]:
        import torch

        torch.compiler.reset()
        x, model = example(self._name, NETWORKS[self._name].training_batch), self._compiled().train()
        optimiser = torch.optim.AdamW(self._model.parameters(), lr=1e-6, fused=True)

        def step() -> Any:
            logits = model(x).flatten(0, -2)
            loss = torch.nn.functional.cross_entropy(logits, torch.arange(len(logits)))
            loss.backward()
            optimiser.step()
            optimiser.zero_grad()
            return loss.item()

        return step

    def start(self, part: str | None) -> tuple[Any, float]:
        """Return the results of the first two calls, and the time from the model to the end of the first."""
        if part is None:
            return None, 0
        start = time.perf_counter()
        self._action = self._training() if part == "training" else self._inference()
        first, seconds = self._action(), time.perf_counter() - start
        return np.array([first, self._action()]), seconds

    def time(self, seconds: float) -> float:
        return median_duration(self._action, seconds)


#: By contender, the seconds of a call and of the first.
Times = dict[str, tuple[float, float]]


def measure(name: str, arguments: argparse.Namespace) -> dict[str, Times]:
    """Return the times of each part. A contender's process, and its cache, serve all the parts."""
    parts = {
        part: [x for x in contenders if x not in arguments.without]
        for part, contenders in PARTS.items()
        if part in (arguments.part or PARTS)
    }
    results = {}
    with contextlib.ExitStack() as stack:
        show_step, cache = stack.enter_context(progress()), stack.enter_context(tempfile.TemporaryDirectory())
        workers: dict[str, Any] = {}
        for contender in dict.fromkeys(x for contenders in parts.values() for x in contenders):
            folder = tempfile.mkdtemp(dir=cache)
            opener: Any = functools.partial(Contender, contender, name, arguments.batch, folder)
            workers[contender] = stack.enter_context(contextlib.closing(Worker(contender, opener, show_step)))
        with ThreadPoolExecutor() as pool:  # They load side by side, and then take turns.
            list(pool.map(lambda worker: worker.call(Contender.start, None), workers.values()))
        for part, contenders in parts.items():
            starts = {x: workers[x].call(Contender.start, part) for x in contenders}
            for contender, (result, _) in starts.items():
                require_agreement({contender: result}, {contender: starts["eager"][0]}, "eager", TOLERANCE)
            timed = [x for x in contenders if (part, x) != ("frozen", "eager")]
            seconds = arguments.seconds / arguments.rounds
            turns = {x: functools.partial(workers[x].call, Contender.time, seconds) for x in timed}
            timings = take_turns(turns, arguments.rounds, show_step)
            results[part] = {x: (timings[x].median, starts[x][1]) for x in timed}
            listed = (
                f"{x} {format_duration(t)} (first {first:.1f} s)" for x, (t, first) in results[part].items()
            )
            print(f"{name}, {part}: {', '.join(listed)}", flush=True)
    return results


def beside_pytorch(times: dict[str, Times]) -> tuple[list[list[str]], list[str]]:
    """Return the rows and the notes of the table for inference or for training."""
    contenders = list(next(iter(times.values())))
    compilers = contenders[1:]
    rows, ratios = [["network", *contenders, "times as fast", *(f"first call, {x}" for x in compilers)]], []
    for name, row in times.items():
        ratios.append(min(row[x][0] for x in contenders if x != "rushlight") / row["rushlight"][0])
        calls, firsts = (
            (format_duration(row[x][0]) for x in contenders),
            (f"{row[x][1]:.1f} s" for x in compilers),
        )
        rows.append([name, *calls, f"{ratios[-1]:.2f}", *firsts])
    return rows, [
        f"The back end is {statistics.geometric_mean(ratios):.2f} times as fast in the geometric mean."
    ]


def beside_onnx(times: dict[str, Times]) -> tuple[list[list[str]], list[str]]:
    contenders = list(next(iter(times.values())))
    rows = [["network", *contenders]]
    for name, row in times.items():
        base = row["ONNX file"][0]
        others = (f"{format_duration(row[x][0])} ({row[x][0] / base - 1:+.0%})" for x in contenders[1:])
        rows.append([name, format_duration(base), *others])
    return rows, []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--network", action="append", choices=list(NETWORKS), help="all by default")
    publishing.add_option(either)
    parser.add_argument("--part", action="append", choices=list(PARTS), help="all by default")
    parser.add_argument("--without", action="append", choices=["Inductor", "from_torch"], default=[])
    parser.add_argument("--batch", type=workloads.positive_integer, default=1, help="for inference")
    parser.add_argument("--seconds", type=float, default=1.5, help="time for each contender in each part")
    parser.add_argument("--rounds", type=workloads.positive_integer, default=5)
    arguments = parser.parse_args()
    results = {name: measure(name, arguments) for name in arguments.network or NETWORKS}
    tables = {
        "inference": (
            f"Median time of a batch of {arguments.batch}, beside the faster PyTorch",
            beside_pytorch,
        ),
        "frozen": (f"Median time of a batch of {arguments.batch} with packed weights", beside_onnx),
        "training": ("Median time of one AdamW step, beside the faster PyTorch", beside_pytorch),
    }
    for part in next(iter(results.values())):
        title, tabulate = tables[part]
        rows, notes = tabulate({name: times[part] for name, times in results.items()})
        publishing.report(
            f"pytorch-{part}",
            title,
            rows,
            publish=arguments.publish,
            page="pytorch.md",
            notes=notes,
            packages=["torch", "transformers"],
        )


if __name__ == "__main__":
    main()
