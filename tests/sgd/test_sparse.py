"""ParallelSGDRegressor on sparse data, under each policy and sampling level."""

import tracemalloc

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from daskgp import ParallelSGDRegressor
from daskgp._runtime.cluster import Cluster
from daskgp._runtime.graph import DaskGraph
from tests.sgd.problems import dense_problem, exact, excess, fit, skewed_problem
from tests.sgd.wire import bytes_sent

POLICIES = ["auto", "replicate", "central"]
LEVELS = ["conform", "bounded", "long_term", "local"]
X, Y = skewed_problem(600, 1500)
RIDGE = {"penalty": "l2", "alpha": 1e-3}


def lazy(matrix, rows):
    return da.from_array(matrix, chunks=(rows, -1), asarray=False)


@given(
    seed=st.integers(0, 1000),
    weighted=st.booleans(),
    alpha=st.sampled_from([1e-3, 0.1, 10.0]),
    n_partitions=st.integers(1, 5),
    sync_every=st.sampled_from(["auto", 40]),
    batch_size=st.sampled_from([1, 8]),
    fit_intercept=st.booleans(),
    parameter_management=st.sampled_from(POLICIES),
)
def test_any_settings_reach_the_minimum(seed, weighted, **parameters):
    X, y = skewed_problem(150, 200, seed=seed)
    random = np.random.default_rng(seed)
    X.data *= random.normal(size=X.nnz)
    weights = random.exponential(size=150) if weighted else None
    model = fit(X, y, weights, penalty="l2", **parameters)
    assert excess(model, X, y, weights) < 1e-3


@pytest.mark.parametrize("policy", POLICIES)
def test_rare_columns_are_learned_as_well_as_hot_ones(policy):
    model = fit(X, Y, n_partitions=8, parameter_management=policy, **RIDGE)
    best, uses = exact(X, Y, alpha=RIDGE["alpha"])[0], (X != 0).sum(axis=0)
    for group in (uses == 1, (uses > 1) & (uses < 20), uses >= 20):
        error = np.linalg.norm((model.coef_ - best)[group])
        assert error < 0.01 * np.linalg.norm(best[group])
    assert not model.coef_[uses == 0].any()


@pytest.mark.parametrize("sync_every", ["auto", 20])
def test_policies_change_the_bytes_and_not_the_model(sync_every):
    common = {"n_partitions": 4, "sync_every": sync_every, "max_iter": 3, "tol": None}
    models = {p: fit(X, Y, parameter_management=p, **RIDGE, **common) for p in POLICIES}
    for model in models.values():
        assert_allclose(model.coef_, models["auto"].coef_, atol=1e-9)
    sent = {p: model.communication_.parameter_bytes for p, model in models.items()}
    assert 0 < sent["auto"] < 0.8 * sent["central"] < 0.2 * sent["replicate"]


def test_hot_keys_are_those_that_every_partition_expects_in_every_round():
    def hot(**parameters):
        model = fit(X, Y, n_partitions=4, max_iter=1, tol=None, **parameters)
        return model.communication_.hot_keys

    uses = (X != 0).sum(axis=0)
    assert_array_equal(hot(), np.flatnonzero(uses >= 4))
    assert_array_equal(hot(sync_every=30), np.flatnonzero(uses >= 4 * 5))
    assert_array_equal(hot(parameter_management="replicate"), np.arange(X.shape[1]))
    assert len(hot(parameter_management="central")) == 0


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.usefixtures("on_cluster")
def test_reported_bytes_are_those_that_workers_send(cluster, policy):
    X, y = skewed_problem(30_000, 40_000, width=20)
    common = {"n_partitions": 2, "tol": None, "parameter_management": policy}

    def counted_and_reported(epochs):
        with bytes_sent(cluster) as sent:
            model = fit(X, y, max_iter=epochs, **common)
        return sent.total, model.communication_.parameter_bytes

    # A task that an idle worker steals only adds bytes, so take the least of several.
    short, long = (min(counted_and_reported(n) for _ in range(3)) for n in (1, 5))
    # The difference leaves out the routes and the result.
    counted, reported = np.subtract(long, short)
    assert counted == pytest.approx(reported, rel=0.1)


@pytest.mark.parametrize(("memory", "n_tasks"), [(1e9, 2), (1e3, 6)])
def test_rows_that_may_spill_have_a_task_each(on_cluster, monkeypatch, memory, n_tasks):
    names, task = [], DaskGraph.task

    def recorded(graph, label, *args, **options):
        names.append(label[0])
        return task(graph, label, *args, **options)

    monkeypatch.setattr(Cluster, "memory", lambda self: memory)
    monkeypatch.setattr(DaskGraph, "task", recorded)
    model = fit(X, Y, n_partitions=6, **RIDGE)
    assert names.count("sgd") == n_tasks * model.n_iter_
    assert excess(model, X, Y) < 1e-3


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("problem", [lambda: (X, Y), dense_problem])
def test_every_sampling_level_reaches_the_minimum_on_sorted_rows(problem, level):
    X, y = problem()
    order = np.argsort(y)
    X, y, weights = X[order], y[order], np.linspace(0, 2, len(y))
    model = fit(X, y, weights, n_partitions=3, sampling=level, sample_reuse=2, **RIDGE)
    assert excess(model, X, y, weights) < 1e-3
    assert (model.communication_.row_bytes == 0) == (level == "local")


def test_reuse_divides_the_bytes_of_rows():
    X, y = dense_problem(8000)
    common = {"n_partitions": 4, "max_iter": 2, "tol": None, "sample_reuse": 8}
    once = fit(X, y, sampling="conform", **common).communication_.row_bytes
    reused = fit(X, y, sampling="bounded", **common).communication_.row_bytes
    assert once == pytest.approx(2 * 0.75 * X.nbytes, rel=0.03)
    assert reused == pytest.approx(once / 8, rel=0.1)


