"""A factor in near-linear time, for rows that lie in few dimensions.

It is a square root of A that is not triangular, and it is used only if it agrees with
true rows of A to rounding.
"""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from .._common.typing import Array
from .._runtime import Backend, Graph, Ref, current_backend
from .._runtime.placement import MATRIX, SOLVE, place, run_inline
from .._runtime.room import room_for
from .._runtime.rowwise import map_rows, map_whole, with_row_chunks
from . import _joint as joint
from . import _sweeps as sweeps
from . import _tiles as tiles
from ._accuracy import Conditioning, is_exact
from ._bordered import BorderedFactor
from ._factor import Border, Factor, Matrix
from ._layout import cut, factor_bytes
from ._ranks import Budget, dense_flops
from ._skeletonisation import Box, Branch, Ordered, skeletonise
from ._tiled import TiledSolver

LEAST_ROW_BYTES = 400  # What the leaves keep.
_BATCH = 256  # Columns whitened together.
_INDEFINITE = "The matrix is not positive definite."


def _room_for_dense(n: int, work: str) -> AbstractContextManager[None]:
    remedy = "Connect a dask.distributed Client with more memory, or fit fewer rows."
    return room_for(factor_bytes(n), n, f"{work} of {n:,} rows", remedy)


@dataclass(frozen=True)
class HierarchicalSolver:
    """Skeletonises, or gives way to the ``dense`` solver.

    Unless it ``is_forced``, it also does so once it has taken as long as that would.
    """

    dense: TiledSolver
    is_forced: bool = False
    row_bytes: float = LEAST_ROW_BYTES  # An estimate of the factor's size.
    is_rough: bool = (
        False  # Then four digits will do, as they do on the way to an optimum.
    )

    @property
    def block_size(self) -> int | None:
        return self.dense.block_size

    def factorise(self, matrix: Matrix) -> Factor:
        """Return the factor. On a line that takes O(n) flops, and on a map O(n^1.5)."""
        n, backend = len(matrix.X), place(MATRIX, len(matrix.X))
        ordered, (order,) = Ordered.of(matrix)
        shared = backend.graph().share(ordered)
        budget = Budget(backend, math.inf if self.is_forced else dense_flops(n))
        if not (conditioning := Conditioning.of(matrix, order, self.is_rough)).least:
            raise np.linalg.LinAlgError(_INDEFINITE)
        for attempt in conditioning.attempts():
            spent = budget.flops
            if (made := skeletonise(backend, ordered, shared, attempt, budget)) is None:
                break
            factor = HierarchicalFactor(
                self, backend, matrix, order, shared, *made, budget.flops - spent
            )
            if math.isnan(factor.log_determinant):
                # A leaf's block is exact, and n roundings can outweigh a tiny variance.
                rounding = n * conditioning.rounding * conditioning.variance
                if not factor.root.children or conditioning.least < rounding:
                    raise np.linalg.LinAlgError(_INDEFINITE)
            elif is_exact(factor, matrix, conditioning, factor.flops):
                return factor
            del made, factor  # Their memory goes before the next attempt.
        work = "As no hierarchical factor is both exact and small, the dense factor"
        with _room_for_dense(n, work):
            return self.dense.factorise(matrix)

    def for_subsets(self) -> TiledSolver:
        return self.dense.for_subsets()

    def factor_bytes(self, n: int) -> float:
        return self.row_bytes * n


def _cross(rows: Array, ordered: Ordered, border: Border, queries: Array) -> Array:
    return border.cross(ordered.matrix.X[rows], queries)


def _squares(parts: list[Array]) -> Array:
    return tiles.total(*map(tiles.column_squares, parts))


def _gram(parts: list[Array]) -> Array:
    V = np.concatenate(parts)
    return V.T @ V


def _anew(solver: HierarchicalSolver, matrix: Matrix, name: str, *args: Any) -> Array:
    return getattr(solver.factorise(matrix), name)(*args)


