"""Cholesky factorisation, substitution and inversion, as graphs over tiles.

Tiles of the factor are column-major; right-hand sides are fastest row-major. A task
runs where the tiles of the factor that it reads live, so the factor never moves.
"""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from .._runtime import Graph, Ref, identity
from . import _tiles as tiles
from ._layout import Layout, panels
from ._sums import Term, chain, spread_sum

type Tiles = dict[tuple[int, int], Ref]


class Triangle:
    """The tiles ``L[i, j]``, j <= i, of a lower triangular matrix within a graph."""

    def __init__(
        self, graph: Graph, sizes: Sequence[int], L: Tiles, layout: Layout | None = None
    ) -> None:
        self.graph = graph
        self.sizes = list(sizes)
        self.L = L
        self.layout = layout or Layout(len(sizes), graph.n_owners)
        # Who has each diagonal tile, and with it that row of every solution.
        self.owners = [self.layout.owner(i, i) for i in range(len(sizes))]
        # Of the diagonal tiles, once they are needed anyway.
        self._inverses: list[Ref] = []

    def rows(self) -> list[slice]:
        """Return the rows that each tile covers."""
        return [slice(a, b) for a, b in pairwise(accumulate(self.sizes, initial=0))]

    def _renamed(
        self, label: tuple[Any, ...], tile: Ref, owner: int, after: Ref = None
    ) -> Ref:
        """Return a tile under a new key. Dask keeps a key's replicas until it dies."""
        return self.graph.task(
            label, identity, tile, owner=owner, after=after, is_instant=True
        )

    def factorise(
        self, source: Callable[[int, int], Ref], memory: float = math.inf
    ) -> list[Ref]:
        """Fill in the Cholesky factor of A, and return each diagonal tile's log det.

        ``source(i, j)`` is an inner call that makes the column-major tile A[i, j], and
        ``memory`` the bytes of tiles that a worker keeps, if it spills the rest.
        The algorithm is left-looking, so no tile of A outlives its task::

            L[j, j] = chol(A[j, j] - sum_k L[j, k] L[j, k]^T)
            L[i, j] = (A[i, j] - sum_k L[i, k] L[j, k]^T) L[j, j]^-T
        """
        graph, L, b, owner = self.graph, self.L, self.sizes, self.layout.owner
        log_dets: list[Ref] = []
        lent: Tiles = {}

        def diagonal(j: int) -> None:
            home, label, shape = owner(j, j), ("syrk", j), (b[j], b[j])
            terms = [Term((L[j, k],), owner(j, k), j - k) for k in range(j)]
            step = tiles.subtract_square
            A = spread_sum(graph, label, source(j, j), step, terms, home, shape, "F")
            cost = b[j] ** 2 * (sum(b[:j]) + b[j] / 3)
            L[j, j] = graph.task(
                ("cholesky", j), tiles.factorise, A, owner=home, cost=cost
            )
            log_dets.append(
                graph.task(("logdet", j), tiles.log_determinant, L[j, j], owner=home)
            )

        def borrowed(j: int, k: int, by: int, after: Ref) -> Ref:
            """Return L[j, k] under a temporary key: its replicas die with column j."""
            if by == owner(j, k):
                return L[j, k]
            if (j, k) not in lent:
                lent[j, k] = self._renamed(("send", j, k), L[j, k], owner(j, k), after)
            return lent[j, k]

        def below(i: int, j: int, gate: Ref) -> None:
            home, label, shape = owner(i, j), ("gemm", i, j), (b[i], b[j])
            row = [borrowed(j, k, owner(i, k), gate) for k in range(j + 1)]
            terms = [Term((L[i, k], row[k]), owner(i, k), j - k) for k in range(j)]
            step = tiles.subtract_outer
            A = spread_sum(graph, label, source(i, j), step, terms, home, shape, "F")
            cost = b[i] * b[j] * (2 * sum(b[:j]) + b[j])
            L[i, j] = graph.task(
                ("trsm", i, j), tiles.divide, A, row[j], owner=home, cost=cost
            )

        diagonal(0)
        for panel in panels(b, memory * self.layout.n_groups):
            behind = panel.start - self.layout.lookahead
            gate = log_dets[behind] if behind >= 0 else None
            for i in range(panel.start + 1, len(b)):
                for j in range(panel.start, min(panel.stop, i)):
                    below(i, j, gate)
                if i <= panel.stop:  # The critical path goes ahead of the rest.
                    diagonal(i)
        return log_dets

    def extend(self, source: Callable[[int, int], Ref], most: int) -> list[Ref]:
        """Factorise one new last tile row, and return its diagonal tile's log det.

        Its tiles are the solution of L X = A[:, last], so only they travel. The row
        joins the one above if both fit in ``most`` rows, so that tiles stay large.
        """
        graph, L, last = self.graph, self.L, len(self.sizes) - 1
        old = Triangle(graph, self.sizes[:last], L, self.layout)
        X = old.forward(
            lambda j: graph.inner(np.transpose, source(last, j)), self.sizes[last]
        )
        is_joined = sum(self.sizes[-2:]) <= most
        owner = self.owners[last - is_joined]
        terms = [Term((tile,)) for tile in X.values()]
        step = tiles.subtract_gram
        A = chain(graph, ("syrk", last), source(last, last), step, terms, owner)
        corner = graph.task(("cholesky", last), tiles.factorise, A, owner=owner)
        log_det = graph.task(
            ("logdet", last), tiles.log_determinant, corner, owner=owner
        )
        row = [graph.inner(np.transpose, tile) for tile in X.values()] + [corner]
        if is_joined:
            last -= 1
            row[-2:] = [graph.inner(tiles.join_columns, *row[-2:])]
            row = [
                graph.inner(tiles.join_rows, L[last, j], t) for j, t in enumerate(row)
            ]
            self.sizes[-2:] = [sum(self.sizes[-2:])]
            self.owners.pop()
        for j, tile in enumerate(row):
            owner = self.layout.owner(last, j)
            L[last, j] = graph.task(("append", last, j), identity, tile, owner=owner)
        return [log_det]

    def _divided(self, i: int, B: Ref, transpose: bool) -> tuple[Any, ...]:
        """Return the call for L[i, i]^-1 B, or L[i, i]^-T B. A product is the faster."""
        if self._inverses:
            return tiles.multiply, B, self._inverses[i], transpose
        return tiles.solve, B, self.L[i, i], transpose

    def forward(
        self,
        source: Callable[[int], Ref],
        width: int,
        first: int = 0,
        after: Ref = None,
    ) -> dict[int, Ref]:
        """Solve L X = B, for the part of L from tile ``first`` on.

        ``source(i)`` is an inner call that makes B[i], with ``width`` columns::

            X[i] = L[i, i]^-1 (B[i] - sum_{k<i} L[i, k] X[k])
        """
        graph, L, b, owner = self.graph, self.L, self.sizes, self.layout.owner
        X: dict[int, Ref] = {}
        for i in range(first, len(b)):
            terms = [Term((L[i, k], X[k]), owner(i, k), i - k) for k in X]
            home, label, step = owner(i, i), ("forward-sum", i), tiles.subtract_product
            B = spread_sum(graph, label, source(i), step, terms, home, (b[i], width))
            X[i] = graph.task(
                ("forward", i),
                *self._divided(i, B, False),
                owner=home,
                cost=width * b[i] * (2 * sum(b[first:i]) + b[i]),
                after=after if i == first else None,
            )
        return X

    def backward(self, B: dict[int, Ref], width: int) -> dict[int, Ref]:
        """Solve L^T X = B, for the trailing part of L that B has rows for::

        X[i] = L[i, i]^-T (B[i] - sum_{k>i} L[k, i]^T X[k])
        """
        graph, L, b, owner = self.graph, self.L, self.sizes, self.layout.owner
        X: dict[int, Ref] = {}
        for i in sorted(B, reverse=True):
            terms = [Term((L[k, i], X[k]), owner(k, i), k - i) for k in X]
            home, label, step = owner(i, i), ("backward-sum", i), tiles.subtract_inner
            start = graph.inner(tiles.copy, B[i])
            rest = spread_sum(graph, label, start, step, terms, home, (b[i], width))
            X[i] = graph.task(
                ("backward", i),
                *self._divided(i, rest, True),
                owner=home,
                cost=width * b[i] * (2 * sum(b[i + 1 :]) + b[i]),
            )
        return X

    def inverse_factor_column(self, j: int, after: Ref = None) -> dict[int, Ref]:
        """Return tiles i >= j of column j of L^-1. Tile j's upper part is undefined."""
        graph, L = self.graph, self.L
        self._inverses = self._inverses or [
            graph.task(
                ("invert", i),
                tiles.invert,
                graph.inner(tiles.copy, L[i, i]),
                owner=self.owners[i],
                cost=size**3 / 3,
            )
            for i, size in enumerate(self.sizes)
        ]
        # The new key holds the column back until its turn, and lets replicas die.
        corner = self._renamed(("send", j, j), self._inverses[j], self.owners[j], after)

        def source(i: int) -> Ref:
            tile = graph.inner(tiles.copy, L[i, j], "C")
            tile = graph.inner(tiles.negated_product, tile, corner)
            if (owner := self.layout.owner(i, j)) == self.owners[i]:
                return tile
            sent = graph.task(("forward-sum", i), identity, tile, owner=owner)
            return graph.inner(tiles.copy, sent)

        return {j: corner} | self.forward(source, self.sizes[j], j + 1)

    def inverse_column(self, j: int, after: Ref = None) -> dict[int, Ref]:
        """Return tiles i >= j of column j of (L L^T)^-1. Tile j is a lower triangle.

        The columns together cost 2 n^3 / 3 flops, as inverting in place would, and
        each can be used and dropped before the next is made.
        """
        graph, b, owner = self.graph, self.sizes, self.owners[j]
        M = self.inverse_factor_column(j, after)
        start = graph.inner(tiles.gram, graph.inner(tiles.copy, M.pop(j)))
        terms = [Term((tile,), self.owners[i]) for i, tile in M.items()]
        label, shape = ("gram-sum", j), (b[j], b[j])
        corner = graph.task(
            ("gram", j),
            identity,
            spread_sum(graph, label, start, tiles.add_gram, terms, owner, shape, "F"),
            owner=owner,
            cost=b[j] ** 2 * (sum(b[j + 1 :]) + b[j] / 3),
        )
        if graph.n_owners > 1:  # New keys let the forward pass's replicas die.
            M = {i: self._renamed(("keep", i), M[i], self.owners[i]) for i in M}
        return {j: corner} | self.backward(M, b[j])
