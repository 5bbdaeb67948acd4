"""What a hierarchical factor would cost, from the measured ranks of a few boxes."""

import math
from typing import NamedTuple

import numpy as np

from .._common.typing import Array
from .._runtime import Backend
from .._runtime.resources import SMALL
from .._runtime.room import Room
from .._runtime.workarounds import one_blas_thread
from . import _tiles as tiles
from ._accuracy import Conditioning
from ._factor import Matrix
from ._interpolation import Tolerance, interpolate
from ._skeletonisation import next_depth, outside
from ._tree import LEAF, coordinates

_WORKING = 12  # Copies of its block that a box holds while it is compressed.
_LARGEST_PROBE = 2048  # Rows. In three dimensions, ranks begin to lag only about here.
_PROBE_SHARE = 16  # A probe has at most 1/16 of the rows, so it takes 1% of dense work.
# A box of c rows takes as long as this many flops, times 1, c, c^2 and c^3: for Python,
# for the far rows' entries, for the near rows', and for the algebra.
_BOX_FLOPS = (6e6, 1e5, 1e3, 2.0)
_BOX_BYTES = (1e3, 24.0, 4.0)  # And keeps this many bytes, times 1, c and c^2.


class Cost(NamedTuple):
    """The work of a factorisation, in flops at BLAS's rate, and the bytes that it keeps."""

    flops: float
    nbytes: float


def dense_flops(n: int) -> float:
    """Return the work of a dense factorisation, with that of its entries."""
    return n**3 / 3 + n**2 / 2 * tiles.FLOPS_PER_ENTRY


def level_cost(sizes: Array) -> Cost:
    """Return the cost of a level whose boxes have these sizes."""
    c = sizes.astype(np.float64)
    if len(c) == 1:  # The root is only factorised.
        return Cost(dense_flops(int(c[0])), 8 * float(c[0]) ** 2)
    each = (np.polyval(terms[::-1], c).sum() for terms in (_BOX_FLOPS, _BOX_BYTES))
    return Cost(*map(float, each))


class Budget:
    """Adds up the work of the levels, and refuses one that is too long or too large."""

    def __init__(self, backend: Backend, most: float) -> None:
        self._backend, self._most, self.flops = backend, most, 0.0

    def __call__(self, sizes: Array) -> bool:
        backend, cost = self._backend, level_cost(sizes)
        self.flops += cost.flops
        running = min(backend.n_threads, len(sizes)) * float(sizes.max()) ** 2
        needed = 2 * cost.nbytes + 8 * running * (_WORKING if len(sizes) > 1 else 2)
        if self.flops > self._most or needed < SMALL:
            return self.flops <= self._most
        room = Room.on(backend, needed)
        return room.fits and (backend.is_cluster or room.on_disk == 0)


def _by_distance(matrix: Matrix) -> Array:
    """Order the rows by their distance from a central one, in the maximum norm."""
    P = coordinates(matrix.X, matrix.precision())
    centre = np.abs(P - np.median(P[:, :: -(-P.shape[1] // 256)], axis=1)[:, None])
    return np.abs(P - P[:, [centre.max(axis=0).argmin()]]).max(axis=0).argsort()


def _rank(matrix: Matrix, order: Array, size: int, tolerance: Tolerance) -> int:
    """Return the rank of the central box against the rows around it and a few far ones."""
    far = np.unique(np.geomspace(2 * size, len(order) - 1, size).astype(int))
    others = order[np.append(np.arange(size, 2 * size), far)]
    (M,) = outside(matrix, order[:size], others)
    return len(interpolate(M, tolerance, size)[0].T)


@one_blas_thread()
def estimate(matrix: Matrix) -> Cost:
    """Return the likely cost of a factorisation.

    The rank is measured in two boxes, one inside the other, and taken to go on growing
    as that power of the rows: 0 on a line, 1/2 on a map, and 1 with no structure.
    """
    if (n := len(matrix.X)) < _PROBE_SHARE * LEAF:
        return level_cost(np.array([n]))
    order = _by_distance(matrix)
    tolerance = next(Conditioning.of(matrix, order).attempts()).tolerance
    size, most = LEAF, min(n // _PROBE_SHARE, _LARGEST_PROBE)
    ranks = {size: _rank(matrix, order, size, tolerance)}
    while 2 * size <= most and (len(ranks) < 2 or 3 * ranks[size] > size):
        size *= 2
        ranks[size] = _rank(matrix, order, size, tolerance)
    growth = np.clip((ranks[size] + 1) / (ranks.get(size // 2, 0) + 1), 1, 2)
    depth, active = math.ceil(math.log2(n / LEAF)), float(n)
    flops = nbytes = 0.0
    while True:
        cost = level_cost(np.full(2**depth, active / 2**depth))
        flops, nbytes = flops + cost.flops, nbytes + cost.nbytes
        if depth == 0:
            return Cost(flops, nbytes)
        rank = ranks[size] * growth ** math.log2(n / 2**depth / size)
        # A large box lies on the data's edge, where it has no neighbours.
        inner = 1 - (1 - 2**-depth) * 2 ** (-depth / 2) * (growth < 2)
        active = min(active, 2**depth * rank * inner)
        depth = next_depth(depth, int(active))
