"""Recursive skeletonisation: a block Cholesky over a tree, a level at a time.

In each box a few skeleton rows s give the rest r, as seen from all other boxes:
``A[other, r] = A[other, s] T``. Taking ``T^T`` times rows s from rows r uncouples them
from the other boxes, so eliminating them changes only the box's own block. The skeletons
of neighbours then make a box of the next level. See Ho and Greengard (2012) and Minden,
Damle, Ho and Ying (2017).
"""

import math
import operator
import sys
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .._common.typing import Array
from .._runtime import Backend, Ref
from .._runtime.workarounds import one_blas_thread
from . import _blas as blas
from . import _tiles as tiles
from ._factor import Border, Matrix
from ._interpolation import Skeleton, Tolerance, holds, interpolate
from ._tree import LEAF, Tree, around, boundaries, coordinates

_TASK_ROWS = 16_384  # The most rows under one task, while a level has boxes enough.
_TASKS_PER_THREAD = 4
_RANK_MARGIN = 1.2  # By which a box's rank may exceed its neighbour's, as a rule.
# What a failed test does to the sample of each far box, and what each success does.
_MORE_SAMPLES, _FEWER_SAMPLES = 3.0, 0.95
# After a box that keeps this share of its rows, so many boxes keep all theirs untried.
_FRUITLESS, _SKIPS = 0.95, 7
_MOST_SAMPLES = 512  # A test that still fails is failing on rounding.


class Accuracy(NamedTuple):
    """The error that a box's skeleton may leave, and the rows sampled from each far box."""

    tolerance: Tolerance
    samples: int


class Side(NamedTuple):
    """The rows that reach a box, where each child's begin, and their skeleton."""

    rows: Array
    edges: Array
    skeleton: Skeleton


class Box(NamedTuple):
    """One step of the elimination, which leaves ``[[I, 0], [0, Schur complement]]``."""

    own: Side
    L: Array  # The Cholesky factor of the uncoupled rows r.
    E: Array  # L^-1 times their block with rows s.
    queries: (
        Side | None
    )  # Columns of a border, which are compressed and never eliminated.

    @property
    def is_leaf(self) -> bool:
        return len(self.own.edges) == 2

    def forward(self, B: Array) -> tuple[Array, Array]:
        """Return B's whitened part, and what goes on to the parent."""
        order, T = self.own.skeleton
        S, Z = B[order[: len(T)]], B[order[len(T) :]]
        if Z.size:
            Z -= T.T @ S
            S -= self.E.T @ blas.solve(self.L, Z)
        return Z, S

    def backward(self, Z: Array, S: Array) -> Array:
        """Apply the transpose of ``forward``."""
        order, T = self.own.skeleton
        X, R = np.empty((len(order), Z.shape[1])), Z - self.E @ S
        X[order[len(T) :]] = blas.solve(self.L, R, True) if R.size else R
        X[order[: len(T)]] = S - T @ R
        return X


class Boxes:
    """The boxes of one task. Dask would search a list for tasks, and guess its size."""

    def __init__(self, items: list[Box]) -> None:
        self.items, self.checksum = items, 0
        for box in items:
            self.checksum = zlib.crc32(box.own.skeleton.kept, self.checksum)
        self.nbytes = sum(
            box.L.nbytes + 2 * box.E.nbytes + 2 * box.own.rows.nbytes for box in items
        )

    def verified(self, checksum: int) -> Boxes:
        """Return the boxes, unless they were lost and came back with other skeletons."""
        if checksum != self.checksum:
            raise RuntimeError(
                "Part of the factor was lost with its worker, and the worker that made it "
                "again rounds differently. Fit again, or give all workers the same kind "
                "of processor and the same BLAS."
            )
        return self

    def __sizeof__(self) -> int:
        return self.nbytes


class Branch(NamedTuple):
    """A run of boxes on one level, where they are kept, and the branches under them."""

    boxes: Ref
    owner: int
    nbytes: int
    checksum: int
    children: Sequence[Branch]


@dataclass(frozen=True)
class Ordered:
    """A matrix and any border, with X and the queries in the order of their tree."""

    matrix: Matrix
    tree: Tree
    starts: list[Array]  # Each leaf's first row, and then each leaf's first query.
    border: Border | None = None
    queries: Array | None = None

    @classmethod
    def of(
        cls, matrix: Matrix, border: Border | None = None, queries: Array | None = None
    ) -> tuple[Ordered, list[Array]]:
        """Also return the order of the rows, and that of any queries."""
        X, n = matrix.X, len(matrix.X)
        points = X if queries is None else np.concatenate([X, queries])
        tree, order = Tree.of(coordinates(points, matrix.precision()))
        masks = [order < n] if queries is None else [order < n, order >= n]
        edges = boundaries(len(order), tree.depth)
        starts = [np.flatnonzero(mask).searchsorted(edges) for mask in masks]
        orders = [order[mask] - i * n for i, mask in enumerate(masks)]
        matrix = matrix._replace(X=X[orders[0]], diagonal=matrix.diagonal[orders[0]])
        queries = None if queries is None else queries[orders[1]]
        return cls(matrix, tree, starts, border, queries), orders

    def cross(self, rows: Array, queries: Array) -> Array:
        """Return the border's entries for some rows and queries, of which any may be none."""
        if self.border is None or self.queries is None or not rows.size * queries.size:
            return np.zeros((len(rows), len(queries)))
        return self.border.cross(self.matrix.X[rows], self.queries[queries])


