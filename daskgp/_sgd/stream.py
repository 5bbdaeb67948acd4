"""How firmly the earlier rows of a stream hold each weight against the next batch.

A batch minimises its own objective plus ``proximal * (w - w_before)**2 / 2`` for each
key. That is an implicit SGD step of 1 / sqrt(the key's rows x values in a row), on
columns that are centred and scaled by the *earlier* rows. A batch that holds far
larger values than those therefore outweighs them, as it does in least squares.
"""

import functools
import operator

import numpy as np

from .._common.typing import Array
from .loops import look_up
from .moments import Moments, is_far
from .partitions import Partitions
from .resolution import epsilon, varies
from .seen import Seen
from .sparse import SparseRows

_FEW = 2  # Times the values in a row: the rows that it takes to determine a key.
_OUTGROWN = 1e16  # Times the earlier squares, which then vanish in any sum.
_SHOWN = 20  # Rows that show what a column was like in an unrecorded past.


def seen_in(data: Partitions) -> Seen:
    """Return the moments of every column that the rows use."""
    if not data.is_sparse:
        return Seen.of_columns(Moments.merge([s.columns for s in data.summaries]))
    return functools.reduce(operator.add, data.fetch("seen", SparseRows.seen))


class Stream:
    """The next batch, beside the rows before it.

    ``past`` has the earlier rows' moments in the ``centred_keys``, and ``after``
    includes the batch. A batch stands in for a past that is unknown. The weights of the
    ``outgrown`` keys were learned on values far too small to say anything of these.
    """

    def __init__(self, data: Partitions, before: Seen, centres: bool) -> None:
        batch = seen_in(data)
        self.after = before + batch
        self._is_sparse = data.is_sparse
        self.keys, self._batch_weight = batch.keys, batch.weight
        self._before, self._row = before, self.after.weight / self.after.n_rows

        keys = self.after.keys
        old, new = before.at(keys).moments, batch.at(keys).moments
        _, mean, variance = np.where(old[0] > 0, old, new)
        self._counts, self._new_counts = self._count(old[0], new[0]), new[0]
        self._recorded, recorded = old[0], before.weight - before.unrecorded
        if before.unrecorded and recorded >= _SHOWN * self._row:
            filled = old[0] / recorded
        elif before.weight:
            # A few rows cannot show that a sparse column was full before them.
            filled = (old[0] if self._is_sparse else self._counts) / before.weight
        else:
            filled = new[0] / batch.weight
        filled = np.where(filled > 1 - 1e-9, 1.0, filled)
        with np.errstate(over="ignore", invalid="ignore"):  # The caller checks.
            self._squares = variance + mean**2
            self.outgrown = keys[new[2] + new[1] ** 2 > _OUTGROWN * self._squares]
            past_variance = filled * variance + filled * (1 - filled) * mean * mean
        self._largest = self._squares.max(initial=0.0)
        chosen = np.full(len(keys), True)
        if self._is_sparse:
            is_real = varies(mean, past_variance, epsilon(data.summaries))
            chosen = is_far(filled * mean, past_variance) & is_real & centres
        self.centred_keys = keys[chosen]
        self.past = Moments(
            before.n_rows, before.weight, (filled * mean)[chosen], past_variance[chosen]
        )
        if centres:
            self._squares[chosen] = past_variance[chosen]
            self._counts[chosen] = before.weight

    def _count(self, old: Array, new: Array) -> Array:
        """Return the weight of the earlier rows that held each key."""
        before = self._before
        recorded = before.weight - before.unrecorded + self._batch_weight
        frequency = np.maximum(old + new, self._row) / recorded
        return np.minimum(old + before.unrecorded * frequency, before.weight)

    def proximal(self, keys: Array, width: float) -> Array:
        """Return the curvature that holds each key. The last is the intercept."""
        columns = np.array(
            [self._squares, self._counts, self._new_counts, self._recorded]
        )
        squares, counts, new, recorded = look_up(keys, self.after.keys, columns)
        counts = np.where(counts + new > 0, counts, self._count(new, new))
        squares[-1], counts[-1], new[-1] = 1.0, self._before.weight, self._batch_weight
        # The first rows of a key would otherwise be fitted with their noise.
        is_young = counts + new < _FEW * width * self._row
        counts = np.where(is_young, np.maximum(counts, self._row), counts)
        if self._is_sparse and len(self._squares):
            # Nor do they show its scale: by chance they may all be tiny.
            unsure = np.append((is_young | (squares + new == 0))[:-1], False)
            squares[unsure] = np.maximum(squares[unsure], np.median(self._squares))
        if self._before.unrecorded:
            # Erring high only delays a key, until its own rows have shown its scale.
            unsure = np.append(recorded[:-1] < _SHOWN * self._row, False)
            squares[unsure] = np.maximum(squares[unsure], self._largest)
        return (
            squares
            * np.sqrt(width * counts / self._row)
            * (self._row / self._batch_weight)
        )
