"""Setting aside the rows that are huge in several columns, as rows of sentinels are.

Scaling each column by itself copes with one huge value. A row of them makes the columns
look equal, and hides all the other rows. Such rows are therefore kept apart, as the
triangular factor of their least-squares problem, and ``deflation`` fits them exactly.
Which rows are chosen affects only the conditioning: the objective stays the same.
"""

from dataclasses import dataclass, replace

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .._common.jit import compiled
from .._common.typing import Array
from .._common.warnings import warn
from .._runtime.workarounds import one_blas_thread
from .block import SAMPLE_ROWS, Table
from .loops import dot, frozen, look_up, union
from .partitions import Partitions, Rows, join
from .records import Model
from .seen import Seen
from .units import exponents

# An outlier exceeds this times the norm of its column's ordinary values.
_DOMINANT = 5.0
_SHOWN = 8  # The values that show a column's scale. With fewer, it gets the widest.
_MAX_WORK = 1e9  # Operations to factor the outliers. More of them stay among the rows.
# Sparse outliers fill in. Their factor may have this many entries for each stored value,
# or else so few that it takes milliseconds.
_FILL_IN, _SMALL_FACTOR = 4, 100_000
# Times an outlier. Hundreds of such rows are more than epochs can see past.
_HIDING = 1e3


@compiled()
def _count_beyond(X: Array, centre: Array, limit: Array, counts: Array) -> None:
    for i in range(len(X)):
        for j in range(X.shape[1]):
            counts[i] += abs(X[i, j] - centre[j]) > limit[j]


@dataclass(frozen=True)
class _Ordinary:
    """The centre and scale of some keys. All others have the ``widest`` scale."""

    keys: Array
    centre: Array
    scale: Array  # 0 where it is unknown.
    widest: float
    n_rows: int

    def at(self, keys: Array) -> tuple[Array, Array]:
        centre, scale = look_up(keys, self.keys, np.array([self.centre, self.scale]))
        return centre, _DOMINANT * np.where(scale > 0, scale, self.widest)

    def outlying(self, rows: Rows, times: float = 1.0) -> Array:
        """Say which rows have two or more outliers, the target included."""
        (centre, limit), X = self.at(rows.keys), rows.X
        limit *= times * np.sqrt(self.n_rows)
        counts = (np.abs(rows.y - centre[-1]) > limit[-1]).astype(int)
        if isinstance(X, np.ndarray):
            _count_beyond(frozen(X), centre, limit, counts)
            return counts > 1
        entries = np.flatnonzero(np.abs(X.data - centre[X.indices]) > limit[X.indices])
        np.add.at(counts, np.searchsorted(X.indptr, entries, side="right") - 1, 1)
        return counts > 1

    def may_occur(self, data: Partitions, weight: float) -> bool:
        """Say whether the summaries leave room for outliers, which few data do."""
        narrowest = _DOMINANT * self.scale.min(
            where=self.scale > 0, initial=self.widest
        )
        for own in data.summaries:
            keys = own.nearly_full if own.is_sparse else range(own.n_features)
            centre, limit = self.at(np.append(keys, own.n_features).astype(int))
            mean = np.append(own.columns.mean, own.target.mean)
            deviation = np.sqrt(np.append(own.columns.variance, own.target.variance))
            size = (
                np.hypot(mean - centre, deviation) * (own.target.weight / weight) ** 0.5
            )
            is_wide = (own.largest_squares / weight) ** 0.5 > narrowest
            if np.sum(size > limit) > 1 or is_wide or len(own.extreme):
                return True
        return False


