"""ParallelSGDRegressor on Dask collections, on threads and on a cluster."""

import gc
import itertools
import pickle
import time

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV

from daskgp import ParallelSGDRegressor
from daskgp._runtime import Backend
from daskgp._runtime.placement import Work
from daskgp._sgd import engine, granularity
from tests.sgd.problems import dense_problem, excess, fit, skewed_problem
from tests.sgd.wire import bytes_sent

X, Y = dense_problem()
WEIGHTS = np.random.default_rng(0).exponential(size=len(Y))
COLUMNS = list("abcd")


def frame(values=X):
    table = pd.DataFrame(values, columns=COLUMNS).assign(y=Y, s=WEIGHTS)
    return dd.from_pandas(table, npartitions=4)


def collections():
    table, array = frame(), da.from_array(X, chunks=((100, 0, 1, 499), 3))
    unknown = table[COLUMNS].to_dask_array()
    return {
        "frame": (table[COLUMNS], table.y, table.s),
        "unknown sizes": (unknown, table.y.to_dask_array(), table.s.to_dask_array()),
        "unknown sizes and NumPy": (unknown, Y, WEIGHTS),
        "other partitions": (unknown, table.y.repartition(npartitions=2), table.s),
        "uneven and empty chunks": (array, da.from_array(Y, chunks=150), WEIGHTS),
        "only y is lazy": (X, table.y, table.s),
    }


@pytest.mark.parametrize("name", collections())
@pytest.mark.usefixtures("any_backend")
def test_collections_give_the_model_that_numpy_gives(name):
    assert excess(fit(*collections()[name]), X, Y, WEIGHTS) < 1e-4


@pytest.mark.parametrize("name", collections())
def test_a_number_of_partitions_makes_the_chunks_irrelevant(name):
    model = fit(*collections()[name], n_partitions=3)
    assert_array_equal(model.coef_, fit(X, Y, WEIGHTS, n_partitions=3).coef_)


@pytest.mark.usefixtures("any_backend")
def test_a_partition_emptied_by_a_filter_changes_nothing():
    table = frame()
    table = table[table.index.to_series() >= 200]
    model = fit(table[COLUMNS], table.y)
    assert excess(model, X[200:], Y[200:]) < 1e-4
    assert_array_equal(model.feature_names_in_, COLUMNS)
    predicted = model.predict(table[COLUMNS])
    assert isinstance(predicted, da.Array)
    assert_allclose(predicted.compute(), X[200:] @ model.coef_ + model.intercept_)
    assert model.score(table[COLUMNS], table.y) > 0.5


@pytest.mark.parametrize("chunks", [500, 77, ((1990, 3, 7), 1)])
def test_sorted_rows_give_least_squares_in_any_chunks(chunks):
    x = da.from_array(np.linspace(-1.7, 1.7, 2000)[:, None], chunks=chunks)
    model = fit(x, x[:, 0] ** 2)
    assert_allclose([*model.coef_, *model.intercept_], [0, 0.964], atol=0.005)
    assert_allclose(model.predict(x).compute(), 0.964, atol=0.01)


@pytest.mark.usefixtures("any_backend")
def test_one_partition_may_have_a_gap_but_no_infinity():
    values = X.copy()
    values[400, 1] = np.nan
    table = frame(values)
    assert "b is missing" in fit(table[COLUMNS], table.y).coef_names_
    table = frame(np.nan_to_num(values, nan=np.inf))
    with pytest.raises(ValueError, match="Column 'b' of X contains infinity"):
        fit(table[COLUMNS], table.y)


