"""What a model remembers of the rows that it has seen."""

from dataclasses import dataclass, field, replace

import numpy as np

from .._typing import Array
from .loops import NOTHING
from .problem import Moments, look_up, pooled


@dataclass(frozen=True)
class History:
    """The weight, mean and variance of the stored values of each of ``keys``.

    Dense rows store every value. ``unrecorded`` is the weight of the rows that a
    sparse ``fit`` saw: it records only their nearly full columns, because fetching
    the others would cost as much as an epoch's merges.
    """

    n_rows: int = 0
    weight: float = 0.0
    unrecorded: float = 0.0
    keys: Array = field(default_factory=lambda: np.empty(0, np.int64))
    moments: Array = field(default_factory=lambda: np.empty((3, 0)))

    @staticmethod
    def of_columns(columns: Moments, keys: Array | None = None) -> "History":
        """Return the history of full columns: all of them, or only ``keys``."""
        weights = np.full(len(columns.mean), columns.weight)
        return History(
            columns.n_rows,
            columns.weight,
            0.0 if keys is None else columns.weight,
            np.arange(len(weights)) if keys is None else keys,
            np.array([weights, columns.mean, columns.variance]),
        )

    @staticmethod
    def of_format_1(
        n_rows: int, weight: float, mean: Array, variance: Array
    ) -> "History":
        """Return the history of an old model, which has no moments if it is sparse."""
        keys = None if len(mean) else NOTHING.astype(np.int64)
        return History.of_columns(Moments(n_rows, weight, mean, variance), keys)

    def at(self, keys: Array) -> "History":
        """Return the history of other sorted keys, with no weight for the new ones."""
        if np.array_equal(keys, self.keys):
            return self
        return replace(self, keys=keys, moments=look_up(keys, self.keys, self.moments))

    def __add__(self, other: "History") -> "History":
        keys = union(self.keys, other.keys)
        both = np.stack([self.at(keys).moments, other.at(keys).moments], axis=1)
        return History(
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
