"""Making room for large results: in memory, on disk, or not at all."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from dask.utils import format_bytes

from .backend import Backend
from .choice import current_backend, running_on
from .resources import SMALL
lazy from .spilling import Spilling

# Workers start to spill at 60% of their limit, and running tasks need the rest.
_KEPT_WHEN_SPILLING = 0.6


class Room(NamedTuple):
    """Where some bytes of results would go on a backend."""

    in_memory: float
    on_disk: float
    free_memory: float
    free_disk: float

    @classmethod
    def on(cls, backend: Backend, needed: float, freed: float = 0.0) -> Room:
        """Divide ``needed`` bytes between a backend's memory and its disks.

        ``freed`` bytes of earlier results will go first.
        """
        # A cluster reports all its memory, and this process only what is free.
        memory = backend.memory() + (0.0 if backend.is_cluster else freed)
        if needed <= memory * (_KEPT_WHEN_SPILLING if backend.is_cluster else 1.0):
            return cls(needed, 0.0, memory, float("nan"))
        kept = _KEPT_WHEN_SPILLING * memory
        spilled = max(freed - kept, 0.0)
        return cls(kept, needed - kept, memory, backend.disk() + spilled)

    @property
    def fits(self) -> bool:
        """Whether there is room."""
        return self.on_disk == 0 or self.on_disk <= self.free_disk

    def require(self, work: str, remedy: str) -> None:
        """Raise ``MemoryError`` if there is no room."""
        if not self.fits:
            raise MemoryError(
                f"{work} needs {format_bytes(int(self.in_memory + self.on_disk))}, and "
                f"there is {format_bytes(int(self.free_memory))} of memory and "
                f"{format_bytes(int(self.free_disk))} of disk to spill to. {remedy}"
            )


def kept_by_each(backend: Backend, needed: float) -> float:
    """Return the bytes that each worker keeps in memory, or infinity if none spills."""
    if not backend.is_cluster or needed <= (
        kept := backend.memory() * _KEPT_WHEN_SPILLING
    ):
        return math.inf
    return kept / backend.n_owners


@contextmanager
def room_for(needed: float, work: str, remedy: str) -> Iterator[None]:
    """Run the block on a backend that can hold ``needed`` bytes, or raise at once."""
    if needed < SMALL:
        yield
        return
    backend = current_backend()
    room = Room.on(backend, needed)
    room.require(work, remedy)
    if room.on_disk == 0 or backend.is_cluster:
        yield
        return
    with running_on(Spilling(backend.n_threads, room.in_memory)):
        yield