def test_collections_that_cannot_be_fitted_are_refused():
    table = frame()
    none, some = table[table.y > 1e9], table[table.y > 3]
    for features, target, message in [
        (none[COLUMNS], none.y, "no rows"),
        (some[COLUMNS], table.y, "the same chunk of y has"),
        (table[COLUMNS], Y[:-1], "inconsistent numbers of samples"),
        (table.a, table.y, "one column per feature"),
        (table[COLUMNS], None, "y is None"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit(features, target)


@pytest.mark.parametrize("n_partitions", ["auto", 3])
def test_chunks_that_exceed_memory_are_read_again_for_each_pass(
    monkeypatch, n_partitions
):
    reads = []

    def read(chunk):
        reads.append(len(chunk))
        return chunk

    lazy = da.from_array(X, chunks=(150, 4)).map_blocks(read, meta=X[:0])
    held = fit(lazy, Y, n_partitions=n_partitions)
    assert len(reads) == 4
    monkeypatch.setattr(Backend, "memory", lambda self: X.nbytes)
    streamed = fit(lazy, Y, n_partitions=n_partitions)
    assert len(reads) > 4 * streamed.n_iter_
    assert_array_equal(streamed.coef_, held.coef_)


@pytest.mark.parametrize(
    ("problem", "parameters"),
    [
        (dense_problem, {"sync_every": 50}),
        (dense_problem, {"sync_every": 1000, "sampling": "long_term"}),
        (skewed_problem, {"sync_every": 300}),
        (skewed_problem, {"sync_every": 300, "sampling": "conform"}),
        (skewed_problem, {"sync_every": 1000, "parameter_management": "central"}),
        (skewed_problem, {"sync_every": 300, "parameter_management": "replicate"}),
    ],
)
def test_threads_and_cluster_give_equal_results(
    cluster, monkeypatch, problem, parameters
):
    parameters = parameters | {"n_partitions": 3, "max_iter": 2, "tol": None}
    inline = fit(*problem(), **parameters)
    # Tasks however short, and an epoch that spans several graphs.
    monkeypatch.setattr(granularity, "SGD_ROUND", Work(0))
    monkeypatch.setattr(engine, "_TASKS_PER_GRAPH", 6)
    on_threads = fit(*problem(), **parameters)
    with cluster.as_current():
        remote = fit(*problem(), **parameters)
    for model in (on_threads, remote):
        assert_array_equal(model.coef_, inline.coef_)
        assert model.loss_curve_ == inline.loss_curve_
        assert (
            model.communication_.parameter_bytes
            == inline.communication_.parameter_bytes
        )


def test_partitions_that_share_tasks_give_the_same_result(cluster):
    parameters = {"n_partitions": 19, "max_iter": 2, "tol": None, "warm_start": True}
    X, y = skewed_problem()
    inline = fit(X, y, **parameters).fit(X, y)
    with cluster.as_current():
        remote = fit(X, y, **parameters).fit(X, y)
    assert_array_equal(remote.coef_, inline.coef_)


@pytest.mark.parametrize("problem", [dense_problem, skewed_problem])
def test_a_fit_leaves_nothing_at_the_workers(on_cluster, problem):
    gc.collect()
    before = set(on_cluster.futures)
    gc.disable()
    try:
        fit(*problem(), n_partitions=2, max_iter=2, tol=None)
        deadline = (
            time.monotonic() + 10
        )  # The client releases futures in its own thread.
        while set(on_cluster.futures) - before and time.monotonic() < deadline:
            time.sleep(0.01)
        assert not set(on_cluster.futures) - before
    finally:
        gc.enable()


def test_auto_merges_more_often_on_threads_than_on_a_cluster(cluster, monkeypatch):
    monkeypatch.setattr(granularity, "_GRAINS_PER_ROUND", 1)
    lazy = da.random.default_rng(0).normal(size=(100_000, 10), chunks=(50_000, 10))
    arguments = {"X": lazy, "y": lazy[:, 0], "max_iter": 1, "tol": None}
    on_threads = fit(**arguments).communication_.parameter_bytes
    with cluster.as_current():
        assert fit(**arguments).communication_.parameter_bytes < on_threads


@pytest.mark.usefixtures("on_cluster")
def test_only_parameters_travel(cluster):
    lazy = da.random.default_rng(0).normal(size=(400_000, 10), chunks=(100_000, 10))
    lazy, target = dask.persist(lazy, lazy @ np.arange(10))
    target.sum().compute()
    with bytes_sent(cluster) as sent:
        model = fit(lazy, target)
    assert_allclose(model.coef_, np.arange(10), atol=1e-6)
    # Dask may have put a chunk of y apart from its rows. One chunk of X exceeds all this.
    assert 0 < sent.total < target.nbytes + lazy.nbytes / 100


def test_the_rows_of_a_dataframe_stay_at_their_workers(on_cluster):
    values = da.random.default_rng(0).normal(size=(400_000, 5), chunks=(100_000, 5))
    table = dd.from_dask_array(values, columns=[*COLUMNS, "y"]).persist()
    table.size.compute()
    with bytes_sent(on_cluster) as sent:
        fit(table[COLUMNS], table.y)
    assert sent.total < values.nbytes / 100


@pytest.mark.usefixtures("on_cluster")
def test_search_and_pickle_work_beside_a_live_cluster():
    model = ParallelSGDRegressor(penalty="l2", n_partitions=2, random_state=0)
    search = GridSearchCV(model, {"alpha": [1e-6, 1e6]}, cv=2).fit(X, Y)
    saved = pickle.dumps(search.best_estimator_)
    assert b"distributed" not in saved
    assert pickle.loads(saved).alpha == 1e-6


def test_a_killed_worker_changes_only_the_time(own_cluster, monkeypatch):
    table, (X_sparse, y_sparse) = frame(), skewed_problem()

    def fits():
        common = {"max_iter": 3, "tol": None}
        yield fit(table[COLUMNS], table.y, sync_every=100, **common).coef_
        yield fit(X_sparse, y_sparse, n_partitions=3, sync_every=400, **common).coef_

    expected = list(fits())
    epoch, killed = engine.Engine.epoch, []
    victims = itertools.cycle(own_cluster.cluster.workers.values())

    def kill_then_go_on(self, index, *args):
        if index == 2:
            own_cluster.wait_for_workers(2)
            worker = psutil.Process(next(victims).pid)
            worker.kill()
            killed.append(worker)
        epoch(self, index, *args)

    monkeypatch.setattr(engine.Engine, "epoch", kill_then_go_on)
    for coef, undisturbed in zip(fits(), expected, strict=True):
        assert_array_equal(coef, undisturbed)
    assert len(killed) == 2
