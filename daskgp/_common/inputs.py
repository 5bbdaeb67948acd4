"""Users' data in: lists, arrays and frames become checked float64 arrays."""

import datetime
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, NoReturn

import dask
import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data
lazy import dask.array as da
lazy import pandas as pd

from .pairing import is_lazy, is_lazy_table, is_pandas, materialise
from .typing import Array

_TIMES = datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64
NO_WEIGHT = "Every sample_weight is zero. Give some row a positive weight."


class MissingValues(ValueError):
    """There is a NaN, a null or a masked value where a number is needed."""


def where(name: str, column: Any) -> str:
    """Return the words for an input, or for one of its columns."""
    return name if column is None else f"Column {column!r} of {name}"


def refuse_nested(place: str) -> NoReturn:
    """Raise the error for a column whose cells are not single values."""
    raise ValueError(f"{place} holds lists or structs. Give each number a column.")


def _require_numbers(dtype: Any, values: Any, place: str) -> None:
    """Refuse a column of text or dates. Only objects need their values to tell."""
    if hasattr(dtype, "categories"):
        dtype, values = dtype.categories.dtype, dtype.categories
    for cls in {dtype.type, *map(type, values if dtype.kind == "O" else ())}:
        if issubclass(cls, str | bytes):
            raise ValueError(
                f"{place} holds text. Convert it with pandas.to_numeric or cast. Only "
                "features can be categories, in a model that is fitted on a DataFrame "
                "where they are text too."
            )
        if issubclass(cls, _TIMES) or cls.__name__ == "Period":
            raise ValueError(
                f"{place} holds dates or durations. Convert it to a number, such as "
                "(column - start).to_numpy() / numpy.timedelta64(1, 'D') for days."
            )


def _is_plain_pandas(data: Any) -> bool:
    """Say whether the data is in pandas, in memory, and all in NumPy's own numbers."""
    if not hasattr(data, "to_numpy") or not hasattr(data, "iloc") or data.size == 0:
        return False
    dtypes = [data.dtype] if data.ndim == 1 else set(data.dtypes.values)
    return all(isinstance(d, np.dtype) and d.kind in "biuf" for d in dtypes)


def require_finite(
    values: Array, name: str, labels: Sequence[Any] | None, allow_nan: bool = False
) -> None:
    """Raise an error that names the first column with NaN or infinity, if any."""
    is_fine = np.isfinite(values)
    if is_fine.all() or (allow_nan and (is_fine := ~np.isinf(values)).all()):
        return
    first = tuple(np.argwhere(~is_fine)[0])
    if values.ndim == 2:
        name = where(name, int(first[1]) if labels is None else labels[first[1]])
    elif labels:
        name = where(name, labels[0])
    remedy = "Drop those rows, or replace the values."
    if np.isnan(values[first]):
        raise MissingValues(
            f"{name} contains NaN (a missing or masked value). {remedy}"
        )
    raise ValueError(f"{name} contains infinity. {remedy}")


def _unmasked(data: Any) -> Any:
    """Return an array or a list with a gap in place of each masked value."""
    if isinstance(data, np.ma.MaskedArray):
        values = data.data if data.dtype.kind in "biufc" else data.data.astype(object)
        return np.where(np.ma.getmaskarray(data), np.nan, values)
    if isinstance(data, list | tuple) and set(map(type, data)) - {float, int}:
        return [*map(_unmasked, data)]
    return data


def require_unmasked(data: Any, name: str) -> None:
    """Refuse masked values, in an array or in a list. Conversions would unmask them."""
    if isinstance(data, np.ma.MaskedArray):
        require_finite(np.where(np.ma.getmaskarray(data), np.nan, 0.0), name, None)
    elif isinstance(data, list | tuple) and set(map(type, data)) - {float, int}:
        for row in data:
            require_unmasked(row, name)


