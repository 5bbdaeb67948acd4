import asyncio
import io
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from unittest import mock

import dask
import dask.array as da
import joblib
import numpy as np
import pytest
from dask.callbacks import Callback
from distributed import Client
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

from daskgp import DistributedExactGPRegressor as GP
from daskgp import ParallelSGDRegressor, linalg
from daskgp._runtime import current_backend, progress
from tests.conftest import local_cluster
from tests.runtime.support import blas_threads, run_script
from tests.support import Laplacian, White, ard, close, table


class Spy(Laplacian):
    """Records where its tiles are made."""

    seen = set()  # noqa: RUF012

    def __call__(self, X, Y=None, eval_gradient=False):
        if Y is not None and X is not Y:
            Spy.seen.add((threading.get_ident(), *blas_threads()))
        return super().__call__(X, Y, eval_gradient)


def tile_makers(**options):
    Spy.seen.clear()
    GP(Spy() + White(), optimizer=None, **options).fit(*table(600))
    return Spy.seen


def everything():
    """Results of both estimators and of daskgp.linalg, through Dask's scheduler."""
    X, y = table(300)
    std = GP(ard(), optimizer=None, block_size=150).fit(X, y).predict(X, True)[1]
    linear = ParallelSGDRegressor(random_state=0).fit(da.from_array(X, (150, 3)), y)
    L = linalg.cholesky(ard()(X), block_size=150).compute()
    return np.concatenate([std, linear.coef_, L.diagonal()])


def test_dasks_settings_choose_where_tiles_are_made(cluster):
    here = threading.get_ident()
    with dask.config.set(scheduler="synchronous"):
        assert tile_makers(block_size=100) == {(here, 1)}
    with dask.config.set(num_workers=1):
        ((thread, blas),) = tile_makers(block_size=100)
        assert (thread != here, blas) == (True, 1)
    with cluster.as_current():
        assert not tile_makers(block_size=100)
        assert {thread for thread, *_ in tile_makers()} == {here}  # Small, so inline.
        with dask.config.set(scheduler="threads"):
            assert tile_makers(block_size=100)


def test_dasks_own_callbacks_see_readable_task_names():
    names = set()
    with Callback(pretask=lambda key, *_: names.add(dask.utils.key_split(key))):
        GP(ard(), optimizer=None, block_size=50).fit(*table(400))
    assert names == {"cholesky", "syrk", "gemm", "trsm", "logdet"}


@pytest.mark.parametrize("executor", [ThreadPoolExecutor, ProcessPoolExecutor])
def test_an_executor_can_be_the_scheduler(executor):
    expected = everything()
    with executor(1) as pool, dask.config.set(scheduler=pool):
        assert current_backend().n_threads == 1
        with mock.patch.object(pool, "submit", wraps=pool.submit) as submit:
            close(everything(), expected)
    assert submit.called


def test_an_asynchronous_client_serves_other_threads_and_not_its_own():
    X, y = table(700)
    model = GP(ard(), optimizer=None, block_size=350)
    expected = clone(model).fit(X, y).predict(X, True)

    async def main():
        options = {"asynchronous": True, "processes": False, "protocol": "tcp://"}
        async with (
            local_cluster(1, memory_limit=None, **options) as workers,
            Client(workers, asynchronous=True),
        ):
            close(model.fit(X, y).predict(X, True), expected)
            close(model.fit(da.from_array(X), y).predict(X, True), expected)
            assert not workers.scheduler.tasks
            await asyncio.to_thread(model.fit, X, y)
            assert workers.scheduler.tasks
            close(model.predict(X, True), expected)
            L = linalg.cholesky(4 * np.eye(700)).compute(scheduler="threads")
            close(L, 2 * np.eye(700))

    asyncio.run(main())


@pytest.mark.parametrize("backend", ["loky", "dask"])
def test_model_selection_with_more_fits_than_workers(on_cluster, backend):
    X, y = table(200)
    model = clone(GP(ard(), optimizer=None, block_size=50).fit(X, y))
    search = GridSearchCV(model, {"alpha": np.geomspace(0.001, 10, 6)}, cv=4)
    with dask.config.set(scheduler="threads"):
        expected = clone(search).fit(X, y)
    options = {"client": on_cluster} if backend == "dask" else {}
    with joblib.parallel_config(backend, n_jobs=2, **options):
        search.fit(X, y)
    close(
        search.cv_results_["mean_test_score"], expected.cv_results_["mean_test_score"]
    )
    close(
        search.best_estimator_.predict(X, True),
        expected.best_estimator_.predict(X, True),
    )


def test_a_bar_shows_the_stage_and_the_time_remaining(any_backend, capsys):
    model = GP(max_iter=1, block_size=200, verbose=True).fit(*table(700))
    shown = capsys.readouterr().err
    assert all(text in shown for text in ("local blocks", "all 700 rows", "remaining"))
    model.set_params(verbose=False).fit(*table(700))
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("is_terminal", "patience", "shows"),
    [(True, 0, True), (True, 1e9, False), (False, 0, False)],
)
def test_the_automatic_bar_needs_a_terminal_and_long_work(
    monkeypatch, is_terminal, patience, shows
):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "_PATIENCE", patience)
    GP(ard(), optimizer=None, block_size=50).fit(*table(200))
    assert ("Factorising" in stream.getvalue()) == shows


def test_a_small_fit_imports_no_cluster_or_dask_array():
    code = """
        import sys, daskgp
        daskgp.DistributedExactGPRegressor().fit([[0], [1]], [0, 1])
        names = "distributed", "dask.array", "matplotlib"
        print([name for name in names if name in sys.modules])
        daskgp.plan(10, 1), __import__("dask.array"), __import__("matplotlib")
        print([name for name in names if name in sys.modules])
    """
    assert run_script(code) == "[]\n['distributed', 'dask.array', 'matplotlib']\n"


def test_new_rows_do_not_send_the_old_ones_again(on_cluster):
    X, y = table(205)
    model = GP(ard(), optimizer=None, block_size=50).fit(X[:195], y[:195])
    first = model._posterior.factors[0].factor().inputs
    for i in range(195, 200):
        model.partial_fit(X[i : i + 1], y[i : i + 1])
    last = model._posterior.factors[0].factor().inputs
    assert [f.key for f in last.values()][:3] == [f.key for f in first.values()][:3]
    close(model.alpha_, GP(ard(), optimizer=None).fit(X[:200], y[:200]).alpha_)
