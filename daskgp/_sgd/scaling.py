"""From the caller's units to a centred, well-scaled problem, and back."""

import math
from dataclasses import replace

import numpy as np

from .._runtime.partitions import Chunks
from .._typing import Array
from .loops import NOTHING
from .problem import Frame, Moments, Settings, Summary
from .search import Shard, dot

_ROUNDING = 64 * np.finfo(float).eps


def require_no_overflow(*values: Array | float) -> None:
    """Raise an error unless sums of squares of the data are finite."""
    if not all(np.isfinite(value).all() for value in values):
        raise ValueError(
            "X, y or sample_weight has values so large that their squares overflow. "
            "Divide them by a constant, or remove the rows that hold them."
        )


def _dense_frame(columns: Moments, one: float) -> Frame:
    mean, variance = columns.mean, columns.variance
    if not one:
        return Frame(one, np.zeros_like(mean), np.append(variance + mean**2, one))
    # Scaled up, the rounding errors of a constant would pass for a feature.
    varies = np.sqrt(variance) > _ROUNDING * np.abs(mean)
    return Frame(one, mean, np.append(variance * varies, one))


def _nearly_full(summaries: list[Summary]) -> tuple[Array, Moments]:
    """Return the sparse columns that fill some partition, and their rough moments."""
    keys = np.array(sorted({key for s in summaries for key in s.nearly_full}), int)
    parts = []
    for summary in summaries:
        own, (mean, variance) = summary.columns, np.zeros((2, len(keys)))
        at = np.searchsorted(keys, summary.nearly_full)
        mean[at], variance[at] = own.mean, own.variance
        parts.append(Moments(own.n_rows, own.weight, mean, variance))
    return keys, Moments.merge(parts)


class Scaling:
    """The frame of a fit, and the penalty that it adds to each key.

    In a stream, ``seen`` describes the earlier batches. A batch is then held near
    the weights so far as firmly as it would be by SGD with steps of
    1 / sqrt(rows seen x values in a row), so that it does not erase the others.
    """

    def __init__(self, data: Chunks, settings: Settings, seen: Moments | None) -> None:
        summaries, one = data.summaries, float(settings.fit_intercept)
        self.n_features, self.alpha = summaries[0].n_features, settings.alpha
        self.target = target = Moments.merge([summary.target for summary in summaries])
        if summaries[0].is_sparse:
            self.seen = Moments(target.n_rows, target.weight, NOTHING, NOTHING)
        else:
            self.seen = Moments.merge([summary.columns for summary in summaries])
        if seen is not None:
            if seen.mean.shape != self.seen.mean.shape:  # Sparse and dense batches.
                seen = replace(self.seen, n_rows=seen.n_rows, weight=seen.weight)
            self.seen = Moments.merge([seen, self.seen])
        squares = sum(summary.sum_of_squares for summary in summaries)
        require_no_overflow(self.seen.variance, target.variance, squares)

        if summaries[0].is_sparse:
            self._centre_sparse(summaries if one and seen is None else [])
            self.frame = Frame(one, NOTHING, NOTHING)
        else:
            self.frame = _dense_frame(self.seen, one)
            self.centred_keys, self.centre = (
                np.arange(self.n_features),
                self.frame.centre,
            )
        width = sum(summary.n_values for summary in summaries) / target.n_rows
        self.width = width + one
        self._typical_square = squares / (target.weight * width) if squares else 1.0
        self._inertia = 0.0
        if seen is not None:
            weight_seen = self.seen.weight / target.weight
            self._inertia = weight_seen * math.sqrt(self.width / self.seen.n_rows)

    def _centre_sparse(self, summaries: list[Summary]) -> None:
        """Choose the columns, such as years, that would pass for the intercept."""
        self.centred_keys, self.centre = np.empty(0, int), NOTHING
        if any(summary.nearly_full for summary in summaries):
            keys, columns = _nearly_full(summaries)
            is_far = np.abs(columns.mean) > 2 * np.sqrt(columns.variance)
            self.centred_keys, self.centre = keys[is_far], columns.mean[is_far]

    @property
    def null_loss(self) -> float:
        """The objective with every coefficient at zero."""
        offset = 0.0 if self.frame.one else self.target.mean[0]
        return float(self.target.variance[0] + offset**2) / 2

    def inward(self, start: tuple[Array, float] | None) -> tuple[Array, Array]:
        """Return the keys that start away from zero, and their centred values."""
        if start is None:
            keys, values, intercept = np.empty(0, int), NOTHING, self.target.mean[0]
        else:
            keys = np.flatnonzero(start[0])
            values, intercept = start[0][keys], start[1] + self._shift(start[0])
        return np.append(keys, self.n_features), np.append(
            values, self.frame.one * intercept
        )

    def outward(self, w: Array) -> tuple[Array, float]:
        """Return the coefficients and the intercept in the caller's units."""
        return w[:-1], float(w[-1] - self._shift(w[:-1]))

    def _shift(self, coef: Array) -> float:
        return dot(self.centre, coef[self.centred_keys])

    def shard(
        self, keys: Array, w: Array, gradient: Array, mass: Array | None
    ) -> Shard:
        """Return a home's state, given sums over the rows of all the partitions."""
        is_column = keys < self.n_features
        penalty = self.alpha * is_column
        gradient = gradient / self.target.weight + penalty * w
        if mass is None:
            mass = self.frame.mass
            return Shard.at(w, gradient, mass, penalty + self._inertia * mass)
        mass = mass / self.target.weight
        if self._inertia:
            # A rare column has been seen less. Count at least one row in each batch.
            square = np.where(is_column, self._typical_square, 1.0)
            frequency = np.maximum(mass / square, 1 / self.target.n_rows)
            penalty = penalty + self._inertia * square * np.sqrt(frequency)
        return Shard.at(w, gradient, mass, penalty)

    def penalty(self, keys: Array, w: Array) -> float:
        """Return a home's part of the penalty."""
        coef = w[: np.searchsorted(keys, self.n_features)]
        return self.alpha * dot(coef, coef) / 2 if self.alpha else 0.0
