"""One source gives vector code for every target."""

import re
from dataclasses import replace

import pytest

import rushlight as rl
from rushlight.compiler.observation import Observer, observing
from rushlight.compiler.pipeline import compile_graph
from rushlight.kernels import machine_code
from rushlight.kernels.pool import pool_module
from rushlight.kernels.target import TARGETS
from rushlight.onnx.operators.microsoft.codebooks import matmul_bnb4
from rushlight.tensors.tracing import Trace

#: A target, its extensions, a precision, and the instruction that multiplies.
CASES = [
    ("x86-64-v4", "", "float32", r"vfmadd\w+\s.*%zmm"),
    ("x86-64-v4", "", "int8", r"vpmaddubsw\s.*%zmm"),
    ("x86-64-v4", "+avx512vnni", "int8", r"vpdpbusd\s.*%zmm"),
    ("x86-64-v4", "+avx512bf16", "bfloat16", r"vdpbf16ps\s.*%zmm"),
    ("x86-64-v3", "", "float32", r"vfmadd\w+\s.*%ymm"),
    ("x86-64-v3", "+avxvnni", "int8", r"vpdpbusd\s.*%ymm"),
    ("aarch64", "", "float32", r"fmla\s+v\d+\.4s"),
    ("aarch64", "+dotprod", "int8", r"sdot\s+v\d+\.4s"),
    ("aarch64", "+bf16", "bfloat16", r"bfdot\s+v\d+\.4s"),
]
VECTOR_ON_STACK = r"%[yz]mm.*\(%rsp\)|\(%rsp\).*%[yz]mm|\bq\d+, .*\[sp"


class Assembly(Observer):
    wants_artifacts = True

    def artifact(self, file_name, text):
        if file_name.endswith(".s"):
            self.text = text


@pytest.mark.parametrize(("name", "extension", "precision", "multiply"), CASES)
def test_the_matmul_tile_stays_in_vector_registers(name, extension, precision, multiply):
    target = replace(TARGETS[name], features=",".join(filter(None, [TARGETS[name].features, extension])))
    trace, weight, assembly = Trace(), rl.ones(64, 192), Assembly()
    with trace.active():
        y = trace.add_input(rl.ones(9, 64), {0: "rows"}) @ weight
        graph = trace.finish([rl.softmax(y @ y.mT, -1) @ y if precision == "float32" else y])
    with observing(assembly):
        compile_graph(graph, target, strict=True, precision=precision)
    loops = [
        block
        for function in re.findall(r"^multiply_\w+:.*?\.size", assembly.text, re.MULTILINE | re.DOTALL)
        for block in re.split(r"^\.LBB\w+:", function, flags=re.MULTILINE)
    ]
    hottest = max(loops, key=lambda block: len(re.findall(multiply, block)))
    rows, vectors = target.tiles[0]
    assert len(re.findall(multiply, hottest)) >= rows * vectors
    assert not re.search(VECTOR_ON_STACK, hottest)
    for for_python in (True, False):
        module = pool_module(target, for_python=for_python)
        assert machine_code.object_code(str(module), target).startswith(b"\x7fELF")


@pytest.mark.parametrize(
    ("name", "lookup"), [("x86-64-v4", r"vpermps\s.*%zmm"), ("aarch64", r"\b(bsl|bit|bif)\s+v\d+\.16b")]
)
def test_codebooks_are_looked_up_in_registers_and_a_recurrence_is_one_kernel(name, lookup):
    trace, assembly, layer = Trace(), Assembly(), rl.nn.RNN(16, 16)
    codes, scales = rl.arange(256).to(rl.uint8), rl.ones(32)
    with trace.active(), rl.no_grad():
        x = trace.add_input(rl.ones(20, 1, 32), {0: "steps"})
        graph = trace.finish(
            [layer(matmul_bnb4(x, codes, scales, K=32, N=16, block_size=16, quant_type=1))[0]]
        )
    with observing(assembly):
        compile_graph(graph, TARGETS[name], strict=True)
    assert re.search(lookup, assembly.text) and "step_product_" in assembly.text
