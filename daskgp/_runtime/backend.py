"""What runs a graph and holds its results."""

from collections.abc import Iterable
from typing import Any

from .graph import Graph, Ref
from .resources import free_disk, free_memory, running_worker, spill_folder


class Backend:
    """The calling thread. Subclasses add a pool of threads or a cluster."""

    n_threads = 1
    n_owners = 1
    is_cluster = False
    client: Any = None  # The ``distributed`` client, on a cluster.

    def graph(self) -> Graph:
        """Return an empty graph."""
        return Graph()

    def memory(self) -> float:
        """Return the bytes available for results."""
        return free_memory()

    def disk(self) -> float:
        """Return the bytes that results could spill to."""
        # What a task holds is beyond its worker's reach.
        return 0.0 if running_worker() else free_disk(spill_folder())

    def holds(self, handles: Iterable[Ref]) -> bool:
        """Say whether kept results can still be used."""
        return True


INLINE = Backend()
