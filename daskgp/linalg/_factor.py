"""A Cholesky factor in tiles: where they are, how long they live, how they return."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from typing import Any, Protocol

import numpy as np
lazy import dask.array as da

from .._common.typing import Array
from .._common.warnings import warn
from .._runtime import INLINE, Backend, Graph, LazyGraph, Ref, current_backend
from .._runtime.resources import SMALL
from .._runtime.room import Room, kept_by_each, room_for
from . import _tiles as tiles
from ._graphs import Triangle
from ._layout import INLINE_ROWS, automatic_block_size, cut
from ._vector import substitute

# Each tile's inputs at the workers, by its first and last row. The scheduler keeps them
# for as long as the tiles, so sending them again with each new row would fill it.
type Inputs = dict[tuple[int, int], Ref]

# Flops below which scheduling tasks on threads takes longer than doing them.
INLINE_FLOPS = 1e8
_INLINE_TILE = 1280
_REMEDY = (
    "Connect a dask.distributed Client with more memory, point Dask's "
    "temporary-directory setting at a larger disk, or fit fewer rows."
)


class Matrix(Protocol):
    """A symmetric matrix that can make any of its tiles inside a task."""

    def __len__(self) -> int: ...

    def inputs(self, rows: slice) -> Any:
        """Return what tasks need to know of some rows."""
        ...

    def source(
        self, graph: Graph, rows: list[slice], inputs: list[Ref], /
    ) -> Callable[[int, int], Ref]:
        """Return the ``source`` that ``Triangle.factorise`` takes."""
        ...

    def padded(self) -> Iterator[Matrix]:
        """Yield the matrix with more on its diagonal, as far as rounding can explain."""
        ...


def _source(
    matrix: Matrix, triangle: Triangle, sent: Inputs
) -> tuple[Callable[[int, int], Ref], Inputs]:
    """Return a matrix's tiles within a graph, sending only the inputs not yet ``sent``."""
    graph, rows, inputs = triangle.graph, triangle.rows(), {}
    for i, own in enumerate(rows):
        span = own.start, own.stop
        inputs[span] = sent.get(span) or graph.share(matrix.inputs(own), i)
    return matrix.source(graph, rows, list(inputs.values())), inputs


def factor_bytes(n: int) -> float:
    """Return the room that a factor of n rows takes: a triangle, and some to work in."""
    return 1.1 * 4 * n * n


def _work(n: int) -> str:
    return f"An exact GP on {n:,} rows"


def room_for_factors(n: int, count: int) -> AbstractContextManager[None]:
    """Return a block that has room for factors of n rows, or raise ``MemoryError``."""
    return room_for(count * factor_bytes(n), _work(n), _REMEDY)


def require_room(n: int, n_freed: int) -> None:
    """Raise ``MemoryError`` if a factor of n rows cannot replace one of ``n_freed``."""
    room = Room.on(current_backend(), factor_bytes(n), factor_bytes(n_freed))
    room.require(_work(n), _REMEDY)


def arrange(n: int, block_size: int | None) -> tuple[Backend, list[slice]]:
    """Return the backend for a factor of n rows, and the rows of each tile."""
    if n <= INLINE_ROWS and (block_size is None or n <= block_size):
        return INLINE, cut(n, n)
    backend = current_backend()
    rows = cut(n, block_size or automatic_block_size(n, backend))
    return (backend if len(rows) > 1 else INLINE), rows


class TiledFactor:
    """The Cholesky factor of a matrix, as a cache that can always be rebuilt.

    The tiles are made when first needed, on the backend that is then current. They
    stay there until this object is released or dropped.
    """

    def __init__(
        self,
        matrix: Matrix,
        block_size: int | None,
        inline: bool = False,
        exists: bool = False,
    ) -> None:
        """``exists`` says that the matrix has been factorised before."""
        self._exists = exists
        self._matrix = matrix
        self._block_size = block_size
        self._inline = inline
        self._lock = threading.Lock()
        self._built: Built | None = None

    def _alive(self) -> Built | None:
        built = self._built
        return built if built and built.backend.holds(built.L.values()) else None

    def built(self) -> Built:
        """Return the tiles, building them if needed. May raise ``LinAlgError``."""
        with self._lock:
            if (built := self._alive()) is None:
                self._built = None
                built = self._built = (
                    self._rebuild() if self._exists else self._build(self._matrix)
                )
                self._exists = True
            return built

    def release(self) -> None:
        """Free the tiles, once no lazy result refers to them."""
        self._built = None

    def _rebuild(self) -> Built:
        # Other tiles round differently, which a nearly singular matrix may not survive.
        with suppress(np.linalg.LinAlgError):
            return self._build(self._matrix)
        for matrix in self._matrix.padded():
            with suppress(np.linalg.LinAlgError):
                built = self._build(matrix)
                warn(
                    "The kernel matrix is singular to rounding, and rebuilding its factor "
                    "took a little jitter. Means are unchanged. Add a WhiteKernel or raise "
                    "alpha for spreads that reproduce.",
                    RuntimeWarning,
                )
                return built
        raise np.linalg.LinAlgError(
            "The kernel no longer gives a positive definite matrix. If its code has "
            "changed since the model was fitted, fit again."
        )

    def _build(self, matrix: Matrix) -> Built:
        n = len(matrix)
        if self._inline:
            backend, rows = INLINE, cut(n, _INLINE_TILE)
        else:
            with room_for_factors(n, 1):
                backend, rows = arrange(n, self._block_size)
        triangle = Triangle(backend.graph(), [s.stop - s.start for s in rows], {})
        source, inputs = _source(matrix, triangle, {})
        log_dets = triangle.factorise(source, kept_by_each(backend, factor_bytes(n)))
        return Built(backend, triangle, inputs, log_dets, 0.0, self._inline)

    def extended(self, matrix: Matrix) -> TiledFactor:
        """Return the factor of a larger matrix that has this one as its top left.

        The two share tiles. Adding m rows takes n^2 m flops, and may raise
        ``LinAlgError``.
        """
        factor, built = TiledFactor(matrix, self._block_size), self._alive()
        if built is None or len(matrix) > 2 * built.n:
            return factor  # Starting afresh costs about the same, and tiles better.
        if (
            not built.backend.is_cluster
            and arrange(len(matrix), self._block_size)[0].is_cluster
        ):
            return factor  # It has outgrown this process.
        most = self._block_size or max(*built.sizes, INLINE_ROWS)
        growth = factor_bytes(len(matrix)) - factor_bytes(built.n)
        if (
            not built.backend.is_cluster
            and growth > SMALL
            and growth > built.backend.memory()
        ):
            self.release()
            return factor
        for new in cut(len(matrix) - built.n, most):
            size = new.stop - new.start
            graph = built.triangle(float(built.n) ** 2 * size).graph
            triangle = Triangle(
                graph, [*built.sizes, size], dict(built.L), built.layout
            )
            source, inputs = _source(matrix, triangle, built.inputs)
            log_dets = triangle.extend(source, most)
            built = Built(
                built.backend, triangle, inputs, log_dets, built.log_det, False
            )
        factor._built, factor._exists = built, True
        return factor


