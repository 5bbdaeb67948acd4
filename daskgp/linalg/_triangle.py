"""The tiles of a triangular matrix within a graph, which the algorithms build on.

Tiles of a factor are column-major; right-hand sides are fastest row-major. A task runs
where the tiles of the factor that it reads live, so the factor never moves.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from .._common.typing import Array
from .._runtime import Graph, Ref, identity
from . import _tiles as tiles
from ._layout import Layout, slices

type Tiles = dict[tuple[int, int], Ref]

# A substitution through this many tile rows keeps one thread busy, with some to spare.
_TILES_PER_THREAD = 6


class Triangle:
    """The tiles ``L[i, j]``, j <= i, of a lower triangular matrix within a graph."""

    def __init__(
        self,
        graph: Graph,
        sizes: Sequence[int],
        L: Tiles,
        layout: Layout | None = None,
        dtype: type = np.float64,
    ) -> None:
        self.graph: Any = graph
        self.sizes = list(sizes)
        self.rows = slices(sizes)
        self.L, self.dtype = L, dtype
        self.layout = layout or Layout(len(sizes), graph.n_owners)
        # Who has each diagonal tile, and with it that row of every solution.
        self.owners = [self.layout.owner(i, i) for i in range(len(sizes))]

    def share(self, values: Array) -> list[Ref]:
        """Hand each tile's rows of an array to the graph."""
        pairs = zip(self.rows, self.owners, strict=True)
        return [self.graph.share(values[rows], owner) for rows, owner in pairs]

    def renamed(
        self, label: tuple[Any, ...], tile: Ref, owner: int, after: Ref = None
    ) -> Ref:
        """Return a tile under a new key. Dask keeps a key's replicas until it dies."""
        return self.graph.task(
            label, identity, tile, owner=owner, after=after, is_instant=True
        )

    def to_dask(self) -> Any:
        """Return a triangle of a lazy graph as a square array, with zeros above."""
        graph, b = self.graph, self.sizes
        blocks = {
            (i, j): graph.task(("tile", i, j), tiles.exposed, self.L[i, j], i == j)
            if j <= i
            else graph.task(("zeros", i, j), np.zeros, (b[i], b[j]))
            for i, j in np.ndindex(len(b), len(b))
        }
        return graph.array("cholesky", blocks, (b, b))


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
