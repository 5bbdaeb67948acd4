"""Squared distances between rows that hold categories and gaps.

    two numbers a, b       (a - b)^2 + (s - t)^2 + s^2 + t^2
    two levels             0 if they are the same, and else 1
    a gap and a level      1
    two missing levels     the chance that two training rows differ

A missing number a has the mean and the standard deviation s that a regression on its
row's other numbers gives it, within the training range. For a known one s is 0.
Likewise b has t.

These are the distances between points of a Hilbert space, in which each level has an
axis, a feature's gaps share one, and each gap has one more of its own. So a kernel that
is valid in every dimension stays positive semi-definite. The shared axis lets a model
learn what it means to be missing, and a gap's own axis is what widens its band.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numba
import numpy as np

from .._common.jit import compiled
from .._common.typing import Array
from ._imputation import impute, normal_fit
from ._scales import Scales, has_gaps, mean_and_std

_NO_LEVEL = -1.2345e30
_LARGEST = np.finfo(np.float64).max / 4
_MOST_LINKED = 512  # Their precision matrix, of 2 MB, travels with every task.


class Placed(NamedTuple):
    """Rows with their gaps filled, as arrays of shape (features, samples)."""

    values: Array
    stds: Array  # 0 where a value is known. Complete features share the first row.
    slots: Array  # Each feature's row of ``stds``.


class Metric(NamedTuple):
    """What the distances need to know of each feature."""

    is_category: Array
    centre: Array  # The mean, or a code that no level has.
    apart: Array  # The mean squared distance between two training rows.
    linked: Array = np.zeros(0, int)  # The features that are regressed on each other,
    precision: Array = np.zeros((0, 0))  # their inverse covariance, standardised,
    limits: Array = np.zeros((2, 0))  # and their least and greatest values.

    @classmethod
    def of(cls, X: Array, is_category: Sequence[bool] = ()) -> Metric:
        """Learn the metric from training rows."""
        kinds = np.array(is_category or [False] * X.shape[1])
        mean, std = mean_and_std(X)
        with np.errstate(over="ignore"):
            apart = np.minimum(2 * std**2, _LARGEST)
        for f in np.flatnonzero(kinds):  # The gaps count as one level here.
            shares = np.unique(X[:, f], return_counts=True)[1] / len(X)
            mean[f], apart[f] = -1.0, 1 - shares @ shares
        linked = np.flatnonzero(~kinds & (apart > 0) & (apart < _LARGEST))
        if not 1 < len(linked) <= _MOST_LINKED:
            return cls(kinds, mean, apart)
        shift, precision = normal_fit((X[:, linked] - mean[linked]) / std[linked])
        mean[linked] += shift * std[linked]
        limits = np.array([np.nanmin(X[:, linked], 0), np.nanmax(X[:, linked], 0)])
        return cls(kinds, mean, apart, linked, precision, limits)

    @classmethod
    def of_levels(cls, d: int) -> Metric:
        """Return the metric in which any two values are levels, and so is each gap."""
        return cls(np.ones(d, bool), np.full(d, _NO_LEVEL), np.ones(d))

    def taken(self, positions: Sequence[int]) -> Metric:
        """Return the metric of some of the features, which know nothing of the rest."""
        kept = np.arange(len(self.centre))[list(positions)]
        _, own, linked = np.intersect1d(self.linked, kept, return_indices=True)
        precision = np.linalg.inv(np.linalg.inv(self.precision)[np.ix_(own, own)])
        fields = self.is_category[kept], self.centre[kept], self.apart[kept]
        return Metric(*fields, linked, precision, self.limits.take(own, axis=1))

    def imputed(self, X: Array) -> tuple[Array, Array]:
        """Return rows with their gaps filled, and each entry's standard deviation."""
        values, stds, slots = self.placed(np.array(X.T, np.float64, order="C"))
        return values.T, stds[slots].T

    def filled(self, X: Array) -> Array:
        """Return rows with their gaps filled."""
        return self.imputed(X)[0] if has_gaps(X) else X

    def placed(self, Xt: Array) -> Placed:
        """Return the rows that are the columns of Xt, as the compiled loops take them."""
        gappy = np.isnan(Xt.min(axis=1, initial=0.0))
        slots = gappy.cumsum() * gappy
        stds = np.zeros((1 + gappy.sum(), Xt.shape[1]))
        if not gappy.any():
            return Placed(Xt, stds, slots)
        placed = Placed(Xt.copy(), stds, slots)
        _fill(Xt, self, placed)
        return placed

    def jacobian(self, X: Array) -> Array:
        """Return d(filled)/dX, of shape (samples, features, filled features).

        A level or a gap cannot move by a little, but a gap follows the row's numbers.
        """
        is_gap, linked = np.isnan(X), self.linked
        J = np.eye(X.shape[1]) * ~(is_gap | self.is_category)[:, None]
        if len(rows := np.flatnonzero(is_gap[:, linked].any(axis=1))):
            steps = np.where(is_gap[rows][:, None, linked], np.nan, np.eye(len(linked)))
            Z, std = steps.reshape(-1, len(linked)), np.sqrt(self.apart[linked])
            impute(Z := np.ascontiguousarray(Z), self.precision)
            is_held = self.filled(X[rows])[:, None, linked] == self.limits
            moves = ~(is_held.any(axis=1) & is_gap[rows][:, linked])[:, None]
            J[np.ix_(rows, linked, linked)] = (
                moves * Z.reshape(steps.shape) * std / std[:, None]
            )
        return J

    def coordinates(self, X: Array) -> Array:
        """Return plain numbers that are spread as the rows are, to sort them by."""
        X = self.imputed(X)[0]
        std = X[:, self.is_category].std(axis=0)
        spread = np.sqrt(self.apart[self.is_category] / 2)
        X[:, self.is_category] *= spread / np.where(std > 0, std, 1.0)
        return X

    def scales(self, scales: Scales) -> Scales:
        """Return the data's scales, with each category's in its own unit of distance."""
        return scales._replace(
            std=np.where(self.is_category, np.sqrt(self.apart / 2), scales.std),
            spacing=np.where(self.is_category, 1.0, scales.spacing),
            extent=np.where(self.is_category, 1.0, scales.extent),
        )


