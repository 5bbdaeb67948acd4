"""Lost workers, closed clients, interrupts and short memory, on real processes."""

import _thread
import gc
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, WorkerPlugin
from sklearn.gaussian_process.kernels import RBF

from daskgp import DistributedExactGPRegressor as GP
from daskgp import ParallelSGDRegressor
from tests.conftest import local_cluster
from tests.runtime.support import eventually
from tests.support import ard, close, table

X, y = table(2100)
QUERIES = table(400, seed=1)[0]  # Enough for the workers to make their own kernel rows.


def fixed(block_size=300):
    return GP(ard(), optimizer=None, block_size=block_size)


@pytest.fixture(scope="module")
def expected():
    with dask.config.set(scheduler="threads"):
        return fixed().fit(X, y).predict(QUERIES, return_std=True)


def results_by_worker(client, *names):
    return [
        [key for key in keys if dask.utils.key_split(key) in names]
        for keys in client.has_what().values()
    ]


def n_tasks(client):
    return client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))


class KillOnce(WorkerPlugin):
    """Sends SIGKILL to the first worker that starts a task of each name."""

    def __init__(self, folder, names):
        self.folder, self.names = folder, names

    def transition(self, key, start, finish, **_):
        name = dask.utils.key_split(key)
        if finish == "executing" and name in self.names:
            try:
                (self.folder / name).touch(exist_ok=False)
            except FileExistsError:
                return
            os.kill(os.getpid(), signal.SIGKILL)


def test_a_killed_worker_in_any_stage_changes_nothing(
    own_cluster, tmp_path, monkeypatch
):
    monkeypatch.setattr("daskgp._runtime.cluster.PIECE", 20)  # As in a large graph.

    def work():
        model = GP(block_size=300, max_iter=1).fit(X, y)
        return model.kernel_.theta, model.predict(QUERIES, return_std=True)

    with dask.config.set(scheduler="threads"):
        theta, prediction = work()
    stages = {"local-climb", "gemm", "backward", "gradient", "squares"}
    own_cluster.register_plugin(KillOnce(tmp_path, stages))
    actual = work()
    assert {path.name for path in tmp_path.iterdir()} == stages
    close(actual[0], theta, 1e-6)  # Workers add up a gradient in another order.
    close(actual[1], prediction, 1e-7)


def test_tiles_outlive_a_kill_a_restart_and_the_client(own_cluster, expected):
    model = fixed().fit(X, y)
    os.kill(min(own_cluster.run(os.getpid).values()), signal.SIGKILL)
    close(model.predict(QUERIES, return_std=True), expected)
    own_cluster.wait_for_workers(2)
    own_cluster.restart()
    close(model.predict(QUERIES, return_std=True), expected)
    with dask.config.set(scheduler="threads"):
        lazy = model.predict(da.from_array(QUERIES), return_std=True)
        own_cluster.close()
        close(dask.compute(*lazy), expected)
        close(model.predict(QUERIES, return_std=True), expected)


def test_tiles_are_spread_evenly_once_and_freed_with_the_model(on_cluster):
    gc.collect()
    eventually(lambda: n_tasks(on_cluster) == 0)
    model = fixed(175)
    for _ in range(2):
        model.fit(X, y)
        tiles = lambda: results_by_worker(on_cluster, "cholesky", "trsm")  # noqa: E731
        eventually(lambda tiles=tiles: [len(keys) for keys in tiles()] == [39, 39])
    del model
    eventually(lambda: n_tasks(on_cluster) == 0)


def test_an_interrupt_frees_the_workers_and_spares_other_work(on_cluster):
    gc.collect()
    other = on_cluster.submit(time.sleep, 1.0, pure=False)

    def interrupt():
        eventually(lambda: any(results_by_worker(on_cluster, "trsm")))
        _thread.interrupt_main()

    thread, model = threading.Thread(target=interrupt), fixed(70)
    thread.start()
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    thread.join()
    assert not hasattr(model, "kernel_")
    assert other.result() is None
    eventually(lambda: n_tasks(on_cluster) == 1)


def test_an_error_in_a_task_frees_the_workers(on_cluster, monkeypatch):
    class Failing(RBF):
        def __call__(self, X, Y=None, eval_gradient=False):
            if (X[:, 0] > 100).any():
                raise ZeroDivisionError
            return super().__call__(X, Y, eval_gradient)

    monkeypatch.setattr("daskgp._runtime.cluster.PIECE", 10)
    gc.collect()
    rows = X[:400].copy()
    rows[250, 0] = 1000
    with pytest.raises(ZeroDivisionError):
        GP(Failing(), alpha=0.1, optimizer=None, block_size=50).fit(rows, y[:400])
    eventually(lambda: n_tasks(on_cluster) == 0)


def test_a_refused_chunk_frees_the_others(on_cluster):
    rows = np.where(np.arange(len(X))[:, None] == 5, np.inf, X)
    with pytest.raises(ValueError, match="infinit"):
        ParallelSGDRegressor().fit(da.from_array(rows, (700, -1)), y)
    gc.collect()
    eventually(lambda: n_tasks(on_cluster) == 0)


def test_a_cluster_from_the_command_line_uses_a_worker_that_joins(tmp_path, expected):
    file = str(tmp_path / "scheduler.json")
    common = [
        "--scheduler-file",
        file,
        "--host",
        "127.0.0.1",
        "--dashboard-address",
        "127.0.0.1:0",
    ]

    with ExitStack() as stack:

        def start(*words):
            command = [sys.executable, "-m", "dask", *words, *common, "--no-dashboard"]
            process = stack.enter_context(
                subprocess.Popen(command, stderr=subprocess.DEVNULL)
            )
            stack.callback(process.kill)

        start("scheduler", "--port", "0")
        client = stack.enter_context(Client(scheduler_file=file))
        for count in (1, 2):
            start(
                "worker", "--no-nanny", "--nthreads", "1", "--local-directory", tmp_path
            )
            client.wait_for_workers(count, timeout=60)
            model = fixed().fit(X, y)
            close(model.predict(QUERIES, return_std=True), expected)
            assert all(results_by_worker(client, "trsm"))


def test_worker_processes_spill_tiles_and_give_the_same_answer(own_cluster, expected):
    def keep_little(dask_worker):
        dask_worker.data.fast.n = 3e6

    own_cluster.run(keep_little)
    model = fixed().fit(X, y)
    on_disk = own_cluster.run(lambda dask_worker: dask_worker.data.spilled_total.disk)
    assert min(on_disk.values()) > 3e6
    close(model.predict(QUERIES, return_std=True), expected)


def test_a_cluster_with_no_workers_yet_waits_for_them(expected):
    with (
        local_cluster(0, processes=False, protocol="tcp://") as workers,
        Client(workers),
    ):
        timer = threading.Timer(0.5, workers.scale, [1])
        timer.start()
        close(fixed().fit(X, y).predict(QUERIES, return_std=True), expected)
        timer.join()
