"""Means, standard deviations and covariances at queries, in y's own units.

With B the covariances between the training rows and the queries, and C those among the
queries, the mean is ``B^T alpha`` and the covariance ``C - B^T K^-1 B``. A trend adds
``h beta`` to one and ``R R^T`` to the other (Rasmussen and Williams, equation 2.42).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np

from .._common.typing import Array
from .._runtime import current_backend, require_memory
from .._runtime.placement import ROWS, place
from .._runtime.rowwise import map_rows, map_whole, with_known_rows
from ..linalg import _blas as blas
from ..linalg import _tiles as tiles
from .factor_cache import FactorCache
from .functionals import Value
from .posterior import Posterior
from .skeletons import cross_product
from .trend import Trend

_STORED_COLUMNS = 1024  # More are better solved in batches, on several threads.
_STORED_ENTRIES = 640 * _STORED_COLUMNS  # 5 MB, which a processor's cache holds.


class Prediction:
    """One call's predictions: NumPy for NumPy queries, and lazy for Dask's.

    Results have an axis for the targets only if there are several.
    """

    def __init__(
        self,
        posterior: Posterior,
        functional: Value,
        queries: Any,
        mean_only: bool = False,
    ) -> None:
        self.posterior, self.functional, data = posterior, functional, posterior.data
        self.queries = queries if mean_only else with_known_rows(queries)
        self._X = data.X_by_column if functional.is_compiled else data.X
        t = len(data.y_scale)
        self._shape = (*functional.shape, t) if t > 1 else functional.shape
        # A small B^T is made once, for both the mean and the variance.
        self._stored: Array | None = None
        self._local: dict[FactorCache, Any] = {}  # The factors that solve with it.
        if isinstance(queries, np.ndarray) and len(data) and not mean_only:
            most = min(_STORED_COLUMNS, _STORED_ENTRIES / len(data))
            if len(queries) * functional.size <= most:
                self._local = {c: c.factor().local() for c in posterior.factors}
                if all(self._local.values()):
                    self._stored = functional.cross(self._X, queries).T

    def mean(self) -> Any:
        """Return the mean, of shape (queries[, entries][, targets])."""
        posterior, data = self.posterior, self.posterior.data
        if not len(data) and isinstance(self.queries, np.ndarray):
            return np.zeros((len(self.queries), *self._shape))
        centre = self.functional.offset()[:, None] * data.y_mean
        return self._expand(
            self._shape, posterior.alpha, posterior.beta, data.y_scale, centre
        )

    def std(self) -> Any:
        """Return the standard deviation, in the shape of the mean."""
        parts = []
        for cache in self.posterior.factors:
            variance, R = self._variance(cache), self._trend_root(cache)
            parts.append(variance if R is None else variance + (R * R).sum(axis=2))
        parts = parts or [self.prior_variance()]
        function = partial(_std, self.posterior.data.y_scale, self._shape)
        return map_rows("std", function, self._shape, *parts)

    def covariance(self) -> Any:
        """Return the covariance, of shape (queries, queries[, targets])."""
        parts, scale = self.covariances(), self.posterior.data.y_scale
        if len(scale) > 1:
            return _stacked(parts) * scale**2
        return parts[0] if scale[0] == 1 else parts[0] * scale[0] ** 2

    def covariances(self) -> list[Any]:
        """Return the covariance in the model's units, for each group of targets."""
        m, data, parts = len(self.queries), self.posterior.data, []
        require_memory(
            8.0 * m * ((1 + len(data.y_scale)) * m + len(data)),
            f"The covariance of {m:,} queries",
            "Ask for return_std instead, or pass fewer rows at a time.",
        )
        for cache in self.posterior.factors:
            covariance, R = self._covariance(cache), self._trend_root(cache)
            parts.append(covariance if R is None else covariance + R[:, 0] @ R[:, 0].T)
        prior = partial(_prior_covariance, self.functional)
        return parts or [map_whole(prior, (m, m), self.queries)]

    def prior_variance(self) -> Any:
        """Return the variances before any data, in the model's units."""
        functional = self.functional
        return map_rows(
            "variance", functional.diagonal, (functional.size,), self.queries
        )

    def _variance(self, cache: FactorCache) -> Any:
        functional, queries = self.functional, self.queries
        if self._stored is not None:
            V = self._local[cache].whiten(self._stored.T)
            return functional.diagonal(queries, tiles.column_squares(V))
        factor = cache.factor()
        if (
            factor.is_local
            or isinstance(queries, np.ndarray)
            or current_backend().is_cluster
        ):
            return factor.schur_diagonal(functional, queries)
        # The factor may not fit in this process, so lazy queries go to it.
        function = partial(_schur_diagonal, cache, functional)
        return map_rows("variance", function, (functional.size,), queries)

    def _covariance(self, cache: FactorCache) -> Any:
        if self._stored is None:
            return cache.factor().schur_complement(self.functional, self.queries)
        V = self._local[cache].whiten(self._stored.T)
        C = self.functional.corner(self.queries)
        tiles.subtract_gram(C, V)
        # With this diagonal, std is exactly the root of it.
        return tiles.symmetric(
            C, self.functional.diagonal(self.queries, tiles.column_squares(V))
        )

    def _trend_root(self, cache: FactorCache) -> Any:
        if (basis := self.posterior.data.basis) is None:
            return None
        trend = cache.trend(basis)
        shape = self.functional.size, trend.G.shape[1]
        R = self._expand(shape, -trend.G, trend.C, 1.0, 0.0)
        linear, queries = self.posterior.data.trend, self.queries
        if not (linear and linear.kind == "linear") or (
            isinstance(queries, np.ndarray) and not linear.unknowns(queries).any()
        ):
            return R
        # The trend has to guess an unknown feature, so its spread is error.
        stds = linear.effect_stds(basis.H, cast(Array, self.posterior.beta))
        spread = partial(_spread, linear, np.outer(self.functional.offset(), stds))
        shape = self.functional.size, len(stds)
        return np.concatenate([R, map_rows("unknown", spread, shape, queries)], axis=2)

    def _expand(self, shape: tuple[int, ...], *coefficients: Any) -> Any:
        """Return the ``_Expansion`` with these coefficients, at the queries."""
        functional, queries, flops = self.functional, self.queries, 0.0
        if self._stored is None and isinstance(queries, np.ndarray):
            flops = (
                len(self._X) * len(queries) * functional.cost * tiles.FLOPS_PER_ENTRY
            )
        terms = functional, self._X, self._stored, self.posterior.data.trend
        expansion = _Expansion(shape, *terms, *coefficients)
        if flops:
            product = cross_product(
                self.posterior, functional, queries, expansion.weights
            )
            if product is not None:
                return expansion.completed(queries, product[:, None])
        return map_rows(
            "mean", expansion, shape, queries, backend=place(ROWS, flops), flops=flops
        )


