"""The columns of any library's frame in one form, and surveys of what they hold."""

from collections import Counter
from collections.abc import Iterator
from datetime import UTC
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import is_polars_lazyframe
lazy import pyarrow as pa

from .._common.inputs import as_frame, as_numbers, refuse_nested, where
from .._common.pairing import is_lazy, is_pandas
from .._common.typing import Array
from .values import meaning


class Survey(NamedTuple):
    """How often each value occurs in a column. Those of partitions add up.

    A column whose type is a number or a time is summed up by its mean and its least.
    """

    counts: Counter[Any]
    is_category: bool = False  # By its type. All of its levels are then in ``counts``.
    is_ordered: bool = False

    def merged(self, other: Survey) -> Survey:
        """Return the survey of both parts of a column."""
        counts = self.counts.copy()
        counts.update(other.counts)
        return self._replace(counts=counts)


class Typed(NamedTuple):
    """A column of float64, datetime64 or timedelta64. Zoned times are in UTC."""

    values: Array
    is_zoned: bool = False

    def survey(self) -> Survey:
        known = self.values[np.isfinite(self.values)]
        counts: Counter[Any] = Counter({None: len(self.values) - len(known)})
        if len(known):
            # Times are summed as floats, since their integers would overflow.
            kind = known.dtype.kind
            numbers = (
                known if kind == "f" else known.astype(f"{kind}8[us]").astype(float)
            )
            ends = np.array([numbers.min(), numbers.mean()])
            ends = ends if kind == "f" else ends.astype(np.int64).astype(f"{kind}8[us]")
            for value, count in zip(ends, (0, len(known)), strict=True):
                read: Any = meaning(value)
                counts[read.replace(tzinfo=UTC) if self.is_zoned else read] += count
        return Survey(counts)


class Coded(NamedTuple):
    """A column as its distinct Python values, and the position of each row's."""

    values: list[Any]
    codes: Array
    is_category: bool = False
    is_ordered: bool = False

    def survey(self) -> Survey:
        sizes = np.bincount(self.codes % len(self.values), minlength=len(self.values))
        counts: Counter[Any] = Counter()
        for value, size in zip(self.values, sizes.tolist(), strict=True):
            counts[value] += size
        return Survey(counts, self.is_category, self.is_ordered)


def is_table(X: Any) -> bool:
    """Say whether X is a DataFrame of any library, in memory or not."""
    if isinstance(X, np.ndarray):
        return False
    if is_pandas(X):
        return X.ndim == 2
    if is_polars_lazyframe(X):
        return True
    return not is_lazy(X) and isinstance(as_frame(X), nw.DataFrame)


def holds_only_numbers(X: Any) -> bool:
    """Say whether the type of each of a frame's columns is a number or a boolean."""
    if is_pandas(X):
        return all(dtype.kind in "biuf" for dtype in X.dtypes.values)
    return all(map(_is_number, as_frame(X).schema.values()))


def _is_number(dtype: Any) -> bool:
    return dtype.is_numeric() or dtype == nw.Boolean


def columns_of(X: Any) -> Iterator[tuple[Any, Typed | Coded]]:
    """Yield the name and the cells of each column of a frame in memory."""
    if is_pandas(X):
        return ((name, _from_pandas(c, where("X", name))) for name, c in X.items())
    columns = as_frame(X).iter_columns()
    return ((c.name, _from_narwhals(c, where("X", c.name))) for c in columns)


def _from_pandas(column: Any, place: str) -> Typed | Coded:
    dtype = column.dtype
    if dtype.kind in "biuf":
        return Typed(column.to_numpy(np.float64, na_value=np.nan))
    if hasattr(dtype, "pyarrow_dtype"):
        return _from_narwhals(as_frame(pa.chunked_array(pa.array(column))), place)
    if dtype.kind in "mM":
        return _from_narwhals(as_frame(column), place)
    if dtype.kind == "c":
        raise ValueError(f"{place}: Complex data not supported.")
    # pandas gives a gap the code -1, which points at the None.
    if hasattr(dtype, "categories"):
        levels = [*dtype.categories.tolist(), None]
        return Coded(levels, column.array.codes.astype(int), True, bool(dtype.ordered))
    try:
        codes, values = column.array.factorize()
    except TypeError:
        refuse_nested(place)
    return Coded([*values.tolist(), None], codes)


def _from_narwhals(column: nw.Series[Any], place: str) -> Typed | Coded:
    dtype = column.dtype
    if _is_number(dtype) or dtype.is_nested():
        return Typed(as_numbers(column, place).astype(np.float64, copy=False))
    if dtype == nw.Date:
        return Typed(column.cast(nw.Datetime("us")).to_numpy())
    if is_zoned := getattr(dtype, "time_zone", None) is not None:
        column = column.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    if dtype in (nw.Datetime, nw.Duration):
        return Typed(column.to_numpy(), is_zoned)
    is_category = dtype in (nw.Categorical, nw.Enum)
    is_ordered = is_category and nw.is_ordered_categorical(column)
    levels = column.cat.get_categories().to_list() if is_ordered else []
    found = {value: code for code, value in enumerate([*levels, None])}
    codes = [found.setdefault(value, len(found)) for value in column.to_list()]
    return Coded(list(found), np.array(codes, dtype=int), is_category, is_ordered)
