"""Rows are paired by position, unless their labels say that this is in doubt."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest

from daskgp import DistributedExactGPRegressor as GP
from daskgp import ParallelSGDRegressor, metrics, plotting
from tests.support import ard, close, table

X, y = table(24)
ORDER = np.random.default_rng(0).permutation(24)
INDEXES = {
    "range": pd.RangeIndex(24),
    "text": pd.Index([f"row {i}" for i in range(24)]),
    "dates": pd.date_range("2020", periods=24, tz="UTC"),
    "repeats": pd.Index(np.arange(24) % 5),
    "missing": pd.Index([np.nan, *range(23)]),
    "levels": pd.MultiIndex.from_product([list("abcd"), range(6)]),
}
FRAME, TARGET = pd.DataFrame(X, columns=list("abc")), pd.Series(y)
POSITIVE = TARGET.abs()


def gp(**options):
    return GP(ard(), optimizer=None, **options)


def sgd():
    return ParallelSGDRegressor(random_state=0, n_partitions=1)


def lazy(data, npartitions=3):
    return dd.from_pandas(data, npartitions=npartitions, sort=False)


def refused(first, second):
    return pytest.raises(
        ValueError, match=f"^{first} and {second} have the same.*by label.*by position"
    )


@pytest.mark.parametrize("index", INDEXES)
@pytest.mark.parametrize("make", [gp, sgd])
def test_labels_in_another_order_are_refused_and_both_remedies_work(make, index):
    frame, target = (data.set_axis(INDEXES[index]) for data in (FRAME, TARGET))
    shuffled, model = target.iloc[ORDER], make().fit(frame, target)
    for method in (model.fit, model.partial_fit, model.score):
        with refused("X", "y"):
            method(frame, shuffled)
    close(model.score(frame, shuffled.values), make().fit(X, y).score(X, y[ORDER]))
    if frame.index.is_unique:
        close(model.score(frame, shuffled.loc[frame.index]), model.score(frame, y))


USES = {
    "noise": ("X", "noise_variance", lambda v: gp().fit(FRAME, y, v)),
    "new noise": (
        "y",
        "noise_variance",
        lambda v: gp().fit(X, y).partial_fit(X, TARGET, v),
    ),
    "alpha": ("y", "alpha", lambda v: gp(alpha=v).fit(X, TARGET)),
    "weights": ("y", "sample_weight", lambda v: sgd().fit(X, TARGET, v)),
    "weights beside chunks": (
        "y",
        "sample_weight",
        lambda v: sgd().fit(da.from_array(X, chunks=8), TARGET, v),
    ),
    "score": ("y", "sample_weight", lambda v: gp().fit(X, y).score(X, TARGET, v)),
    "scorer": (
        "X",
        "y",
        lambda v: metrics.uncertainty_scorer()(gp().fit(FRAME, y), FRAME, v),
    ),
    "smse": ("y_true", "y_pred", lambda v: metrics.smse(TARGET, v)),
    "crps": ("y_pred", "y_std", lambda v: metrics.crps(y, TARGET, v)),
    "msll": ("y_true", "y_pred", lambda v: metrics.msll(TARGET, v, abs(y), y)),
    "calibration": (
        "y_true",
        "y_std",
        lambda v: plotting.CalibrationDisplay.from_predictions(TARGET, y, v),
    ),
    "picture": (
        "X",
        "y",
        lambda v: plotting.PredictionDisplay.from_estimator(gp(), FRAME, v),
    ),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("form", [pd.Series, lazy])
def test_all_data_with_a_value_for_each_row_is_checked(use, form):
    first, second, call = USES[use]
    with refused(first, second):
        call(form(POSITIVE.iloc[ORDER]))


@pytest.mark.parametrize("make", [gp, sgd])
@pytest.mark.parametrize("order", [ORDER, np.roll(range(24), 8), [*range(22), 23, 22]])
@pytest.mark.parametrize("form", [pd.Series, lazy, lambda data: lazy(data, 2)])
def test_labels_are_compared_across_partitions(make, order, form):
    model = make().fit(FRAME, y)
    for method in (model.fit, model.score):
        with refused("X", "y"):
            method(lazy(FRAME), form(TARGET.iloc[order]))


def test_labels_are_compared_on_a_cluster(on_cluster):
    with refused("X", "y"):
        sgd().fit(lazy(FRAME), lazy(TARGET.iloc[ORDER]))


@pytest.mark.parametrize("make", [gp, sgd])
@pytest.mark.parametrize("form", [lambda data: data, lazy], ids=["pandas", "Dask"])
@pytest.mark.parametrize(
    "labels", [range(1, 25), ORDER + 24, [*ORDER[1:], 99], INDEXES["text"]]
)
def test_other_labels_are_paired_by_position(make, form, labels):
    frame, target = form(FRAME), form(TARGET.set_axis(labels))
    close(make().fit(frame, target).score(frame, target), make().fit(X, y).score(X, y))


def test_the_check_reads_no_partition_twice():
    reads = []

    def read(first):
        reads.append(first)
        return FRAME.assign(y=y)[first : first + 8]

    frame = dd.from_map(read, [0, 8, 16], meta=FRAME.assign(y=y))
    with dask.config.set(scheduler="synchronous"):
        sgd().fit(2 * frame[list("abc")], frame["y"])
    assert sorted(reads) == [0, 8, 16]


@pytest.mark.filterwarnings("ignore:A column-vector y")
@pytest.mark.parametrize("model", [GP(), ParallelSGDRegressor()], ids=["GP", "SGD"])
def test_lazy_polars_rows_stay_paired_after_grouping(model):
    rows = pl.LazyFrame({"key": range(300), "a": table(300)[1]})
    rows = rows.group_by("key").agg(pl.col("a").first(), y=2 * pl.col("a").first())
    features, target = rows.select("a"), rows.select("y")
    assert model.fit(features, target).score(features, target) > 0.999