@dataclass
class _Expansion:
    """x -> (k(x, X) weights + h(x) beta) scale + constant, in ``shape``, with no factor."""

    shape: tuple[int, ...]
    functional: Value
    X: Array
    stored: Array | None
    trend: Trend | None
    weights: Array
    beta: Array | None
    scale: Array | float
    constant: Array | float

    def __call__(self, queries: Array) -> Array:
        functional, m, t = self.functional, len(queries), self.weights.shape[1]
        if self.stored is None:
            out = functional.multiply(queries, self.X, self.weights)
        else:
            out = np.zeros((m, functional.size, t))
            product = np.zeros((len(self.stored), t))
            # NumPy's own BLAS would leave threads spinning that slow the next solve.
            blas.add_product(product, self.stored, self.weights)
            out[:, functional.informed] = product.reshape(m, -1, t)
        return self.completed(queries, out)

    def completed(self, queries: Array, out: Array) -> Array:
        """Return the result, given its first term."""
        if self.trend is not None and len(queries):
            out += self.functional.basis(self.trend, queries) @ self.beta
        return (out * self.scale + self.constant).reshape(len(queries), *self.shape)


def _schur_diagonal(cache: FactorCache, functional: Value, queries: Array) -> Array:
    return cache.factor().schur_diagonal(functional, queries)


def _spread(trend: Trend, stds: Array, queries: Array) -> Array:
    return trend.unknowns(queries)[:, None] * stds


def _stacked(parts: Sequence[Any]) -> Any:
    return parts[0][..., None] if len(parts) == 1 else np.stack(parts, axis=-1)


def _std(scale: Array, shape: tuple[int, ...], *variances: Array) -> Array:
    return (np.sqrt(_stacked(variances)) * scale).reshape(-1, *shape)


def _prior_covariance(value: Value, queries: Array) -> Array:
    return tiles.symmetric(value.corner(queries))
