"""A float32 factor, which takes half the time and memory, and what its rounding costs.

It is the exact factor of a nearby matrix: A = L (I + E) L^T, for a small E.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from .._common.jit import compiled
from .._common.typing import Array
from . import _sampled as sampled
from ._factor import Factor, Matrix, Solver
from ._layout import arrange
from ._tiled import TiledFactor, TiledSolver

# Added to every entry, as a share of the diagonal. It is far below rounding, but keeps
# the factor's entries from decaying into subnormal numbers, which are very slow.
_OFFSET = 1e-11
# Eliminated in float64. A smooth kernel's entries are mostly what these rows explain, and
# rounding is then relative to the rest, which can be a hundred times smaller.
_EXACT_COLUMNS = 128
_PROBES = 16  # They find tr E to within a third of |E|.


class Rounding(NamedTuple):
    """What rounding did to the sum over columns y of ``y^T A^-1 y + log det A``."""

    correction: float  # To be added. What it leaves is well below ``size``.
    size: float  # |E|, the Frobenius norm.


@compiled()
def _round(values: Array, offset: float, out: Array) -> None:
    for i in range(len(values)):
        out[i] = values[i] + offset


def _rounded(offset: float, tile: Array | None) -> Array | None:
    if tile is None:
        return None
    out = np.empty(tile.shape, np.float32, "F")
    _round(tile.ravel("F"), offset, out.ravel("F"))
    return out


@dataclass(frozen=True)
class RoundedSolver(TiledSolver):
    """Factorises in float32. A matrix beyond its range counts as not positive definite."""

    def factorise(self, matrix: Matrix) -> TiledFactor:
        backend, sizes = arrange(len(matrix.X) - _EXACT_COLUMNS, self.block_size)
        offset = _OFFSET * float(matrix.block(matrix.X[:1])[0, 0])
        rounded = partial(_rounded, offset)
        return self._factorise(matrix, backend, [_EXACT_COLUMNS, *sizes], rounded)


def in_float32(solver: Solver) -> Solver | None:
    """Return a solver's float32 form, if it has one. ``rounding`` takes its factors."""
    return RoundedSolver(solver.block_size) if isinstance(solver, TiledSolver) else None


def rounding(rounded: Factor, A: Matrix, Y: Array, solved: Array) -> Rounding:
    """Expand to second order in E, from one pass over A. ``solved`` is ``rounded.solve(Y)``.

    With w = L^-1 y, y^T A^-1 y gains |E w|^2 - w^T E w, and log det A gains
    tr E - |E|^2 / 2.
    """
    factor = cast(TiledFactor, rounded)
    (n, t), U = Y.shape, sampled.signs(len(Y), _PROBES)
    products = sampled.product(
        factor.backend, A, np.hstack([solved, factor.probes(_PROBES)])
    )
    products[:, :t] -= Y
    whitened = factor.whiten(products)
    Ew, EU = whitened[:, :t], whitened[:, t:] - U
    # z^T A z - n, in float64: the whitening's own rounding would bias u^T E u.
    trace = (factor.probes(_PROBES) * products[:, t:]).sum() / _PROBES - n
    squares = np.square(EU).sum() / _PROBES
    quadratic = np.square(Ew).sum() - (solved * products[:, :t]).sum()
    return Rounding(float(quadratic + t * (trace - squares / 2)), float(squares**0.5))