def _in_sample(sample: Table, n_features: int, n_rows: int) -> _Ordinary:
    """Return medians, and median deviations among the values that deviate."""
    values = np.sort(sample.values[:, :-1], axis=0)
    centre = values[(len(values) - 1) // 2]
    deviations = np.sort(np.abs(values - centre), axis=0)
    counts = np.count_nonzero(deviations, axis=0)
    scale = deviations[len(values) - 1 - counts // 2, np.arange(len(counts))]
    widest = scale.max(where=counts > 1, initial=0.0) or np.inf
    keys = np.append(sample.keys, n_features)
    return _Ordinary(keys, centre, scale * (counts >= _SHOWN), widest, n_rows)


def _in_past(seen: Seen, n_features: int, n_rows: int) -> _Ordinary:
    """Return the earlier rows' means and deviations. The target's are not recorded."""
    weight, mean, variance = seen.moments
    centre = np.where(weight > (1 - 1e-9) * seen.weight, mean, 0.0)
    scale = np.hypot(mean - centre, np.sqrt(variance))
    centre, scale = np.ldexp([centre, scale], exponents(seen.units, seen.keys))
    widest = scale.max(initial=0.0) or np.inf
    scale *= weight / seen.weight * seen.n_rows >= _SHOWN
    keys, centre = np.append(seen.keys, n_features), np.append(centre, 0.0)
    return _Ordinary(keys, centre, np.append(scale, np.inf), widest, n_rows)


def _factor(table: Table) -> Table:
    with one_blas_thread():
        return Table(table.keys, np.linalg.qr(table.values, mode="r"))


def _survey(rows: Rows, ordinary: _Ordinary) -> tuple[int, Array, bool]:
    """Return the number of outliers, their keys, and whether they hide the other rows."""
    X = rows.X[ordinary.outlying(rows)]
    used = np.arange(X.shape[1]) if isinstance(X, np.ndarray) else np.unique(X.indices)
    hide = X.shape[0] > 0 and bool(ordinary.outlying(rows, _HIDING).any())
    return X.shape[0], rows.keys[used], hide


def _are_worth_factoring(data: Partitions, ordinary: _Ordinary, known: Table) -> bool:
    """Say whether there are new outliers, and few enough in all to factor densely."""
    counts, keys, hide = zip(*data.fetch("survey", _survey, ordinary), strict=True)
    height, width = len(known.values) + sum(counts), len(union(known.keys, *keys))
    size = height * width
    if (
        size <= max(_SMALL_FACTOR, _FILL_IN * data.n_values)
        and size * min(height, width) < _MAX_WORK
    ):
        return any(counts)
    if any(hide):
        warn(
            "So many rows hold huge values that rounding hides the other rows, which may "
            "be fitted poorly. Drop or mend the rows that hold sentinel values.",
            ConvergenceWarning,
        )
    return False


def _outliers(rows: Rows, ordinary: _Ordinary) -> Table:
    table = Table.of(rows.take(np.flatnonzero(ordinary.outlying(rows)), True))
    values, root = table.values[:, :-1], np.sqrt(table.values[:, -1:])
    return _factor(Table(table.keys, np.hstack([root * values, root])[root[:, 0] > 0]))


def _others(rows: Rows, ordinary: _Ordinary) -> Rows:
    is_outlier = ordinary.outlying(rows)
    return (
        join(rows.take(np.flatnonzero(~is_outlier), True)) if is_outlier.any() else rows
    )


def weight_of(outliers: Table) -> float:
    """Return the total weight of the rows behind a factor."""
    return float(np.sum(outliers.values[:, -1] ** 2))


def set_aside(
    data: Partitions, seen: Seen, model: Model | None
) -> tuple[Partitions, Seen, Table]:
    """Return the ordinary rows, the past with all outliers, and a stream's first rows.

    If one of the first rows now proves to be an outlier, the past is empty, and those
    rows have joined the data.
    """
    n_features, first = data.n_features, Table()
    n_rows = seen.n_rows + sum(own.target.n_rows for own in data.summaries)
    weight = seen.weight + sum(own.target.weight for own in data.summaries)
    if seen.weight and not len(seen.first.values):
        if weight_of(seen.outliers) > seen.weight:  # They are the ordinary rows now.
            return data, seen, first
        ordinary = _in_past(seen, n_features, n_rows)
    else:
        step = 1 if n_rows < 2 * SAMPLE_ROWS else max(1, len(data.refs) // 2)
        sample = Table.stack(seen.first, *(s.sample for s in data.summaries[::step]))
        ordinary = _in_sample(sample, n_features, n_rows)
        if max(n_rows, len(sample.values)) < SAMPLE_ROWS:
            first = sample
        if seen.weight:
            again = data.with_table(seen.first)
            if len(seen.outliers.values) or ordinary.outlying(again.refs[-1]).any():
                data, seen = again, Seen()
    if not (
        ordinary.may_occur(data, weight)
        and _are_worth_factoring(data, ordinary, seen.outliers)
    ):
        return data, seen, first
    found = Table.stack(*data.fetch("outliers", _outliers, ordinary))
    if not len(found.values):
        return data, seen, first
    others = data.map(_others, ordinary)
    if not any(own.target.weight for own in others.summaries):
        if not (model and seen.weight):
            return data, seen, first
        # The engine needs a row: an ordinary one that the model fits teaches nothing.
        keys, x = ordinary.keys[:-1], ordinary.centre[:-1]
        row = [*x, dot(x, model[0][keys]) + model[1], seen.weight / seen.n_rows]
        others = others.with_table(Table(keys, np.array([row])))
    outliers = _factor(Table.stack(seen.outliers, found))
    return others.with_weight(), replace(seen, outliers=outliers), first
