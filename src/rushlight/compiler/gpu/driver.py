"""The driver's steps for the GPU. It runs on the host, and asks for whatever touches the GPU's memory."""

from __future__ import annotations

from rushlight.compiler.driver import DriverWriter
from rushlight.core.dtypes import DType
from rushlight.kernels.context import Slot
from rushlight.kernels.language import Value
from rushlight.runtime import steps
from rushlight.runtime.gpu.requests import EndLoop, EndStep, Fetch


class GpuDriverWriter(DriverWriter):
    def write_stage(self, stage: steps.Stage) -> None:
        self.ask_host(stage)

    def scalar(self, register: int, dtype: DType) -> Value:
        self.ask_host(Fetch(register))
        return self.context[Slot.VALUE].to(dtype)

    def begin_loop(self, loop: steps.Loop) -> None:
        """The rows are kept apart until the end."""

    def begin_step(self, loop: steps.Loop) -> None:
        """Each row is new memory, as every output of a stage is."""

    def end_step(self, loop: steps.Loop) -> None:
        if loop.stacks or loop.swaps:
            self.ask_host(EndStep(loop.stacks, loop.swaps))

    def end_loop(self, loop: steps.Loop) -> None:
        if loop.stacks:
            self.ask_host(EndLoop(loop.stacks))
