"""What can be predicted at a query: the value, the slopes, or a sum's terms.

Each is linear in the process, so all share one posterior. A quantity has ``width``
entries for each query, and says how they covary with the training rows.
"""

from dataclasses import dataclass

import numpy as np

from .._typing import Array
from ..kernels._covariance import Covariance
from .trend import Trend


@dataclass(frozen=True)
class Value:
    """The process itself, with or without its white noise."""

    covariance: Covariance
    noise: bool = True

    @property
    def width(self) -> int:
        """The number of entries for each query."""
        return 1

    def offset(self) -> Array:
        """Return how much of a constant added to y goes into each entry."""
        return np.ones(1)

    def informed(self) -> list[int]:
        """Return the entries that covary with the training rows at all."""
        return list(range(self.width))

    def cross(self, X: Array, queries: Array) -> Array:
        """Return a new array of covariances, of shape (len(X), queries * informed)."""
        # The kernel's loops want long rows, and the solves want a row-major result.
        if len(queries) < 32:
            return self.covariance.cross(queries, X).T
        return self.covariance.cross(X, queries)

    def multiply(self, queries: Array, X: Array, V: Array) -> Array:
        """Return the covariances times V, of shape (queries, width, columns of V)."""
        return self.covariance.multiply(queries, X, V)[:, None]

    def prior_variance(self, queries: Array) -> Array:
        """Return the variances before any data, of shape (queries, width)."""
        signal, white = self.covariance.diagonal(queries)
        return (signal + white if self.noise else signal)[:, None]

    def basis(self, trend: Trend, queries: Array) -> Array:
        """Return the trend's basis, of shape (queries, width, basis functions)."""
        return self.offset()[:, None] * trend(queries)[:, None]


@dataclass(frozen=True)
class Slopes(Value):
    """The derivative by each feature."""

    n_features: int = 1

    @property
    def width(self) -> int:
        return self.n_features

    def offset(self) -> Array:
        return np.zeros(self.width)

    def cross(self, X: Array, queries: Array) -> Array:
        return self.covariance.slopes(X, queries).reshape(len(X), -1)

    def multiply(self, queries: Array, X: Array, V: Array) -> Array:
        return self.covariance.multiply_slopes(queries, X, V)

    def prior_variance(self, queries: Array) -> Array:
        return self.covariance.slope_variances(queries)

    def basis(self, trend: Trend, queries: Array) -> Array:
        return trend.slopes(queries)


@dataclass(frozen=True)
class Terms(Value):
    """Each term of a sum of kernels, and last the mean function."""

    def _terms(self) -> list[Value]:
        return [Value(term, self.noise) for term in self.covariance.terms()]

    @property
    def width(self) -> int:
        return len(self._terms()) + 1

    def offset(self) -> Array:
        return np.eye(self.width)[-1]

    def informed(self) -> list[int]:
        terms = self.covariance.terms()
        return [i for i, term in enumerate(terms) if not term.is_white] or [0]

    def cross(self, X: Array, queries: Array) -> Array:
        terms = self._terms()
        parts = [terms[i].cross(X, queries) for i in self.informed()]
        return np.stack(parts, axis=2).reshape(len(X), -1)

    def multiply(self, queries: Array, X: Array, V: Array) -> Array:
        return _and_zeros([term.multiply(queries, X, V) for term in self._terms()])

    def prior_variance(self, queries: Array) -> Array:
        return _and_zeros([term.prior_variance(queries) for term in self._terms()])


def _and_zeros(parts: list[Array]) -> Array:
    return np.concatenate([*parts, np.zeros_like(parts[0])], axis=1)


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

    def __call__(self, queries: Array) -> Array:
        out = self.quantity.multiply(queries, self.X, self.weights)
        if self.trend is not None and len(queries):
            out += self.quantity.basis(self.trend, queries) @ self.coefficients
        return out
