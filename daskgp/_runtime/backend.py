"""What runs a graph and holds its results."""

from collections.abc import Sequence

from .graph import Graph, Ref
from .resources import free_memory


class Backend:
    """The calling thread. Subclasses add a pool of threads or a cluster."""

    n_threads = 1
    n_owners = 1
    is_cluster = False

    def graph(self) -> Graph:
        """Return an empty graph."""
        return Graph()

    def memory(self) -> float:
        """Return the bytes available for results."""
        return free_memory()

    def holds(self, handles: Sequence[Ref]) -> bool:
        """Say whether kept results can still be used."""
        return True


INLINE = Backend()
