"""From encoded rows to the columns of a linear model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from .._common.typing import Array
from .column import Column

_SPARSE_GROWTH = 8  # Columns a feature, beyond which storing the zeros costs more.


@dataclass(frozen=True)
class Design:
    """A column for each number and each level, and one for a feature's gaps if it had any.

    A missing number takes its training mean. A new level is in no column. The first
    four arrays have an entry for each feature.
    """

    starts: Array  # Its first column.
    n_levels: Array  # 0 for a number.
    has_gaps: Array  # If so, their column is its last.
    is_used: Array
    means: Array  # Of each column, in training.
    names: list[str]

    @classmethod
    def of(cls, tallies: Sequence[tuple[Column, Array, Array] | None]) -> Design:
        """Lay out features, given each one's encoded values and their counts, or None."""
        layout, means, names = [], list[float](), list[str]()
        for tally in tallies:
            if tally is None:
                layout.append((len(names), 0, False, False))
                continue
            (column, values, counts), total = tally, max(tally[2].sum(), 1)
            name = column.title
            n_gaps, is_known = counts[np.isnan(values)].sum(), ~np.isnan(values)
            values, counts = values[is_known], counts[is_known]
            layout.append((len(names), len(column.levels), n_gaps > 0, True))
            if column.levels:
                sizes = np.bincount(values.astype(int), counts, len(column.levels))
                means += list(sizes / total)
                names += [f"{name}={level}" for level in column.levels]
            else:
                means.append(float(values @ (counts / max(counts.sum(), 1))))
                names.append(name)
            if n_gaps:
                means.append(n_gaps / total)
                names.append(f"{name} is missing")
        starts, n_levels, has_gaps, is_used = map(np.array, zip(*layout, strict=True))
        return cls(starts, n_levels, has_gaps, is_used, np.array(means), names)

    @classmethod
    def of_rows(
        cls, X: Array, columns: Sequence[Column], chosen: Sequence[Any]
    ) -> Design:
        """Lay out the features of encoded rows that are chosen by name or position."""
        found = {key: f for f in range(len(columns)) for key in (f, f - len(columns))}
        found |= {c.name: f for f, c in enumerate(columns) if isinstance(c.name, str)}  # type: ignore[misc]
        if unknown := [key for key in chosen if key not in found]:
            raise ValueError(
                f"trend has {unknown[0]!r}, which is not the name or the position of one "
                f"of X's {len(columns)} columns."
            )
        used, ones = {found[key] for key in chosen}, np.ones(len(X))
        return cls.of(
            [(c, X[:, f], ones) if f in used else None for f, c in enumerate(columns)]
        )

    def saved(self) -> dict[str, Any]:
        """Return plain values, from which the constructor makes it again."""
        return dict(vars(self))

    def categories(self) -> list[slice]:
        """Return the columns of each category. Every training row is in one of them."""
        stops = self.starts + self.n_levels + self.has_gaps
        return [slice(self.starts[f], stops[f]) for f in np.flatnonzero(self.n_levels)]

    def contrasts(self, X: Array) -> Array:
        """Return columns that are independent of an intercept, one for each of ``kept()``.

        A new level is the training rows' mixture of levels.
        """
        H = self(X, dense=True)
        for own in self.categories():
            H[~H[:, own].any(axis=1), own] = self.means[own]
        return H[:, self.kept()]

    def contrast_slopes(self) -> Array:
        """Return the derivative of each contrast by each feature."""
        is_own = self.starts[:, None] == self.kept()
        return 1.0 * (is_own & (self.is_used & (self.n_levels == 0))[:, None])

    def owners(self) -> Array:
        """Return the feature that each contrast comes from."""
        return self.starts.searchsorted(self.kept(), side="right") - 1

    def unknowns(self, X: Array) -> Array:
        """Say which entries of X are new levels, or gaps that have no column."""
        return (np.isnan(X) & ~self.has_gaps) | (
            (self.n_levels > 0) & (self.n_levels <= X)
        )

    def kept(self) -> Array:
        """Return the columns, less the first level of each category that training had."""
        firsts = [
            own.start + np.argmax(self.means[own] > 0) for own in self.categories()
        ]
        return np.setdiff1d(np.arange(len(self.names)), firsts)

    def __call__(self, X: Array, dense: bool = False) -> Any:
        """Return the design matrix: in CSR if it is mostly zeros, unless ``dense``."""
        is_gap, shape = np.isnan(X), (len(X), len(self.names))
        i, f = np.nonzero(self.is_used & ((self.n_levels == 0) | (self.n_levels > X)))
        values, is_level = X[i, f], self.n_levels[f] > 0
        j = self.starts[f] + np.where(is_level, values, 0).astype(int)
        values = np.where(is_level, 1.0, np.where(is_gap[i, f], self.means[j], values))
        gap_i, gap_f = np.nonzero(is_gap & self.has_gaps)
        gap_j = (self.starts + np.maximum(self.n_levels, 1))[gap_f]
        where = np.append(i, gap_i), np.append(j, gap_j)
        values = np.append(values, np.ones(len(gap_i)))
        if not dense and shape[1] > _SPARSE_GROWTH * X.shape[1]:
            return scipy.sparse.csr_array((values, where), shape)
        out = np.zeros(shape)
        out[where] = values
        return out
