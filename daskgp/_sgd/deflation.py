"""A change of variables in which the outliers' rows are as mild as any others.

Let A = U S V' be those rows, on columns scaled to unit curvature, and c = (1 + S^2)^-1/2.
A move u of the engine changes the weights by T u, with T = I - V (1 - c) V'. The rows
then add the curvature V (S c)^2 V', which is at most 1, however huge they are.
"""

import numpy as np

from .._common.typing import Array
from .._runtime.workarounds import one_blas_thread

_RANK_TOLERANCE = 16 * np.finfo(float).eps  # Repeated rows leave rounding errors.


class Deflation:
    """The loss ``|A w[keys] - t|^2 / 2``, beside one of diagonal ``curvature``.

    ``start`` is the point nearest to ``w`` that balances the two, and ``loss`` is the
    rows' loss there. Vectors have an entry for every key.
    """

    def __init__(
        self, keys: Array, A: Array, t: Array, curvature: Array, w: Array
    ) -> None:
        self.keys, root = keys, np.sqrt(curvature)
        with one_blas_thread():
            U, S, Vt = np.linalg.svd(A / root, full_matrices=False)
            kept = _RANK_TOLERANCE * S[0] < S
            U, S, Vt = U[:, kept], S[kept], Vt[kept]
            self._across, self._along = Vt * root, Vt / root
            self._cos = 1 / np.hypot(1.0, S)
            self._sin, targets = S * self._cos, U.T @ t
            errors = self._sin * (self._across @ w) - self._cos * targets
            self.start = w - (self._sin * errors) @ self._along
            self._errors = self._cos * errors
            beyond = t - U @ targets if len(S) < len(t) else 0.0
        self.loss = float(np.sum(self._errors**2) + np.sum(beyond**2)) / 2

    def change(self, u: Array) -> Array:
        """Return T u."""
        shrunk = (self._cos - 1) * _times(self._across, u[self.keys])
        return self._plus(u, _times(self._along.T, shrunk))

    def gradient(self, others: Array) -> Array:
        """Return the gradient at ``start``, given that of the other rows."""
        return self._with_rows(others, self._errors)

    def curvature(self, others: Array, u: Array) -> Array:
        """Return how u changes the gradient, given how T u changes the other rows'."""
        return self._with_rows(others, self._sin * _times(self._across, u[self.keys]))

    def _with_rows(self, others: Array, errors: Array) -> Array:
        shrunk = (self._cos - 1) * _times(self._along, others[self.keys])
        return self._plus(others, _times(self._across.T, shrunk + self._sin * errors))

    def _plus(self, vector: Array, values: Array) -> Array:
        total = vector.copy()
        total[self.keys] += values
        return total


def _times(matrix: Array, vector: Array) -> Array:
    # BLAS would round by its number of threads.
    return np.einsum("ij,j", matrix, vector)
