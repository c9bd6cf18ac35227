"""The PTX itself, as NVIDIA's assembler sees it."""

import re

import pytest

import rushlight as rl
from benchmarks import training_workloads
from rushlight.compiler.observation import Observer, observing
from rushlight.compiler.pipeline import compile_graph
from rushlight.core.errors import UnsupportedError
from rushlight.jit.recordings import Recording
from rushlight.kernels.gpu import writer
from rushlight.kernels.gpu.launching import MOST_PARAMETERS
from rushlight.kernels.gpu.target import GPU
from rushlight.kernels.language.grid import GridModule
from rushlight.runtime.gpu.launch_lists import ProductLaunch
from tests.gpu.assembler import assemble, assert_assembles_well, needs_ptxas, plan_for

F = rl.nn.functional


@needs_ptxas
def test_the_gpt_training_step(tmp_path):
    make, shape, target_count, _ = training_workloads.NETWORKS["gpt"]
    model = make(rl)
    optimizer = rl.optim.AdamW(model.parameters(), lr=1e-4, fused=True)

    def step(ids, targets):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(ids), targets)
        loss.backward()
        optimizer.step()
        return loss

    plan = plan_for(step, rl.zeros(shape, dtype=rl.int64), rl.zeros(target_count, dtype=rl.int64))
    assert len(plan.written) >= len(list(model.parameters()))
    # Bundled, the optimiser takes a few launches in all, and not a few for each parameter.
    products = sum(isinstance(launch, ProductLaunch) for launch in plan.launches)
    assert len(plan.launches) - products < 2 * products
    assert_assembles_well(plan, tmp_path)


@needs_ptxas
@pytest.mark.parametrize("dtype", [rl.float16, rl.bfloat16, rl.float64, rl.int8, rl.int64], ids=str)
def test_every_kind_of_kernel_in_other_dtypes(dtype, tmp_path):
    def function(x, index):
        y = x.index_add(0, index, x).cumsum(1).T.contiguous()
        y = rl.maximum(y % x[0, 0], (y > 1).any(0)) ** x[0, 1] + y.amax(1, keepdim=True)
        if dtype.is_floating_point:
            y = y.exp() + y.expm1() + y.log() + y.log1p() + y.tanh() + y.erf() + y.sin() + y.cos().atan2(y)
        return y.long(), y.sum(0)

    plan = plan_for(function, rl.ones(40, 8, dtype=dtype), rl.arange(40), names=[{0: "n"}, {0: "n"}])
    assert "Compiling entry function" in assemble(plan.ptx, tmp_path)
    assert ".extern" not in plan.ptx


def test_a_layer_norm_uses_wide_accesses_and_shuffles_and_no_barrier():
    ptx = plan_for(lambda x: F.layer_norm(x, (384,)), rl.ones(5, 384), names=[{0: "rows"}]).ptx
    assert set(re.findall(r"\b(?:ld|st)\.global\S*32", ptx)) == {"ld.global.v4.b32", "st.global.v4.b32"}
    assert ptx.count("shfl.sync.bfly") == 2 * 5
    assert "bar" not in ptx


def test_arithmetic_is_rounded_as_written():
    """The assembler may contract a multiplication and an addition that do not name their rounding."""
    ptx = plan_for(lambda x, y: (x * y - x / y).sqrt(), rl.ones(8), rl.ones(8)).ptx
    assert set(re.findall(r"\b(?:mul|sub|div|sqrt|fma)\S*f32", ptx)) == {
        f"{name}.rn.f32" for name in ("mul", "sub", "div", "sqrt")
    }


def test_transposed_and_sliced_operands_are_read_in_place():
    plan = plan_for(lambda x, y: (x[:, 2:7].T @ y.T).relu(), rl.ones(6, 9), rl.ones(4, 6))
    product, _ = plan.launches
    assert isinstance(product, ProductLaunch)
    assert [(x.offset, x.pitch, x.is_transposed) for x in product.matrices[:2]] == [
        (2, 9, True),
        (0, 6, True),
    ]


def test_the_heads_of_one_sequence_are_joined_with_no_copy():
    def function(scores, values, weight):
        return ((scores @ values).transpose(1, 2).flatten(2) @ weight).relu()

    plan = plan_for(function, rl.ones(1, 3, 5, 5), rl.ones(1, 3, 5, 4), rl.ones(12, 7))
    assert [isinstance(launch, ProductLaunch) for launch in plan.launches] == [True, True, False]


@needs_ptxas
def test_the_most_parameters_are_those_that_the_assembler_takes(tmp_path):
    def kernel(count):
        module = GridModule(GPU)
        with module.entry("kernel") as k:
            for _ in range(count):
                k.parameter()
        return writer.ptx(str(module), GPU)

    assemble(kernel(MOST_PARAMETERS), tmp_path)
    with pytest.raises(AssertionError, match="too much parameter space"):
        assemble(kernel(MOST_PARAMETERS + 1), tmp_path)


@needs_ptxas
def test_each_kernel_is_dumped_as_a_file_that_assembles(tmp_path):
    files = {}
    observer = Observer()
    observer.wants_artifacts, observer.artifact = True, files.__setitem__
    with observing(observer):
        plan_for(lambda x: (x.softmax(1) @ x.T).sin(), rl.ones(3, 5))
    kernels = {name: text for name, text in files.items() if name.endswith(".ptx")}
    assert len(kernels) == 2
    for name, text in kernels.items():
        assert re.findall(r"entry function '(\w+)'", assemble(text, tmp_path)) == [name[4:-4]]


@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
def test_another_precision_is_refused(precision):
    graph = Recording(lambda inputs: inputs[0] + 1, [rl.ones(2)], [{}]).graph
    with pytest.raises(UnsupportedError, match="not supported on the GPU"):
        compile_graph(graph, GPU, precision=precision)
