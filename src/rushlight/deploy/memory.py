"""A library's buffers: what the weights file holds, and which temporaries share a block of the arena."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from rushlight.core.dtypes import Array
from rushlight.core.expressions import Index, round_up
from rushlight.deploy.formulas import Formulas
from rushlight.deploy.plans import NONE, Buffer, Plan
from rushlight.deploy.weights import HEADER_BYTES
from rushlight.kernels.context import ALIGNMENT


class Memory:
    def __init__(self, plan: Plan, formulas: Formulas) -> None:
        self._plan, self._formulas = plan, formulas
        #: The bytes of each buffer.
        self.sizes: list[Index] = []
        #: For each temporary, the times of its first and its last use.
        self._lives: dict[int, tuple[int, int]] = {}
        self._time = 0
        self._loop_depth = 0
        plan.weights_size = HEADER_BYTES

    def add(
        self,
        kind: Literal["input", "output", "weight", "state", "temporary"],
        size: Index,
        number: int = NONE,
        offset: int = NONE,
    ) -> int:
        self._plan.buffers.append(Buffer(kind, self._formulas.of(size), number, offset))
        self.sizes.append(size)
        return len(self.sizes) - 1

    def store(self, array: Array, *, is_state: bool = False) -> int:
        """A weight, or with `is_state` the first value of what each instance has its own copy of."""
        plan, offset = self._plan, self._plan.weights_size
        if array.size:
            plan.weights[offset] = array
        plan.weights_size += -(-array.nbytes // ALIGNMENT) * ALIGNMENT
        if not is_state:
            return self.add("weight", array.nbytes, offset=offset)
        plan.blocks.append(self._formulas.of(round_up(array.nbytes, ALIGNMENT)))
        return self.add("state", array.nbytes, len(plan.blocks) - 1, offset)

    def use(self, *buffers: int) -> None:
        """The next step reads or writes these."""
        for buffer in buffers:
            if self._plan.buffers[buffer].kind == "temporary":
                self._lives[buffer] = self._lives.get(buffer, (self._time,))[0], self._time
        self._time += not self._loop_depth

    @contextmanager
    def looping(self) -> Iterator[None]:
        """Time stands still, since what one turn of a loop has used the next may need."""
        self._loop_depth += 1
        yield
        self._loop_depth -= 1
        self.use()

    def share_blocks(self) -> None:
        """A block is as large as its largest tenant, so one of the same size is the best home."""
        plan, first_block = self._plan, len(self._plan.blocks)
        tenants: list[dict[Index, None]] = []
        busy_until: list[int] = []
        for buffer, (start, end) in self._lives.items():
            size = self.sizes[buffer]
            free = [block for block, time in enumerate(busy_until) if time < start]
            block = min(free, key=lambda block: size not in tenants[block], default=len(tenants))
            if not free:
                tenants.append({})
                busy_until.append(end)
            tenants[block][size], busy_until[block] = None, end
            plan.buffers[buffer] = plan.buffers[buffer]._replace(number=first_block + block)
        plan.blocks += (self._formulas.largest(sizes, ALIGNMENT) for sizes in tenants)
