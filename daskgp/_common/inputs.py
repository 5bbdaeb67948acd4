"""Users' data in: lists, NumPy, pandas and Dask become checked float64 arrays."""

import datetime
import itertools
from collections.abc import Sequence
from typing import Any

import dask
import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data
lazy import dask.array as da
lazy import pandas as pd

from .typing import Array

_TEXT = (
    "text. Convert numbers with pandas.to_numeric, encode categories with "
    "sklearn.preprocessing.OneHotEncoder, or drop it."
)
_DATES = (
    "dates or durations. Convert it to a number, such as "
    "(column - start) / numpy.timedelta64(1, 'D') for days."
)


def is_lazy(data: Any) -> bool:
    """Say whether the data is a Dask collection."""
    return not isinstance(data, np.ndarray) and dask.is_dask_collection(data)


def materialise(**named: Any) -> tuple[Any, ...]:
    """Return data whose rows go together, in memory and fit to be paired by position.

    The keywords are the names that errors use. Dask collections are computed together.
    """
    data = tuple(named.values())
    if any(map(is_lazy, data)):
        # Dask warns if DataFrames share a call with other collections.
        frames = dask.compute(
            *(d if _is_pandas(d) else None for d in data), traverse=False
        )
        others = dask.compute(
            *(None if _is_pandas(d) else d for d in data), traverse=False
        )
        data = tuple(o if f is None else f for f, o in zip(frames, others, strict=True))
    require_same_order(
        {k: d.index for k, d in zip(named, data, strict=True) if _is_pandas(d)}
    )
    return data


def require_same_order(indexes: dict[str, pd.Index]) -> None:
    """Refuse two indexes that have the same labels in different orders."""
    for (first, a), (second, b) in itertools.combinations(indexes.items(), 2):
        if len(a) != len(b) or a.equals(b):
            continue
        codes = a.append(b).factorize(use_na_sentinel=False)[0].reshape(2, -1)
        if not np.array_equal(*codes) and np.array_equal(*np.sort(codes)):
            raise ValueError(
                f"{first} and {second} have the same index labels in different orders. "
                f"To pair rows by label, pass {second}.loc[{first}.index], which needs "
                f"unique labels. To pair them by position, pass {second}.values."
            )


def _is_lazy_table(data: Any) -> bool:
    return is_lazy(data) and _is_pandas(data)


def _bundle(*parts: Any) -> tuple[Any, ...]:
    return parts


def shared_partitions(X: Any, *labels: Any) -> tuple[list[Any], list[int]]:
    """Return delayed tuples of the partitions of a Dask DataFrame and its labels.

    They come from one graph. Optimised apart, each would run its own copy of a merge
    or shuffle, and the copies can give their rows in different orders. The second
    list has the positions among ``labels`` of those that follow X in the tuples.
    """
    like = [
        i
        for i, d in enumerate(labels)
        if _is_lazy_table(d) and d.npartitions == X.npartitions
    ]
    bundles = X.map_partitions(
        _bundle,
        *(labels[i] for i in like),
        meta=(None, object),
        align_dataframes=False,
        enforce_metadata=False,
    )
    return bundles.to_delayed(), like


def with_predictions(
    model: Any, X: Any, y: Any, sample_weight: Any = None, **asked: bool
) -> tuple[Any, ...]:
    """Return what ``model.predict`` gives, y and the weights, row for row in memory."""
    if _is_pandas(X) and (_is_pandas(y) or _is_pandas(sample_weight)):
        # In one pass, for one order of rows.
        X, y, sample_weight = materialise(X=X, y=y, sample_weight=sample_weight)
    predicted = model.predict(X, **asked)
    moments = dict(
        zip(("mean", "std"), predicted if asked else [predicted], strict=False)
    )
    return materialise(**moments, y=y, sample_weight=sample_weight)


def _where(name: str, column: int, labels: Sequence[Any] | None) -> str:
    return f"Column {column if labels is None else labels[column]!r} of {name}"


def _fault(dtype: Any, values: Any) -> str | None:
    """Say what keeps a column from being numbers. ``values`` may be lazy."""
    if hasattr(dtype, "categories"):
        return _fault(dtype.categories.dtype, dtype.categories)
    kind = getattr(dtype, "kind", "f")
    if kind in "mM":
        return _DATES
    if kind in "SUT" or getattr(dtype, "type", None) is str:
        return _TEXT
    if kind == "O" and not is_lazy(values):
        for cls in set(map(type, values)):
            if issubclass(cls, str | bytes):
                return _TEXT
            if issubclass(cls, datetime.date | datetime.timedelta | np.datetime64):
                return _DATES
            if cls.__name__ == "Period":
                return _DATES
    return None


def _is_pandas(data: Any) -> bool:
    return hasattr(data, "iloc") or (
        hasattr(data, "npartitions") and hasattr(data, "loc")
    )


def _is_plain_pandas(data: Any) -> bool:
    """Say whether the data is in pandas, in memory, and all in NumPy's own numbers."""
    if not hasattr(data, "to_numpy") or not hasattr(data, "iloc") or data.size == 0:
        return False
    dtypes = [data.dtype] if data.ndim == 1 else set(data.dtypes.values)
    return all(isinstance(d, np.dtype) and d.kind in "biuf" for d in dtypes)