@compiled()
def _fill(Xt: Array, metric: Metric, out: Placed) -> None:
    """Write the value and the std of each gap. Every prediction does so for X itself."""
    is_category, centre, apart, linked, precision, limits = metric
    (values, stds, slots), has_gap = out, np.zeros(Xt.shape[1], np.bool_)
    std = np.sqrt(np.where(is_category, apart, apart / 2))
    for f in np.flatnonzero(slots):
        for j in range(Xt.shape[1]):
            if np.isnan(Xt[f, j]):
                values[f, j], stds[slots[f], j] = centre[f], std[f]
                has_gap[j] |= not is_category[f]  # Only numbers are regressed.
    rows = np.flatnonzero(has_gap)
    Z = np.empty((len(rows), len(linked)))
    for k, f in enumerate(linked):
        for i, row in enumerate(rows):
            Z[i, k] = (Xt[f, row] - centre[f]) / std[f]
    variances = impute(Z, precision)[0]
    for k, f in enumerate(linked):
        for i, row in enumerate(rows):
            if np.isnan(Xt[f, row]):
                value = centre[f] + Z[i, k] * std[f]
                values[f, row] = min(max(value, limits[0, k]), limits[1, k])
                stds[slots[f], row] *= np.sqrt(variances[i, k])


@numba.njit(inline="always")
def _square(a: float, b: float, limit: float) -> float:
    """(a - b)^2, or 1 beyond a limit, which is 0 for levels and infinity for numbers."""
    square = (a - b) * (a - b)
    return 1.0 if square > limit else square


@numba.njit(inline="always")
def _lift(s: float, t: float, limit: float) -> float:
    """What the gaps' axes add to ``_square``, for entries with these stds."""
    return (s - t) * (s - t) + s * s + t * t if limit else s * t


@compiled()
def _complete_first(has_gaps: Array) -> tuple[Array, int]:
    """Order the features so that the first few have no gaps, and come in threes."""
    complete = np.flatnonzero(~has_gaps)
    return np.append(complete, np.flatnonzero(has_gaps)), len(complete) // 3 * 3


@compiled()
def mixed_distances(
    P: Placed, Q: Placed, w: Array, is_category: Array, out: Array
) -> None:
    """As ``_loops.squared_distances``, in a metric."""
    order, n_complete = _complete_first(P.slots + Q.slots > 0)
    At, Bt, n = P.values, Q.values, out.shape[1]
    limit = np.where(is_category, 0.0, np.inf)
    for i in range(len(out)):
        for j in range(n):
            out[i, j] = 0.0
        for k in range(0, n_complete, 3):
            f, g, h = order[k], order[k + 1], order[k + 2]
            a0, a1, a2, w0, w1, w2 = At[f, i], At[g, i], At[h, i], w[f], w[g], w[h]
            l0, l1, l2 = limit[f], limit[g], limit[h]
            for j in range(n):
                out[i, j] += (
                    w0 * _square(a0, Bt[f, j], l0)
                    + w1 * _square(a1, Bt[g, j], l1)
                    + w2 * _square(a2, Bt[h, j], l2)
                )
        for k in range(n_complete, len(order)):
            f = order[k]
            a, w0, l0 = At[f, i], w[f], limit[f]
            s, t = P.stds[P.slots[f], i], Q.stds[Q.slots[f]]
            if s == 0 and l0 == 0:  # A known level has no part on the gaps' axes.
                for j in range(n):
                    out[i, j] += w0 * _square(a, Bt[f, j], 0.0)
                continue
            for j in range(n):
                out[i, j] += w0 * (_square(a, Bt[f, j], l0) + _lift(s, t[j], l0))


@compiled(reorder_sums=True)
def mixed_sums(P: Placed, Q: Placed, is_category: Array, S: Array, out: Array) -> None:
    """out[i, f] = sum_j S[i, j] (the squared distance in feature f from P's i to Q's j)."""
    order, n_complete = _complete_first(P.slots + Q.slots > 0)
    At, Bt, n = P.values, Q.values, S.shape[1]
    limit = np.where(is_category, 0.0, np.inf)
    for i in range(len(out)):
        for k in range(0, n_complete, 3):
            f, g, h = order[k], order[k + 1], order[k + 2]
            a0, a1, a2, t0, t1, t2 = At[f, i], At[g, i], At[h, i], 0.0, 0.0, 0.0
            l0, l1, l2 = limit[f], limit[g], limit[h]
            for j in range(n):
                t0 += S[i, j] * _square(a0, Bt[f, j], l0)
                t1 += S[i, j] * _square(a1, Bt[g, j], l1)
                t2 += S[i, j] * _square(a2, Bt[h, j], l2)
            out[i, f], out[i, g], out[i, h] = t0, t1, t2
        for k in range(n_complete, len(order)):
            f = order[k]
            a, t0, l0 = At[f, i], 0.0, limit[f]
            s, t = P.stds[P.slots[f], i], Q.stds[Q.slots[f]]
            if s == 0 and l0 == 0:
                for j in range(n):
                    t0 += S[i, j] * _square(a, Bt[f, j], 0.0)
            else:
                for j in range(n):
                    t0 += S[i, j] * (_square(a, Bt[f, j], l0) + _lift(s, t[j], l0))
            out[i, f] = t0
