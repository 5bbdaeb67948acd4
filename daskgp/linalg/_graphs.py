"""Cholesky factorisation, substitution and inversion, as graphs over tiles.

Tiles of the factor are column-major; right-hand sides are fastest row-major. A task
runs where the tile row that it reads lives, so the factor never moves.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any, TypeAlias

import numpy as np

from .._runtime import Graph, Ref, identity
from . import _tiles as tiles
from ._layout import row_owner

Tiles: TypeAlias = dict[tuple[int, int], Ref]

# Terms of a sum that one task takes. More would pin whole tile rows in memory and
# lengthen the critical path; fewer would copy the running sum more often.
_FAN_IN = 4
# Columns by which the sending of tiles may run ahead of the factorisation.
_LOOKAHEAD = 2


class Triangle:
    """The tiles ``L[i, j]``, j <= i, of a lower triangular matrix within a graph."""

    def __init__(
        self, graph: Graph, sizes: Sequence[int], L: Tiles, owners: Sequence[int] = ()
    ) -> None:
        self.graph = graph
        self.sizes = list(sizes)
        self.L = L
        self._inverses: list[
            Ref
        ] = []  # Of the diagonal tiles, once they are needed anyway.
        self.owners = [
            owners[i] if i < len(owners) else row_owner(i, len(sizes), graph.n_owners)
            for i in range(len(sizes))
        ]

    def rows(self) -> list[slice]:
        """Return the rows that each tile covers."""
        return [slice(a, b) for a, b in pairwise(accumulate(self.sizes, initial=0))]

    def chain(
        self,
        label: tuple[Any, ...],
        start: Ref,
        step: Callable[..., None],
        terms: Sequence[tuple[Ref, ...]],
        owner: int,
    ) -> Ref:
        """Apply ``step`` to ``start`` for each term, a few terms to a task.

        The last few are left as an inner call, for the task that uses the result.
        """
        graph, total = self.graph, start
        for first in range(0, len(terms), _FAN_IN):
            inputs = [tile for term in terms[first : first + _FAN_IN] for tile in term]
            args = total, step, len(terms[0]), *inputs
            if first + _FAN_IN >= len(terms):
                return graph.inner(tiles.update, *args)
            partial = graph.task(label, tiles.update, *args, owner=owner)
            total = graph.inner(tiles.copy, partial)
        return total

    def factorise(self, source: Callable[[int, int], Ref]) -> list[Ref]:
        """Fill in the Cholesky factor of A, and return each diagonal tile's log det.

        ``source(i, j)`` is an inner call that makes the column-major tile A[i, j].
        The algorithm is left-looking, so no tile of A outlives its task::

            L[j, j] = chol(A[j, j] - sum_k L[j, k] L[j, k]^T)
            L[i, j] = (A[i, j] - sum_k L[i, k] L[j, k]^T) L[j, j]^-T
        """
        graph, L, b, owners = self.graph, self.L, self.sizes, self.owners
        log_dets: list[Ref] = []

        def diagonal(j: int) -> None:
            terms = [(L[j, k],) for k in range(j)]
            A = self.chain(
                ("syrk", j), source(j, j), tiles.subtract_square, terms, owners[j]
            )
            cost = b[j] ** 2 * (sum(b[:j]) + b[j] / 3)
            L[j, j] = graph.task(
                ("cholesky", j), tiles.factorise, A, owner=owners[j], cost=cost
            )
            log_dets.append(
                graph.task(
                    ("logdet", j), tiles.log_determinant, L[j, j], owner=owners[j]
                )
            )

        diagonal(0)
        for j in range(len(b) - 1):
            own = [L[j, k] for k in range(j + 1)]
            gate = j - _LOOKAHEAD
            sent = self._lend(j, log_dets[gate] if gate >= 0 else None)
            for i in range(j + 1, len(b)):
                row = own if owners[i] == owners[j] else sent
                terms = [(L[i, k], row[k]) for k in range(j)]
                A = self.chain(
                    ("gemm", i, j), source(i, j), tiles.subtract_outer, terms, owners[i]
                )
                cost = b[i] * b[j] * (2 * sum(b[:j]) + b[j])
                L[i, j] = graph.task(
                    ("trsm", i, j), tiles.divide, A, row[j], owner=owners[i], cost=cost
                )
                if i == j + 1:  # The critical path goes ahead of the column's rest.
                    diagonal(i)
        return log_dets

    def extend(self, source: Callable[[int, int], Ref], most: int) -> list[Ref]:
        """Factorise one new last tile row, and return its diagonal tile's log det.

        Its tiles are the solution of L X = A[:, last], so only they travel. The row
        joins the one above if both fit in ``most`` rows, so that tiles stay large.
        """
        graph, L, last = self.graph, self.L, len(self.sizes) - 1
        old = Triangle(graph, self.sizes[:last], L, self.owners)
        X = old.forward(
            lambda j: graph.inner(np.transpose, source(last, j)), self.sizes[last]
        )
        is_joined = sum(self.sizes[-2:]) <= most
        owner = self.owners[last - is_joined]
        terms = [(tile,) for tile in X.values()]
        A = self.chain(
            ("syrk", last), source(last, last), tiles.subtract_gram, terms, owner
        )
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
            L[last, j] = graph.task(("append", last, j), identity, tile, owner=owner)
        return [log_det]

    def _lend(self, j: int, after: Ref) -> list[Ref]:
        """Return row j under temporary keys, so that its replicas die with column j."""
        if self.graph.n_owners == 1:
            return []
        return [
            self.graph.task(
                ("send", j, k),
                identity,
                self.L[j, k],
                owner=self.owners[j],
                after=after,
            )
            for k in range(j + 1)
        ]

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
        L, b = self.L, self.sizes
        X: dict[int, Ref] = {}
        for i in range(first, len(b)):
            terms = [(L[i, k], X[k]) for k in range(first, i)]
            owner = self.owners[i]
            B = self.chain(
                ("forward-sum", i), source(i), tiles.subtract_product, terms, owner
            )
            X[i] = self.graph.task(
                ("forward", i),
                *self._divided(i, B, False),
                owner=owner,
                cost=width * b[i] * (2 * sum(b[first:i]) + b[i]),
                after=after if i == first else None,
            )
        return X

    def backward(self, B: dict[int, Ref], width: int) -> dict[int, Ref]:
        """Solve L^T X = B, for the trailing part of L that B has rows for::

        X[i] = L[i, i]^-T (B[i] - sum_{k>i} L[k, i]^T X[k])
        """
        graph, L, b = self.graph, self.L, self.sizes
        X: dict[int, Ref] = {}
        for i in sorted(B, reverse=True):
            # Each worker sums over the tiles that it has, and sends only that sum.
            terms = defaultdict(list)
            for k in X:
                terms[self.owners[k]].append((L[k, i], X[k]))
            home, label = self.owners[i], ("backward-sum", i)
            start = graph.inner(tiles.copy, B[i])
            sums = [
                self.chain(
                    label, start, tiles.subtract_inner, terms.pop(home, []), home
                )
            ]
            for owner, pairs in terms.items():
                start = graph.inner(tiles.zeros_for, *pairs[0])
                part = self.chain(label, start, tiles.subtract_inner, pairs, owner)
                sums.append(graph.task(label, identity, part, owner=owner))
            X[i] = graph.task(
                ("backward", i),
                *self._divided(i, graph.inner(tiles.add, *sums), True),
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
        corner = self._inverses[j]

        def source(i: int) -> Ref:
            tile = graph.inner(tiles.copy, L[i, j], "C")
            return graph.inner(tiles.negated_product, tile, corner)

        return {j: corner} | self.forward(source, self.sizes[j], j + 1, after)

    def inverse_column(self, j: int, after: Ref = None) -> dict[int, Ref]:
        """Return tiles i >= j of column j of (L L^T)^-1. Tile j is a lower triangle.

        The columns together cost 2 n^3 / 3 flops, as inverting in place would, and
        each can be used and dropped before the next is made.
        """
        graph, b, owner = self.graph, self.sizes, self.owners[j]
        M = self.inverse_factor_column(j, after)
        start = graph.inner(tiles.gram, graph.inner(tiles.copy, M.pop(j)))
        terms = [(tile,) for tile in M.values()]
        corner = graph.task(
            ("gram", j),
            identity,
            self.chain(("gram-sum", j), start, tiles.add_gram, terms, owner),
            owner=owner,
            cost=b[j] ** 2 * (sum(b[j + 1 :]) + b[j] / 3),
        )
        return {j: corner} | self.backward(M, b[j])


class Window:
    """Lets only a few independent jobs of a graph be under way at once.

    A job is a batch of queries or a column of an inverse. An idle worker would
    otherwise start them all, and memory would grow with their number.
    """

    def __init__(self, graph: Graph, n_tiles: int) -> None:
        # One job keeps about a quarter as many threads busy as there are tile rows.
        self._width = 1 + -(-graph.n_threads // max(n_tiles // 4, 1))
        self.results: list[Ref] = []

    def gate(self) -> Ref:
        """Return the result that the next job must wait for, if any."""
        return self.results[-self._width] if len(self.results) >= self._width else None
