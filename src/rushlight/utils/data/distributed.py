"""PyTorch's place for `rushlight.distributed.DistributedSampler`."""

from rushlight.distributed.sampler import DistributedSampler

__all__ = ["DistributedSampler"]
