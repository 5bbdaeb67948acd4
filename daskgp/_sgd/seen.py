"""What a model remembers of the rows that it has seen."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .._common.typing import Array
from .block import Table
from .loops import look_up, union
from .moments import Moments, pooled


@dataclass(frozen=True)
class Seen:
    """The weight, mean and variance of the stored values of each of ``keys``.

    Dense rows store every value. ``unrecorded`` is the weight of earlier rows of whose
    columns nothing is known, which only a sparse model saved in format 1 has.

    The moments are in ``units``, and leave out the ``outliers``. ``first`` has all the
    rows of a stream for as long as they are too few to tell which are outliers.
    """

    n_rows: int = 0
    weight: float = 0.0
    unrecorded: float = 0.0
    keys: Array = field(default_factory=lambda: np.empty(0, np.int64))
    moments: Array = field(default_factory=lambda: np.empty((3, 0)))
    units: dict[int, int] = field(default_factory=dict)
    outliers: Table = field(default_factory=Table)
    first: Table = field(default_factory=Table)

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

    def saved(self) -> dict[str, Any]:
        """Return plain values, for ``restored``."""
        own = dict(vars(self))
        tables = {name: dict(vars(own.pop(name))) for name in ("outliers", "first")}
        return {"units": own.pop("units"), "history": own, "tables": tables}

    @staticmethod
    def restored(saved: dict[str, Any]) -> Seen:
        """Return what a model saved. A sparse one in format 1 has no moments."""
        if "seen" in saved:
            seen = Seen.of_columns(Moments(**saved["seen"]))
            return seen if len(seen.keys) else replace(seen, unrecorded=seen.weight)
        tables = {name: Table(**own) for name, own in saved.get("tables", {}).items()}
        return Seen(**saved["history"] | tables, units=saved.get("units", {}))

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

    def means(self, n_features: int) -> Array:
        """Return each column's mean over all the rows, in the caller's units."""
        keys = np.arange(n_features)
        weights, means, _ = self.at(keys).moments
        exponents = (
            [self.units.get(key, 0) for key in keys.tolist()] if self.units else 0
        )
        return np.ldexp(means * (weights / (self.weight or 1.0)), exponents)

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
