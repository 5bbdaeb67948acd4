"""A dense Cholesky factor in tiles, which stay on the backend that made them."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg.blas import dtrsv
from scipy.linalg.lapack import dpotri

from .._common.typing import Array
from .._runtime import INLINE, Backend, Graph, LazyGraph, Ref, current_backend
from .._runtime.placement import MATRIX, NARROW_SOLVE, SOLVE, VECTOR_SOLVE, Work, place
from .._runtime.resources import SMALL
from .._runtime.room import kept_by_each
from .._runtime.rowwise import with_row_chunks
from . import _blas as blas
from . import _inverse as inverse
from . import _sampled as sampled
from . import _schur as schur
from . import _tiles as tiles
from ._cholesky import append_row, cholesky
from ._factor import Border, Matrix
from ._layout import SMALLEST_GROWN_TILE, Layout, arrange, cut, factor_bytes, slices
from ._local_copy import LocalCopy
from ._substitution import backward, forward, substitute_vector
from ._triangle import Triangle

# X's rows at the workers, by each tile's first and last row. The scheduler keeps them for
# as long as the tiles, so sending them again with each new row would fill it.
type Inputs = dict[tuple[int, int], Ref]

_NARROW = schur.BATCH // 2  # Columns too few to give two threads a batch each.
_TINY = 64  # Rows for which calling LAPACK twice costs more than holding the GIL.
_BATCHES_PER_GRAPH = 64  # Keeps the graph, too, from growing with the queries.


@dataclass(frozen=True)
class TiledSolver:
    """Factorises in tiles of at most ``block_size`` rows, or of a size that suits."""

    block_size: int | None = None

    def factorise(self, matrix: Matrix) -> TiledFactor:
        """Return the factor, in n^3 / 3 flops."""
        n = len(matrix.X)
        if n <= min(self.block_size or n, MATRIX.inline):
            return _SingleTile(self, matrix)
        return self._factorise(matrix, *arrange(n, self.block_size))

    def _factorise(
        self,
        matrix: Matrix,
        backend: Backend,
        sizes: list[int],
        rounded: Callable[..., Any] | None = None,
    ) -> TiledFactor:
        graph, memory = backend.graph(), kept_by_each(backend, factor_bytes(sum(sizes)))
        source, inputs = _source(matrix, graph, slices(sizes), {})
        triangle, log_dets = cholesky(graph, sizes, source, memory, rounded)
        return TiledFactor(self, backend, matrix.X, triangle, inputs, log_dets)

    def for_subsets(self) -> TiledSolver:
        return TiledSolver()

    def factor_bytes(self, n: int) -> float:
        return factor_bytes(n)


def _source(
    matrix: Matrix, graph: Graph, rows: list[slice], sent: Inputs
) -> tuple[Callable[[int, int], Ref], Inputs]:
    """Return a matrix's tiles within a graph, sending only the rows not yet ``sent``."""
    X = [
        sent.get((own.start, own.stop)) or graph.share(matrix.X[own], i)
        for i, own in enumerate(rows)
    ]

    def tile(i: int, j: int) -> Ref:
        if i > j:
            return graph.inner(matrix.block, X[i], X[j])
        block = graph.inner(matrix.block, X[i])
        return graph.inner(tiles.add_diagonal, block, matrix.diagonal[rows[i]])

    return tile, {(own.start, own.stop): x for own, x in zip(rows, X, strict=True)}


