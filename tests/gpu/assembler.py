"""Compiling for the GPU without one, and handing the PTX to NVIDIA's assembler."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig

import pytest

from rushlight.compiler.pipeline import compile_graph
from rushlight.jit.recordings import Recording
from rushlight.kernels.gpu.target import GPU
from rushlight.runtime.gpu.launch_lists import KernelLaunch, LaunchList

needs_ptxas = pytest.mark.skipif(sys.platform != "linux", reason="the tests install ptxas only on Linux")


def plan_for(function, *tensors, names=None):
    """The one stage of a function of tensors. `names` are each tensor's symbolic axes."""
    recording = Recording(lambda inputs: function(*inputs), tensors, names or [{}] * len(tensors))
    (stage,) = compile_graph(recording.graph, GPU, strict=True).code.stages
    return LaunchList.from_bytes(stage.gpu_code)


def assemble(ptx, folder):
    """What ptxas says of the code."""
    in_wheel = os.path.join(sysconfig.get_path("purelib"), "nvidia", "cuda_nvcc", "bin")
    ptxas = shutil.which("ptxas", path=os.pathsep.join([in_wheel, os.environ["PATH"]]))
    assert ptxas, "ptxas comes with the `test` extra"
    (folder / "stage.ptx").write_text(ptx)
    command = [ptxas, "-arch=sm_90", "--verbose", "--warning-as-error", "stage.ptx", "-o", "stage.cubin"]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout + result.stderr


def assert_assembles_well(plan, folder):
    """Every kernel is accepted, keeps to its registers, knows where its memory is, and divides no index."""
    report = assemble(plan.ptx, folder)
    kernels = {launch.name for launch in plan.launches if isinstance(launch, KernelLaunch)}
    assert set(re.findall(r"Compiling entry function '(\w+)'", report)) == kernels != set()
    assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", report)) == {"0"}
    assert not re.findall(r"\b(?:div|rem)\.[su]64|\b(?:ld|st)\.(?:local|v\d|[bfsu]\d)\S*", plan.ptx)
