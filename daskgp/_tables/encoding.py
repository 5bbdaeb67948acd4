"""From a frame to a float64 matrix with one column for each of its own."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import dask
import numpy as np

from .._common.inputs import as_features, as_frame, require_finite
from .._common.pairing import dask_scheduler, is_lazy, is_pandas
from .._common.typing import Array
from .cells import Survey, Typed, columns_of, holds_only_numbers, is_table
from .column import Column

_FEW_ROWS = 16  # Up to here, reading cell by cell is quicker than column by column.

type Surveys = list[tuple[Any, Survey]]


def _survey(X: Any) -> Surveys:
    if is_table(X):
        return [(name, cells.survey()) for name, cells in columns_of(X)]
    rows = as_features(X, min_rows=0, allow_nan=True)
    return [(i, Typed(column).survey()) for i, column in enumerate(rows.T)]


def _pandas_rows(X: Any) -> list[list[Any]]:
    # A wide frame gives a row in a quarter of the time that it takes to become an array.
    return [X.iloc[0].tolist()] if len(X) == 1 else X.to_numpy(object).tolist()


def surveyed(X: Any) -> Surveys:
    """Return each column's name and survey. A Dask collection takes one pass."""
    if not is_lazy(X):
        return _survey(X)
    parts = X.to_delayed() if is_pandas(X) else X.rechunk({1: -1}).to_delayed().ravel()
    found = dask.compute(*map(dask.delayed(_survey), parts), scheduler=dask_scheduler())
    return [
        (own[0][0], reduce(Survey.merged, (survey for _, survey in own)))
        for own in zip(*found, strict=True)
    ]


@dataclass(frozen=True)
class Encoding:
    """The way to read each column, as learned from the training rows."""

    columns: Sequence[Column]

    @staticmethod
    def is_needed(X: Any) -> bool:
        """Say whether X is a frame with more than numbers in it."""
        return is_table(X) and not holds_only_numbers(X)

    @classmethod
    def of(cls, surveys: Surveys) -> Encoding:
        """Learn an encoding."""
        return cls([Column.of(name, survey) for name, survey in surveys])

    def saved(self) -> list[list[Any]]:
        """Return plain values, for ``restored``."""
        return [column.saved() for column in self.columns]

    @classmethod
    def restored(cls, saved: list[list[Any]]) -> Encoding:
        """Return what a model saved."""
        return cls([Column(*own) for own in saved])

    def __call__(self, X: Any) -> Array:
        """Return the rows of a frame in memory that has the training columns."""
        frame = X if is_pandas(X) else as_frame(X)
        X = X if is_pandas(X) else frame.to_native()  # Collected, if it was a plan.
        if 0 < len(frame) <= _FEW_ROWS:
            cells = _pandas_rows(X) if is_pandas(X) else frame.rows()
            rows = np.array(
                [[*map(Column.number, self.columns, r, strict=True)] for r in cells]
            )
        else:
            rows = np.empty((len(frame), len(self.columns)))
            for f, (_, own) in enumerate(columns_of(X)):
                rows[:, f] = self.columns[f].numbers(own)
        require_finite(rows, "X", [c.name for c in self.columns], allow_nan=True)
        return rows


def as_rows(X: Any, encoding: Encoding | None, min_rows: int = 1) -> Array:
    """Return features in memory as float64 rows, with NaN for the gaps."""
    if encoding and is_table(X):
        rows = encoding(X)
        return rows if len(rows) >= min_rows else as_features(rows)  # Which raises.
    for column in encoding.columns if encoding else ():
        if column.kind not in ("number", "ignored"):
            raise ValueError(
                f"The model was fitted on a frame whose column {column.name!r} does not "
                "hold numbers, so X must be a frame too."
            )
    return as_features(X, min_rows=min_rows, allow_nan=True)
