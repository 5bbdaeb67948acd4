"""The choice between the dense and the hierarchical solver."""

import numpy as np

from .._runtime.placement import MATRIX, place
from ._factor import Matrix
from ._hierarchical import HierarchicalSolver
from ._ranks import dense_flops, estimate
from ._tiled import TiledSolver

_FEWEST_ROWS = 3000  # With fewer, measuring ranks would take 3% of a dense fit.
_MARGIN = 3  # The gain to ask for, as ranks are extrapolated.
# A step of a search costs about three hierarchical factors, and one dense one in float32.
_SEARCH_MARGIN = 10
_MOST_THREADS = 8  # That the few large boxes near the root can keep busy.


def choose_solver(
    name: str, block_size: int | None, matrix: Matrix, learns: bool
) -> TiledSolver | HierarchicalSolver:
    """Return the solver of this name or, for "auto", the one that will be sooner.

    Whoever asks "auto" for tiles of some size gets tiles.
    """
    X, dense, is_forced = matrix.X, TiledSolver(block_size), name == "hierarchical"
    has_geometry = X.ndim == 2 and X.dtype.kind in "biuf"
    if name == "dense" or not has_geometry:
        return dense
    if len(X) < _FEWEST_ROWS:
        return HierarchicalSolver(dense, True) if is_forced else dense
    if block_size is not None and not is_forced:
        return dense
    # A faulty kernel is explained when it is factorised.
    with np.errstate(all="ignore"):
        cost = estimate(matrix)
    margin = _SEARCH_MARGIN if learns else _MARGIN
    idle = max(place(MATRIX, len(X)).n_threads / _MOST_THREADS, 1)
    if is_forced or margin * idle * cost.flops < dense_flops(len(X)):
        return HierarchicalSolver(dense, is_forced, cost.nbytes / len(X))
    return dense
