"""Data-parallel training over MPI, as PyTorch spells it. Start the ranks with `mpiexec`."""

from rushlight.distributed.collectives import ReduceOp, all_gather, all_reduce, barrier, broadcast, reduce
from rushlight.distributed.group import (
    destroy_process_group,
    get_rank,
    get_world_size,
    init_process_group,
    is_available,
    is_initialized,
)
from rushlight.distributed.parallel import DistributedDataParallel
from rushlight.distributed.sampler import DistributedSampler
from rushlight.distributed.world import DistError

__all__ = [
    "DistError",
    "DistributedDataParallel",
    "DistributedSampler",
    "ReduceOp",
    "all_gather",
    "all_reduce",
    "barrier",
    "broadcast",
    "destroy_process_group",
    "get_rank",
    "get_world_size",
    "init_process_group",
    "is_available",
    "is_initialized",
    "reduce",
]