class _Level(NamedTuple):
    depth: int
    below: int  # The depth of the level before.
    active: list[Array]  # The rows that are left, and the queries.
    first: list[Array]  # Where each leaf's begin among those.
    accuracy: Accuracy


class Summary(NamedTuple):
    """What the next level needs to know of a task."""

    kept: list[Array]
    log_determinant: float  # NaN after a breakdown.
    nbytes: int
    checksum: int


def outside(matrix: Matrix, rows: Array, others: Array) -> list[Array]:
    """Return the blocks between other rows and a box's, which its skeleton must give."""
    if not len(rows) * len(others):
        return [np.zeros((0, len(rows)))]
    P, Q = matrix.X[rows], matrix.X[others]
    return [block(P, Q).T for block in (matrix.block, *matrix.nearby)]


class _Compressor:
    """Skeletonises the rows, or the queries, of one box after another on a level.

    Each skeleton is tried on far rows that it has not seen, and if it fails there it is
    made again from a larger sample. Each box starts from what the one before needed.
    """

    def __init__(self, ordered: Ordered, level: _Level, is_query: bool) -> None:
        self._ordered, self._level, self._is_query = ordered, level, is_query
        self._rank, self._samples = sys.maxsize, float(level.accuracy.samples)
        self._skips = 0

    def _sample(self, own: Array, node: int, count: int, is_test: bool) -> Array:
        ordered, (_, lower, upper) = self._ordered, self._ordered.tree
        rows, *queries = (
            active[around(lower, upper, first, node, count, not is_test)]
            for active, first in zip(self._level.active, self._level.first, strict=True)
        )
        if self._is_query:
            return ordered.cross(rows, own)
        blocks = outside(ordered.matrix, own, rows)
        blocks += [ordered.cross(own, others).T for others in queries]
        return np.concatenate(blocks) if len(blocks) > 1 else blocks[0]

    def __call__(self, i: int) -> Side:
        level, depth = self._level, self._ordered.tree.depth
        span, step = 2 ** (depth - level.depth), 2 ** (depth - level.below)
        edges = level.first[self._is_query][i * span : (i + 1) * span + 1 : step]
        own = level.active[self._is_query][edges[0] : edges[-1]]
        if self._skips:
            self._skips -= 1
            whole = Skeleton(np.arange(len(own)), np.zeros((len(own), 0)))
            return Side(own, edges - edges[0], whole)
        node, tolerance = 2**level.depth + i, level.accuracy.tolerance
        while True:
            count = int(self._samples)
            M = self._sample(own, node, count, False)
            skeleton, allowed = interpolate(M, tolerance, self._rank)
            self._rank = int(_RANK_MARGIN * len(skeleton.T)) + 1
            if not skeleton.T.shape[1] or count >= _MOST_SAMPLES:
                break
            M = self._sample(own, node, 2 * count, True)
            if not len(M) or holds(skeleton, M, allowed):
                break
            self._samples *= _MORE_SAMPLES
        self._samples = max(_FEWER_SAMPLES * self._samples, level.accuracy.samples)
        if len(skeleton.T) > _FRUITLESS * max(len(own), LEAF / 2):
            self._skips = _SKIPS
        return Side(own, edges - edges[0], skeleton)


def _eliminate(A: Array, skeleton: Skeleton) -> tuple[Array, Array, Array]:
    """Return L, E and the Schur complement on the skeleton. Overwrites a symmetric A."""
    (order, T), k = skeleton, len(skeleton.T)
    if k == len(A):  # Its order rises, so nothing moves.
        return np.zeros((0, 0)), T.T, A
    if k == 0:  # As at the root, which is too large to copy.
        blas.cholesky(A.T)
        return A.T, T.T, np.zeros((0, 0))
    S, A = A.take(order[:k], axis=0), A.take(order[k:], axis=0)
    E, L = A.take(order[:k], axis=1), A.take(order[k:], axis=1).T
    S = S.take(order[:k], axis=1)
    L -= (T.T @ E.T).T
    E -= T.T @ S
    L -= (E @ T).T
    blas.cholesky(L)
    blas.solve(L, E)
    S -= E.T @ E
    return L, E, S


