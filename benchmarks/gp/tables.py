"""Raw tables with text, dates, gaps and repeats, against one-hot encoding."""

import gzip
import time

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from daskgp import DistributedExactGPRegressor

from ..harness import Run, best_time, options, print_table, print_targets, steady_time
from ..harness.sources import locate
from ._peers import sklearn_kernel

FIRST_ROWS = 4000
# The training rows of each table with text. Small ones are split several times.
WITH_TEXT = {"ames": 2000, "cps1988": 2000, "diamonds": 2000, "penguins": 250}
SPLITS = {"penguins": 10}
# pandas takes these for gaps. Polars is told to, so that both hold the same table.
GAPS = ["", "NA", "None"]


def read(name, folder):
    return pd.read_csv(locate(f"{name}.csv.gz", folder))


def features_and_target(table):
    *features, target = table.columns
    return table[features], table[target]


def warm_up(table):
    """Load the compiled loops, which a first fit would be timed for."""
    DistributedExactGPRegressor().fit(*features_and_target(table[:300]))


def libraries(path):
    """Fit the first rows in each library, and compare their predictions."""
    table = pd.read_csv(path, nrows=FIRST_ROWS)
    content = gzip.decompress(path.read_bytes())
    polars = pl.read_csv(content, null_values=GAPS, infer_schema_length=None)
    found = []
    for frame in (table, polars[:FIRST_ROWS], dd.from_pandas(table, npartitions=4)):
        X, y = features_and_target(frame)
        model = DistributedExactGPRegressor().fit(X, y)
        found.append(np.array([*map(np.asarray, model.predict(X, return_std=True))]))
    difference = (
        np.abs(np.subtract(found[1:], found[0])).max() / table.iloc[:, -1].std()
    )
    return {"rows": len(table), "difference": float(difference)}


def one_hot():
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    text = make_column_selector(dtype_exclude="number")
    columns = make_column_transformer((encoder, text), remainder=SimpleImputer())
    return make_pipeline(columns, DistributedExactGPRegressor())


def accuracy(name, folder, encoded):
    table, n, squares, seconds = read(name, folder), WITH_TEXT[name], [], []
    warm_up(table.select_dtypes("number").dropna() if encoded else table)
    for seed in range(SPLITS.get(name, 1)):
        X, y = features_and_target(table.sample(frac=1, random_state=seed)[: 3 * n])
        model = one_hot() if encoded else DistributedExactGPRegressor()
        start = time.perf_counter()
        model.fit(X[:n], y[:n])
        seconds.append(time.perf_counter() - start)
        squares.append(np.mean((model.predict(X[n:]) - y[n:]) ** 2))
    return {"rmse": float(np.mean(squares) ** 0.5), "seconds": float(np.mean(seconds))}


def repeats(folder, distinct):
    warm_up(table := read("cps1988", folder))
    if distinct:
        table = table.drop_duplicates(table.columns[:-1])
    X, y = features_and_target(table)
    seconds = best_time(lambda: DistributedExactGPRegressor().fit(X, y), 2)
    return {"rows": len(X), "seconds": seconds}


def one_row(name, folder):
    """Time a prediction from a frame, and scikit-learn's from the same row as numbers."""
    X, y = features_and_target(read(name, folder)[: WITH_TEXT[name]])
    ours = DistributedExactGPRegressor(optimizer=None).fit(X, y)
    numbers = np.nan_to_num(ours.X_train_)
    theirs = GaussianProcessRegressor(sklearn_kernel(X.shape[1]), optimizer=None)
    theirs.fit(numbers, y)
    row, times = X[:1], {}
    for label, std in ("mean", False), ("std", True):
        times[f"our {label}"] = steady_time(lambda s=std: ours.predict(row, s), 1, 1)
        times[label] = steady_time(lambda s=std: theirs.predict(numbers[:1], s), 1, 1)
    return times


def compare_libraries(run, folder):
    rows = {
        path.name: run.measure(f"libraries {path.name}", libraries, path=path)
        for path in sorted(folder.glob("*.csv.gz"))
    }
    print_table(
        ["File", "Rows", "Largest difference between libraries, in stds of y"],
        [[name, row["rows"], row["difference"]] for name, row in rows.items()],
    )
    worst = max(row["difference"] for row in rows.values())
    return [("Difference between libraries", worst, "<=", 1e-6)]


def compare_accuracy(run, folder):
    rows, targets = [], []
    for name in WITH_TEXT:
        ours, theirs = (
            run.measure(f"{way} {name}", accuracy, name=name, folder=folder, encoded=e)
            for way, e in (("raw", False), ("one-hot", True))
        )
        rows.append(
            [name, ours["rmse"], theirs["rmse"], ours["seconds"], theirs["seconds"]]
        )
        targets.append(
            (f"RMSE over one-hot's, {name}", ours["rmse"] / theirs["rmse"], "<=", 1)
        )
        if name == "ames":
            sooner = theirs["seconds"] / ours["seconds"]
            targets.append(("One-hot's time over ours, ames", sooner, ">=", 3))
    print_table(["Table", "RMSE", "One-hot", "Seconds", "One-hot"], rows)
    return targets


def compare_repeats(run, folder):
    whole, distinct = (
        run.measure(f"repeats {d}", repeats, folder=folder, distinct=d)["seconds"]
        for d in (False, True)
    )
    return [("Time of cps1988 over its distinct rows'", whole / distinct, "<=", 1.3)]


def compare_one_row(run, folder):
    rows = {
        n: run.measure(f"one row {n}", one_row, name=n, folder=folder)
        for n in WITH_TEXT
    }
    return [
        (
            f"One row's {call} over scikit-learn's, {name}",
            row[f"our {call}"] / row[call],
            "<=",
            2,
        )
        for name, row in rows.items()
        for call in ("mean", "std")
    ]


PARTS = {
    "libraries": compare_libraries,
    "accuracy": compare_accuracy,
    "repeats": compare_repeats,
    "one-row": compare_one_row,
}


def main():
    args = options(__doc__, PARTS).parse_args()
    run = Run("tables", args)
    print_targets([row for part in args.parts for row in PARTS[part](run, args.data)])
