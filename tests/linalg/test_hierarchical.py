"""The hierarchical factor gives the dense one's answers, or gives way to it."""

import gc
import os
import pickle
import signal
import tracemalloc
import weakref

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.gaussian_process import kernels as k

from daskgp import DistributedExactGPRegressor as GP
from daskgp import plan
from daskgp._runtime.placement import Work
from daskgp.kernels import OnSphere, Periodic
from daskgp.linalg import _accuracy, _joint, _skeletonisation
from daskgp.linalg._hierarchical import HierarchicalFactor, HierarchicalSolver
from daskgp.linalg._tiled import TiledSolver
from tests.support import (
    C,
    Laplacian,
    SharedLetters,
    White,
    assert_same_model,
    close,
    pair,
    table,
)

KERNEL = C(2.0) * k.Matern(0.05, nu=1.5) + White(0.01)
LAYOUTS = {
    "line": lambda r, n: r.uniform(size=(n, 1)),
    "slanted line": lambda r, n: r.uniform(size=(n, 1)) * [1.0, -0.4],
    "map": lambda r, n: r.uniform(size=(n, 2)),
    "grid": lambda r, n: np.column_stack(divmod(np.arange(n), 20)) / 20,
    "even steps": lambda r, n: np.arange(n)[:, None] / 480,
    "repeats": lambda r, n: r.uniform(size=(n // 4, 1)).repeat(4, axis=0),
    "clusters": lambda r, n: (
        r.uniform(size=(5, 2))[r.integers(5, size=n)]
        + r.normal(size=(n, 2)) * 10.0 ** r.integers(-4, 0, size=(n, 1))
    ),
}
KERNELS = {
    "rough": lambda d: k.Matern(0.2, nu=0.5),
    "smooth": lambda d: k.RBF(0.2),
    "two scales": lambda d: k.Matern(1.0, nu=2.5) + 0.1 * k.Matern(0.01, nu=0.5),
    "uneven": lambda d: k.Matern([0.01, 30.0][:d], nu=1.5),
    "very short": lambda d: k.Matern(1e-5, nu=2.5),
    "very long": lambda d: k.RBF(1e3),
    "periodic": lambda d: Periodic(1.0, 0.05) * k.RBF(2.0),
    "heavy tail": lambda d: k.RationalQuadratic(0.05, 0.3) + k.DotProduct(),
}


def series(n, seed=0):
    r = np.random.default_rng(seed)
    X = r.uniform(size=(n, 1))
    return X, np.sin(40 * X[:, 0]) + 0.1 * r.normal(size=n)


def fixed(kernel=KERNEL, solver="hierarchical", **options):
    return GP(kernel, optimizer=None, solver=solver, **options)


def calls(monkeypatch, owner, name):
    """Return a list that gains the result of each call."""
    results, original = [], getattr(owner, name)

    def recorded(*args):
        results.append(original(*args))
        return results[-1]

    monkeypatch.setattr(owner, name, recorded)
    return results


@settings(max_examples=30)
@given(
    st.sampled_from(sorted(LAYOUTS)),
    st.sampled_from(sorted(KERNELS)),
    st.sampled_from([1e-1, 1e-4, 1e-9]),
    st.integers(130, 600),
    st.integers(0, 99),
)
def test_it_differs_from_the_dense_factor_only_by_rounding(
    layout, name, noise, n, seed
):
    r = np.random.default_rng(seed)
    X = LAYOUTS[layout](r, n)
    kernel = KERNELS[name](X.shape[1])
    # Unequal noise keeps repeated rows apart.
    variances = noise * r.uniform(1, 2, len(X))
    y = np.sin(5 * X[:, 0]) + np.sqrt(variances) * r.normal(size=len(X))
    queries = X[:20] + 0.01 * r.normal(size=(20, X.shape[1]))

    def answers(solver, **options):
        model = fixed(kernel, solver, **options).fit(X, y, noise_variance=variances)
        assert model.solver_ == solver
        return model.log_marginal_likelihood_value_, *model.predict(queries, True)

    # One rounding of each entry of K can move its answers by about this much.
    rounding = np.sqrt(n) * np.finfo(float).eps * kernel.diag(X).max() / noise
    for ours, dense in zip(answers("hierarchical"), answers("dense"), strict=True):
        close(ours, dense, max(1e-8, 10 * rounding))


@pytest.mark.parametrize(
    ("kernel", "layout"),
    [
        (C() * k.Matern([0.3, 0.1], nu=0.5) + C(0.1) * k.RBF(0.5), "clusters"),
        (C() * k.ExpSineSquared(0.8, 0.05) + C() * k.Matern(0.1), "even steps"),
        (C() * OnSphere(k.Matern(50.0, nu=2.5)), "map"),
        (C() * Laplacian(3.0), "line"),
    ],
)
def test_every_answer_is_scikit_learns(kernel, layout):
    r = np.random.default_rng(0)
    X, queries = LAYOUTS[layout](r, 400), LAYOUTS[layout](r, 12)
    Y = np.sin(5 * X[:, :1]) + 0.1 * r.normal(size=(400, 2))
    theirs = pair(kernel + White(0.05), X, Y)[1]
    ours = fixed(kernel + White(0.05)).fit(X, Y)
    assert ours.solver_ == "hierarchical"
    assert_same_model(ours, theirs, queries, gradient_tolerance=1e-6)
    inverse = np.linalg.inv(theirs.L_ @ theirs.L_.T)
    close(ours.loo_predict(), Y - theirs.alpha_ / inverse.diagonal()[:, None])


def test_categories_and_gaps_leave_it_exact():
    X, y = series(600)
    frame = pd.DataFrame({"t": X[:, 0], "site": np.resize(list("abc"), 600)})
    frame.loc[::17, "t"] = np.nan
    ours, dense = (
        fixed(None, name).fit(frame, y) for name in ("hierarchical", "dense")
    )
    assert ours.solver_ == "hierarchical"
    close(ours.predict(frame[:40], True), dense.predict(frame[:40], True))
    theta = dense.kernel_.theta
    gradients = (m.log_marginal_likelihood(theta, True)[1] for m in (ours, dense))
    close(*gradients, 1e-6)


def test_samples_with_no_geometry_get_the_dense_factor():
    model = fixed(SharedLetters() + White()).fit(["ab", "bc", "cd"], [1.0, 2.0, 3.0])
    assert model.solver_ == "dense"


def test_a_kernels_own_rounding_does_not_count_as_rank():
    X, y = series(1500)
    model = fixed(k.ExpSineSquared(1.0, 2e-4) + White(0.01)).fit(X, y)
    factor = model._posterior.factors[0].factor()
    assert len(factor.root.boxes.items[0].L) < 150  # It has about 25 harmonics.


@pytest.mark.parametrize(
    ("tolerance", "solver"), [(1e3, "hierarchical"), (1e8, "dense")]
)
def test_a_loose_factor_is_tightened_or_gives_way(monkeypatch, tolerance, solver):
    monkeypatch.setattr(_accuracy, "_TOLERANCE", tolerance)
    monkeypatch.setattr(_accuracy, "_TIGHTER", 1000)
    checks = calls(monkeypatch, _accuracy.Conditioning, "agrees")
    kernel, (X, y) = k.RationalQuadratic(0.05) + White(0.01), series(500)
    model = fixed(kernel).fit(X, y)
    assert (model.solver_, checks[0]) == (solver, False)
    close(model.alpha_, pair(kernel, X, y)[1].alpha_)


@pytest.mark.parametrize("without", ["_WHOLLY_CHECKED", "_UNUSUAL_ROWS"])
def test_a_phase_that_only_a_few_far_rows_share_is_not_lost(without, monkeypatch):
    monkeypatch.setattr(_accuracy, without, 0)
    X = np.arange(3000.0)[:, None]
    X[-3:, 0] = 100.37, 1500.5, 2800.21
    kernel, y = Periodic(0.5, 7.0), np.random.default_rng(0).normal(size=len(X))
    K = kernel(X) + 0.1 * np.eye(len(X))
    close(K @ fixed(kernel, alpha=0.1, normalize_y=False).fit(X, y).alpha_, y)


def test_a_phase_that_only_a_row_and_a_far_query_share_is_not_lost(monkeypatch):
    monkeypatch.setattr(_joint, "_COST", 0)
    monkeypatch.setattr(_joint, "_FEWEST_ENTRIES", 0)
    monkeypatch.setattr(_joint, "Budget", lambda *_: lambda sizes: True)
    X, queries = np.arange(2000.0)[:, None], np.arange(2000.0)[:, None]
    X[1500], queries[100] = 1500.4, 100.4
    kernel = Periodic(0.5, 7.0) + k.Matern(10.0) + White(0.05)
    y = np.random.default_rng(0).normal(size=len(X))
    ours, dense = (fixed(kernel, s).fit(X, y) for s in ("hierarchical", "dense"))
    assert ours.solver_ == "hierarchical"
    close(*(model.predict(queries, return_std=True) for model in (ours, dense)))


def test_a_box_whose_sample_misses_something_takes_a_larger_one(monkeypatch):
    monkeypatch.setattr(_accuracy, "_SAMPLES", 2)
    monkeypatch.setattr(_accuracy, "_ATTEMPTS", 1)
    tests = calls(monkeypatch, _skeletonisation, "holds")
    X, y = series(1000)
    model = fixed(k.ExpSineSquared(0.5, 0.3) + White(0.01)).fit(X, y)
    assert model.solver_ == "hierarchical"
    assert not all(tests)


@pytest.mark.parametrize("layout", ["line", "map"])
def test_many_queries_join_the_tree_wherever_they_lie(monkeypatch, layout):
    monkeypatch.setattr(_joint, "_COST", 0)
    monkeypatch.setattr(_joint, "_FEWEST_ENTRIES", 0)
    monkeypatch.setattr(_joint.Budget, "__call__", lambda *_: True)
    joined, r = calls(monkeypatch, _joint, "_jointly"), np.random.default_rng(0)
    X = LAYOUTS[layout](r, 700)
    X = X[
        np.abs(X[:, 0] - 0.5) > 0.15
    ]  # Queries fall in this gap, and beyond the ends.
    queries, y = 2 * LAYOUTS[layout](r, 1200) - 0.5, np.sin(9 * X[:, 0])
    expected = fixed(solver="dense", trend="linear").fit(X, y).predict(queries, True)
    close(fixed(trend="linear").fit(X, y).predict(queries, True), expected)
    assert [result is not None for result in joined] == [True] * 3


def test_a_few_new_rows_border_the_factor_and_many_renew_it(monkeypatch):
    X, y = series(700)
    model, queries = fixed().fit(X[:550], y[:550]), series(1100, seed=1)[0]
    made = calls(monkeypatch, HierarchicalSolver, "factorise")
    for start, stop, count in (550, 551, 0), (551, 560, 0), (560, 700, 2):
        model.partial_fit(X[start:stop], y[start:stop])
        theirs = pair(KERNEL, X[:stop], y[:stop])[1]
        close(model.predict(queries[:5], True), theirs.predict(queries[:5], True))
        assert (model.solver_, len(made)) == ("hierarchical", count)
        close(model.log_marginal_likelihood_value_, theirs.log_marginal_likelihood())
        if stop == 560:
            close(model.predict(queries, True), theirs.predict(queries, True))


def test_auto_goes_by_ranks_and_not_by_columns():
    X, y = series(3200)
    along_a_curve = np.hstack([X, X**2, np.sin(X), np.exp(X)])
    assert plan(along_a_curve, learn=False).solver == "hierarchical"
    assert fixed(None, "auto").fit(along_a_curve, y).solver_ == "hierarchical"
    assert plan(scattered := table(3200, 4)[0], learn=False).solver == "dense"
    ignores_three = k.Matern([0.1, 1e9, 1e9, 1e9]) + White(0.1)
    assert plan(scattered, kernel=ignores_three, learn=False).solver == "hierarchical"
    assert plan(X[:2000]).solver == plan(X, solver="dense").solver == "dense"
    with pytest.raises(ValueError, match="solver"):
        plan(X, solver="sparse")
    with pytest.raises(ValueError, match=r"plan\(X\)"):
        plan(3200, 1, solver="hierarchical")


def test_auto_gives_way_once_it_has_cost_as_much_as_the_dense_factor():
    posterior = fixed(k.Matern(2.0) + White(), "dense").fit(*table(700, 6))._posterior
    factor = HierarchicalSolver(TiledSolver()).factorise(posterior.factors[0].matrix)
    assert not isinstance(factor, HierarchicalFactor)


def test_a_growing_model_turns_hierarchical():
    X, y = series(4200)
    model = fixed(solver="auto").fit(X[:500], y[:500])
    assert model.solver_ == "dense"
    assert model.partial_fit(X[500:], y[500:]).solver_ == "hierarchical"


@pytest.mark.parametrize("tol", [1e-6, 0.1])
def test_the_search_ends_exactly_at_the_dense_optimum(tol):
    X, y = series(700)
    ours, dense = GP(solver="hierarchical", tol=tol), GP(solver="dense", tol=1e-6)
    value = ours.fit(X, y).log_marginal_likelihood_value_
    assert value > dense.fit(X, y).log_marginal_likelihood_value_ - 3 * tol
    assert not all(step["exact"] for step in ours.history_ if step["stage"] == "full")
    factor = ours._posterior.factors[0].factor()
    assert isinstance(factor, HierarchicalFactor)
    assert not factor.solver.is_rough
    close(value, dense.log_marginal_likelihood(ours.kernel_.theta), 1e-10)


def test_nothing_holds_a_dense_matrix_but_the_triangle_on_request(monkeypatch):
    X, y = series(8000)
    planned = plan(X, learn=False, kernel=KERNEL)
    monkeypatch.delattr(TiledSolver, "factorise")
    model = fixed(solver="auto").fit(X, y)
    assert 0.5 < planned.memory / model._posterior.factors[0].factor().nbytes < 2
    model = pickle.loads(pickle.dumps(model))
    assert model.solver_ == "hierarchical"
    model.log_marginal_likelihood(KERNEL.theta, True)
    tracemalloc.start()
    try:
        model.loo_predict()
        model.sample_y(X[:50])
        model.predict_gradient(X[:50], return_std=True)
        assert tracemalloc.get_traced_memory()[1] < 0.2 * 4 * 8000**2
    finally:
        tracemalloc.stop()
    monkeypatch.setattr("daskgp._runtime.backend.free_memory", lambda: 10**8)
    monkeypatch.setattr("daskgp._runtime.room.spill_room", lambda: 0)
    with pytest.raises(MemoryError, match="The triangular factor of 8,000 rows"):
        model.L_  # noqa: B018


def test_a_released_factor_is_freed_without_the_garbage_collector(monkeypatch):
    monkeypatch.setattr("daskgp.linalg._hierarchical.SOLVE", Work(0))  # Real graphs.
    gc.disable()
    try:
        model = fixed().fit(*series(300))
        boxes = weakref.ref(model._posterior.factors[0].factor().root.boxes)
        model._posterior.release()
        assert boxes() is None
    finally:
        gc.enable()


def test_boxes_that_come_back_with_other_skeletons_are_refused():
    model = fixed().fit(*series(300))
    leaves = model._posterior.factors[0].factor().root.children[0]
    leaves.boxes.checksum += 1
    with pytest.raises(RuntimeError, match="rounds differently"):
        model.loo_predict()


def test_the_boxes_stay_on_a_cluster_and_outlive_a_worker(own_cluster):
    (X, y), queries = series(2100), series(400, seed=1)[0]
    model = fixed().fit(X, y)
    factor = model._posterior.factors[0].factor()
    assert not factor.is_local
    os.kill(min(own_cluster.run(os.getpid).values()), signal.SIGKILL)
    theirs = pair(KERNEL, X, y, 2100)[0]
    close(model.predict(queries, True), expected := theirs.predict(queries, True))
    close(da.compute(*model.predict(da.from_array(queries, 150), True)), expected)
    close(*(m.log_marginal_likelihood(KERNEL.theta, True)[1] for m in (model, theirs)))
    assert model._posterior.factors[0].factor() is factor
