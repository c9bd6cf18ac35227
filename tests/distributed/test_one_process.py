"""What needs no job: the sampler, the names, and calls without a group."""

import pytest

import rushlight as rl
from rushlight import distributed as dist


def shares(size, count, epoch=0, **options):
    samplers = [dist.DistributedSampler(range(size), count, rank, **options) for rank in range(count)]
    for sampler in samplers:
        sampler.set_epoch(epoch)
        assert len(sampler) == len(list(sampler))
    return [list(sampler) for sampler in samplers]


def test_shares_are_equally_long():
    assert shares(5, 2, shuffle=False) == [[0, 2, 4], [1, 3, 0]]
    assert shares(5, 2, shuffle=False, drop_last=True) == [[0, 2], [1, 3]]
    assert shares(1, 3) == [[0], [0], [0]]
    assert shares(0, 2) == shares(1, 2, drop_last=True) == [[], []]


def test_shuffled_shares_cover_the_dataset_in_an_order_for_each_epoch():
    first, second = shares(20, 2)
    assert sorted(first + second) == list(range(20))
    assert shares(20, 2) == [first, second] != shares(20, 2, epoch=1)


def test_the_classes_are_also_where_pytorch_has_them():
    assert rl.nn.parallel.DistributedDataParallel is dist.DistributedDataParallel
    assert rl.utils.data.DistributedSampler is dist.DistributedSampler
    assert rl.utils.data.distributed.DistributedSampler is dist.DistributedSampler


def test_calls_without_a_group_say_so():
    assert dist.is_available() and not dist.is_initialized()
    for call in (dist.get_rank, dist.barrier, lambda: dist.DistributedDataParallel(rl.nn.Linear(1, 1))):
        with pytest.raises(dist.DistError, match="call init_process_group"):
            call()


def test_bad_arguments_are_refused():
    with pytest.raises(rl.UnsupportedError, match="'nccl'"):
        dist.init_process_group("nccl")
    with pytest.raises(rl.ArgumentError, match="timedelta"):
        dist.init_process_group(timeout=5)
    with pytest.raises(ValueError, match="rank must be"):
        dist.DistributedSampler(range(4), 2, 2)
