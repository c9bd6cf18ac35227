"""The verifier finds each kind of damage to a graph, and names the pass that did it."""

from dataclasses import replace

import numpy as np
import pytest

import rushlight as rl
from rushlight import primitives
from rushlight.compiler import pipeline
from rushlight.compiler.verifier import InvalidGraphError, Verifier
from rushlight.core import dtypes
from rushlight.core.devices import CPU
from rushlight.functions import control
from rushlight.jit.recordings import Recording
from rushlight.kernels.target import host_target


def function(tensors):
    x, flag = tensors
    y = rl.cond(flag, lambda: x[x[:, 0] > 0].sum(0), lambda: x.sum(0))
    (grown,), (rows,) = control.repeat(lambda _, xs: ([rl.cat([xs[0], y])], [y * 2]), [y], 3, CPU)
    return [rl.tanh(x).permute(1, 0), x[: flag.long()] + 1, grown, rows]


@pytest.fixture(scope="module")
def graph():
    return Recording(function, [rl.ones(5, 3), rl.tensor(True)], [{0: "n"}, {}]).graph


def find(graph, name):
    return next(node for node in graph.nodes if node.primitive.name == name)


def changed(graph, name, change=lambda node: {}, **attributes):
    """Return the graph with other fields, or further attributes, in its first node of this primitive."""
    old = find(graph, name)
    new = replace(old, **{"attributes": {**old.attributes, **attributes}, **change(old)})
    return graph.rewrite(lambda original, node: new if original is old else node)


def with_region(graph, name, damage):
    first, *others = find(graph, name).regions
    return changed(graph, name, regions=(damage(first), *others))


def last(graph, name):
    return replace(graph, nodes=sorted(graph.nodes, key=lambda node: node is find(graph, name)))


def without(graph, name):
    return replace(graph, nodes=[node for node in graph.nodes if node is not find(graph, name)])


def with_iota(graph, symbol):
    size = symbol.expression
    iota = replace(graph.nodes[0], primitive=primitives.iota, operands=(), attributes={"size": size})
    return graph.with_outputs([*graph.outputs, replace(iota, shape=(size,), dtype=dtypes.int64)])


def private_symbol(graph):
    return find(find(graph, "cond").regions[0], "read_size").attributes["symbol"]


DAMAGES = {
    "reads <tanh.*comes after it": lambda g: last(g, "tanh"),
    "reads <tanh.*is not in the graph": lambda g: without(g, "tanh"),
    "tanh.*is listed twice": lambda g: replace(g, nodes=[*g.nodes, find(g, "tanh")]),
    "placeholder.*is out of place": lambda g: replace(g, inputs=g.inputs[:1], nodes=[g.inputs[1], *g.nodes]),
    "permute.*is an output, but": lambda g: without(g, "permute"),
    "cond.*is an output, but": lambda g: replace(g, outputs=[find(g, "cond")]),
    "lacks the attribute 'axes'": lambda g: changed(g, "permute", lambda _: {"attributes": {}}),
    "attribute 'axis', which": lambda g: changed(g, "tanh", axis=0),
    r"axes=\[1, 0\], which is no": lambda g: changed(g, "permute", axes=[1, 0]),
    "axes=.*int64.*which is no": lambda g: changed(g, "permute", axes=(np.int64(1), 0)),
    "conditional=0, which is no": lambda g: changed(g, "loop", conditional=0),
    "shape that is no tuple": lambda g: changed(g, "tanh", lambda x: {"shape": list(x.shape)}),
    r"float32\[n, 4\] for its type": lambda g: changed(g, "tanh", lambda x: {"shape": (x.shape[0], 4)}),
    r"float32\[n \+ 1, 3\] for its": lambda g: changed(g, "tanh", lambda x: {"shape": (x.shape[0] + 1, 3)}),
    r"float64\[n, 3\] for its type": lambda g: changed(g, "tanh", lambda _: {"dtype": dtypes.float64}),
    "breaks its shape rule.*not an order": lambda g: changed(g, "permute", axes=(0, 0)),
    "breaks its shape rule.*bool": lambda g: changed(g, "tanh", lambda _: {"operands": (g.inputs[1],)}),
    "before it is bound": lambda g: last(g, "read_size"),
    "bound already": lambda g: replace(g, nodes=[*g.nodes, replace(find(g, "read_size"))]),
    "iota.*outside the region": lambda g: with_iota(g, private_symbol(g)),
    "iota.*uses size.* outside": lambda g: with_iota(g, find(g, "loop").attributes["carries"][0][0]),
    "picks result 9 of 1": lambda g: changed(g, "result", position=9),
    r"result.*should have float32\[3\]": lambda g: changed(g, "result", lambda _: {"shape": (4,)}),
    "picks from a tensor": lambda g: changed(g, "result", lambda _: {"operands": (g.inputs[0],)}),
    "reads a tuple": lambda g: changed(g, "tanh", lambda _: {"operands": (find(g, "cond"),)}),
    "to axis 1 of tensor 0": lambda g: changed(g, "cond", binds=((private_symbol(g), 0, 1),)),
    "for its condition": lambda g: changed(g, "cond", lambda x: {"operands": (g.inputs[0], *x.operands[1:])}),
    "inputs of region 0": lambda g: with_region(g, "cond", lambda r: replace(r, inputs=[])),
    "outputs of region 0": lambda g: with_region(g, "cond", lambda r: replace(r, outputs=r.inputs)),
    "reduce_sum.*is not in the graph": lambda g: with_region(g, "cond", lambda r: without(r, "gather")),
    "inputs of its body": lambda g: changed(g, "loop", lambda x: {"operands": x.operands[:-1]}),
    "for its first states": lambda g: changed(g, "loop", conditional=True),
    "for the next states": lambda g: with_region(g, "loop", lambda r: replace(r, outputs=r.outputs[::-1])),
    "rows of its stacks": lambda g: with_region(g, "loop", lambda r: replace(r, outputs=r.outputs[:-1])),
}


def test_a_sound_graph_passes_and_gains_no_guard(graph):
    guards = list(graph.guards)
    Verifier(graph).verify(graph)
    assert graph.guards == guards


@pytest.mark.parametrize("message", DAMAGES)
def test_damage_is_found(message, graph):
    verifier = Verifier(graph)
    verifier.verify(graph)
    with pytest.raises(InvalidGraphError, match=f"after vandalise, .*{message}"):
        verifier.verify(DAMAGES[message](graph), after="vandalise")


@pytest.mark.parametrize(
    ("place", "name"),
    [("pipeline.merge_siblings", "merge_siblings"), ("emission.split_joins", "vandalise")],
)
def test_the_compiler_names_the_pass_at_fault(place, name, graph, monkeypatch, tmp_path):
    def vandalise(graph):
        has_target = any(node.primitive is primitives.multiply for node in graph.nodes)  # The loop's body.
        return changed(graph, "multiply", axis=0) if has_target else graph

    monkeypatch.setattr(f"rushlight.compiler.{place}", vandalise)
    monkeypatch.setenv("RUSHLIGHT_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("RUSHLIGHT_VERIFY", "1")
    with pytest.raises(InvalidGraphError, match=f"after {name}, <multiply"):
        pipeline.compile_graph(graph, host_target())


def test_nothing_is_verified_unless_it_is_asked_for(monkeypatch):
    monkeypatch.delenv("RUSHLIGHT_VERIFY")
    monkeypatch.setattr(Verifier, "__init__", lambda *_: pytest.fail("a verifier was made"))
    assert rl.compile(lambda x: x * 3 + 1)(rl.ones(2)).tolist() == [4, 4]
