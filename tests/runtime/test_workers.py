"""Workers and schedulers that lack daskgp or memory, as real processes."""

import logging
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib.machinery import PathFinder

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, Status

from daskgp import DistributedExactGPRegressor as GP
from daskgp import ParallelSGDRegressor, linalg, plan
from daskgp._runtime import current_backend, workarounds
from tests.conftest import local_cluster
from tests.runtime.support import eventually
from tests.support import ard, close, table

X, y = table(700)
NO_DASKGP = """from importlib.machinery import PathFinder
def find(name, *args, find=PathFinder.find_spec):
    return None if name == PathFinder.hidden else find(name, *args)
PathFinder.hidden, PathFinder.find_spec = "daskgp", find"""
OTHER_VERSION = """import sys, types
sys.modules['daskgp'] = types.SimpleNamespace(__version__='0.0.1')"""


def std():
    return GP(ard(), optimizer=None, block_size=100).fit(X, y).predict(X, True)[1]


@contextmanager
def cluster_here(n_workers, **options):
    """A client whose scheduler and first workers are in this process."""
    options = {"processes": False, "protocol": "tcp://", "memory_limit": None} | options
    with (
        local_cluster(n_workers, silence_logs=logging.CRITICAL, **options) as workers,
        Client(workers) as client,
    ):
        yield client


@contextmanager
def started(*words, preload):
    places = (
        "--host",
        "127.0.0.1",
        "--dashboard-address",
        "127.0.0.1:0",
        "--no-dashboard",
    )
    command = [sys.executable, "-m", "dask", *words, *places, "--preload", preload]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def worker(client, folder, preload=NO_DASKGP):
    options = "--no-nanny", "--nthreads", "1", "--local-directory", folder
    return started("worker", client.scheduler.address, *options, preload=preload)


@pytest.mark.parametrize(
    ("preload", "fault"),
    [(NO_DASKGP, "ModuleNotFound"), (OTHER_VERSION, "has 0.0.1")],
    ids=["absent", "other"],
)
def test_unfit_workers_are_refused_and_keep_their_data(tmp_path, preload, fault):
    with cluster_here(0) as client, worker(client, tmp_path, preload):
        with pytest.raises(ImportError, match=fault):
            linalg.cholesky(
                np.eye(4)
            ).compute()  # It starts before the worker has joined.
        (theirs,) = client.scatter([42])
        for call in (
            std,
            lambda: ParallelSGDRegressor().fit(da.from_array(X, (350, 3)), y),
            lambda: plan(5000, 3),
        ):
            with pytest.raises(ImportError, match=f"1 of 1 workers .*{fault}"):
                call()
        assert client.submit(abs, theirs).result() == 42


def test_an_unfit_worker_that_joins_in_mid_fit_is_left_out(tmp_path):
    expected, A = std(), ard()(X)
    with cluster_here(1) as client, ThreadPoolExecutor(2) as pool:
        scheduler, (good,) = client.cluster.scheduler, client.cluster.workers.values()
        lazy = linalg.cholesky(da.from_array(A, 100), block_size=100).sum()
        model = GP(ard(), optimizer=None, block_size=100)
        # While the good worker stands still, Dask gives the newcomer all that it may.
        client.loop.add_callback(setattr, good, "status", Status.paused)
        eventually(lambda: not scheduler.running)
        jobs = pool.submit(lambda: model.fit(X, y)), pool.submit(lazy.compute)
        eventually(lambda: len(scheduler.unrunnable) > 1 and scheduler.queued)
        with worker(client, tmp_path) as process:
            eventually(lambda: scheduler.running and scheduler.plugins["daskgp"].faults)
            client.loop.add_callback(setattr, good, "status", Status.running)
            close(jobs[1].result(), np.linalg.cholesky(A).sum())
            close(jobs[0].result().predict(X, True)[1], expected)
            with pytest.warns(RuntimeWarning, match="1 of 2 workers .* left out"):
                close(std(), expected)
            assert (process.poll(), len(scheduler.workers)) == (None, 2)


def test_a_scheduler_without_our_daskgp_is_refused(tmp_path, monkeypatch):
    file = tmp_path / "scheduler.json"
    with (
        started(
            "scheduler", "--port", "0", "--scheduler-file", file, preload=NO_DASKGP
        ),
        Client(scheduler_file=str(file)) as client,
    ):
        with pytest.raises(ImportError, match="The scheduler cannot run daskgp"):
            std()
        client.run_on_scheduler(setattr, PathFinder, "hidden", None)
        monkeypatch.setattr("daskgp.__version__", "0.0.1")
        with pytest.raises(ImportError, match=r"scheduler .* 0\.0\.1: it has"):
            std()


def test_a_worker_is_checked_once_and_the_plugin_leaves_with_its_clients():
    with cluster_here(1) as client:
        scheduler, (member,) = client.cluster.scheduler, client.cluster.workers.values()
        before, calls, run = set(scheduler.plugins), [], member.handlers["run"]

        def counting(comm, function, **options):
            calls.append(pickle.loads(function))
            return run(comm, function, **options)

        member.handlers["run"] = counting
        with (
            Client(scheduler.address, set_as_default=False) as first,
            first.as_current(),
        ):
            std()
            second = Client(scheduler.address, set_as_default=False)
            with second, second.as_current():
                std()
            eventually(lambda: second.id not in scheduler.clients)
            assert (calls.count(exec), set(scheduler.plugins)) == (
                1,
                before | {"daskgp"},
            )
        eventually(lambda: set(scheduler.plugins) == before)


@pytest.mark.parametrize("n_workers", [1, 2])
def test_tasks_leave_a_worker_that_stays_paused_or_else_fail(monkeypatch, n_workers):
    monkeypatch.setattr(workarounds, "_TICK", 0.02)

    def pause():
        from distributed import get_worker

        get_worker().loop.add_callback(setattr, get_worker(), "status", Status.paused)

    with (
        dask.config.set({"distributed.scheduler.work-stealing": False}),
        cluster_here(n_workers),
    ):
        graph = current_backend().graph()
        tasks = [graph.task(("pause",), pause), graph.task(("next",), abs, -3)]
        if n_workers == 2:
            assert graph.run(tasks)[0] == [None, 3]
        else:
            with pytest.raises(MemoryError, match="paused for lack of memory"):
                graph.run(tasks)