@dataclass(frozen=True, eq=False)
class HierarchicalFactor:
    """A ``Factor`` whose boxes stay on the backend that made them."""

    solver: HierarchicalSolver
    backend: Backend
    matrix: Matrix
    order: Array  # Of the rows in the tree.
    ordered: Ref
    root: Branch
    log_determinant: float
    flops: float

    @property
    def is_local(self) -> bool:
        return not self.backend.is_cluster

    @cached_property
    def nbytes(self) -> int:
        """The memory that the boxes take."""
        return sum(branch.nbytes for branch in sweeps.branches(self.root))

    @property
    def most_columns(self) -> int:
        """How many columns it can whiten in the time or the memory that it took itself."""
        by_memory = self.nbytes / (8 * len(self.order))
        return int(min(self.flops / self._column_flops(), by_memory))

    def is_alive(self) -> bool:
        return self.backend.holds(b.boxes for b in sweeps.branches(self.root))

    def local(self) -> HierarchicalFactor | None:
        return self if self.is_local else None

    def _graph(self, flops: float) -> Graph:
        return (place(SOLVE, flops) if self.is_local else self.backend).graph()

    def _upward(
        self, graph: Graph, step: sweeps.Up, B: Array, **options: Any
    ) -> list[Ref]:
        source = sweeps.rows_of(graph, np.asarray(B, dtype=np.float64)[self.order])
        return sweeps.upward(graph, self.root, step, source, **options)

    def _sweep(self, flops: float, up: sweeps.Up, B: Array, down: sweeps.Down) -> Any:
        graph = self._graph(flops)
        kept = self._upward(graph, up, B)
        return sweeps.downward(graph, self.root, self.ordered, down, kept)

    def solve(self, B: Array) -> Array:
        flops = self.nbytes * B.shape[1] / 2
        parts = self._sweep(flops, Box.forward, B, sweeps.substitute)
        return sweeps.in_order(parts, self.order)

    def whiten(self, B: Array) -> Array:
        graph = self._graph(self.nbytes * B.shape[1] / 4)
        parts = self._upward(graph, Box.forward, B, reduce=np.concatenate)
        return np.concatenate(graph.run(parts)[0])

    def multiply(self, product: Callable[[Array, Array], Array], V: Array) -> Array:
        """Return D V, where ``product(X, V)`` is that for some rows' own block of D.

        D is a combination of A and its nearby matrices, or several side by side.
        """
        step = partial(sweeps.multiply, product)
        return sweeps.in_order(
            self._sweep(self.flops, sweeps.gather, V, step), self.order
        )

    def contract_inverse(
        self, term: Callable[..., Array], U: Array, n_probes: int = 0
    ) -> Array:
        """The sum is right for weights times combinations of A and its nearby matrices."""
        step = partial(sweeps.contract, term)
        return tiles.total(*self._sweep(self.flops, sweeps.gather, U, step))

    def inverse_diagonal(self) -> Array:
        graph = self._graph(self.flops)
        parts = sweeps.downward(graph, self.root, self.ordered, sweeps.diagonal)
        return sweeps.in_order(parts, self.order)

    def _column_flops(self) -> float:
        return self.nbytes / 4 + len(self.order) * tiles.FLOPS_PER_ENTRY

    def _whitened(
        self, border: Border, batches: list[Array], reduce: Callable[..., Array]
    ) -> list[Array]:
        """Return the sum of ``reduce`` over the rows of L^-1 B, for each batch."""
        graph = self._graph(self._column_flops() * sum(map(len, batches)))
        totals = []
        for queries in batches:
            source = _cross, self.ordered, border, graph.share(queries)
            parts = sweeps.upward(graph, self.root, Box.forward, source, reduce)
            totals.append(graph.task(("total",), tiles.total, *parts))
        return graph.run(totals)[0]

    def _explained(self, border: Border, queries: Array) -> Array:
        """Return the diagonal of B^T A^-1 B, in a pass over the factor for each batch."""
        runs = cut(len(queries), math.ceil(_BATCH / border.width))
        return np.concatenate(
            [self._whitened(border, [queries[run]], _squares)[0] for run in runs]
        )

    def _on_lazy(self, name: str, border: Border) -> Callable[[Array], Array]:
        """Return a method as a task. On a cluster it factorises again, in its worker."""
        if self.is_local and not current_backend().is_cluster:
            return partial(run_inline, getattr(self, name), border)
        return partial(run_inline, _anew, self.solver, self.matrix, name, border)

    def schur_diagonal(self, border: Border, queries: Any) -> Any:
        runs, parts = joint.batches(len(self.order), queries.shape[0]), []
        if not isinstance(queries, np.ndarray):
            blocks = with_row_chunks(queries, tuple(s.stop - s.start for s in runs))
            function = self._on_lazy("schur_diagonal", border)
            array = map_rows("variance", function, (border.size,), blocks)
            return with_row_chunks(array, queries.chunks[0])
        directly, costs = (
            partial(self._explained, border),
            (self._column_flops(), self.flops),
        )
        for batch in (queries[run] for run in runs):
            explained = joint.explained(self.matrix, border, batch, directly, *costs)
            parts.append(border.diagonal(batch, explained))
        return np.concatenate(parts)

    def schur_complement(self, border: Border, queries: Any) -> Any:
        if not isinstance(queries, np.ndarray):
            shape = (queries.shape[0],) * 2
            return map_whole(self._on_lazy("schur_complement", border), shape, queries)
        (gram,) = self._whitened(border, [queries], _gram)
        C = border.corner(queries)
        C -= gram
        return tiles.symmetric(C, border.diagonal(queries, gram.diagonal()))

    def extended(self, matrix: Matrix) -> BorderedFactor | None:
        return BorderedFactor.of(self, matrix, np.empty((len(self.order), 0)))

    def lower(self) -> Any:
        with _room_for_dense(len(self.order), "The triangular factor"):
            return self.solver.dense.factorise(self.matrix).lower()
