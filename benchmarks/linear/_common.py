"""What the linear benchmarks share: data, places to run, and timing of fits."""

import warnings

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import scipy.sparse
from distributed import wait
from sklearn.preprocessing import OneHotEncoder

from ..harness import best_time
from ..harness.sources import locate


def household(folder):
    """Return the complete rows, raw and in time order: six readings, the current."""
    path = locate("household_power_consumption.txt.gz", folder)
    table = pd.read_csv(path, sep=";", na_values="?", usecols=range(2, 9)).dropna()
    y = table.pop("Global_intensity")
    return np.ascontiguousarray(table), y.to_numpy()


def gaussian(n, d, correlation):
    """Return rows whose neighbouring features are correlated, in mixed units."""
    random = np.random.default_rng(0)
    Z = random.normal(size=(d, n))
    for j in range(1, d):
        Z[j] = correlation * Z[j - 1] + np.sqrt(1 - correlation**2) * Z[j]
    y = random.normal(size=d) @ Z / np.sqrt(d) + 0.1 * random.normal(size=n)
    return np.ascontiguousarray(Z.T + 3) * np.logspace(-1, 2, d), y


def movielens(folder):
    """Return one-hot users and films, and the ratings, sorted by user."""
    table = pd.read_csv(locate("movielens_small.csv.gz", folder))
    X = OneHotEncoder().fit_transform(table[["userId", "movieId"]])
    return scipy.sparse.csr_array(X), table["rating"].to_numpy()


def zipf(n=2_000_000, d=5_000_000, width=10):
    """Return counts of ``width`` draws a row from Zipf(1.1), in scattered columns."""
    random = np.random.default_rng(0)
    cumulative = np.cumsum(np.arange(1, d + 1) ** -1.1)
    ranks = np.searchsorted(cumulative, random.uniform(0, cumulative[-1], n * width))
    columns = random.permutation(d).astype(np.int32)[ranks]
    starts = np.arange(0, n * width + 1, width, dtype=np.int32)
    X = scipy.sparse.csr_array((np.ones(n * width), columns, starts), shape=(n, d))
    X.sum_duplicates()
    return X, X @ random.normal(size=d) + random.normal(size=n)


def timed(fit, repeats=3):
    """Return the best time of ``fit()``, and the model that it returned last."""
    models = []
    return best_time(lambda: models.append(fit()), repeats), models[-1]


def as_frame(X, y, n_partitions):
    """Return a Dask DataFrame and Series that are already at the workers."""
    table = pd.DataFrame(X).add_prefix("x").assign(y=y)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        table = dd.from_pandas(table, npartitions=n_partitions)
        features, target = dask.persist(table.drop(columns="y"), table["y"])
    dask.compute(features.size, target.size)
    return features, target


def spread(client, array, n_chunks):
    """Return a Dask array whose chunks of rows are dealt to the workers in turn."""
    addresses, n = sorted(client.nthreads()), array.shape[0]
    meta, chunks = np.empty((0,) * array.ndim), []
    for i in range(n_chunks):
        part = array[n * i // n_chunks : n * (i + 1) // n_chunks]
        (future,) = client.scatter([part], [addresses[i % len(addresses)]], hash=False)
        chunks.append(da.from_delayed(future, part.shape, meta=meta))
    lazy = da.concatenate(chunks).persist()
    wait(lazy)
    return lazy
