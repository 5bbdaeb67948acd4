"""How tightly a matrix is skeletonised, and the checks that the result is exact."""

import math
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from .._common.typing import Array
from .._runtime.placement import MATRIX, SOLVE, place
from .._runtime.rowwise import map_rows
from . import _sampled as sampled
from . import _tiles as tiles
from ._factor import Factor, Matrix
from ._interpolation import Tolerance
from ._layout import cut
from ._skeletonisation import Accuracy
from ._tree import LEAF

_EPS = float(np.finfo(np.float64).eps)
# The relative error that a check allows in a rough factor, and in any other,
_ROUGH, _EXACT = 1e-4, 1e-9
_ROUNDINGS = 200  # plus this many roundings of the terms that cancel.
# Of the error allowed. An error in A, over the least variance, is a solve's relative error.
_TOLERANCE = 0.1
_SAMPLES = 8  # From each far box, at first.
_ATTEMPTS = 3
_TIGHTER, _MORE_SAMPLES = 30, 2  # From one attempt to the next.
_NEIGHBOURHOODS = 4  # In which the least variance is measured.
_STEP = 1e-7  # In length scales. A kernel's fourth difference is then only rounding,
_KINK = 1e-9  # unless it is this large.
_FOURTH_DIFFERENCE = np.array([1, -4, 6, -4, 1]) / math.sqrt(70)
_BAND = 16  # Rows at each distance, on which those are taken.
_CHECKED_ROWS = 256
_UNUSUAL_ROWS = 64  # Of those, the ones that the other rows say least about.
_PROBES = 4  # Random right-hand sides, from which they are found.
_WHOLLY_CHECKED = 30_000  # Rows. A pass over their matrix takes about a second.
_WORST_ROWS = 4  # More would raise the mean square of errors that are only rounding.
_CHECKED_QUERIES = 32
_RUN = 256  # Columns of true rows made at once, which then stay in the cache.


def _least_pivot(matrix: Matrix, rows: Array) -> float:
    block = tiles.add_diagonal(matrix.block(matrix.X[rows]), matrix.diagonal[rows])
    L = tiles.cholesky(block)
    return 0.0 if L is None else float(L.diagonal().min()) ** 2


def _entry_error(matrix: Matrix, order: Array, variance: float) -> float:
    """Measure the noise in A's entries by differences, as More and Wild (2011) do."""
    X, n = matrix.X, len(order)
    starts = [s for s in _BAND * 2 ** np.arange(n.bit_length()) if s + _BAND <= n]
    if not starts:
        return 0.0
    P = X[order[:_BAND]].astype(np.float64)
    Q = X[order[np.add.outer(starts, np.arange(_BAND)).ravel()]]
    with np.errstate(all="ignore"):
        # The steps are exact, and none leaves the data's range.
        wanted = _STEP * np.power(matrix.precision(), -0.5)
        ulp = 2 * np.spacing(np.abs(P) + 8 * wanted)
        step = np.ceil(wanted / ulp) * ulp
        moves = (step <= 64 * wanted) & (P + 8 * step < np.fmax.reduce(Q))
        P, step = np.where(moves, np.ceil(P / ulp) * ulp, P), np.where(moves, step, 0)
    noise = sum(
        weight * matrix.block(P + j * step, Q) / variance
        for j, weight in enumerate(_FOURTH_DIFFERENCE, 1)
    )
    squares = np.where(np.abs(noise) < _KINK, noise, 0.0) ** 2
    return math.sqrt(squares.T.reshape(len(starts), -1).mean(axis=1).max())