class Built:
    """The finished tiles of a factor, which never change."""

    def __init__(
        self,
        backend: Backend,
        triangle: Triangle,
        inputs: Inputs,
        log_dets: list[Ref],
        known_log_det: float,
        inline: bool,
    ) -> None:
        """Run the graph of a factorisation, and keep its tiles."""
        log_dets, kept = triangle.graph.run(log_dets, keep=list(triangle.L.values()))
        self.log_det: float = known_log_det + sum(log_dets)
        if np.isnan(self.log_det):
            raise np.linalg.LinAlgError("The matrix is not positive definite.")
        self.L = dict(zip(triangle.L, kept, strict=True))
        self.backend = backend
        self.inputs = inputs if backend.is_cluster else {}
        self.rows = triangle.rows()
        self.sizes = triangle.sizes
        self.layout = triangle.layout
        self.n = sum(self.sizes)
        self._inline = inline

    def triangle(self, flops: float) -> Triangle:
        """Return the tiles within a new graph, for work of the given size."""
        if self.backend.is_cluster:
            backend = self.backend
        elif self._inline or flops < INLINE_FLOPS:
            backend = INLINE
        else:
            backend = current_backend(allow_cluster=False)
        return Triangle(backend.graph(), self.sizes, self.L, self.layout)

    def is_elsewhere(self, backend: Backend) -> bool:
        """Say whether the tiles are on a cluster that is not this backend's."""
        return self.backend.is_cluster and self.backend.client is not backend.client

    def _fetch(self, index: tuple[int, int]) -> Array:
        return self.L[index].result()

    def lazy_triangle(self) -> Triangle:
        """Return the tiles within a new lazy graph, for the current scheduler."""
        backend = current_backend()
        graph, carrier = LazyGraph(backend.n_threads), backend.graph()
        L = {}
        for index, tile in self.L.items():
            if self.is_elsewhere(backend):
                if not backend.is_cluster:
                    L[index] = graph.task(("fetch", *index), self._fetch, index)
                    continue
                tile = self._fetch(index)
            if isinstance(tile, np.ndarray):
                tile = carrier.share(tile, index[0])
            L[index] = graph.share(tile)
        return Triangle(graph, self.sizes, L)

    def whiten(self, b: Array) -> Array:
        """Return L^-1 b for a vector. The tiles must be in this process."""
        x = np.array(b, dtype=np.float64)
        substitute(self.L, self.rows, x, False, self._inline)
        return x

    def solve(self, B: Array) -> Array:
        """Return (L L^T)^-1 B, for a B of shape (n, columns)."""
        if B.shape[1] == 1 and not self.backend.is_cluster:
            substitute(self.L, self.rows, x := self.whiten(B[:, 0]), True, self._inline)
            return x[:, None]
        triangle = self.triangle(2.0 * self.n**2 * B.shape[1])
        graph = triangle.graph
        parts = [
            graph.share(B[s], i)
            for s, i in zip(self.rows, triangle.owners, strict=True)
        ]
        Z = triangle.forward(
            lambda i: graph.inner(tiles.copy, parts[i], "C"), B.shape[1]
        )
        X = triangle.backward(Z, B.shape[1])
        return np.concatenate(graph.run([X[i] for i in sorted(X)])[0])

    def to_dask(self) -> da.Array:
        """Return L as a lazy Dask array."""
        return as_array(self.lazy_triangle())


def as_array(triangle: Triangle) -> da.Array:
    """Return a triangle of a lazy graph as a square array, with zeros above."""
    graph: Any = triangle.graph
    b = triangle.sizes
    blocks = {
        (i, j): graph.task(("tile", i, j), tiles.exposed, triangle.L[i, j], i == j)
        if j <= i
        else graph.task(("zeros", i, j), np.zeros, (b[i], b[j]))
        for i, j in np.ndindex(len(b), len(b))
    }
    return graph.array("cholesky", blocks, (b, b))