class TiledFactor:
    """A ``Factor`` whose tiles are freed when it is dropped, and no lazy result has them."""

    def __init__(
        self,
        solver: TiledSolver,
        backend: Backend,
        X: Array,
        triangle: Triangle,
        inputs: Inputs,
        log_dets: list[Ref],
        earlier_log_det: float = 0.0,
    ) -> None:
        """Run the graph of a factorisation, and keep its tiles."""
        log_dets, kept = triangle.graph.run(log_dets, keep=list(triangle.L.values()))
        self.log_determinant: float = earlier_log_det + sum(log_dets)
        if math.isnan(self.log_determinant):
            raise np.linalg.LinAlgError("The matrix is not positive definite.")
        self.solver, self.backend, self.X = solver, backend, X
        self.is_local = not backend.is_cluster
        self.L, self.n = dict(zip(triangle.L, kept, strict=True)), sum(triangle.sizes)
        self.sizes, self.layout = triangle.sizes, triangle.layout
        self.rows, self.inputs = triangle.rows, inputs if backend.is_cluster else {}
        self._copy = LocalCopy()
        self.dtype, self._probes = triangle.dtype, np.empty((self.n, 0))

    def is_alive(self) -> bool:
        return self.backend.holds(self.L.values())

    def local(self) -> TiledFactor | None:
        if self.is_local:
            return self
        if (L := self._copy.of(self.L, factor_bytes(self.n), self.backend)) is None:
            return None
        twin = copy.copy(self)
        twin.L, twin.backend, twin.is_local = L, INLINE, True
        twin.layout = Layout(len(self.sizes), 1)
        return twin

    def _triangle(self, work: Work, flops: float) -> Triangle:
        """Return the tiles within a new graph. Work goes to tiles on a cluster."""
        backend = self.backend if self.backend.is_cluster else place(work, flops)
        return Triangle(backend.graph(), self.sizes, self.L, self.layout, self.dtype)

    def _is_elsewhere(self, backend: Backend) -> bool:
        """Say whether the tiles are on a cluster that is not this backend's."""
        return self.backend.is_cluster and self.backend.client is not backend.client

    def _fetch(self, index: tuple[int, int]) -> Array:
        return self.L[index].result()

    def _lazy_triangle(self, backend: Backend) -> Triangle:
        """Return the tiles within a new lazy graph, which that backend will compute."""
        graph, carrier, L = LazyGraph(backend.n_threads), backend.graph(), {}
        for index, tile in self.L.items():
            if self._is_elsewhere(backend):
                if not backend.is_cluster:
                    L[index] = graph.task(("fetch", *index), self._fetch, index)
                    continue
                tile = self._fetch(index)
            if isinstance(tile, np.ndarray):
                tile = carrier.share(tile, index[0])
            L[index] = graph.share(tile)
        return Triangle(graph, self.sizes, L)

    def _substitute(self, B: Array, work: Work, transposes: tuple[bool, ...]) -> Array:
        """Return B divided by L, by L^T, or by one and then the other."""
        width, dtype = B.shape[1], self.dtype
        if width == 1 and self.is_local:
            x: Array = np.array(B[:, 0], dtype)
            backend = place(VECTOR_SOLVE, self.n)
            for transpose in transposes:
                substitute_vector(self.L, self.rows, x, transpose, backend.n_threads)
            return x[:, None].astype(float, copy=False)
        triangle = self._triangle(work, len(transposes) * self.n**2 * width)
        graph, parts = triangle.graph, triangle.share(B.astype(dtype, copy=False))
        X = dict(enumerate(parts))
        if False in transposes:
            # Sums of tiles want rows.
            order = "C" if True in transposes or len(parts) > 1 else "K"
            X = forward(
                triangle, lambda i: graph.inner(tiles.copy, parts[i], order), width
            )
        if True in transposes:
            X = backward(triangle, X, width)
        parts = graph.run([X[i] for i in sorted(X)])[0]
        return (parts[0] if len(parts) == 1 else np.concatenate(parts)).astype(
            float, copy=False
        )

    def solve(self, B: Array) -> Array:
        return self._substitute(B, SOLVE, (False, True))

    def whiten(self, B: Array) -> Array:
        return self._substitute(B, NARROW_SOLVE, (False,))

    def probes(self, m: int) -> Array:
        """Return L^-T U for m vectors of random signs, which are kept."""
        if m > self._probes.shape[1]:
            self._probes = self._substitute(sampled.signs(self.n, m), SOLVE, (True,))
        return self._probes[:, :m]

    def _batched(self, border: Border, queries: Any) -> tuple[Triangle, schur.Batches]:
        """Return the tiles within a new graph, and the queries within it too."""
        m, width = queries.shape[0], border.width
        if isinstance(queries, np.ndarray):
            is_narrow = m * width <= _NARROW and border.is_compiled
            flops = self.n * m * width * (self.n + tiles.FLOPS_PER_ENTRY)
            triangle = self._triangle(NARROW_SOLVE if is_narrow else SOLVE, flops)
            graph = triangle.graph
            parts = [queries[s] for s in schur.batches(m, width, graph.n_threads)]
            return triangle, [(graph.share(q, i), len(q)) for i, q in enumerate(parts)]
        triangle, given = self._lazy_triangle(current_backend()), queries.chunks[0]
        rows = schur.batches(m, width, triangle.graph.n_threads)
        sizes = tuple(s.stop - s.start for s in rows)
        if max(given) <= max(sizes) and len(given) <= 2 * len(sizes):
            sizes = given  # Nearly as good, and no rows have to move.
        blocks = triangle.graph.blocks(with_row_chunks(queries, sizes))
        return triangle, list(zip(blocks.values(), sizes, strict=True))

    def schur_diagonal(self, border: Border, queries: Any) -> Any:
        if isinstance(queries, np.ndarray):
            parts, most = [], math.ceil(schur.BATCH * _BATCHES_PER_GRAPH / border.width)
            for rows in cut(len(queries), most):
                triangle, jobs = self._batched(border, queries[rows])
                batches = schur.diagonal(triangle, self.X, border, jobs)
                parts += triangle.graph.run(batches)[0]
            return np.concatenate(parts)
        triangle, jobs = self._batched(border, queries)
        parts = schur.diagonal(triangle, self.X, border, jobs)
        blocks = {(q, 0): part for q, part in enumerate(parts)}
        chunks = [size for _, size in jobs], (border.size,)
        array = triangle.graph.array("variance", blocks, chunks)
        return with_row_chunks(array, queries.chunks[0])

    def schur_complement(self, border: Border, queries: Any) -> Any:
        triangle, jobs = self._batched(border, queries)
        graph, sizes = triangle.graph, [size for _, size in jobs]
        blocks = schur.lower_blocks(triangle, self.X, border, jobs)
        if not isinstance(queries, np.ndarray):
            for (a, b), block in list(blocks.items()):
                if b < a:
                    blocks[b, a] = graph.task(("transpose", b, a), np.transpose, block)
            return graph.array("covariance", blocks, (sizes, sizes))
        values = graph.run(list(blocks.values()))[0]
        if len(values) == 1:
            return values[0]
        out, rows = np.empty((len(queries), len(queries))), slices(sizes)
        for a, b in reversed(blocks):
            block = values.pop()
            out[rows[a], rows[b]], out[rows[b], rows[a]] = block, block.T
        return out

    def inverse_diagonal(self) -> Array:
        triangle = self._triangle(SOLVE, self.n**3 / 3)
        return np.concatenate(triangle.graph.run(inverse.diagonal(triangle))[0])

    def contract_inverse(
        self, term: Callable[..., Array], U: Array, n_probes: int = 0
    ) -> Array:
        if n_probes:
            Z = self.probes(n_probes) / math.sqrt(n_probes)
            return sampled.contraction(self.backend, term, self.X, U, Z)
        triangle = self._triangle(SOLVE, self.n**3)
        sums = inverse.contraction(triangle, term, *map(triangle.share, (self.X, U)))
        return tiles.total(*triangle.graph.run(sums)[0])

    def extended(self, matrix: Matrix) -> TiledFactor | None:
        """The two factors share tiles. Adding m rows takes n^2 m flops."""
        n, block_size = len(matrix.X), self.solver.block_size
        if n > 2 * self.n:  # Starting afresh costs about the same, and tiles better.
            return None
        growth = factor_bytes(n) - factor_bytes(self.n)
        if self.is_local and (
            arrange(n, block_size)[0].is_cluster
            or (growth > SMALL and growth > self.backend.memory())
        ):
            return None  # It has outgrown this process.
        factor, most = self, block_size or max(*self.sizes, SMALLEST_GROWN_TILE)
        for new in cut(n - self.n, most):
            size = new.stop - new.start
            triangle = factor._triangle(SOLVE, factor.n**2 * size)
            rows = slices([*factor.sizes, size])
            source, inputs = _source(matrix, triangle.graph, rows, factor.inputs)
            triangle, log_det = append_row(triangle, source, size, most)
            parts = matrix.X, triangle, inputs, [log_det], factor.log_determinant
            factor = TiledFactor(self.solver, self.backend, *parts)
        if not self.is_local:
            factor._copy = self._copy
        return factor

    def lower(self) -> Any:
        return self._lazy_triangle(current_backend()).to_dask()


