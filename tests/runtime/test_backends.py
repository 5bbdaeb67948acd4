import io
import platform
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import dask
import joblib
import numpy as np
import psutil
import pytest
from dask.callbacks import Callback
from distributed import Client
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from threadpoolctl import threadpool_info, threadpool_limits

from daskgp import DistributedExactGPRegressor as GP
from daskgp import plan
from daskgp._runtime import current_backend, progress
from daskgp._runtime.room import Room
from daskgp._runtime.workarounds import one_blas_thread, reused_memory
from tests.conftest import local_cluster
from tests.support import Laplacian, White, ard, close, table


def blas_threads():
    return {
        lib["num_threads"] for lib in threadpool_info() if lib["user_api"] == "blas"
    }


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


def test_concurrent_fits_are_right_and_restore_the_blas_limit():
    def work(seed):
        X, y = table(700, seed=seed)
        return GP(ard(), optimizer=None, block_size=128).fit(X, y).predict(X, True)

    with threadpool_limits(2, "blas"):
        expected = [work(seed) for seed in range(6)]
    before = blas_threads()
    with ThreadPoolExecutor(6) as pool:
        close(list(pool.map(work, range(6))), expected, 1e-11)
    assert blas_threads() == before


def test_the_last_thread_out_restores_the_blas_limit():
    before, hold = blas_threads(), one_blas_thread()
    with ThreadPoolExecutor(1) as other:
        with one_blas_thread():
            other.submit(hold.__enter__).result()
        assert blas_threads() == {1}
        other.submit(hold.__exit__, None, None, None).result()
        assert blas_threads() == before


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


def test_a_plan_matches_the_fit(any_backend):
    made = plan(2500, 3, learn=False)
    L = GP(ard(), optimizer=None).fit(*table(2500)).L_
    assert made.block_size == L.chunks[0][0]
    assert 1 <= made.memory / (4 * 2500**2) <= 1.3
    assert (made.disk, made.fits) == (0, True)
    huge = plan(10**7, 3)
    assert not huge.fits
    assert "does not fit" in str(huge)


def test_a_small_fit_imports_no_cluster_or_dask_array():
    code = (
        "import sys, daskgp; daskgp.DistributedExactGPRegressor().fit([[0], [1]], [0, 1]);"
        "print({'distributed', 'dask.array', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_fit_inside_a_task_is_held_to_its_workers_memory():
    def fit():
        return GP(ard(), optimizer=None).fit(*table(20_000))

    with (
        local_cluster(1, memory_limit="1GB") as workers,
        Client(workers) as client,
        pytest.raises(MemoryError, match=r"needs 1\.6.* and 0 B of disk"),
    ):
        client.submit(fit).result()


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="glibc's allocator")
def test_workers_reuse_small_arrays_only_within_our_tasks(on_cluster):
    def page_faults():
        import resource

        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        for _ in range(50):
            [np.ones(200_000) for _ in range(6)]
        return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

    backend = current_backend()
    graph = backend.graph()
    (ours,), _ = graph.run([graph.task(("count",), page_faults)])
    later = on_cluster.submit(page_faults, workers=backend.address(0)).result()
    assert 10 * ours < later


def test_a_process_that_may_not_read_its_own_environment_can_fit(monkeypatch):
    def refuse(self):
        raise psutil.AccessDenied

    monkeypatch.setattr(psutil.Process, "environ", refuse)
    reused_memory.cache_clear()
    X, y = table(100)
    tiled, whole = (GP(ard(), optimizer=None, block_size=size) for size in (40, 100))
    close(tiled.fit(X, y).alpha_, whole.fit(X, y).alpha_)


def test_a_containers_limit_counts_as_the_memory(monkeypatch):
    limit = psutil.Process().memory_info().rss + 10**9
    monkeypatch.setattr("distributed.system.MEMORY_LIMIT", limit)
    planned = plan(30_000, 3, learn=False)
    assert planned.memory < 10**9 < planned.disk


def test_new_rows_do_not_send_the_old_ones_again(on_cluster):
    X, y = table(205)
    model = GP(ard(), optimizer=None, block_size=50).fit(X[:195], y[:195])
    first = model._posterior.factors[0].factor().inputs
    for i in range(195, 200):
        model.partial_fit(X[i : i + 1], y[i : i + 1])
    last = model._posterior.factors[0].factor().inputs
    assert [f.key for f in last.values()][:3] == [f.key for f in first.values()][:3]
    close(model.alpha_, GP(ard(), optimizer=None).fit(X[:200], y[:200]).alpha_)


def test_a_refit_may_use_the_disk_that_the_old_model_frees():
    nearly_full = SimpleNamespace(is_cluster=True, memory=lambda: 10, disk=lambda: 1)
    assert not Room.on(nearly_full, 100).fits
    assert Room.on(nearly_full, 100, freed=100).fits