@one_blas_thread()
def _run(
    ordered: Ordered, level: _Level, run: range, *below: list[Array]
) -> tuple[Boxes, list[Array], Summary]:
    """Eliminate a run of boxes, given their children's Schur complements."""
    matrix, boxes, complements, pivots = ordered.matrix, [], [], []
    children = (S for part in below for S in part)
    compressors = [_Compressor(ordered, level, s > 0) for s in range(len(level.active))]
    for i in run:
        own, *queries = (compress(i) for compress in compressors)
        A = np.zeros((0, 0))
        if len(own.rows):
            A = tiles.symmetric(matrix.block(matrix.X[own.rows]))
        if not below:
            tiles.add_diagonal(A.T, matrix.diagonal[own.rows])
        for start, stop in pairwise(own.edges.tolist()) if below else ():
            A[start:stop, start:stop] = next(children)
        try:
            L, E, S = _eliminate(A, own.skeleton)
        except np.linalg.LinAlgError:  # Routine in a search, so it must not be logged.
            return Boxes([]), [], Summary([], np.nan, 0, 0)
        boxes.append(Box(own, L, E, queries[0] if queries else None))
        complements.append(S)
        pivots.append(L.diagonal())
    sides = zip(*[(box.own, box.queries) for box in boxes], strict=True)
    kept = [
        np.concatenate([side.rows[side.skeleton.kept] for side in each])
        for each in sides
        if each[0] is not None
    ]
    log_det, result = 2 * float(np.log(np.concatenate(pivots)).sum()), Boxes(boxes)
    return result, complements, Summary(kept, log_det, result.nbytes, result.checksum)


def next_depth(depth: int, n_active: int) -> int:
    """Merge siblings until a box has about as many rows as a leaf."""
    depth -= 1
    while depth > 0 and 2 * n_active <= LEAF * 2**depth:
        depth -= 1
    return 0 if depth == 1 else depth  # Two boxes cost more to compress than they save.


def skeletonise(
    backend: Backend,
    ordered: Ordered,
    shared: Ref,
    accuracy: Accuracy,
    allow: Callable[[Array], bool],
) -> tuple[Branch, float] | None:
    """Return the root and log det A, which is NaN after a breakdown.

    ``shared`` stands for ``ordered`` on the backend. Each level is a graph, as it samples
    the skeletons of the one before. ``allow`` sees the sizes of its boxes, and can call the
    work off.
    """
    tree, active = ordered.tree, [np.arange(starts[-1]) for starts in ordered.starts]
    n = len(active[0])
    wanted = max(n // _TASK_ROWS, _TASKS_PER_THREAD * backend.n_threads)
    depth = below = tree.depth
    branches: list[Branch] = []
    complements: list[Ref] = []
    log_det = 0.0
    while True:
        first = list(map(np.searchsorted, active, ordered.starts, strict=True))
        sizes = np.diff(first[0][:: 2 ** (tree.depth - depth)])
        if not allow(sizes):
            return None
        graph, count = backend.graph(), min(2**depth, 2 ** (wanted - 1).bit_length())
        # The error in a row that is left falls on all the rows that it stands for.
        column = accuracy.tolerance.column * math.sqrt(len(active[0]) / n)
        tighter = accuracy._replace(
            tolerance=accuracy.tolerance._replace(column=column)
        )
        level = graph.share(_Level(depth, below, active, first, tighter))
        size, fan, parts = 2**depth // count, len(branches) // count, []
        owners = [j * graph.n_owners // count for j in range(count)]
        for j, owner in enumerate(owners):
            run = range(j * size, (j + 1) * size)
            arguments = shared, level, run, *complements[j * fan : (j + 1) * fan]
            made = graph.task(
                ("skeletonise", depth, j), _run, *arguments, owner=owner, cost=1.0
            )
            parts += [
                graph.task((name, depth, j), operator.getitem, made, i, owner=owner)
                for i, name in enumerate(("boxes", "complements", "skeletons"))
            ]
        summaries, kept = graph.run(parts[2::3], keep=parts[0::3] + parts[1::3])
        branches = [
            Branch(
                kept[j],
                owners[j],
                own.nbytes,
                own.checksum,
                branches[j * fan : (j + 1) * fan],
            )
            for j, own in enumerate(summaries)
        ]
        log_det += sum(own.log_determinant for own in summaries)
        if depth == 0 or np.isnan(log_det):
            return branches[0], log_det
        complements = kept[count:]
        each = zip(*[own.kept for own in summaries], strict=True)
        active = list(map(np.concatenate, each))
        below, depth = depth, next_depth(depth, sum(map(len, active)))
