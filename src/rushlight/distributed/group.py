"""The process group. There is one, and it holds every rank."""

from __future__ import annotations

import importlib.util
import os
from datetime import timedelta

from rushlight.core.errors import ArgumentError, UnsupportedError
from rushlight.distributed.world import DistError, World

_DEFAULT_TIMEOUT = timedelta(minutes=30)
_DEFAULT_JOINING_TIMEOUT = timedelta(minutes=1)
_LONGEST_JOINING_TIMEOUT = timedelta(days=30)  # The watchdog refuses `timedelta.max`.
# What torchrun, MPICH and Open MPI tell the processes that they start.
_LAUNCHERS_SIZES = ("WORLD_SIZE", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE")

_joined: World | None = None
#: The same, while there is a process group.
_world: World | None = None


def is_available() -> bool:
    """Whether mpi4py, which the `distributed` extra brings, is installed."""
    return importlib.util.find_spec("mpi4py") is not None


def is_initialized() -> bool:
    """Whether there is a process group."""
    return _world is not None


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: timedelta | None = None,
    world_size: int = -1,
    rank: int = -1,
) -> None:
    """Join the ranks that `mpiexec` started. A process started without it is a group of one.

    The only backend is "mpi". `world_size` and `rank`, if given, must be what `mpiexec` chose. A rank
    that waits for the others for longer than `timeout`, by default 30 minutes, raises `DistError`.
    The job ends if the ranks have not all made this call within `timeout`, by default a minute.
    """
    global _joined, _world
    if _world is not None:
        raise DistError("the process group is already initialized")
    if backend not in (None, "mpi"):
        raise UnsupportedError(f"backend={backend!r} is not supported: pass 'mpi', or leave it out")
    if init_method not in (None, "env://"):
        raise UnsupportedError(f"init_method={init_method!r} is not supported: mpiexec connects the ranks")
    if timeout is not None and (not isinstance(timeout, timedelta) or timeout <= timedelta(0)):
        raise ArgumentError(f"timeout must be a positive timedelta, got {timeout!r}")
    if not is_available():
        raise DistError("distributed training needs mpi4py: install Rushlight with its 'distributed' extra")
    joining = min(timeout or _DEFAULT_JOINING_TIMEOUT, _LONGEST_JOINING_TIMEOUT)
    world = _joined = _joined or World(joining.total_seconds())
    for name, given, actual in (("world_size", world_size, world.size), ("rank", rank, world.rank)):
        if given not in (-1, actual):
            raise ArgumentError(f"{name}={given!r} was given, but MPI says {actual}: mpiexec chooses it")
    for name in _LAUNCHERS_SIZES:
        if world.size == 1 and os.environ.get(name, "1") != "1":
            raise DistError(
                f"{name} is {os.environ[name]}, but MPI sees this process alone: "
                "start the ranks with the mpiexec of the MPI that mpi4py loads"
            )
    world.timeout_seconds = (timeout or _DEFAULT_TIMEOUT).total_seconds()
    world.agree("init_process_group")
    _world = world


def destroy_process_group(group: None = None) -> None:
    """Leave the group. It does not wait for the other ranks, so it is safe in a `finally` block."""
    global _world
    world_of(group)
    _world = None


def get_rank(group: None = None) -> int:
    """This process's number, from 0."""
    return world_of(group).rank


def get_world_size(group: None = None) -> int:
    """The number of ranks."""
    return world_of(group).size


def world_of(group: None) -> World:
    if group is not None:
        raise UnsupportedError(f"the only process group is the default one, None, but got {group!r}")
    if _world is None:
        raise DistError("there is no process group: call init_process_group() first")
    return _world
