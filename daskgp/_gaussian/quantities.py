"""What can be predicted at a query: the value, the slopes, or a sum's terms.

Each is linear in the process, so all share one posterior. A quantity has ``width``
entries for each query, and says how they covary with the training rows.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from .._common.typing import Array
from ..kernels._covariance import Covariance
from ..linalg import _blas as blas
from .trend import Trend

FLOPS_PER_ENTRY = 100.0  # A kernel value takes about as long as this many BLAS flops.


@dataclass(frozen=True)
class Value:
    """The process itself, with or without its white noise."""

    covariance: Covariance
    noise: bool = True
    table: Array | None = field(default=None, kw_only=True)  # See ``tabulated``.

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one query's entries, as users see them."""
        return ()

    @property
    def width(self) -> int:
        """The number of entries for each query."""
        return self.shape[0] if self.shape else 1

    @property
    def cost(self) -> float:
        """The time that ``multiply`` takes, in kernel values for each pair of rows."""
        return 1.0

    def offset(self) -> Array:
        """Return how much of a constant added to y goes into each entry."""
        return np.ones(1)

    def informed(self) -> list[int]:
        """Return the entries that covary with the training rows at all."""
        return list(range(self.width))

    def tabulated(self, X: Array, queries: Array) -> Self:
        """Return the quantity for these rows only, with their covariances made once."""
        return replace(self, table=self._by_query(queries, X))

    def cross(self, X: Array, queries: Array) -> Array:
        """Return a new array of covariances, of shape (len(X), queries * informed)."""
        # The kernel's loops want long rows, and the solves want a row-major result.
        if len(queries) * self.width < 32:
            return self._by_query(queries, X).T
        return self._by_row(X, queries)

    def multiply(self, queries: Array, X: Array, V: Array) -> Array:
        """Return the covariances times V, of shape (queries, width, columns of V)."""
        rows = len(queries) * len(self.informed())
        # These may be only some of the queries that were tabulated.
        if self.table is None or len(self.table) != rows:
            return self._multiply(queries, X, V)
        # NumPy's own BLAS would leave threads spinning that slow the next solve.
        blas.add_product(product := np.zeros((rows, V.shape[1])), self.table, V)
        out = np.zeros((len(queries), self.width, V.shape[1]))
        out[:, self.informed()] = product.reshape(len(queries), -1, V.shape[1])
        return out

    def _by_query(self, queries: Array, X: Array) -> Array:
        """Return the covariances, row-major, with a column for each row of X."""
        return self.covariance.cross(queries, X)

    def _by_row(self, X: Array, queries: Array) -> Array:
        """Return their transpose, row-major too."""
        if self.shape:
            return self._by_query(queries, X).T.copy()
        return self.covariance.cross(X, queries)

    def _multiply(self, queries: Array, X: Array, V: Array) -> Array:
        return self.covariance.multiply(queries, X, V)[:, None]

    def prior_variance(self, queries: Array) -> Array:
        """Return the variances before any data, of shape (queries, width)."""
        if self.noise:
            return self.covariance.variance(queries)[:, None]
        return self.covariance.diagonal(queries)[0][:, None]

    def basis(self, trend: Trend, queries: Array) -> Array:
        """Return the trend's basis, of shape (queries, width, basis functions)."""
        return self.offset()[:, None] * trend(queries)[:, None]


@dataclass(frozen=True)
class Slopes(Value):
    """The derivative by each feature."""

    n_features: int = 1

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.n_features,)

    @property
    def cost(self) -> float:
        return 2.0

    def offset(self) -> Array:
        return np.zeros(self.width)

    def _by_query(self, queries: Array, X: Array) -> Array:
        return self.covariance.slopes(queries, X).reshape(-1, len(X))

    def _multiply(self, queries: Array, X: Array, V: Array) -> Array:
        return self.covariance.multiply_slopes(queries, X, V)

    def prior_variance(self, queries: Array) -> Array:
        return self.covariance.slope_variances(queries)

    def basis(self, trend: Trend, queries: Array) -> Array:
        return trend.slopes(queries)


@dataclass(frozen=True)
class Terms(Value):
    """Each term of a sum of kernels, and last the mean function."""

    @cached_property
    def _terms(self) -> list[Covariance]:
        return self.covariance.terms()

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self._terms) + 1,)

    @property
    def cost(self) -> float:
        return len(self.informed())

    def offset(self) -> Array:
        return np.eye(self.width)[-1]

    def informed(self) -> list[int]:
        return [i for i, term in enumerate(self._terms) if not term.is_white] or [0]

    def _by_query(self, queries: Array, X: Array) -> Array:
        parts = [self._terms[i].cross(queries, X) for i in self.informed()]
        return np.hstack(parts).reshape(-1, len(X))

    def _multiply(self, queries: Array, X: Array, V: Array) -> Array:
        out = np.zeros((len(queries), self.width, V.shape[1]))
        for i in self.informed():
            out[:, i] = self._terms[i].multiply(queries, X, V)
        return out

    def prior_variance(self, queries: Array) -> Array:
        parts = [
            Value(term, self.noise).prior_variance(queries) for term in self._terms
        ]
        return np.hstack([*parts, np.zeros_like(parts[0])])


@dataclass(frozen=True)
class Expansion:
    """x -> k(x, X) weights + h(x) coefficients, for a quantity. It needs no factor."""

    quantity: Value
    X: Array
    weights: Array
    trend: Trend | None = None
    coefficients: Array | None = None

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of the result for one query."""
        return self.quantity.width, self.weights.shape[1]

    @property
    def flops(self) -> float:
        """The BLAS flops that take about as long as one query."""
        return FLOPS_PER_ENTRY * len(self.X) * self.quantity.cost

    def __call__(self, queries: Array) -> Array:
        out = self.quantity.multiply(queries, self.X, self.weights)
        if self.trend is not None and len(queries):
            out += self.quantity.basis(self.trend, queries) @ self.coefficients
        return out
