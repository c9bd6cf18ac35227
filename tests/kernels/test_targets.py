"""One source gives vector code for every target."""

import re

import pytest

import rushlight as rl
from rushlight.compiler.observation import Observer, observing
from rushlight.compiler.pipeline import compile_graph
from rushlight.eager.tracing import Trace
from rushlight.kernels import machine_code
from rushlight.kernels.pool import pool_module
from rushlight.kernels.target import TARGETS

MULTIPLY_ADD = {
    "x86-64-v4": r"vfmadd\w+\s.*%zmm",
    "x86-64-v3": r"vfmadd\w+\s.*%ymm",
    "aarch64": r"fmla\s+v\d+\.4s",
}
VECTOR_ON_STACK = r"%[yz]mm.*\(%rsp\)|\(%rsp\).*%[yz]mm|\bq\d+, .*\[sp"


class Assembly(Observer):
    wants_artifacts = True

    def artifact(self, file_name, text):
        if file_name.endswith(".s"):
            self.text = text


@pytest.mark.parametrize("name", MULTIPLY_ADD)
def test_the_matmul_tile_stays_in_vector_registers(name):
    target, trace, weight, assembly = TARGETS[name], Trace(), rl.ones(64, 48), Assembly()
    with trace.active():
        y = trace.add_input(rl.ones(9, 64), {0: "rows"}) @ weight
        graph = trace.finish([rl.softmax(y @ y.mT, -1) @ y])
    with observing(assembly):
        compile_graph(graph, target, strict=True)
    loops = [
        block
        for function in re.findall(r"^multiply_\w+:.*?\.size", assembly.text, re.MULTILINE | re.DOTALL)
        for block in re.split(r"^\.LBB\w+:", function, flags=re.MULTILINE)
    ]
    hottest = max(loops, key=lambda block: len(re.findall(MULTIPLY_ADD[name], block)))
    rows, vectors = target.tiles[0]
    assert len(re.findall(MULTIPLY_ADD[name], hottest)) >= rows * vectors
    assert not re.search(VECTOR_ON_STACK, hottest)
    assert machine_code.object_code(str(pool_module(target)), target).startswith(b"\x7fELF")