def as_frame(data: Any) -> Any:
    """Return a DataFrame or Series of any library but Dask in Narwhals, or else None."""
    if isinstance(data, np.ndarray | list | tuple | float | int):
        return None
    if nw.dependencies.is_polars_lazyframe(data):
        data = data.collect()
    frame = nw.from_native(data, allow_series=True, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(f"The rows of a {type(data)} have no order. Collect it first.")
    if frame is data and hasattr(data, "schema"):  # Such as an Arrow record batch.
        return nw.from_arrow(data, backend="pyarrow")
    return frame if isinstance(frame, nw.DataFrame | nw.Series) else None


def as_numbers(column: nw.Series[Any], place: str) -> Array:
    """Return a column of any library as NumPy's numbers, with NaN for its nulls."""
    if column.dtype.is_nested():
        refuse_nested(place)
    if column.dtype in (nw.Int128, nw.UInt128):  # NumPy has no such type.
        column = column.cast(nw.Float64)
    values = column.to_numpy()
    _require_numbers(values.dtype, values, place)
    if column.null_count():  # Arrow gives a null category another category's value.
        values = np.where(column.is_null().to_numpy(), np.nan, values)
    return values.astype(np.float64) if values.dtype.kind == "O" else values


def _as_array(
    data: Any, name: str, allow_nan: bool = False
) -> tuple[Any, Sequence[Any] | None]:
    """Return data in memory as an array with no text, dates or masks, and its labels."""
    if _is_plain_pandas(data):
        return data.to_numpy(np.float64), data.columns if data.ndim == 2 else [
            data.name
        ]
    if isinstance(frame := as_frame(data), nw.Series):
        if frame.dtype == nw.Array:  # Rows of equal length, such as embeddings.
            return _as_array(np.array(list(frame.to_numpy())), name)
        label = None if frame.name == "" else frame.name
        return as_numbers(frame, where(name, label)), [label]
    if frame is not None and (labels := frame.columns):
        columns = [as_numbers(c, where(name, c.name)) for c in frame.iter_columns()]
        return np.column_stack(columns), labels
    if scipy.sparse.issparse(data):  # scikit-learn has the words for it.
        return data, None
    require_unmasked(data := _unmasked(data) if allow_nan else data, name)
    values = np.asarray(data)
    if values.dtype.kind in "SU":  # A list's numbers would pass for text too.
        values = np.array(data, dtype=object)
    if values.dtype.kind not in "biuf":
        parts = enumerate(values.T) if values.ndim == 2 else [(None, values.ravel())]
        for i, column in parts:
            _require_numbers(values.dtype, column, where(name, i))
    return values, None


def as_floats(
    data: Any, name: str, *, table: bool, min_rows: int = 1, allow_nan: bool = False
) -> Array:
    """Return finite float64 values, which may share the caller's memory.

    A ``table`` has two dimensions; anything else may have one or two.
    """
    labels = None
    if type(data) is not np.ndarray or data.dtype != np.float64:
        data, labels = _as_array(data, name, allow_nan)
    is_ready = (
        type(data) is np.ndarray
        and data.dtype == np.float64
        and data.size > 0
        and (data.ndim == 2 or (data.ndim == 1 and not table))
    )
    if not is_ready:
        data = check_array(
            data,
            dtype=np.float64,
            ensure_all_finite=False,
            ensure_2d=table,
            ensure_min_samples=min_rows,
            input_name=name,
        )
    require_finite(data, name, labels, allow_nan)
    return data


def as_features(
    X: Any, *, vectors: bool = True, min_rows: int = 1, allow_nan: bool = False
) -> Array:
    """Return the rows of X: float64 vectors, or whatever a kernel takes instead."""
    if vectors:
        return as_floats(X, "X", table=True, min_rows=min_rows, allow_nan=allow_nan)
    require_unmasked(X, "X")
    if not is_pandas(X) and isinstance(frame := as_frame(X), nw.DataFrame):
        # Polars would give a date the type of the numbers beside it.
        is_numeric = all(dtype.is_numeric() for dtype in frame.schema.values())
        X = frame.to_numpy() if is_numeric else np.array(frame.rows(), dtype=object)
    try:
        rows = np.asarray(X)
    except ValueError:  # Sequences of different lengths.
        rows = np.fromiter(X, dtype=object)
    if rows.ndim == 0 or len(rows) < min_rows:
        raise ValueError(f"X must be a sequence of at least one sample. Got {X!r}.")
    if rows.dtype.kind == "f":
        rows = rows.astype(np.float64, copy=False)
        require_finite(rows, "X", None)
    return rows


def joined(old: Array, new: Array) -> Array:
    """Return the rows of both, as objects if they differ in shape or in kind."""
    are_text = {rows.dtype.kind in "SUT" for rows in (old, new)}
    if old.shape[1:] == new.shape[1:] and len(are_text) == 1:
        return np.concatenate([old, new])
    return np.fromiter([*old, *new], dtype=object)


def has_sparse_columns(X: Any) -> bool:
    """Say whether X is a DataFrame with at least one sparse column."""
    is_table = is_pandas(X) and X.ndim == 2
    return is_table and any(hasattr(dtype, "fill_value") for dtype in set(X.dtypes))


def sparse_table(X: Any) -> scipy.sparse.csc_array:
    """Return a DataFrame's checked values, without making its sparse columns dense."""
    rows, values = [], []
    for label, column in X.items():
        stored = column.array
        if getattr(stored, "fill_value", None) in (0,):
            own, numbers = stored.sp_index.indices, stored.sp_values.astype(np.float64)
        else:
            numbers = as_features(column.to_frame(label), min_rows=0)[:, 0]
            own = np.flatnonzero(numbers)
            numbers = numbers[own]
        require_finite(numbers[:, None], "X", [label])
        rows.append(own)
        values.append(numbers)
    starts = np.cumsum([0, *map(len, rows)])
    arrays = np.concatenate(values), np.concatenate(rows), starts
    return scipy.sparse.csc_array(arrays, shape=X.shape)


def as_targets(y: Any, n_rows: int) -> Array:
    """Return y as float64, with one or two dimensions and ``n_rows`` rows."""
    if y is None:
        raise ValueError("Fitting requires y to be passed, but the target y is None.")
    y = as_floats(y, "y", table=False)
    if len(y) != n_rows:
        raise ValueError(
            f"X and y have inconsistent numbers of samples: {n_rows} and {len(y)}. "
            "Give one target for each row of X."
        )
    return y


def as_variances(value: Any, name: str, shape: tuple[int, ...]) -> Array:
    """Return a variance for each row, in one column or in one for each target."""
    values = _as_array(materialise(value=value)[0], name)[0]
    values = values.astype(np.float64) if values.dtype.kind == "O" else values
    if values.dtype.kind not in "iuf" or not np.all((values >= 0) & (values < np.inf)):
        raise ValueError(
            f"{name} is a variance, so it must hold finite numbers that are at least 0."
        )
    n = shape[0]
    if values.shape not in ((), (1,), (n,), (n, 1), shape):
        raise ValueError(
            f"{name} must be a scalar or have one entry for each of the {n} rows. "
            f"Its shape is {values.shape}."
        )
    columns = values if values.ndim == 2 else values.reshape(-1, 1)
    return np.full((n, columns.shape[1]), columns, dtype=np.float64)


def as_weights(weights: Any, n_rows: int) -> Array:
    """Return ``sample_weight`` as one number for each row."""
    if weights is None:
        return np.ones(n_rows)
    if isinstance(weights, Real):
        weights = np.full(n_rows, weights)
    weights = as_floats(weights, "sample_weight", table=False, min_rows=0)
    if weights.shape != (n_rows,):
        raise ValueError(
            f"sample_weight has shape {weights.shape}, but it needs one number for "
            f"each of the {n_rows} rows of X."
        )
    if (weights < 0).any():
        raise ValueError("sample_weight has negative values. Use 0 to ignore a row.")
    return weights


def paired(X: Any, **given: Any) -> tuple[Any, ...]:
    """As ``materialise``, but lazy queries stay so if their rows can be paired anyway."""
    if not is_lazy(X) or (is_pandas(X) and any(map(is_lazy_table, given.values()))):
        return materialise(X=X, **given)
    if is_pandas(X) and any(map(is_pandas, given.values())):
        materialise(X=X.index.to_series(), **given)  # All of X may not fit in memory.
    return X, *given.values()


def with_predictions(
    model: BaseEstimator, X: Any, y: Any, sample_weight: Any = None, **asked: bool
) -> tuple[Any, ...]:
    """Return what ``model.predict`` gives, y and the weights, as arrays row for row."""
    X, y, sample_weight = paired(X, y=y, sample_weight=sample_weight)
    made = model.predict(X, **asked)
    moments = {"mean": made[0], "std": made[1]} if asked else {"mean": made}
    *found, y, weights = materialise(**moments, y=y, sample_weight=sample_weight)
    if weights is not None:
        weights = as_floats(weights, "sample_weight", table=False)
    return *found, as_floats(y, "y", table=False), weights


def _header(X: Any) -> Any:
    """Return something with the columns of X, computing nothing."""
    if isinstance(X, np.ndarray) or hasattr(X, "to_numpy"):
        return X
    if nw.dependencies.is_polars_lazyframe(X):
        return X.clear().collect()
    if not is_lazy(X):
        return X if (frame := as_frame(X)) is None else frame
    if is_pandas(X) and X.ndim == 2:
        return pd.DataFrame(columns=X.columns)
    return np.empty((0, *X.shape[1:]))


def feature_attributes(X: Any) -> dict[str, Any]:
    """Return ``n_features_in_`` and ``feature_names_in_``, where X has them."""
    if type(header := _header(X)) is np.ndarray and header.ndim > 1:
        return {"n_features_in_": header.shape[1]}
    blank = BaseEstimator()
    validate_data(blank, header, skip_check_array=True)
    return vars(blank)


def require_same_features(model: BaseEstimator, X: Any) -> None:
    """Check the number and names of the columns against those seen in ``fit``."""
    header, names = _header(X), getattr(model, "feature_names_in_", None)
    # The common cases, in a small part of scikit-learn's time.
    if names is None:
        width = getattr(model, "n_features_in_", None)  # None before a fit.
        is_table = type(header) is np.ndarray and header.ndim == 2
        is_same = is_table and width in (None, header.shape[1])
    else:
        found: Any = getattr(header, "columns", None)
        found = found.tolist() if hasattr(found, "tolist") else found
        is_same = found == names.tolist()
    if not is_same:
        validate_data(model, header, skip_check_array=True, reset=False)


def whole_rows(array: da.Array) -> da.Array:
    """Return a Dask array whose chunks hold whole rows."""
    if any(count > 1 for count in array.numblocks[1:]):
        return array.rechunk(dict.fromkeys(range(1, array.ndim), -1))
    return array


def lazy_features(
    X: Any, read: Callable[[Any], Array], *, vectors: bool = True
) -> da.Array:
    """Return a Dask collection as an array of whole rows, with ``read`` of each block."""
    if vectors:
        require_table(X)
    meta = np.empty((0,) * X.ndim, dtype=np.float64 if vectors else object)
    if is_pandas(X):
        width = tuple(len(X.columns) for _ in range(X.ndim - 1))
        read = dask.delayed(read)
        return da.concatenate(
            [
                da.from_delayed(read(part), (np.nan, *width), meta=meta)
                for part in X.to_delayed()
            ]
        )
    return whole_rows(X).map_blocks(read, meta=meta)


def require_table(X: Any) -> None:
    """Refuse a Dask collection that does not have two dimensions."""
    if X.ndim != 2:
        raise ValueError(
            f"X must have one row per sample and one column per feature, but it "
            f"has {X.ndim} dimension(s). For a single feature, pass X[:, None]."
        )