class Conditioning(NamedTuple):
    """What says how accurate a factor of A must be, and how accurate it can be."""

    variance: float  # An entry of the diagonal.
    least: float  # The least variance of a row given near ones, or 0 after a breakdown.
    # The relative error in entries, where it is well beyond one rounding. A periodic
    # kernel's grows with the number of periods, and no skeleton can give it.
    error: float
    is_rough: bool

    @classmethod
    def of(cls, matrix: Matrix, order: Array, is_rough: bool = False) -> Conditioning:
        """Measure a matrix, given an order that keeps near rows together."""
        starts = np.linspace(0, max(len(order) - LEAF, 0), _NEIGHBOURHOODS).astype(int)
        least = min(_least_pivot(matrix, order[i : i + LEAF]) for i in starts)
        variance = float(matrix.block(matrix.X[:1])[0, 0] + matrix.diagonal[0])
        error = _entry_error(matrix, order, variance) if least else 0.0
        return cls(variance, least, error if error > _EPS else 0.0, is_rough)

    @property
    def rounding(self) -> float:
        """The relative error in A that counts as rounding."""
        return _ROUNDINGS * (_EPS + self.error)

    @property
    def _allowed(self) -> float:
        return _ROUGH if self.is_rough else _EXACT

    def attempts(self, slack: float = 1.0) -> Iterator[Accuracy]:
        """Yield ever tighter accuracies, from ``slack`` times what a solve needs."""
        first = slack * _TOLERANCE * self._allowed * self.least
        samples = _SAMPLES // 2 if self.is_rough else _SAMPLES
        for i in range(_ATTEMPTS):
            tolerance = Tolerance(first / _TIGHTER**i, self.error * self.variance)
            yield Accuracy(tolerance, samples * _MORE_SAMPLES**i)

    def agrees(self, error: Array, size: Array | float, cancelled: Array) -> bool:
        """Say whether errors are, in the mean square, negligible or due to rounding."""
        allowed = self._allowed * size + self.rounding * cancelled + math.ulp(0.0)
        with np.errstate(over="ignore"):
            return bool(np.mean((error / allowed) ** 2) <= 1)


def checked_queries(m: int) -> Array:
    """Return the queries whose results are to be compared with true ones."""
    return np.random.default_rng(0).integers(m, size=_CHECKED_QUERIES)


def _terms(block: Array, V: Array) -> Array:
    return np.array([block @ V, np.square(block) @ np.square(V)])


def _all_terms(block: Callable[[Array], Array], X: Array, V: Array) -> Array:
    parts = (_terms(block(X[run]), V[run]) for run in cut(len(X), _RUN))
    return reduce(np.add, parts)[None]


def true_product(block: Callable[[Array], Array], X: Array, V: Array) -> Array:
    """Return ``block(X) V`` for a block of few rows, and the sums of its squared terms."""
    backend = place(SOLVE, len(X) * _CHECKED_ROWS * tiles.FLOPS_PER_ENTRY)
    parts = map_rows("check", partial(_all_terms, block), (), X, V, backend=backend)
    return parts.sum(axis=0)


def probes(n: int) -> Array:
    """Return a few random right-hand sides."""
    return np.random.default_rng(0).standard_normal((_PROBES, n)).T


def unusual_rows(diagonal: Array, B: Array, solved: Array) -> Array:
    """Return the rows that the others explain least, given solutions for ``probes``.

    Two far rows may share what no third has, such as a phase or a rare level. Then no
    sample of other rows shows their entry, to a skeleton or to a check.
    """
    # B / solved - diagonal is roughly a row's variance, less its noise, given the rest.
    norm = partial(np.linalg.norm, axis=1)
    with np.errstate(all="ignore"):
        ranked = np.argsort(norm(solved) / norm(B - diagonal[:, None] * solved))
    return ranked[:_UNUSUAL_ROWS]


def is_exact(
    factor: Factor, matrix: Matrix, conditioning: Conditioning, flops: float
) -> bool:
    """Solve for random numbers, and see whether true rows of A give them back.

    The worst of all rows are among those, if finding them is quick, or no slower than the
    ``flops`` that the factor took.
    """
    X, n, random = matrix.X, len(matrix.X), np.random.default_rng(0)
    solved = factor.solve(B := probes(n))
    rows, x, b = unusual_rows(matrix.diagonal, B, solved), solved[:, :1], B[:, :1]
    if n <= _WHOLLY_CHECKED or n * n / 2 * tiles.FLOPS_PER_ENTRY <= flops:
        errors = np.abs(sampled.product(place(MATRIX, n), matrix, x) - b)[:, 0]
        rows = np.union1d(rows, np.argsort(errors)[-_WORST_ROWS:])
    others = random.permutation(np.delete(np.arange(n), rows))
    rows = np.append(rows, others[: _CHECKED_ROWS - len(rows)])
    own = tiles.symmetric(matrix.block(X[rows])) + np.diag(matrix.diagonal[rows])
    total, rest = _terms(own, x[rows]), np.delete(np.arange(n), rows)
    if len(rest):
        total += true_product(partial(matrix.block, X[rows]), X[rest], x[rest])
    return conditioning.agrees(total[0] - b[rows], 1.0, np.sqrt(total[1].mean()))
