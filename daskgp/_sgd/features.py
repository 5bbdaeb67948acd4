"""The caller's features as a matrix: checked, and encoded if they are more than numbers."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from .._common.inputs import (
    MissingValues,
    as_features,
    has_sparse_columns,
    require_finite,
    sparse_table,
)
from .._common.typing import Array
from .._tables import Design, Encoding, as_rows, surveyed
from .loops import fresh
from .seen import Seen


def is_sparse(X: Any) -> bool:
    """Say whether X is stored sparsely. It can then have no gaps."""
    return scipy.sparse.issparse(X) or has_sparse_columns(X)


def as_matrix(X: Any, min_rows: int = 1, allow_nan: bool = False) -> Any:
    """Return checked float64 rows: CSR if X is sparse, and else an array.

    Only an array can ``allow_nan``.
    """
    if has_sparse_columns(X):
        X = sparse_table(X)
    if not scipy.sparse.issparse(X):
        return as_features(X, min_rows=min_rows, allow_nan=allow_nan)
    if X.ndim != 2 or X.shape[0] < min_rows or not 0 < X.shape[1] < 2**31 - 1:
        raise ValueError(
            "Sparse X must have two dimensions, at least one row and from 1 to "
            f"2**31 - 2 columns, but its shape is {X.shape}."
        )
    if X.dtype.kind == "c":
        raise ValueError("Complex data not supported. Pass the real part of X.")
    X = X.tocsr().astype(np.float64, copy=False)
    finite = np.isfinite(X.data, out=fresh(len(X.data), bool))
    if not finite.all():
        first = np.argmin(finite)
        require_finite(X.data[first].reshape(1, 1), "X", [int(X.indices[first])])
    return X


def with_gaps_filled(X: Any, seen: Seen, min_rows: int = 0) -> Any:
    """Return ``as_matrix(X)``, with the mean of the rows seen in each gap."""
    try:
        return as_matrix(X, min_rows)
    except MissingValues:
        rows = as_matrix(X, allow_nan=True)
        return np.where(np.isnan(rows), seen.means(rows.shape[1]), rows)


@dataclass(frozen=True)
class Features:
    """The way from a table with categories, times or gaps to a matrix of numbers."""

    encoding: Encoding
    design: Design

    @classmethod
    def of(cls, X: Any) -> Features:
        """Learn it from the training rows, in one pass."""
        encoding = Encoding.of(surveys := surveyed(X))
        tallies = [
            (c, np.array([*map(c.number, s.counts)]), np.array([*s.counts.values()]))
            for c, (_, s) in zip(encoding.columns, surveys, strict=True)
        ]
        return cls(encoding, Design.of(tallies))

    def __call__(self, X: Any, min_rows: int = 0) -> Any:
        return self.design(as_rows(X, self.encoding, min_rows))

    def centred(self, coef: Array, intercept: float) -> tuple[Array, float]:
        """Return the same model with each category's effects averaging 0 over the rows.

        A new level, which is in no column, then has the average effect.
        """
        coef = coef.copy()
        for own in self.design.categories():
            shares = self.design.means[own]
            intercept += (average := shares @ coef[own])
            coef[own] -= average * (shares > 0)
        return coef, intercept

    def saved(self) -> list[Any]:
        """Return plain values, for ``restored``."""
        return [self.encoding.saved(), self.design.saved()]

    @classmethod
    def restored(cls, encoding: list[Any], design: dict[str, Any]) -> Features:
        """Return what a model saved."""
        return cls(Encoding.restored(encoding), Design(**design))
