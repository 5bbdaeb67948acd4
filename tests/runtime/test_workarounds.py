"""What we change in a process is in force during our tasks, and gone afterwards."""

import copy
import os
import platform
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import dask
import numpy as np
import psutil
import pytest
from threadpoolctl import threadpool_limits

from daskgp import DistributedExactGPRegressor as GP
from daskgp._runtime import current_backend, workarounds
from daskgp._runtime.workarounds import one_blas_thread, reused_memory
from tests.runtime.support import blas_threads, run_script
from tests.support import ard, close, table


@pytest.fixture
def limit():
    """A limit on BLAS that is neither 1 nor the default."""
    count = 5 if 3 in blas_threads() else 3
    with threadpool_limits(count, "blas"):
        assert blas_threads() == {count}
        yield count


def test_concurrent_fits_are_right_and_restore_the_blas_limit(limit):
    def work(seed):
        X, y = table(700, seed=seed)
        return GP(ard(), optimizer=None, block_size=128).fit(X, y).predict(X, True)

    expected = [work(seed) for seed in range(6)]
    assert blas_threads() == {limit}
    with ThreadPoolExecutor(6) as pool:
        close(list(pool.map(work, range(6))), expected, 1e-11)
    assert blas_threads() == {limit}


def test_the_last_thread_out_restores_the_blas_limit(limit):
    hold = one_blas_thread()
    with ThreadPoolExecutor(1) as other:
        with one_blas_thread():
            other.submit(hold.__enter__).result()
        assert other.submit(blas_threads).result() == {1}
        other.submit(hold.__exit__, None, None, None).result()
        assert blas_threads() == {limit}


class Setting(threading.local):
    """A library's setting that each thread has for itself."""

    value = 0

    def get(self):
        return self.value

    def put(self, value):
        previous, self.value = self.value, value
        return previous


@pytest.fixture(params=["mkl", "openblas", "accelerate"])
def per_thread(request, monkeypatch):
    setting, libraries = Setting(), []
    if request.param == "accelerate":
        apple = SimpleNamespace(
            BLASGetThreading=setting.get, BLASSetThreading=setting.put
        )
        monkeypatch.setattr(
            workarounds, "ctypes", SimpleNamespace(CDLL=lambda _: apple)
        )
        monkeypatch.setattr(workarounds, "sys", SimpleNamespace(platform="darwin"))
    else:
        library = SimpleNamespace(internal_api=request.param, threading_layer="openmp")
        library.get_num_threads, library.set_num_threads = setting.get, setting.put
        libraries.append(library)
    monkeypatch.setattr(
        workarounds, "_blas", lambda: SimpleNamespace(lib_controllers=libraries)
    )
    monkeypatch.setattr(
        workarounds, "_thread_limits", workarounds._thread_limits.__wrapped__
    )
    return setting


def test_a_limit_per_thread_is_set_and_restored_in_each(per_thread):
    per_thread.put(7)
    with ThreadPoolExecutor(1) as pool, dask.config.set(scheduler=pool):
        graph = current_backend().graph()
        assert graph.run([graph.task(("look",), per_thread.get)])[0] == [1]
        assert (per_thread.get(), pool.submit(per_thread.get).result()) == (7, 0)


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


def test_concurrent_fits_on_a_cluster_restore_dasks_settings(cluster):
    def work(seed):
        GP(ard(), optimizer=None, block_size=20).fit(*table(100, seed=seed))

    before = copy.deepcopy(dask.config.get("distributed"))
    with dask.config.set(scheduler=cluster), ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert dask.config.get("distributed") == before


FORKING = """
    import gc, os, pickle, signal, sys, threading
    import dask, numpy as np
    from distributed import Client
    from threadpoolctl import threadpool_limits
    from daskgp import DistributedExactGPRegressor as GP, linalg
    from daskgp._runtime import backend, room, workarounds
    from tests.conftest import local_cluster
    from tests.runtime.support import blas_threads
    from tests.support import ard, close, table

    X, y = table(2100)
    fit = lambda: GP(ard(), optimizer=None, block_size=350).fit(X, y)

    def predict(model):
        close(model.predict(X[:200], True), expected)

    def in_child(work, end=os._exit):
        if not os.fork():
            signal.alarm(40)
            work()
            end(0)
        print(os.wait()[1], flush=True)

    def everything():
        predict(model)
        predict(released)
        close(linalg.cholesky(4 * np.eye(9), block_size=3).compute(), 2 * np.eye(9))
        assert blas_threads() == {3}

    # Another thread is in the middle of a task, and holds every lock that it can.
    def linger():
        with workarounds.one_blas_thread(), workarounds._process_limit.lock:
            with workarounds.dask_settings({}), dask.threaded.pools_lock:
                with released._posterior.factors[0]._lock:
                    barrier.wait(), barrier.wait()

    threadpool_limits(3, "blas")
    model = fit()
    expected = model.predict(X[:200], True)
    released = pickle.loads(pickle.dumps(model))
    linalg.cholesky(np.eye(9)).compute()
    barrier, thread = threading.Barrier(2), threading.Thread(target=linger)
    thread.start(), barrier.wait()
    in_child(everything)
    barrier.wait(), thread.join()

    options = {"processes": False, "protocol": "tcp://", "memory_limit": None}
    with local_cluster(1, **options) as workers, Client(workers):
        model = fit()
        in_child(lambda: (predict(model), predict(fit())))
        predict(model)

    # The child drops a spilling model and exits in full. The parent's tiles survive.
    dask.config.set({"temporary-directory": sys.argv[1], "num_workers": 2})
    free_memory, backend.free_memory = backend.free_memory, lambda: 12e6
    room.spill_room = lambda: 1e12
    model = fit()
    backend.free_memory = free_memory

    def drop():
        predict(model)
        del globals()["model"]
        gc.collect()
        signal.alarm(9)  # Closing a dead cluster takes ten seconds or more.

    in_child(drop, sys.exit)
    predict(model)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_works_and_leaves_its_parent_working(tmp_path):
    assert run_script(FORKING, tmp_path) == "0\n0\n0\n"
    assert not list(tmp_path.iterdir())  # The parent exited with its model alive.
