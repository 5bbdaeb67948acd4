"""Making room for large results: in memory, on disk, or not at all."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import NamedTuple

from dask.utils import format_bytes

from .backend import INLINE, Backend
from .choice import running_on
from .placement import MATRIX, place
from .resources import (
    KEPT_WHEN_SPILLING,
    SMALL,
    SMALLEST_TILE,
    TASK_BYTES,
    Capacity,
    spill_room,
    thread_memory,
)
lazy from .cluster import Spilling

_SPILLING_THREADS = 6  # That a scheduler and its worker start for themselves.
_RELEASE_SECONDS = 0.5  # For the release of results to reach their workers.

_reserved = ContextVar("daskgp_reserved", default=0.0)


class Room(NamedTuple):
    """Where some bytes of results would go on a backend."""

    in_memory: float
    on_disk: float
    shortage: str | None  # What is lacking, if anything.

    @classmethod
    def on(cls, backend: Backend, needed: float, freed: float = 0.0) -> Room:
        """Divide ``needed`` bytes between a backend's memory and its disks.

        ``freed`` bytes of earlier results will go first.
        """
        if not backend.is_cluster:
            memory = backend.memory() + freed - thread_memory(backend.n_threads)
            if needed <= memory:
                return cls(needed, 0.0, None)
            memory = max(memory - thread_memory(_SPILLING_THREADS), 0)
            # What the calling thread makes, as within a task, is beyond any worker's reach.
            disk = 0.0 if backend is INLINE else spill_room()
            own = Capacity(memory, KEPT_WHEN_SPILLING * memory, 0.0, disk)
            return cls._dealt([own], backend.n_threads, needed, 0.0)
        room = cls._dealt(
            workers := backend.measure(), backend.n_threads, needed, freed
        )
        if not room.fits and any(worker.held for worker in workers):
            time.sleep(_RELEASE_SECONDS)
            room = cls._dealt(backend.measure(), backend.n_threads, needed, freed)
        return room

    @classmethod
    def _dealt(
        cls, workers: list[Capacity], n_threads: int, needed: float, freed: float
    ) -> Room:
        """Give each worker an equal share, which has to fit whatever the others have."""
        count, on_disk, shortage = len(workers), 0.0, None
        working = n_threads / count * TASK_BYTES * SMALLEST_TILE**2
        for worker in workers:
            spilled = max((needed - freed) / count + worker.held - worker.kept, 0.0)
            on_disk += min(spilled, needed / count)
            if spilled > worker.disk or working > worker.memory:
                who = "there is" if count == 1 else f"one of {count} workers has"
                shortage = (
                    f"{who} {format_bytes(int(max(worker.memory - worker.held, 0)))} of "
                    f"free memory and {format_bytes(int(worker.disk))} of disk to spill to"
                )
        return cls(needed - on_disk, on_disk, shortage)

    @property
    def fits(self) -> bool:
        """Whether there is room."""
        return self.shortage is None

    def require(self, work: str, remedy: str) -> None:
        """Raise ``MemoryError`` if there is no room."""
        if not self.fits:
            size = format_bytes(int(self.in_memory + self.on_disk))
            raise MemoryError(
                f"{work} needs {size} and room to work in, and {self.shortage}. {remedy}"
            )


def kept_by_each(backend: Backend, needed: float) -> float:
    """Return the bytes that each worker keeps in memory, or infinity if none spills."""
    kept = min(c.kept for c in backend.capacities)
    return math.inf if needed <= kept * backend.n_owners else kept


@contextmanager
def room_for(needed: float, rows: int, work: str, remedy: str) -> Iterator[None]:
    """Run the block with room for ``needed`` bytes of matrices of ``rows``, or raise.

    A block within one that has as much room takes its room from there.
    """
    if needed < SMALL or needed <= _reserved.get():
        yield
        return
    backend = place(MATRIX, rows)
    room = Room.on(backend, needed)
    room.require(work, remedy)
    spills = room.on_disk > 0 and not backend.is_cluster
    with (
        _reserved.set(needed),
        running_on(Spilling(backend.n_threads, room.in_memory))
        if spills
        else nullcontext(),
    ):
        yield
