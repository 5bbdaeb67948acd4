import datetime
import decimal

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from daskgp import DistributedExactGPRegressor as GP
from daskgp import ParallelSGDRegressor, metrics
from tests.support import ard, close, table

X, y = table(40)
X = np.round(8 * X)  # Whole numbers, which every dtype holds exactly.
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])


def fixed():
    return GP(ard(), optimizer=None, block_size=16)


def with_an_empty_partition(data):
    frame = dd.from_pandas(
        pd.concat([data, data.iloc[:20]], ignore_index=True), npartitions=3
    )
    return frame[frame.index.to_series() < 40]


FORMS = {
    "lists": lambda: (X.tolist(), y.tolist()),
    "float32": lambda: (X.astype(np.float32), y),
    "int8": lambda: (X.astype(np.int8), y),
    "big-endian and Fortran": lambda: (np.asfortranarray(X.astype(">f8")), y),
    "decimals": lambda: (FRAME.map(decimal.Decimal), pd.Series(y, dtype=object)),
    "nullable": lambda: (FRAME.astype("Int64"), pd.Series(y, dtype="Float64")),
    "Arrow": lambda: (FRAME.astype("double[pyarrow]"), y),
    "numbers as text": lambda: (FRAME.astype(str), y),
    "Dask array": lambda: (
        da.from_array(X, chunks=(7, 2)),
        da.from_array(y, chunks=11),
    ),
    "Dask frame": lambda: (
        with_an_empty_partition(FRAME.astype("Int64")),
        dd.from_pandas(pd.Series(y), npartitions=2),
    ),
    "unknown chunks": lambda: (with_an_empty_partition(FRAME).to_dask_array(), y),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_data_gives_the_same_model(form):
    features, targets = FORMS[form]()
    model, expected = fixed().fit(features, targets), fixed().fit(X, y)
    assert model.X_train_.dtype == np.float64
    mean, std = model.predict(features, return_std=True)
    assert (
        isinstance(mean, da.Array)
        == isinstance(std, da.Array)
        == dask.is_dask_collection(features)
    )
    close(dask.compute(mean, std), expected.predict(X, return_std=True), 1e-12)
    close(dask.compute(model.predict(features))[0], expected.predict(X), 1e-12)
    assert model.score(features, targets) == pytest.approx(expected.score(X, y))
    names = list(getattr(features, "columns", []))
    assert list(getattr(model, "feature_names_in_", [])) == names


def test_lazy_results_do_not_change_with_a_refit(any_backend):
    Y = np.column_stack([y, 2 - y])
    model, queries = fixed().fit(X, Y), table(600, seed=1)[0]

    def results(queries):
        return [
            *model.predict(queries, return_std=True),
            model.predict(queries, return_cov=True)[1],
            model.sample_y(queries[:9], 2),
        ]

    expected, lazy = results(queries), results(da.from_array(queries, chunks=170))
    model.fit(X[:9] + 1, y[:9])
    assert all(isinstance(array, da.Array) for array in lazy)
    for actual, wanted in zip(dask.compute(*lazy), expected, strict=True):
        close(actual, wanted)


def test_the_prior_is_lazy_too():
    model, lazy = GP(ard()), da.from_array(X, chunks=9)
    close(dask.compute(*model.predict(lazy, True)), model.predict(X, True))
    close(model.predict(lazy, return_cov=True)[1].compute(), ard()(X))


def test_a_lazy_query_is_checked_only_when_computed():
    queries = da.from_array(np.where(X[5, 1] == X, np.inf, X), chunks=9)
    mean, _ = fixed().fit(X, y).predict(queries, return_std=True)
    with pytest.raises(ValueError, match="infinity"):
        mean.compute()


@pytest.mark.parametrize("lazy", [False, True])
def test_a_column_with_infinity_is_named(lazy):
    frame, message = FRAME.assign(b=[np.nan] * 39 + [np.inf]), "infinity"
    frame = dd.from_pandas(frame, npartitions=2) if lazy else frame
    with pytest.raises(ValueError, match=f"Column 'b' of X.*{message}"):
        fixed().fit(frame, y)
    with pytest.raises(ValueError, match=f"Column 'b' of X.*{message}"):
        dask.compute(fixed().fit(FRAME, y).predict(frame))


@pytest.mark.parametrize(
    ("features", "targets", "message"),
    [
        ([[1.0, "a"], [2.0, "b"]], [1, 2], "Column 1 of X holds text"),
        ([[1.0, datetime.date.min]] * 2, [1, 2], "Column 1 of X holds dates"),
        (np.zeros((2, 1), dtype="M8[s]"), [1, 2], "Column 0 of X holds dates"),
        (X, pd.Series(y, name="price").shift(), "Column 'price' of y contains NaN"),
        (X, np.where(y > 1, np.nan, y), "y contains NaN"),
        (X, pd.Series(["a"] * 40), "y holds text"),
        (X, y[:-1], "40 and 39"),
        (X[:0], y[:0], "0 sample"),
        (X[:, :0], y, "0 feature"),
        (X[:, 0], y, "reshape"),
    ],
)
def test_bad_data_gets_a_clear_error(features, targets, message):
    with pytest.raises(ValueError, match=message):
        GP().fit(features, targets)


def test_queries_must_have_the_training_columns():
    model = fixed().fit(FRAME, y)
    for queries in (
        FRAME[["b", "a", "c"]],
        dd.from_pandas(FRAME[["a", "b"]], npartitions=1),
    ):
        with pytest.raises(ValueError, match="feature names should match"):
            model.predict(queries)
    for queries in (X[:, :2], da.from_array(X[:, :2])):
        with pytest.raises(ValueError, match="expecting 3 features"):
            fixed().fit(X, y).predict(queries)
    assert not hasattr(model.fit(X, y), "feature_names_in_")


def test_a_small_models_factor_reaches_a_cluster_with_no_large_graph(on_cluster):
    features, targets = table(1500)
    model = GP(ard(), optimizer=None).fit(features, targets)
    lazy = model.predict(da.from_array(features[:50]), return_std=True)[1]
    close(lazy.compute(), model.predict(features[:50], return_std=True)[1])


def test_a_huge_lazy_covariance_is_refused():
    with pytest.raises(MemoryError, match="1,000,000 queries"):
        fixed().fit(X, y).predict(da.zeros((10**6, 3)), return_cov=True)


@pytest.mark.parametrize("model", [GP(), ParallelSGDRegressor()], ids=["GP", "SGD"])
@pytest.mark.parametrize("step", ["merge", "shuffle"])
def test_rows_stay_paired_after_a_merge_or_shuffle(model, step):
    a, b = np.random.default_rng(0).normal(size=(2, 400))
    rows = pd.DataFrame({"i": range(400), "a": a, "b": b, "y": 2 * a + b})
    frame = dd.from_pandas(rows, npartitions=4)
    other = dd.from_pandas(rows[["i"]].assign(c=1.0), npartitions=4)
    frame = frame.merge(other, on="i") if step == "merge" else frame.shuffle("b")
    model.fit(frame[["a", "b"]], frame["y"])
    assert model.score(rows[["a", "b"]], rows["y"]) > 0.999
    assert model.score(frame[["a", "b"]], frame["y"]) > 0.999


def test_uncertainty_is_scored_on_paired_rows_after_a_shuffle():
    model, rows = fixed().fit(FRAME, y), FRAME.assign(y=y)
    frame = dd.from_pandas(rows, npartitions=6).shuffle("c")
    scorer = metrics.uncertainty_scorer()
    close(scorer(model, frame[list(FRAME)], frame["y"]), scorer(model, FRAME, y))


def test_new_rows_keep_their_own_noise_after_a_shuffle():
    rows = pd.DataFrame(table(80, seed=1)[0], columns=list(FRAME))
    rows = rows.assign(y=np.sin(rows["a"]), noise=np.exp(3 * rows["b"]))
    frame = dd.from_pandas(rows, npartitions=6).shuffle("c")
    lazy, eager = (
        fixed().fit(FRAME, y).partial_fit(new[list(FRAME)], new["y"], new["noise"])
        for new in (frame, rows)
    )
    close(lazy.predict(rows[list(FRAME)]), eager.predict(rows[list(FRAME)]))
