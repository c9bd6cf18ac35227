import json
import re
from pathlib import Path

import numpy as np
import onnx

QUICK = ("--seconds", 0, "--rounds", 1, "--threads", 1)


def test_a_profile_and_its_trace(rushlight, write_model):
    path = write_model(
        """layers (float[rows, 64] x) => (float[rows, 64] y, float[count] distinct) {
            a = MatMul(x, first)
            b = Relu(a)
            c = MatMul(b, second)
            y = Relu(c)
            distinct = Unique(y)
        }""",
        first=np.eye(64, dtype=np.float32),
        second=np.ones((64, 64), np.float32),
    )
    model, names = onnx.load(path), ['"\x1b[31m" of [bold]', "relu\n1", "second", "relu2", "search"]
    for node, name in zip(model.graph.node, names):
        node.name = name
    onnx.save(model, path)

    outcome = rushlight("bench", path, "--dim", "rows=48", "--trace", "trace.json", *QUICK)
    assert (outcome.status, outcome.err) == (0, "")
    assert "\x1b" not in outcome.out
    assert r'"\x1b[31m" of [bold], relu\n1' in outcome.out
    assert re.search(r"product_\d+ +[12] +[\d.]+ .?s .* \d+% +(arithmetic|bandwidth) ", outcome.out)
    assert re.search(r"Costliest operators.*\n.*\n(  .*\n)*  MatMul +[12] .* Relu\n", outcome.out)
    assert outcome.out.index("Costliest operators") < outcome.out.index("Nodes of each kernel")
    assert re.search(r"host Unique +1 .* outside generated code", outcome.out)
    assert re.search(r"float32 arithmetic +[\d.]+ G mul-add/s", outcome.out)

    run, *events = (e for e in json.loads(Path("trace.json").read_text())["traceEvents"] if e["ph"] == "X")
    assert {name for event in events for name in event["args"]["nodes"]} == set(names)
    assert sum(event["args"].get("multiply-adds", 0) for event in events) == 2 * 48 * 64 * 64
    # Perfetto drops events of one thread that overlap without nesting.
    edges = [round(edge, 3) for event in events for edge in (event["ts"], event["ts"] + event["dur"])]
    assert [run["ts"], *edges, run["dur"]] == sorted([run["ts"], *edges, run["dur"]])


def test_the_trace_may_not_replace_the_model(rushlight, embedding):
    rushlight("bench", embedding, "--trace", embedding, *QUICK).assert_refused("this command reads it")
