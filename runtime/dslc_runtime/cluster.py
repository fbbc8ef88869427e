"""The processes of one job: this one alone, or all that an MPI launcher started."""

import functools
import os
import platform
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn, TypeVar

import numpy as np

from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError

T = TypeVar("T")

# MPICH, Intel MPI and Slurm's PMI-2 set the first; Open MPI and MVAPICH set the others.
SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE")
OPERATIONS = {"add": "SUM", "mul": "PROD", "minimum": "MIN", "maximum": "MAX"}
FORWARDING_SECONDS = 1  # on an abort, a launcher drops the output that it has not yet forwarded
LEADER_SECONDS = 3  # how much later than the others the leader may meet an error


class Cluster:
    """One process on its own. Every rank of a job must make the same calls in the same order."""

    rank = 0
    size = 1

    @property
    def leads(self) -> bool:
        """Whether this is the process that prints and writes."""
        return self.rank == 0

    def gather(self, value: T) -> list[T]:
        """Each rank's value, in order of rank."""
        return [value]

    def share(self, value: T) -> T:
        """The leader's value."""
        return value

    @contextmanager
    def agreeing(self) -> Iterator[None]:
        """An error that one rank meets inside is raised on all. Ranks may not talk in there."""
        try:
            yield
        except Exception as error:
            self.gather(
                str(error) if isinstance(error, DslcError) else f"rank {self.rank}: {error!r}"
            )
            raise
        messages: list[str | None] = self.gather(None)
        for message in filter(None, messages):
            raise DslcError(message)

    def all_reduce(self, values: Array, out: Array, function: str) -> None:
        np.copyto(out, values.reshape(out.shape))

    def all_gather(self, values: Array, out: Array) -> None:
        """`out` has a leading axis of one entry for each rank."""
        np.copyto(out, values.reshape(out.shape))

    def exit(self, status: int) -> NoReturn:
        """End the whole job."""
        sys.exit(status)

    def wait_for_leader(self) -> None:
        """Give the leader time to report an error that every rank has met, and end the job."""

    def part_of(self, rows: int) -> range:
        """This rank's rows of a batch."""
        return part_of(rows, self.rank, self.size)

    @functools.cached_property
    def _neighbours(self) -> list[tuple[int, set[int]]]:
        """The ranks on this machine, and the cores that each may use."""
        host = platform.node()
        everyone = enumerate(self.gather((host, usable_cores())))
        return [(rank, cores) for rank, (other, cores) in everyone if other == host]

    @property
    def local_rank(self) -> int:
        """This rank's place among those on its machine."""
        return [rank for rank, _ in self._neighbours].index(self.rank)

    def threads(self) -> int:
        """The cores that this process may use, divided among the ranks that may use them too.

        `OMP_NUM_THREADS` lowers the number: it is how pools and schedulers share out a machine.
        """
        mine = usable_cores()
        share = max(1, len(mine) // max(1, sum(bool(x & mine) for _, x in self._neighbours)))
        limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()  # the outer level
        return min(share, int(limit) or share) if limit.isdecimal() else share


class MpiCluster(Cluster):
    def __init__(self, mpi: Any) -> None:
        self._mpi = mpi
        self._world = mpi.COMM_WORLD
        self.rank, self.size = self._world.Get_rank(), self._world.Get_size()
        _ = self._neighbours  # while all ranks are sure to be at the same place
        report = sys.excepthook

        def end_the_job(*error: Any) -> None:
            """Python would otherwise wait at its exit for ranks that are waiting for this one."""
            report(*error)
            self.exit(1)

        sys.excepthook = end_the_job

    def gather(self, value: T) -> list[T]:
        return list(self._world.allgather(value))

    def share(self, value: T) -> T:
        shared: T = self._world.bcast(value)
        return shared

    def all_reduce(self, values: Array, out: Array, function: str) -> None:
        source = self._mpi.IN_PLACE if np.may_share_memory(values, out) else values
        self._world.Allreduce(source, out, getattr(self._mpi, OPERATIONS[function]))

    def all_gather(self, values: Array, out: Array) -> None:
        self._world.Allgather(values, out)

    def exit(self, status: int) -> NoReturn:
        if status:
            sys.stderr.flush()
            time.sleep(FORWARDING_SECONDS)
            self._world.Abort(status)
        sys.exit(status)

    def wait_for_leader(self) -> None:
        if not self.leads:
            time.sleep(LEADER_SECONDS + FORWARDING_SECONDS)


def part_of(rows: int, rank: int, ranks: int) -> range:
    """A rank's rows of a batch. With fewer rows than ranks, each takes them all."""
    if rows < ranks:
        return range(rows)
    each, extra = divmod(rows, ranks)
    start = rank * each + min(rank, extra)
    return range(start, start + each + (rank < extra))


@functools.cache
def world() -> Cluster:
    """This process's job. Only a process that a launcher started imports MPI."""
    launched = [int(os.environ[name]) for name in SIZE_VARIABLES if name in os.environ]
    if launched[:1] == [1] or not (launched or "PMIX_RANK" in os.environ):
        return Cluster()
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise DslcError(
            "an MPI launcher started this process, but mpi4py cannot be loaded, so each process "
            f"would train its own copy ({error}); run `pip install 'dslc[mpi]'`, "
            "or `pip install mpi4py` for an emitted project"
        ) from error
    cluster = MpiCluster(MPI)
    if launched and cluster.size != launched[0]:
        raise DslcError(
            f"the launcher started {launched[0]} processes, but MPI sees {cluster.size}; "
            "use the mpiexec of the MPI library that mpi4py loads"
        )
    return cluster


def all_reduce(source: Array, result: Array, function: str) -> None:
    """What a program calls for the primitive of this name."""
    world().all_reduce(source, result, function)


def all_gather(source: Array, result: Array) -> None:
    """What a program calls for the primitive of this name."""
    world().all_gather(source, result)


def usable_cores() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))