class _SingleTile(TiledFactor):
    """A small factor, whose frequent calls skip the graph. That would double their time."""

    backend, is_local, layout, dtype = INLINE, True, Layout(1, 1), np.float64

    def __init__(self, solver: TiledSolver, matrix: Matrix) -> None:
        self._tile = L = tiles.add_diagonal(matrix.block(matrix.X), matrix.diagonal)
        blas.cholesky(L)
        self.solver, self.X, self.n, self.inputs = solver, matrix.X, len(L), {}
        self.L, self.sizes, self.rows = {(0, 0): L}, [len(L)], [slice(0, len(L))]
        self.log_determinant = tiles.log_determinant(L)

    def _divided(self, B: Array, transpose: bool) -> Array:
        if B.shape[1] == 1:  # Too short for the GIL to matter.
            return dtrsv(self._tile, B[:, 0], lower=True, trans=transpose)[:, None]
        return blas.solve(self._tile, np.array(B, float, order="C"), transpose)

    def solve(self, B: Array) -> Array:
        return self._divided(self._divided(B, False), True)

    def whiten(self, B: Array) -> Array:
        return self._divided(B, False)

    def contract_inverse(
        self, term: Callable[..., Array], U: Array, n_probes: int = 0
    ) -> Array:
        if self.n <= _TINY:
            return term(dpotri(self._tile, lower=True)[0], self.X, None, U, U)
        return term(blas.gram(blas.invert(self._tile.copy("F"))), self.X, None, U, U)