def require_numbers(data: Any, name: str) -> None:
    """Raise an error that names the first text or date column, if there is one."""
    labels = None
    if _is_pandas(data) and data.ndim == 2:
        labels = list(data.columns)
        columns = [
            (dtype, data.iloc[:, i] if dtype.kind == "O" else None)
            for i, dtype in enumerate(data.dtypes)
        ]
    elif data.ndim == 2 and data.dtype.kind == "O":
        columns = [(data.dtype, data[:, i]) for i in range(data.shape[1])]
    else:
        columns = [(data.dtype, data if data.ndim == 1 else ())]
    for i, (dtype, values) in enumerate(columns):
        if fault := _fault(dtype, values):
            where = _where(name, i, labels) if data.ndim == 2 else name
            raise ValueError(f"{where} holds {fault}")


def require_finite(values: Array, name: str, labels: Sequence[Any] | None) -> None:
    """Raise an error that names the first column with NaN or infinity, if any."""
    finite = np.isfinite(values)
    if finite.all():
        return
    first = tuple(np.argwhere(~finite)[0])
    where = _where(name, int(first[1]), labels) if values.ndim == 2 else name
    what = "NaN (a missing value)" if np.isnan(values[first]) else "infinity"
    raise ValueError(
        f"{where} contains {what}. Drop those rows, or replace the values "
        "(sklearn.impute fills in missing features)."
    )


def as_floats(data: Any, name: str, *, table: bool, min_rows: int = 1) -> Array:
    """Return finite float64 values, which may share the caller's memory.

    A ``table`` has two dimensions; anything else may have one or two.
    """
    labels = getattr(data, "columns", None)
    if _is_plain_pandas(data):
        data = data.to_numpy(np.float64)
    is_ready = (
        type(data) is np.ndarray
        and data.dtype == np.float64
        and data.size > 0
        and (data.ndim == 2 or (data.ndim == 1 and not table))
    )
    if not is_ready:
        if isinstance(data, np.ma.MaskedArray):
            data = np.where(np.ma.getmaskarray(data), np.nan, data.data)
        if isinstance(data, list | tuple):
            plain = np.asarray(data)
            data = np.array(data, dtype=object) if plain.dtype.kind in "SU" else plain
        if isinstance(data, np.ndarray) or _is_pandas(data):
            require_numbers(data, name)
        data = check_array(
            data,
            dtype=np.float64,
            ensure_all_finite=False,
            ensure_2d=table,
            ensure_min_samples=min_rows,
            input_name=name,
        )
    require_finite(data, name, labels)
    return data


def as_features(X: Any, *, vectors: bool = True, min_rows: int = 1) -> Array:
    """Return the rows of X: float64 vectors, or whatever a kernel takes instead."""
    if vectors:
        return as_floats(X, "X", table=True, min_rows=min_rows)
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
    is_table = _is_pandas(X) and X.ndim == 2
    return is_table and any(hasattr(dtype, "fill_value") for dtype in set(X.dtypes))


def sparse_table(X: Any) -> scipy.sparse.csc_array:
    """Return a DataFrame's checked values, without making its sparse columns dense."""
    require_numbers(X, "X")
    rows, values = [], []
    for label, column in X.items():
        stored = column.array
        if getattr(stored, "fill_value", None) in (0,):
            own, numbers = stored.sp_index.indices, stored.sp_values.astype(np.float64)
        else:
            numbers = column.to_numpy(np.float64, na_value=np.nan)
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
    values = np.asarray(materialise(value=value)[0])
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


def _header(X: Any) -> Any:
    """Return something with the columns of X, computing nothing."""
    if not is_lazy(X):
        return X
    if _is_pandas(X) and X.ndim == 2:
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
        is_table = _is_pandas(header) and header.ndim == 2
        is_same = is_table and header.columns.tolist() == names.tolist()
    if not is_same:
        validate_data(model, header, skip_check_array=True, reset=False)


def whole_rows(array: da.Array) -> da.Array:
    """Return a Dask array whose chunks hold whole rows."""
    if any(count > 1 for count in array.numblocks[1:]):
        return array.rechunk(dict.fromkeys(range(1, array.ndim), -1))
    return array


def _checked_block(block: Any, vectors: bool) -> Array:
    return as_features(block, vectors=vectors, min_rows=0)


def lazy_features(X: Any, *, vectors: bool = True) -> da.Array:
    """Return a Dask collection as an array of whole rows, checked when computed."""
    if vectors:
        if X.ndim != 2:
            raise ValueError(
                f"X must have one row per sample and one column per feature, but it "
                f"has {X.ndim} dimension(s). For a single feature, pass X[:, None]."
            )
        require_numbers(X, "X")
    meta = np.empty((0,) * X.ndim, dtype=np.float64 if vectors else object)
    if _is_pandas(X):
        width = tuple(len(X.columns) for _ in range(X.ndim - 1))
        check = dask.delayed(_checked_block)
        return da.concatenate(
            [
                da.from_delayed(check(part, vectors), (np.nan, *width), meta=meta)
                for part in X.to_delayed()
            ]
        )
    return whole_rows(X).map_blocks(_checked_block, vectors, meta=meta)
