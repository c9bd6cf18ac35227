"""PyTorch's place for `rushlight.distributed.DistributedDataParallel`."""

from rushlight.distributed.parallel import DistributedDataParallel

__all__ = ["DistributedDataParallel"]
