"""The kernel for attention: how its work is cut into tasks, and which way each computes its part."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from rushlight.core.dtypes import DType, bfloat16, float32, int16
from rushlight.core.expressions import Index, ceil_divide, is_nonnegative, maximum, minimum
from rushlight.kernels.attention import few_queries, many_queries
from rushlight.kernels.attention.few_queries import Pieces, PieceWriter
from rushlight.kernels.attention.heads import Head
from rushlight.kernels.attention.many_queries import OnlineSoftmax, blocks_in_task
from rushlight.kernels.attention.pairs import PairSoftmax
from rushlight.kernels.attention.tiles import FEW_QUERIES
from rushlight.kernels.attention.words import WordSoftmax, is_over_float16, words_pay
from rushlight.kernels.frame import PLENTY_OF_TASKS, THREADS, Frame, tasks_wanted
from rushlight.kernels.language import Value
from rushlight.kernels.language.dots import bfloat16_dot
from rushlight.kernels.products.engine import TileEngine
from rushlight.kernels.products.nest import LEAST_MULTIPLICATIONS
from rushlight.kernels.target import Target
from rushlight.kernels.terms import Store, extent_of

_QUERIES_FOR_A_COPY = 192


def operands_for(target: Target, head: Head, *, may_round: bool) -> DType:
    """Return the fastest dtype for the operands of both products."""
    if is_over_float16(head) and words_pay(target, head):
        return int16
    if may_round and bfloat16_dot(target):
        return bfloat16
    return int16 if may_round and words_pay(target, head) else float32


@dataclass(frozen=True)
class AttentionNest:
    engine: TileEngine
    head: Head
    store: Store
    #: The buffer of `workspace_bytes`, unless that is 0.
    workspace: int
    #: What many queries under a softmax round their operands to.
    operands: DType = float32

    @property
    def _has_softmax(self) -> bool:
        """Whether the weights are a softmax in float32, which can be computed part by part."""
        return self.head.softmax is not None and self.engine.dtype is float32

    @property
    def _pieces(self) -> Pieces | None:
        may_be_few = not is_nonnegative(self.head.length - FEW_QUERIES - 1)
        has_pieces = self._has_softmax and may_be_few and self.head.kept is None
        return Pieces(self.engine, self.head) if has_pieces else None

    @property
    def workspace_bytes(self) -> Index:
        return self._pieces.workspace_bytes if self._pieces else 0

    def multiply_adds(self) -> tuple[Index, DType]:
        head = self.head
        dtype = self.operands if self._has_softmax else self.engine.dtype
        return head.score_count * (extent_of(head.feature) + extent_of(head.channel)), dtype

    def _cases(self, frame: Frame) -> Iterator[bool]:
        """Branch on whether the queries are few."""
        margin = FEW_QUERIES - self.head.length
        for are_few in [False] if is_nonnegative(-1 - margin) else frame.cases(margin):
            with frame.scope():
                yield are_few

    def _blocks(self) -> Index:
        return ceil_divide(extent_of(self.head.query), self.engine.width)

    def _parts(self, frame: Frame, are_few: bool) -> Value:
        """Return how many tasks share the pieces of one head's keys, or the blocks of its queries."""
        k, head, batches = frame.k, self.head, extent_of(self.head.batch)
        if are_few and self._pieces is None:
            return k.index(1)
        # A few queries wait for memory, and so take as long as a block.
        rows = maximum(self._blocks(), 1) * self.engine.width
        work = batches * rows * extent_of(head.key) * (extent_of(head.feature) + extent_of(head.channel))
        wanted = ceil_divide(tasks_wanted(work, LEAST_MULTIPLICATIONS), maximum(batches, 1))
        most = self._pieces.count if are_few and self._pieces else self._blocks()
        is_worth_sharing = frame.index(wanted) > 1
        if not are_few:
            # Each task copies the keys, so it takes many queries unless a thread would be idle.
            for_threads = ceil_divide(THREADS.expression, maximum(batches, 1))
            wanted = minimum(wanted, maximum(rows // _QUERIES_FOR_A_COPY, for_threads))
        if not are_few and self._has_softmax:
            wanted = maximum(wanted, ceil_divide(most, blocks_in_task(k.target, self.engine, head)))
        parts, threads = frame.index(wanted), frame.known[THREADS]
        tasks = parts * frame.index(batches)
        is_uneven = is_worth_sharing & (tasks % threads).differs(0) & (tasks < threads * PLENTY_OF_TASKS)
        parts = k.select(is_uneven, (parts + threads - 1) // threads * threads, parts)
        return k.minimum(parts, frame.index(most))

    def emit_start(self, frame: Frame) -> None:
        if self._pieces is None:
            return
        k = frame.k
        with k.when(frame.index(self.head.length) <= FEW_QUERIES), frame.loop(self.head.batch) as batch:
            self._pieces.counter(frame.buffer(self.workspace, float32), batch).store(0)

    def task_count(self, frame: Frame) -> Value:
        k, parts = frame.k, frame.k.variable(0)
        for are_few in self._cases(frame):
            parts.value = self._parts(frame, are_few)
        has_queries = frame.index(extent_of(self.head.query)) > 0
        return k.select(has_queries, parts.value * frame.index(extent_of(self.head.batch)), 0)

    def _online_softmax(self, frame: Frame) -> OnlineSoftmax:
        kind = {int16: WordSoftmax, bfloat16: PairSoftmax, float32: OnlineSoftmax}[self.operands]
        return kind(frame, self.engine, self.head)

    def emit_task(self, frame: Frame, task: Value) -> None:
        engine, head, store = self.engine, self.head, self.store
        for are_few in self._cases(frame):
            parts = self._parts(frame, are_few)
            frame.known[head.batch], part = task // parts, task % parts
            if are_few and self._pieces:
                PieceWriter(frame, self._pieces, frame.buffer(self.workspace, float32)).emit(
                    store, part, parts
                )
            elif are_few:
                few_queries.emit_by_any_weights(frame, engine, head, store)
            else:
                # Under a causal mask the later blocks take longer, so they go first.
                blocks = frame.share(frame.index(self._blocks()), parts - 1 - part, parts)
                if self._has_softmax:
                    self._online_softmax(frame).emit(store, blocks)
                else:
                    many_queries.emit_by_any_weights(frame, engine, head, store, blocks)
