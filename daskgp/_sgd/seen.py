"""What a model remembers of the rows that it has seen."""

from dataclasses import dataclass, field, replace

import numpy as np

from .._common.typing import Array
from .loops import look_up
from .moments import Moments, pooled


@dataclass(frozen=True)
class Seen:
    """The weight, mean and variance of the stored values of each of ``keys``.

    Dense rows store every value. ``unrecorded`` is the weight of earlier rows of whose
    columns nothing is known, which only a sparse model saved in format 1 has.
    """

    n_rows: int = 0
    weight: float = 0.0
    unrecorded: float = 0.0
    keys: Array = field(default_factory=lambda: np.empty(0, np.int64))
    moments: Array = field(default_factory=lambda: np.empty((3, 0)))

    @staticmethod
    def of_columns(columns: Moments, keys: Array | None = None) -> Seen:
        """Return the record of full columns: all of them, or only ``keys``."""
        weights = np.full(len(columns.mean), columns.weight)
        return Seen(
            columns.n_rows,
            columns.weight,
            0.0,
            np.arange(len(weights)) if keys is None else keys,
            np.array([weights, columns.mean, columns.variance]),
        )

    @staticmethod
    def of_format_1(n_rows: int, weight: float, mean: Array, variance: Array) -> Seen:
        """Return the record of an old model, which has no moments if it is sparse."""
        seen = Seen.of_columns(Moments(n_rows, weight, mean, variance))
        return seen if len(mean) else replace(seen, unrecorded=weight)

    def with_rare_keys(self, keys: Array, gram: Array, typical: float) -> Seen:
        """Add sorted keys of which only the mean square over all the rows is known.

        Fetching their counts too would cost a fit another merge. They are taken to hold
        values of the ``typical`` square, which is right for one-hot columns.
        """
        with np.errstate(over="ignore"):
            share = np.maximum(np.minimum(gram / typical, 1.0), 1 / self.n_rows)
        guess = np.array([share * self.weight, np.zeros(len(keys)), gram / share])
        known = union(keys, self.keys)
        moments = guess if len(known) == len(keys) else look_up(known, keys, guess)
        moments[:, np.searchsorted(known, self.keys)] = self.moments
        return replace(self, keys=known, moments=moments)

    def at(self, keys: Array) -> Seen:
        """Return the record of other sorted keys, with no weight for the new ones."""
        if np.array_equal(keys, self.keys):
            return self
        return replace(self, keys=keys, moments=look_up(keys, self.keys, self.moments))

    def __add__(self, other: Seen) -> Seen:
        keys = union(self.keys, other.keys)
        both = np.stack([self.at(keys).moments, other.at(keys).moments], axis=1)
        return Seen(
            self.n_rows + other.n_rows,
            self.weight + other.weight,
            self.unrecorded + other.unrecorded,
            keys,
            np.array([both[0].sum(axis=0), *pooled(*both)]),
        )


def union(*keys: Array) -> Array:
    """Return the sorted keys that are in any of some sorted arrays."""
    merged = np.sort(np.concatenate(keys), kind="stable")  # Merges the sorted runs.
    return merged[np.diff(merged, prepend=-1) > 0]
