"""A Gaussian process, prior or posterior, that answers in y's own units.

Results have an axis for the targets only if there are several. NumPy queries give NumPy
results, and Dask queries lazy ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from .._common.typing import Array
from .._runtime import require_memory
from .._scaling import TargetScaling
from ..kernels._covariance import Covariance
from . import eager, lazy
from .posterior import mirrored
from .quantities import Expansion, Value
from .sampling import correlate
from .solution import Solution
from .trend import Trend


def _engine(queries: Any) -> Any:
    return eager if isinstance(queries, np.ndarray) else lazy


def sized(queries: Any) -> Any:
    """Return queries whose number is known, as variances and covariances need."""
    return (
        queries if isinstance(queries, np.ndarray) else _engine(queries).sized(queries)
    )


def _prior_covariance(value: Value, queries: Array) -> Array:
    return mirrored(value.covariance.upper(queries, value.noise))


@dataclass(frozen=True)
class Process:
    """The prior if there are no solutions; else one for all targets, or one for each."""

    covariance: Covariance
    scaling: TargetScaling
    solutions: Sequence[Solution] = ()
    trend: Trend | None = None

    def weights(self) -> tuple[Array, Array | None]:
        """Return alpha, and the trend's beta, with a column for each target."""
        alpha = np.concatenate([s.alpha for s in self.solutions], axis=1)
        betas = [s.beta for s in self.solutions if s.beta is not None]
        return alpha, np.concatenate(betas, axis=1) if betas else None

    @cached_property
    def _X(self) -> Array:
        """The training rows. Transposing them would take most of a one-row prediction."""
        X = self.solutions[0].K.X
        return np.asfortranarray(X) if self.covariance.is_fused else X

    def _shape(self, quantity: Value) -> tuple[int, ...]:
        """Return the shape of one query's result."""
        n_targets = len(self.scaling.scale)
        return (*quantity.shape, n_targets) if n_targets > 1 else quantity.shape

    def mean(self, quantity: Value, queries: Any) -> Any:
        """Return the mean, of shape (queries[, width][, targets])."""
        if self.solutions:
            alpha, beta = self.weights()
            expansion = Expansion(quantity, self._X, alpha, self.trend, beta)
        else:
            expansion = Expansion(
                quantity, np.empty(0), np.empty((0, len(self.scaling.scale)))
            )
        shape = self._shape(quantity)
        function = partial(_mean, expansion, self.scaling, shape)
        return _engine(queries).expand(function, shape, queries, expansion.flops)

    def mean_and_std(self, quantity: Value, queries: Any) -> tuple[Any, Any]:
        """Return the mean, and the standard deviation in the same shape."""
        queries = sized(queries)
        engine, quantity, parts = _engine(queries), self._for(quantity, queries), []
        for solution in self.solutions:
            variance = engine.variance(quantity, solution, queries)
            R = self._trend_root(quantity, solution, queries)
            parts.append(variance if R is None else variance + (R * R).sum(axis=2))
        parts = parts or [engine.prior_variance(quantity, queries)]
        shape = self._shape(quantity)
        std = engine.combine(partial(_std, self.scaling, shape), shape, *parts)
        return self.mean(quantity, queries), std

    def _for(self, quantity: Value, queries: Any) -> Value:
        """Return the quantity, ready to give both a mean and a spread at the queries."""
        if not self.solutions:
            return quantity
        return _engine(queries).tabulated(quantity, self.solutions[0], self._X, queries)

    def _trend_root(self, quantity: Value, solution: Solution, queries: Any) -> Any:
        """Return R, where R R^T is what the trend's uncertainty adds (equation 2.42)."""
        if (factors := solution.trend()) is None:
            return None
        root = Expansion(quantity, solution.K.X, -factors.G, self.trend, factors.C)
        return _engine(queries).expand(root, root.shape, queries, root.flops)

    def _require_room(self, queries: Any) -> None:
        """Refuse queries whose joint covariance would not fit in memory."""
        m, n = len(queries), len(self.solutions[0].K) if self.solutions else 0
        require_memory(
            8.0 * m * ((1 + len(self.scaling.scale)) * m + n),
            f"The covariance of {m:,} queries",
            "Ask for return_std instead, or pass fewer rows at a time.",
        )

    def _covariances(self, value: Value, queries: Any) -> list[Any]:
        engine, m, parts = _engine(queries), len(queries), []
        for solution in self.solutions:
            covariance = engine.covariance(value, solution, queries)
            R = self._trend_root(value, solution, queries)
            parts.append(covariance if R is None else covariance + R[:, 0] @ R[:, 0].T)
        return parts or [engine.whole(_prior_covariance, (m, m), value, queries)]

    def mean_and_covariance(self, value: Value, queries: Any) -> tuple[Any, Any]:
        """Return the mean, and the covariance of shape (queries, queries[, targets])."""
        self._require_room(queries := sized(queries))
        value, scale = self._for(value, queries), self.scaling.scale
        parts = self._covariances(value, queries)
        if len(scale) > 1:
            covariance = _stacked(parts) * scale**2
        else:
            covariance = parts[0] if scale[0] == 1 else parts[0] * scale[0] ** 2
        return self.mean(value, queries), covariance

    def sample(
        self, value: Value, queries: Any, n_draws: int, random: np.random.RandomState
    ) -> Any:
        """Return draws, of shape (queries[, targets], draws)."""
        self._require_room(queries := sized(queries))
        engine, value, scale = (
            _engine(queries),
            self._for(value, queries),
            self.scaling.scale,
        )
        normals = random.standard_normal((len(scale), n_draws, len(queries))).transpose(
            2, 0, 1
        )
        covariances = self._covariances(value, queries)
        prior = engine.prior_variance(value, queries)
        draws = [
            engine.whole(correlate, z.shape, covariance, prior, z)
            for covariance, z in zip(
                covariances, np.split(normals, len(covariances), axis=1), strict=True
            )
        ]
        deviations = np.concatenate(draws, axis=1) * scale[:, None]
        mean = self.mean(value, queries)[..., None]
        return mean + (deviations if len(scale) > 1 else deviations[:, 0])


def _stacked(parts: Sequence[Any]) -> Any:
    return parts[0][..., None] if len(parts) == 1 else np.stack(parts, axis=-1)


def _mean(
    expansion: Expansion, scaling: TargetScaling, shape: tuple[int, ...], queries: Array
) -> Array:
    centre = expansion.quantity.offset()[:, None] * scaling.centre
    return (expansion(queries) * scaling.scale + centre).reshape(len(queries), *shape)


def _std(scaling: TargetScaling, shape: tuple[int, ...], *variances: Array) -> Array:
    return (np.sqrt(_stacked(variances)) * scaling.scale).reshape(-1, *shape)