@pytest.mark.parametrize(
    "convert",
    [
        scipy.sparse.csr_matrix,
        scipy.sparse.csc_array,
        scipy.sparse.coo_array,
        lambda X: X.astype(np.int8),
        lambda X: lazy(X, 200),
        lambda X: lazy(scipy.sparse.csr_matrix(X), 170),
    ],
)
def test_formats_give_the_same_model(convert):
    expected = fit(X, Y, n_partitions=3, **RIDGE)
    model = fit(convert(X), Y, n_partitions=3, **RIDGE)
    assert_array_equal(model.coef_, expected.coef_)
    assert_allclose(
        model.predict(convert(X)), X.toarray() @ model.coef_ + model.intercept_
    )


def sparse_frame(kind):
    table = pd.DataFrame.sparse.from_spmatrix(X[:, :40]).add_prefix("x")
    if kind == "mixed":
        table["x0"] = table["x0"].sparse.to_dense()
        table["x1"] = pd.arrays.SparseArray(table["x1"].to_numpy(), fill_value=1.0)
    return table


@pytest.mark.parametrize("as_dask", [False, True])
@pytest.mark.parametrize("kind", ["all sparse", "mixed"])
def test_sparse_columns_of_a_dataframe_stay_sparse(kind, as_dask):
    table, expected = sparse_frame(kind), fit(X[:, :40], Y, n_partitions=3)
    table = dd.from_pandas(table, npartitions=2) if as_dask else table
    model = fit(table, Y, n_partitions=3)
    assert_array_equal(model.coef_, expected.coef_)
    assert_array_equal(model.feature_names_in_, table.columns)
    assert_allclose(model.predict(table), expected.predict(X[:, :40]))


def test_sparse_dummies_beside_a_dense_column():
    table = pd.DataFrame({"size": Y, "kind": np.resize(list("abc"), len(Y))})
    y = 2 * Y + (table["kind"] == "b")
    table = pd.get_dummies(table, sparse=True)
    assert_allclose(fit(table, y).predict(table), y, atol=1e-5)


def test_a_sparse_column_that_leaves_out_missing_values_is_named():
    gaps = pd.arrays.SparseArray(np.where(Y > 2, Y, np.nan))
    with pytest.raises(ValueError, match="Column 'gaps' of X contains NaN"):
        fit(sparse_frame("all sparse").assign(gaps=gaps), Y)


def test_empty_rows_explicit_zeros_and_repeated_entries():
    values, columns = np.array([1.0, 2.0, 0.0, 3.0, -1.0]), np.array([2, 2, 1, 2, 0])
    X = scipy.sparse.csr_array((values, columns, [0, 0, 0, 3, 5, 5, 5]), shape=(6, 4))
    y = np.arange(6.0) ** 2
    model = fit(X, y, n_partitions=3, **RIDGE)
    assert_array_equal(X.data, [1, 2, 0, 3, -1])
    assert excess(model, X, y) < 1e-4
    assert_allclose(fit(scipy.sparse.csr_array((6, 4)), y).intercept_, y.mean())


def test_raw_columns_in_a_sparse_matrix():
    dense, y = dense_problem()
    both = scipy.sparse.hstack([X[:, :20], dense + 2000]).tocsr()
    assert excess(fit(both, y + Y, n_partitions=2), both, y + Y) < 1e-3


@pytest.mark.parametrize("as_dask", [False, True])
def test_memory_follows_the_keys_in_use(as_dask):
    n_features = 2_000_000
    wide = scipy.sparse.csr_array(
        (X.data, X.indices * 1000, X.indptr), (600, n_features)
    )
    wide = lazy(wide, 75) if as_dask else wide
    fit(wide, Y, n_partitions=8, max_iter=1, tol=None)  # Compiling takes memory too.
    tracemalloc.start()
    fit(wide, Y, n_partitions=8, **RIDGE).predict(wide)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # The coefficients and the directory, and not a vector for each partition.
    assert peak < 3 * 8 * n_features


def test_weights_equal_repeated_rows():
    counts = np.random.default_rng(0).integers(0, 4, size=len(Y))
    repeats = np.arange(len(Y)).repeat(counts)
    weighted = fit(X, Y, counts, tol=1e-12, n_partitions=2, **RIDGE)
    repeated = fit(X[repeats], Y[repeats], tol=1e-12, **RIDGE)
    assert_allclose(weighted.predict(X), repeated.predict(X), atol=1e-4)


@pytest.mark.parametrize("policy", POLICIES)
def test_warm_start_shrinks_columns_that_are_no_longer_used(policy):
    model = fit(
        X, Y, warm_start=True, n_partitions=2, parameter_management=policy, **RIDGE
    )
    assert excess(model.fit(X[:200], Y[:200]), X[:200], Y[:200]) < 1e-3


def test_partial_fit_keeps_what_other_batches_taught():
    model = ParallelSGDRegressor(
        penalty="l2", alpha=1e-2, n_partitions=2, random_state=0
    )
    for first in [*range(0, 600, 100)] * 30:
        model.partial_fit(X[first : first + 100], Y[first : first + 100])
    assert excess(model, X, Y) < 0.05


def test_nan_is_named_by_its_column():
    bad = X.copy()
    bad.data[-1] = np.nan
    for matrix in (bad, lazy(bad, 200)):
        with pytest.raises(
            ValueError, match=f"Column {X.indices[-1]} of X contains NaN"
        ):
            fit(matrix, Y)
