"""Measures the rates of ``_simulation.Machine``, none of them from a whole fit's time."""

import time

import numpy as np
from distributed import Event, wait

from daskgp._gaussian.likelihood import _contract
from daskgp._runtime import current_backend, identity
from daskgp._runtime.workarounds import one_blas_thread
from daskgp.kernels._covariance import Covariance
from daskgp.linalg import _tiles as tiles
from daskgp.linalg._cholesky import cholesky

from ..gp._peers import sklearn_kernel
from ..harness import best_time
from ..harness.workers import workers
from ._traced import FEATURES

_TILE = 1280


def _core_rates():
    random = np.random.default_rng(0)
    A, C = np.asfortranarray(random.random((_TILE, _TILE))), np.zeros((_TILE, _TILE)).T
    X, Y = random.normal(size=(2, _TILE, FEATURES))
    covariance, u = Covariance.of(sklearn_kernel(FEATURES), X), X[:, :1]
    with one_blas_thread():
        product = best_time(lambda: tiles.subtract_outer(C, A, A), 10)
        kernel = best_time(lambda: covariance.block(X, Y), 5)
        contraction = best_time(lambda: _contract(covariance, A.T, X, Y, u, u), 5)
        copy = best_time(lambda: tiles.copy(A), 10)
        many, v = [tiles.copy(A) for _ in range(16)], np.ones((_TILE, 1))
        reading = best_time(
            lambda: [tiles.subtract_product(u.copy(), B, v) for B in many]
        )
    return {
        "flops": 2 * _TILE**3 / product,
        "kernel": kernel / A.size,
        "contraction": contraction / A.size,
        "memory": A.nbytes / copy,
        "reading": len(many) * A.nbytes / reading,
    }


def _worker_seconds(client):
    return sum(client.run(time.process_time).values())


def _transfer_rates(client):
    here, there = sorted(client.scheduler_info()["workers"])[:2]
    rates = []
    for _ in range(3):
        made = client.map(np.ones, [_TILE**2] * 20, workers=[here], pure=False)
        wait(made)
        cpu, start = _worker_seconds(client), time.perf_counter()
        wait(client.map(len, made, workers=[there]))
        seconds, size = time.perf_counter() - start, 20 * 8 * _TILE**2
        rates.append((size / seconds, (_worker_seconds(client) - cpu) / size))
    return dict(zip(["transfer", "transfer_cpu"], max(rates), strict=True))


def _latency(client, length=200):
    graph = current_backend().graph()
    last = 0
    for _ in range(length):
        last = graph.task(("step",), identity, last)
    return best_time(lambda: graph.run([last]), 1) / length


def _released(tile):
    Event("start").wait()
    return tile


def _task_rates(client, n_tiles=48):
    """Factorise tiles so small that the tasks are all the cost.

    The scheduler shares this process with the client.
    """
    graph, scheduler = current_backend().graph(), client.cluster.scheduler
    unit = graph.task(("held",), _released, np.eye(8, order="F"))
    zero = graph.task(("zero",), np.multiply, unit, 0.0)
    marks = [time.process_time()]
    triangle, _ = cholesky(
        graph,
        [8] * n_tiles,
        lambda i, j: graph.inner(tiles.copy, zero if i > j else unit),
    )
    marks.append(time.process_time())
    kept = graph.run([], list(triangle.L.values()))[1]
    while kept[-1].key not in scheduler.tasks:
        time.sleep(0.02)
    marks.append(time.process_time())
    worked = _worker_seconds(client)
    Event("start").set()
    wait(kept)
    marks.append(time.process_time())
    seconds = [*np.diff(marks), _worker_seconds(client) - worked]
    names = ["build", "submit", "schedule", "overhead"]
    return {k: float(v) / len(graph.tasks) for k, v in zip(names, seconds, strict=True)}


def calibrate():
    """Return the fields of a ``Machine``."""
    with workers(4) as client:
        rates = client.submit(_core_rates).result()
        client.run(tiles.copy, None)  # Imports daskgp.
        rates |= _task_rates(client) | _transfer_rates(client)
        return rates | {"latency": _latency(client)}
