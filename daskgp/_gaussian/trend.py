"""The mean function's basis, and its generalised least squares estimate.

The coefficients have a flat prior, as in Rasmussen and Williams, section 2.7.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._common.inputs import as_floats
from .._common.typing import Array
from .._tables import Design
from ..kernels._metric import Metric
from ..kernels._scales import has_gaps, mean_and_std

_STEP = 1e-5  # Of a feature's std, for a callable's central differences.


@dataclass(frozen=True)
class Trend:
    """Basis functions h(x). A linear trend is measured from ``origin``, for accuracy.

    It is linear in X or, if it has one, in the contrasts of a ``design``.
    """

    kind: str | Callable[[Array], Any]
    origin: Array
    std: Array
    design: Design | None = None
    metric: Metric | None = None  # It fills gaps. None if the rows are not numbers.

    @classmethod
    def of(
        cls, kind: str | Callable[[Array], Any], X: Array, is_category: Sequence[bool]
    ) -> Trend:
        """Return the trend of this kind for the training rows X."""
        if X.ndim == 2 and X.dtype.kind in "biuf":
            metric = Metric.of(X := X.astype(np.float64, copy=False), is_category)
            if isinstance(kind, Design):
                return cls("linear", *mean_and_std(kind.contrasts(X)), kind, metric)
            return cls(kind, *mean_and_std(X), None, metric)
        if kind == "linear":
            raise ValueError(
                "trend='linear' needs numeric features. Pass a callable instead."
            )
        return cls(kind, np.zeros(0), np.zeros(0))

    def _numbers(self, X: Array) -> Array:
        """Return what the basis is a function of, with no gaps."""
        if not (self.metric and has_gaps(X)):
            return self.design.contrasts(X) if self.design else X
        filled = self.metric.filled(X)
        if not self.design:
            return filled
        own = self.design.contrast_slopes()
        return np.where(own.any(axis=0), filled @ own, self.design.contrasts(X))

    def __call__(self, X: Array) -> Array:
        X = self._numbers(X)
        if callable(self.kind):
            H = as_floats(self.kind(X.copy()), "The trend's basis", table=False)
            if len(H) != len(X):
                raise ValueError(
                    f"trend must return one row for each of the {len(X)} rows that it "
                    f"is given, with one column per basis function. Got shape {H.shape}."
                )
            return H.reshape(len(X), -1)
        ones = np.ones((len(X), 1))
        if self.kind == "constant":
            return ones
        offsets = X - self.origin
        # In a column that does not vary, a difference that is only rounding has no slope.
        noise = (self.std == 0) & (np.abs(offsets) <= 1e-14 * np.abs(self.origin))
        return np.hstack([ones, np.where(noise, 0.0, offsets)])

    def slopes(self, X: Array) -> Array:
        """Return dh/dx, of shape (samples, features, basis functions)."""
        slopes = self._slopes(self._numbers(X))
        if self.metric and (has_gaps(X) or self.metric.is_category.any()):
            return self.metric.jacobian(X) @ slopes
        return slopes

    def _slopes(self, X: Array) -> Array:
        if self.design:
            slopes = np.pad(self.design.contrast_slopes(), [(0, 0), (1, 0)])
            return np.tile(slopes, (len(X), 1, 1))
        steps = np.broadcast_to(np.where(self.std > 0, self.std, 1.0), X.shape)
        if callable(self.kind):  # Smaller near zero, where logarithms and roots bend.
            steps = _STEP * np.clip(np.abs(X), 1e-3 * steps, steps)
        columns = []
        for f, axis in enumerate(np.eye(X.shape[1])):
            above, below = X + steps * axis, X - steps * axis
            columns.append((self(above) - self(below)) / (above - below)[:, [f]])
        return np.stack(columns, axis=1)

    def effect_stds(self, H: Array, beta: Array) -> Array:
        """Return the std, over the rows of H, of each feature's part in a linear trend."""
        owners = self.design.owners() if self.design else np.arange(len(self.std))
        stds = np.zeros(len(self.design.starts if self.design else self.std))
        for f in np.unique(owners):
            own = 1 + np.flatnonzero(owners == f)
            stds[f] = np.sqrt((H[:, own] @ beta[own]).var(axis=0).mean())
        return stds

    def unknowns(self, X: Array) -> Array:
        """Return how much of its feature's std is unknown in each entry of X.

        That is 0 but for new levels, and gaps where training had none.
        """
        shares = 1.0 * (self.design.unknowns(X) if self.design else np.isnan(X))
        if self.metric and has_gaps(X):
            linked = self.metric.linked
            if self.design:  # A missing rank is the average level here.
                linked = linked[self.design.n_levels[linked] == 0]
            stds = self.metric.imputed(X)[1][:, linked]
            shares[:, linked] *= stds / np.sqrt(self.metric.apart[linked] / 2)
        return shares

    def from_zero(self, coefficients: Array) -> Array:
        """Return coefficients with a linear trend's intercept moved to X = 0."""
        if self.kind != "linear":
            return coefficients
        intercept = coefficients[0] - self.origin @ coefficients[1:]
        return np.vstack([intercept, coefficients[1:]])


class Basis(NamedTuple):
    """A basis H, and orthonormal columns ``Q = H T`` that span it even if it is singular."""

    H: Array
    Q: Array
    T: Array
    log_volume: float  # log det(H^T H) / 2

    @classmethod
    def of(cls, H: Array) -> Basis:
        """Orthonormalise H."""
        norms = np.linalg.norm(H, axis=0)
        norms[norms == 0] = 1.0
        Q, s, Vt = np.linalg.svd(H / norms, full_matrices=False)
        kept = s > 1e-13 * s[0]
        volume = np.log(s[kept]).sum() + np.log(norms).sum()
        return cls(H, Q[:, kept], Vt[kept].T / s[kept] / norms[:, None], float(volume))

    def constant(self) -> Array | None:
        """Return coefficients of H that give 1 in every row, if there are any."""
        weights = self.Q.sum(axis=0)
        return self.T @ weights if np.abs(self.Q @ weights - 1).max() < 1e-9 else None


class TrendFactors(NamedTuple):
    """With A = H^T K^-1 H: ``C C^T = A^-1``, which is beta's covariance."""

    C: Array
    G: Array  # K^-1 H C
    log_det: float  # log det A

    @classmethod
    def of(cls, basis: Basis, solved: Array) -> TrendFactors:
        """Make the factors from ``solved = K^-1 Q``."""
        R = np.linalg.cholesky(basis.Q.T @ solved)
        C = np.linalg.inv(R).T
        log_det = 2 * (float(np.log(R.diagonal()).sum()) + basis.log_volume)
        return cls(basis.T @ C, solved @ C, log_det)
