"""A bound on how much of a graph is in memory at once."""

from itertools import accumulate

from .._runtime import Graph, Ref

# A substitution through this many tile rows keeps one thread busy, with some to spare.
_TILES_PER_THREAD = 6


class Window:
    """Lets only a few independent jobs of a graph be under way at once.

    A job is a batch of queries or a column of an inverse. An idle worker would
    otherwise start them all, and memory would grow with their number.
    """

    def __init__(self, graph: Graph) -> None:
        self._room = _TILES_PER_THREAD * graph.n_threads
        self._fewest = 2 if graph.n_owners == 1 else 3  # One may wait for a transfer.
        self._lengths: list[int] = []
        self.results: list[Ref] = []

    def gate(self, length: int) -> Ref:
        """Return the result that a job of ``length`` tiles must wait for, if any."""
        self._lengths.append(length)
        for open_jobs, total in enumerate(accumulate(reversed(self._lengths))):
            if total > self._room and open_jobs >= self._fewest:
                return self.results[-open_jobs]
        return None
