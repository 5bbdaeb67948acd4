"""Work fits, in memory or on disk, or is refused at once. ``plan`` says which."""

import gc
import math
import sys
import threading
from types import SimpleNamespace

import dask
import dask.array as da
import numpy as np
import psutil
import pytest
from distributed import Client

from daskgp import DistributedExactGPRegressor as GP
from daskgp import plan
from daskgp._runtime import backend, current_backend, resources, room
from daskgp._runtime.cluster import Spilling
from daskgp._runtime.resources import Capacity, free_memory
from daskgp._runtime.room import Room
from tests.conftest import local_cluster
from tests.runtime.support import eventually, run_script
from tests.support import ard, close, table

MB = 10**6


def fixed(block_size="auto"):
    return GP(ard(), optimizer=None, block_size=block_size)


def assert_refused(n, learn=False):
    assert not plan(n, 3, learn=learn).fits
    with pytest.raises(MemoryError, match=f"{n:,} rows needs"):
        (GP(ard()) if learn else fixed()).fit(*table(n))


def test_a_plan_matches_the_fit(any_backend):
    made = plan(2500, 3, learn=False)
    sizes = fixed().fit(*table(2500)).L_.chunks[0]
    assert made.block_size == sizes[0]
    in_tiles = 8 * np.tril(np.outer(sizes, sizes)).sum()
    assert 0.999 <= made.memory / in_tiles <= 1.2
    assert (made.disk, made.fits) == (0, True)
    huge = plan(10**7, 3)
    assert not huge.fits
    assert "does not fit" in str(huge)


def test_a_plans_time_follows_from_the_flops_the_rate_and_the_threads(monkeypatch):
    def seconds(rate, threads, n=30_000, learn=False):
        monkeypatch.setattr("daskgp._plan._flops_per_second", lambda: rate)
        with dask.config.set(num_workers=threads):
            return plan(n, 3, learn=learn).seconds

    base = seconds(1e10, 2)
    assert 1 < base / (30_000**3 / 3 / 2e10) < 1.25  # A little over a bare Cholesky.
    assert seconds(2e10, 4) == pytest.approx(base / 4)
    assert seconds(1e10, 2, n=60_000) == pytest.approx(8 * base, rel=0.01)
    assert seconds(1e10, 2, learn=True) == pytest.approx(4 * base)
    assert seconds(1e10, 1, n=500) == seconds(1e10, 8, n=500)  # One tile is one task.


def stat(prefix):
    sizes = {"shmem": 7, "active_file": 20, "inactive_file": 30}
    return "\n".join(f"{prefix}{name} {size * MB}" for name, size in sizes.items())


V2 = {"memory.current": 300 * MB, "memory.stat": stat(""), "memory.max": "max"}
V1 = {
    "memory.usage_in_bytes": 300 * MB,
    "memory.stat": "active_file 1\n" + stat("total_"),
}
V1_LIMIT = V1 | {"memory.limit_in_bytes": 400 * MB, "memory.soft_limit_in_bytes": MB}


