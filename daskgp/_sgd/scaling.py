"""From the caller's units to a centred, well-scaled problem, and back."""

import numpy as np

from .._common.typing import Array
from .loops import NOTHING, dot, fresh, look_up
from .moments import Moments, is_far
from .partitions import Partitions
from .records import Frame, Options, Summary
from .resolution import epsilon, rounding, varies
from .seen import Seen
from .shard import Shard
from .stream import Stream


def require_no_overflow(*values: Array | float) -> None:
    """Raise an error unless sums of squares of the data are finite."""
    if not all(np.isfinite(value).all() for value in values):
        raise ValueError(
            "X, y or sample_weight has values so large that their squares overflow. "
            "Divide them by a constant, or remove the rows that hold them."
        )


def _dense_frame(columns: Moments, one: float, centre: Array, eps: Array) -> Frame:
    mean, variance = columns.mean, columns.variance
    with np.errstate(over="ignore"):
        gram = variance + (mean - centre) ** 2
    require_no_overflow(gram)
    if one:
        # Scaled up, the rounding errors of a constant would pass for a feature.
        gram *= varies(mean, variance, eps)
    return Frame(one, centre, np.append(gram, one))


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

    Given ``before``, the data is the next batch of a stream.
    """

    def __init__(self, data: Partitions, options: Options, before: Seen | None) -> None:
        summaries, one = data.summaries, float(options.fit_intercept)
        self.n_features, self.alpha = summaries[0].n_features, options.alpha
        self.target = target = Moments.merge([summary.target for summary in summaries])
        self.width = sum(s.n_values for s in summaries) / target.n_rows + one
        is_sparse = summaries[0].is_sparse
        if is_sparse:
            keys, columns = _nearly_full(summaries)
        else:
            keys = np.arange(self.n_features)
            columns = Moments.merge([summary.columns for summary in summaries])
        squares = sum(summary.sum_of_squares for summary in summaries)
        require_no_overflow(columns.variance, target.variance, squares)

        # Set where ``seen`` lacks most keys, and ``Seen.with_rare_keys`` must add them.
        self.typical_square = 0.0
        if is_sparse and before is None:
            self.typical_square = max(s.typical_size for s in summaries) ** 2

        eps = epsilon(summaries)
        self._stream = None if before is None else Stream(data, before, bool(one))
        if self._stream:
            self.seen, past = self._stream.after, self._stream.past
            self.centred_keys, self.centre = self._stream.centred_keys, past.mean * one
            columns = columns if is_sparse else Moments.merge([past, columns])
        else:
            self.seen = Seen.of_columns(columns, keys if is_sparse else None)
            chosen = np.full(len(keys), True)
            if is_sparse:
                mean, variance = columns.mean, columns.variance
                is_real = varies(mean, variance, eps) | (variance == 0)
                chosen = is_far(mean, variance) & is_real & bool(one)
            self.centred_keys, self.centre = keys[chosen], columns.mean[chosen] * one

        if is_sparse:
            self.frame = Frame(one, NOTHING, NOTHING)
            gram = columns.variance * np.isin(keys, self.centred_keys)
        else:
            self.frame = _dense_frame(columns, one, self.centre, eps)
            gram = self.frame.gram[:-1]
        self.rounding = rounding(summaries, self.frame, columns, gram)

    @property
    def null_loss(self) -> float:
        """The objective with every coefficient at zero."""
        offset = 0.0 if self.frame.one else self.target.mean[0]
        return float(self.target.variance[0] + offset**2) / 2

    def inward(self, start: tuple[Array, float] | None) -> tuple[Array, Array]:
        """Return some keys, and rows of their centred weights and of what holds them.

        All the other keys start at zero, and nothing holds them there.
        """
        if start is None:
            keys, values, intercept = np.empty(0, int), NOTHING, self.target.mean[0]
        else:
            keys = np.flatnonzero(start[0])
            values, intercept = start[0][keys], start[1] + self._shift(start[0])
        keys = np.append(keys, self.n_features)
        values = np.append(values, self.frame.one * intercept)
        if not self._stream:
            return keys, np.array([values, np.zeros(len(keys))])
        held = self._stream.keys_with(keys)
        proximal = self._stream.proximal(held, self.width)
        if self.frame.gram.size:
            proximal *= self.frame.gram > 0  # Such a column takes no steps at all.
        return held, np.array([look_up(held, keys, values), proximal])

    def outward(self, w: Array) -> tuple[Array, float]:
        """Return the coefficients and the intercept in the caller's units."""
        return w[:-1], float(w[-1] - self._shift(w[:-1]))

    def _shift(self, coef: Array) -> float:
        return dot(self.centre, coef[self.centred_keys])

    def shard(
        self, keys: Array, start: Array, gradient: Array, gram: Array | None
    ) -> Shard:
        """Return a server's state, given sums over the rows of all the partitions."""
        (w, proximal), penalty = start, fresh(len(keys), fill=self.alpha)
        penalty[np.searchsorted(keys, self.n_features) :] = 0.0
        gradient = np.divide(gradient, self.target.weight, out=fresh(len(keys)))
        gradient += np.multiply(penalty, w, out=fresh(len(keys)))
        if gram is None:
            gram = self.frame.gram
        else:
            gram = np.divide(gram, self.target.weight, out=fresh(len(keys)))
        penalty += proximal
        return Shard.at(w, gradient, gram, penalty)

    def penalty(self, keys: Array, w: Array) -> float:
        """Return a server's part of the penalty."""
        coef = w[: np.searchsorted(keys, self.n_features)]
        return self.alpha * dot(coef, coef) / 2 if self.alpha else 0.0
