"""Strips: runs of rows of a kernel matrix, small enough to stay in the cache."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from .._common.typing import Array


class Points:
    """Samples, with the contiguous layouts that compiled loops want.

    ``lasting`` are the same samples, which keep what is the same at every theta.
    """

    __slots__ = ("X", "_columns", "_derived", "_rows", "lasting")

    def __init__(self, X: Array, lasting: Points | None = None) -> None:
        self.X, self.lasting = X, lasting
        self._rows: Array | None = None
        self._columns: Array | None = None
        self._derived: dict[Hashable, Any] = {}

    def __len__(self) -> int:
        return len(self.X)

    def as_rows(self) -> Array:
        """Return a copy of shape (samples, features)."""
        if self._rows is None:
            self._rows = np.array(self.X, dtype=np.float64, order="C")
        return self._rows

    def as_columns(self) -> Array:
        """Return an array of shape (features, samples), which may be X's own memory."""
        if self._columns is None:
            copy = None if self.X.T.flags.carray else True
            self._columns = np.array(self.X.T, dtype=np.float64, order="C", copy=copy)
        return self._columns

    def derived(self, key: Hashable, make: Callable[[Array], Any]) -> Any:
        """Return ``make(X)``, which is called only once for each key."""
        if key not in self._derived:
            self._derived[key] = make(self.X)
        return self._derived[key]


class Strip(NamedTuple):
    """The covariances of A with B.

    If ``same``, the first samples of B are the very observations of A, and share
    their white noise. Otherwise none do, even if their inputs are equal. A strip
    that ``is_cached`` is a whole matrix, whose gradient will be asked for as well. In one
    that ``is_silent`` they are A's observations too, but their noise is left out.
    """

    A: Points
    B: Points
    same: bool = False
    is_cached: bool = False
    is_silent: bool = False

    def is_diagonal(self) -> bool:
        """Say whether the diagonal pairs each observation with itself."""
        return self.same or self.is_silent

    def empty(self) -> Array:
        """Return an uninitialised array of the strip's shape."""
        return np.empty((len(self.A), len(self.B)))
