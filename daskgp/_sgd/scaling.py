"""From the caller's units to a centred, well-scaled problem, and back."""

import numpy as np

from .._common.typing import Array
from .block import Table
from .deflation import Deflation
from .loops import NOTHING, dot, fresh, look_up, union
from .moments import Moments, is_far
from .outliers import weight_of
from .partitions import Partitions
from .records import Frame, Model, Options, Summary
from .resolution import epsilon, rounding, varies
from .seen import Seen
from .shard import Shard
from .stream import Stream, seen_in
from .units import Units, exponents

_FREE = 1e-12  # A curvature that is as good as none, beside the least of the others.


def require_no_overflow(*values: Array | float) -> None:
    """Raise an error unless sums of squares of the data are finite."""
    if not all(np.isfinite(value).all() for value in values):
        raise ValueError(
            "sample_weight has values so large that weighted sums of squares overflow. "
            "Only their ratios matter, so divide them by a constant."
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

    Given ``before``, the data is the next batch of a stream. The data is in ``units``,
    and lacks the ``outliers``.
    """

    def __init__(
        self,
        data: Partitions,
        options: Options,
        before: Seen | None,
        outliers: Table,
        units: Units,
    ) -> None:
        summaries, one = data.summaries, float(options.fit_intercept)
        self.n_features, self._outliers, self._units = data.n_features, outliers, units
        self.target = target = Moments.merge([summary.target for summary in summaries])
        self.width = data.n_values / target.n_rows + one
        if data.is_sparse:
            keys, columns = _nearly_full(summaries)
        else:
            keys = np.arange(self.n_features)
            columns = Moments.merge([summary.columns for summary in summaries])
        require_no_overflow(target.weight, columns.variance, target.variance)

        # Set where ``seen`` lacks most keys, and ``Seen.with_rare_keys`` must add them.
        self.typical_square = 0.0
        if data.is_sparse and before is None:
            self.typical_square = max(s.typical_size for s in summaries) ** 2

        eps = epsilon(summaries)
        self._stream = None if before is None else Stream(data, before, bool(one))
        if self._stream:
            self.seen, past = self._stream.after, self._stream.past
            self.centred_keys, self.centre = self._stream.centred_keys, past.mean * one
            columns = columns if data.is_sparse else Moments.merge([past, columns])
        else:
            self.seen = Seen.of_columns(columns, keys if data.is_sparse else None)
            chosen = np.full(len(keys), True)
            if data.is_sparse:
                mean, variance = columns.mean, columns.variance
                is_real = varies(mean, variance, eps) | (variance == 0)
                chosen = is_far(mean, variance) & is_real & bool(one)
            self.centred_keys, self.centre = keys[chosen], columns.mean[chosen] * one

        if data.is_sparse:
            self.frame = Frame(one, NOTHING, NOTHING)
            gram = columns.variance * np.isin(keys, self.centred_keys)
        else:
            self.frame = _dense_frame(columns, one, self.centre, eps)
            gram = self.frame.gram[:-1]
        self.rounding = rounding(summaries, self.frame, columns, gram)

        # The engine's loss is a mean over the ordinary rows: this share of all of them.
        self.share = self.seen.weight / (self.seen.weight + weight_of(outliers))
        self.alpha = options.alpha / self.share
        if len(outliers.values) and self.typical_square:
            self.seen, self.typical_square = seen_in(data), 0.0

    @property
    def null_loss(self) -> float:
        """The objective with every coefficient at zero."""
        offset = 0.0 if self.frame.one else self.target.mean[0]
        return float(self.target.variance[0] + offset**2) / 2

    def inward(self, start: Model | None) -> tuple[Array, Array, Deflation | None]:
        """Return some keys with rows of their centred weights, proximal terms and pulls.

        A pull is the proximal term's gradient. All the other keys have zeros.
        """
        if start is None:
            keys, values, intercept = np.empty(0, int), NOTHING, self.target.mean[0]
        else:
            keys = np.flatnonzero(start[0])
            values, intercept = start[0][keys], start[1] + self._shift(start[0])
        keys = np.append(keys, self.n_features)
        stream = self._stream
        known = union(keys, self._outliers.keys, *([stream.keys] if stream else []))
        rows = np.zeros((3, len(known)))
        w, proximal, pull = rows
        w[:] = look_up(known, keys, np.append(values, self.frame.one * intercept))
        if stream:
            w[np.searchsorted(known, stream.outgrown)] = 0.0
            proximal[:] = stream.proximal(known, self.width)
            if self.frame.gram.size:
                proximal *= self.frame.gram > 0  # Such a column takes no steps at all.
        if not len(self._outliers.values):
            return known, rows, None
        at = np.searchsorted(known, np.append(self._outliers.keys, self.n_features))
        deflation = self._deflation(w[at], proximal[at])
        w[at], pull[at] = deflation.start, proximal[at] * (deflation.start - w[at])
        return known, rows, deflation

    def _deflation(self, w: Array, proximal: Array) -> Deflation:
        keys = np.append(self._outliers.keys, self.n_features)
        values = self._outliers.values
        values = values / np.sqrt(self.seen.weight)
        A, ones = np.ldexp(values[:, :-1], -exponents(self._units, keys)), values[:, -1]
        t, centre = A[:, -1].copy(), look_up(keys, self.centred_keys, self.centre)
        A -= np.outer(ones, centre)
        A[:, -1] = self.frame.one * ones
        weight, mean, variance = self.seen.at(keys).moments
        filled = weight / self.seen.weight
        gram = filled * (variance + (mean - centre) ** 2) + (1 - filled) * centre**2
        gram[-1] = 1.0
        curvature = gram + proximal + self._alphas(keys)
        # A column that varies only in the outliers is free to fit them.
        curvature[curvature == 0] = _FREE * curvature[curvature > 0].min()
        return Deflation(keys, A, t, curvature, w)

    def outward(self, w: Array) -> tuple[Array, float]:
        """Return the coefficients and the intercept in the caller's units."""
        return w[:-1], float(w[-1] - self._shift(w[:-1]))

    def _shift(self, coef: Array) -> float:
        return dot(self.centre, coef[self.centred_keys])

    def shard(
        self,
        keys: Array,
        start: Array,
        gradient: Array,
        gram: Array | None,
        deflation: Deflation | None,
    ) -> Shard:
        """Return a server's state, given sums over the rows of all the partitions."""
        (w, proximal, pull), ridge = start, self._alphas(keys)
        gradient = np.divide(gradient, self.target.weight, out=fresh(len(keys)))
        gradient += np.multiply(ridge, w, out=fresh(len(keys)))
        if deflation:
            gradient = deflation.gradient(gradient + pull)
        if gram is None:
            gram = self.frame.gram
        else:
            gram = np.divide(gram, self.target.weight, out=fresh(len(keys)))
        ridge += proximal
        return Shard.at(w, gradient, gram, ridge, deflation)

    def penalty(self, keys: Array, w: Array) -> float:
        """Return a server's part of the penalty."""
        return dot(self._alphas(keys) * w, w) / 2 if self.alpha else 0.0

    def _alphas(self, keys: Array) -> Array:
        """Return each key's penalty. In the unit of a huge column, none is left."""
        alphas = fresh(len(keys), fill=self.alpha)
        alphas[np.isin(keys, [*self._units, self.n_features], kind="sort")] = 0.0
        return alphas
