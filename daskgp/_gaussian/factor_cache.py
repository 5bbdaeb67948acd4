"""How long a model's factors live, and the room that they need."""

from contextlib import AbstractContextManager, suppress

import numpy as np

from .._common.warnings import warn
from .._runtime.placement import MATRIX, place
from .._runtime.room import Room, room_for
from .._runtime.workarounds import Lock
from ..kernels._covariance import Covariance
from ..linalg._factor import Factor, Matrix, Solver
from ..linalg._layout import factor_bytes
from .jitter import mean_diagonal, with_jitter
from .trend import Basis, TrendFactors

_REMEDY = (
    "Connect a dask.distributed Client with more memory, point Dask's "
    "temporary-directory setting at a larger disk, or fit fewer rows."
)


def _work(n: int) -> str:
    return f"An exact GP on {n:,} rows"


def room_for_factors(
    solver: Solver, n: int, count: int
) -> AbstractContextManager[None]:
    """Return a block that has room for factors of n rows, or raise ``MemoryError``."""
    return room_for(count * solver.factor_bytes(n), n, _work(n), _REMEDY)


def require_room(n: int, n_freed: int) -> None:
    """Raise ``MemoryError`` if a factor of n rows cannot replace one of ``n_freed``."""
    room = Room.on(place(MATRIX, n), factor_bytes(n), factor_bytes(n_freed))
    room.require(_work(n), _REMEDY)


class FactorCache:
    """The factor of one kernel matrix K, which is made again if it is lost or released."""

    def __init__(
        self,
        matrix: Matrix,
        covariance: Covariance,
        solver: Solver,
        factor: Factor | None = None,
        trend: TrendFactors | None = None,
    ) -> None:
        self.matrix, self._covariance, self._solver = matrix, covariance, solver
        self._factor, self._trend = factor, trend
        self._lock = Lock()

    def held(self) -> Factor | None:
        """Return the factor if it exists now."""
        factor = self._factor
        return factor if factor is not None and factor.is_alive() else None

    def factor(self) -> Factor:
        """Return the factor, making it on the current backend if need be."""
        if factor := self.held():
            return factor
        with self._lock:
            if (factor := self.held()) is None:
                self.release()
                with room_for_factors(self._solver, len(self.matrix.X), 1):
                    factor = self._factor = self._factorise_again()
            return factor

    def trend(self, basis: Basis) -> TrendFactors:
        """Return the factors of the trend's uncertainty."""
        self._trend = self._trend or TrendFactors.of(
            basis, self.factor().solve(basis.Q)
        )
        return self._trend

    def extended(self, matrix: Matrix) -> Factor:
        """Return the factor of a larger matrix that has this one as its top left."""
        if (factor := self.held()) and (factor := factor.extended(matrix)):
            return factor
        self.release()
        with room_for_factors(self._solver, len(matrix.X), 1):
            return self._solver.factorise(matrix)

    def release(self) -> None:
        """Free the factor."""
        self._factor = None

    def _factorise_again(self) -> Factor:
        def attempt(jitter: float) -> Factor:
            return self._solver.factorise(K._replace(diagonal=K.diagonal + jitter))

        K = self.matrix
        with suppress(np.linalg.LinAlgError):
            return attempt(0.0)
        # Other tiles round differently, which a nearly singular matrix may not survive.
        if factor := with_jitter(attempt, len(K.X), mean_diagonal(K, self._covariance)):
            warn(
                "The kernel matrix is singular to rounding, and rebuilding its factor "
                "took a little jitter. Means are unchanged. Add a WhiteKernel or raise "
                "alpha for stds that reproduce.",
                RuntimeWarning,
            )
            return factor
        raise np.linalg.LinAlgError(
            "The kernel no longer gives a positive definite matrix. If its code has "
            "changed since the model was fitted, fit again."
        )
