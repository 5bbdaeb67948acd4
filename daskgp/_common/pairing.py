"""Bringing X, y and other data into memory with their rows still paired."""

import itertools
from typing import Any

import dask
import dask.threaded
import numpy as np
from dask.base import get_scheduler
from narwhals.dependencies import get_polars, is_polars_lazyframe
lazy import pandas as pd


def is_lazy(data: Any) -> bool:
    """Say whether the data is a Dask collection."""
    # Asking pandas for an attribute is slow, so its class is asked first.
    return hasattr(type(data), "__dask_graph__") and dask.is_dask_collection(data)


def is_pandas(data: Any) -> bool:
    """Say whether the data is a DataFrame or Series of pandas or Dask, with an index."""
    return hasattr(type(data), "dtypes") and hasattr(data, "loc")


def is_lazy_table(data: Any) -> bool:
    """Say whether the data is a DataFrame or Series of Dask."""
    return is_lazy(data) and is_pandas(data)


def dask_scheduler() -> Any:
    """Return the scheduler that Dask has been told to use, if any."""
    try:
        return get_scheduler()
    except RuntimeError as error:
        if "asynchronous" not in str(error):
            raise
        return dask.threaded.get  # We are on a client's event loop, which waits for us.


def materialise(**named: Any) -> tuple[Any, ...]:
    """Return data whose rows go together, in memory and fit to be paired by position.

    The keywords are the names that errors use. Lazy data is computed in one pass, since
    a join or a shuffle can order its rows anew on each.
    """
    if all(isinstance(d, np.ndarray | float | int | None) for d in named.values()):
        return tuple(named.values())
    if plans := {k: d for k, d in named.items() if is_polars_lazyframe(d)}:
        named.update(zip(plans, get_polars().collect_all(plans.values()), strict=True))
    for is_due in (is_lazy_table, is_lazy):  # Dask warns if the two share a call.
        if due := {k: d for k, d in named.items() if is_due(d)}:
            values = dask.compute(*due.values(), scheduler=dask_scheduler())
            named.update(zip(due, values, strict=True))
    require_same_order({k: d.index for k, d in named.items() if is_pandas(d)})
    return tuple(named.values())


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
        if is_lazy_table(d) and d.npartitions == X.npartitions
    ]
    bundles = X.map_partitions(
        _bundle,
        *(labels[i] for i in like),
        meta=(None, object),
        align_dataframes=False,
        enforce_metadata=False,
    )
    return bundles.to_delayed(), like