@pytest.mark.parametrize(
    ("membership", "groups", "free"),
    [
        ("0::/", {"": V2 | {"memory.max": 400 * MB, "memory.low": MB}}, 150),
        ("0::/a", {"a": V2 | {"memory.max": 400 * MB, "memory.high": 350 * MB}}, 100),
        ("0::/job/step", {"job": V2 | {"memory.max": 400 * MB}, "job/step": V2}, 150),
        ("0::/a", {"a": V2 | {"memory.max": 100 * MB}}, 0),
        ("0::/a", {"a": V2 | {"memory.low": MB}, "b": V2 | {"memory.max": MB}}, 999),
        ("5:cpu:/x\n4:memory:/job/step\n0::/", {"memory/job": V1_LIMIT}, 150),
        ("4:memory:/docker/unseen", {"memory": V1_LIMIT}, 150),
    ],
)
def test_free_memory_is_what_the_tightest_cgroup_has_left(
    tmp_path, monkeypatch, membership, groups, free
):
    (tmp_path / "membership").write_text(membership)
    for group, files in groups.items():
        (tmp_path / group).mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (tmp_path / group / name).write_text(f"{text}\n")
    monkeypatch.setattr(resources, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(resources, "_CGROUPS", tmp_path)
    monkeypatch.setattr(
        psutil, "virtual_memory", lambda: SimpleNamespace(available=999 * MB)
    )
    assert free_memory() == free * MB


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces the limit")
def test_a_limit_on_the_address_space_is_kept():
    code = """
        import dask, psutil, pytest
        from tests.runtime.test_room import MB, assert_refused, fixed, table
        dask.config.set({"distributed.worker.memory.max-spill": 0, "num_workers": 2})
        limit = psutil.Process().memory_info().vms + 1000 * MB
        psutil.Process().rlimit(psutil.RLIMIT_AS, (limit, psutil.RLIM_INFINITY))
        assert_refused(16_000)
        fixed().fit(*table(2100))
    """
    assert run_script(code) == ""


@pytest.fixture
def little_memory(monkeypatch, tmp_path):
    """Leave 12 MB of memory, and return a folder to spill to that does not exist yet."""
    monkeypatch.setattr(backend, "free_memory", lambda: 12 * MB)
    monkeypatch.setattr(resources, "free_disk", lambda folder: 1e12)
    monkeypatch.setattr("distributed.comm.inproc.get_ip", lambda: "127.0.0.1")
    folder = tmp_path / "not" / "yet"
    with dask.config.set({"temporary-directory": str(folder), "num_workers": 2}):
        yield folder


def test_a_factor_larger_than_memory_spills_and_cleans_up(request):
    (X, y), queries = table(2100), table(300, seed=1)[0]
    expected = fixed().fit(X, y).predict(queries, return_std=True)
    folder = request.getfixturevalue("little_memory")
    model = fixed(210).fit(X, y)
    assert dask.config.get("distributed.worker.memory.pause")
    assert sum(p.stat().st_size for p in folder.rglob("*") if p.is_file()) > 8 * MB
    close(model.predict(queries, return_std=True), expected)
    lazy = model.predict(da.from_array(queries, chunks=200), return_std=True)
    close(dask.compute(*lazy), expected)
    close(model.L_[0, 0].compute(), np.sqrt(ard()(X[:1])[0, 0]))
    assert np.isfinite(model.log_marginal_likelihood(ard().theta, True)[1]).all()
    del model, lazy
    gc.collect()
    eventually(lambda: not list(folder.iterdir()))


def test_the_spilling_worker_closes_even_from_its_own_event_loop(little_memory):
    before = set(threading.enumerate())
    owner = [Spilling(1, 10 * MB)]
    client, cluster = owner[0].client, owner[0].client.cluster
    client.loop.add_callback(owner.clear)
    eventually(lambda: not list(little_memory.iterdir()))
    assert (client.status, cluster.status.name) == ("closed", "closed")
    eventually(
        lambda: "IO loop" not in {t.name for t in set(threading.enumerate()) - before}
    )


def test_no_memory_to_work_in_or_no_leave_to_spill_is_refused(
    little_memory, monkeypatch
):
    assert plan(2100, 3, learn=False).fits
    with dask.config.set({"distributed.worker.memory.max-spill": "1MB"}):
        assert_refused(2100)
    monkeypatch.setattr(backend, "free_memory", lambda: 0)
    assert_refused(2100)


def test_a_fit_inside_a_task_is_held_to_its_workers_memory():
    with (
        local_cluster(1, memory_limit="1GB") as workers,
        Client(workers) as client,
        pytest.raises(MemoryError, match=r"needs 1\.6.* and 0 B of disk"),
    ):
        client.submit(lambda: GP(ard(), optimizer=None).fit(*table(20_000))).result()


def workers_with(*capacities):
    return SimpleNamespace(
        is_cluster=True, n_threads=len(capacities), measure=lambda: capacities
    )


def test_every_worker_must_hold_its_share(monkeypatch):
    monkeypatch.setattr(room, "_RELEASE_SECONDS", 0)
    large, small = (
        Capacity(math.inf, math.inf, 0, 0),
        Capacity(50 * MB, 10 * MB, 0, 5 * MB),
    )
    assert Room.on(workers_with(large, small), 30 * MB) == (25 * MB, 5 * MB, None)
    assert "one of 2 workers" in Room.on(workers_with(large, small), 31 * MB).shortage
    full = workers_with(small._replace(held=10 * MB))
    assert not Room.on(full, 100 * MB).fits
    assert Room.on(full, 100 * MB, freed=100 * MB).fits  # A refit replaces its model.


def test_workers_share_a_disk_and_not_its_free_space(on_cluster):
    folder = next(iter(on_cluster.scheduler_info()["workers"].values()))[
        "local_directory"
    ]
    disks = [worker.disk for worker in current_backend().measure()]
    assert disks == pytest.approx([resources.free_disk(folder) / 2] * 2, rel=0.05)


def test_a_workers_own_use_and_its_spilling_rules_decide_what_fits():
    def configure(spare, max_spill, dask_worker):
        """Let the worker grow by some bytes before it pauses."""
        manager = dask_worker.memory_manager
        used = max(psutil.Process().memory_info().rss, resources._WARM_WORKER)
        manager.memory_limit = (used + spare) / manager.memory_pause_fraction
        if max_spill is None:
            manager.data = dask_worker.state.data = {}
        manager.max_spill = max_spill or False

    with (
        dask.config.set({"distributed.worker.memory.terminate": False}),
        local_cluster(1, memory_limit="380MB") as workers,
        Client(workers) as client,
    ):
        client.run(configure, 0, False)
        assert_refused(4000)
        assert plan(2000, 3).fits  # It stays in this process.
        client.run(configure, 100 * MB, False)
        assert plan(8000, 3).fits
        assert plan(8000, 3).disk > 200 * MB
        client.run(configure, 100 * MB, 100 * MB)
        assert_refused(8000)
        client.run(configure, 150 * MB, None)  # Spilling is off.
        assert_refused(4000, learn=True)
        model = fixed()
        for _ in range(2):  # The first model makes way for the second.
            model.fit(*table(4000))
        assert_refused(4000)  # But not for another.


def test_a_worker_with_hardly_any_room_fits_or_refuses_and_never_hangs():
    (X, y), queries = table(4000), table(5, seed=1)[0]
    expected = fixed().fit(X, y).predict(queries, True)
    with local_cluster(1, memory_limit="380MB") as workers, Client(workers):
        try:
            found = fixed(400).fit(X, y).predict(queries, True)
        except MemoryError as error:  # Libraries take more room on some machines.
            found = str(error)
    if isinstance(found, str):
        assert "memory" in found
    else:
        close(found, expected)


def test_tiles_too_large_for_a_worker_are_refused(on_cluster, monkeypatch):
    small = [Capacity(40 * MB, 30 * MB, 0, math.inf)] * 2
    monkeypatch.setattr("daskgp._runtime.cluster.Cluster.measure", lambda self: small)
    with pytest.raises(MemoryError, match="Lower block_size"):
        fixed(1500).fit(*table(3000))
    assert fixed(500).fit(*table(3000)).L_.numblocks == (6, 6)


def test_many_small_factors_spill_or_are_refused(little_memory):
    def fit(n, n_targets):
        X, Y = table(n, targets=n_targets)
        noise = np.linspace(0.1, 1, Y.size).reshape(Y.shape)
        return fixed().fit(X, Y, noise_variance=noise)

    assert fit(800, 8)._posterior.factors[0].factor().backend.is_cluster
    with pytest.raises(MemoryError, match="600 rows"):
        fit(600, 20)


def test_workers_divide_only_the_limits_that_they_share():
    free = {"host": 8000 * MB, "job": 3000 * MB, "own": 1000 * MB}
    usage = resources.Usage(free, 300 * MB, 0, math.inf, math.inf, True, 0)
    assert usage.capacity({"host": 4, "job": 2, "own": 1}).memory == 1000 * MB
    assert usage.capacity({"host": 4, "job": 4, "own": 1}).memory == 750 * MB
