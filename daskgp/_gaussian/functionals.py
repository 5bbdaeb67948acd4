"""What can be predicted at a query: the value, the slopes, or a sum's terms.

Each is a linear functional of the process, so all share one posterior, and each is a
``Border`` of the kernel matrix: it says how its entries covary with the training rows.
"""

import numpy as np

from .._common.typing import Array
from ..kernels._covariance import Covariance
from .trend import Trend

_LONG_ROW = 32  # The kernel's loops need about this many entries in a row to be fast.


class Value:
    """The process itself, with or without its white noise."""

    shape: tuple[int, ...] = ()  # Of one query's entries, as users see them.
    size = 1  # The number of those entries.
    width = 1  # The number that covary with the training rows at all,
    informed: slice | list[int] = slice(None)  # and their positions.
    # The time that ``multiply`` takes, in kernel values for each pair of rows.
    cost = 1.0

    def __init__(self, covariance: Covariance, noise: bool = True) -> None:
        self.covariance, self.noise = covariance, noise
        self.is_compiled = covariance.is_compiled

    def offset(self) -> Array:
        """Return how much of a constant added to y goes into each entry."""
        return np.ones(1)

    def by_query(self, queries: Array, X: Array) -> Array:
        """Return the covariances with X, row-major, of shape (queries * width, len(X))."""
        return self.covariance.cross(queries, X)

    def cross(self, X: Array, queries: Array) -> Array:
        """Return their transpose: row-major, as the solves want, if that costs little."""
        if len(queries) * self.size < _LONG_ROW:
            return self.by_query(queries, X).T
        if self.shape:
            return self.by_query(queries, X).T.copy()
        return self.covariance.cross(X, queries)

    def corner(self, P: Array, Q: Array | None = None) -> Array:
        """Return prior covariances of the value between queries."""
        return self.covariance.block(P, Q, self.noise)

    def diagonal(self, queries: Array, less: Array | None = None) -> Array:
        """Return the prior variances, less what the training rows explain."""
        variance = self._prior_variance(queries)
        if less is None:
            return variance
        variance[:, self.informed] -= less.reshape(len(queries), -1)
        return np.maximum(variance, 0.0)  # Rounding can take away more than there is.

    def multiply(self, queries: Array, X: Array, V: Array) -> Array:
        """Return the covariances times V, of shape (queries, size, columns of V)."""
        return self.covariance.multiply(queries, X, V)[:, None]

    def basis(self, trend: Trend, queries: Array) -> Array:
        """Return the trend's basis, of shape (queries, size, basis functions)."""
        return self.offset()[:, None] * trend(queries)[:, None]

    def _prior_variance(self, queries: Array) -> Array:
        if self.noise:
            return self.covariance.variance(queries)[:, None]
        return self.covariance.diagonal(queries)[0][:, None]


class Slopes(Value):
    """The derivative by each feature."""

    cost = 2.0

    def __init__(self, covariance: Covariance, sample: Array) -> None:
        """Raises ``ValueError`` if the kernel is not differentiable at a sample of X."""
        super().__init__(covariance)
        self.size = self.width = self._prior_variance(np.reshape(sample, (1, -1))).size
        self.shape = (self.size,)

    def offset(self) -> Array:
        return np.zeros(self.size)

    def by_query(self, queries: Array, X: Array) -> Array:
        return self.covariance.slopes(queries, X).reshape(-1, len(X))

    def multiply(self, queries: Array, X: Array, V: Array) -> Array:
        return self.covariance.multiply_slopes(queries, X, V)

    def basis(self, trend: Trend, queries: Array) -> Array:
        return trend.slopes(queries)

    def _prior_variance(self, queries: Array) -> Array:
        return self.covariance.slope_variances(queries)


class Components(Value):
    """Each term of a sum of kernels, and last the mean function."""

    informed: list[int]

    def __init__(self, covariance: Covariance) -> None:
        super().__init__(covariance)
        self._terms = covariance.terms()
        self.informed = [i for i, t in enumerate(self._terms) if not t.is_white] or [0]
        self.size, self.width = len(self._terms) + 1, len(self.informed)
        self.shape, self.cost = (self.size,), self.width

    def offset(self) -> Array:
        return np.eye(self.size)[-1]

    def by_query(self, queries: Array, X: Array) -> Array:
        parts = [self._terms[i].cross(queries, X) for i in self.informed]
        return np.hstack(parts).reshape(-1, len(X))

    def multiply(self, queries: Array, X: Array, V: Array) -> Array:
        out = np.zeros((len(queries), self.size, V.shape[1]))
        for i in self.informed:
            out[:, i] = self._terms[i].multiply(queries, X, V)
        return out

    def _prior_variance(self, queries: Array) -> Array:
        parts = [term.variance(queries) for term in self._terms]
        return np.column_stack([*parts, np.zeros(len(queries))])
