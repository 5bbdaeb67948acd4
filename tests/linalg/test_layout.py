"""The layout of tiles over many workers, and the order of a factorisation that spills."""

from collections import Counter

import dask
import numpy as np
import pytest
import scipy.linalg
from distributed import Client
from hypothesis import given
from hypothesis import strategies as st

from daskgp import DistributedExactGPRegressor as GP
from daskgp._runtime import Graph, cluster
from daskgp._runtime.graph import DaskGraph
from daskgp.linalg import _tiles as tiles
from daskgp.linalg._cholesky import cholesky
from daskgp.linalg._inverse import contraction
from daskgp.linalg._layout import Layout, slices
from daskgp.linalg._substitution import backward, forward
from tests.conftest import local_cluster
from tests.support import ard, assert_same_model, close, pair, table


def factorised(graph, n_owners, sizes, A=None, memory=np.inf):
    graph.n_owners = graph.n_threads = n_owners
    A, rows = np.eye(sum(sizes)) if A is None else A, slices(sizes)
    return cholesky(
        graph,
        sizes,
        lambda i, j: graph.inner(tiles.copy, A[rows[i], rows[j]], "F"),
        memory,
    )[0]


@given(
    st.integers(1, 70),
    st.lists(st.integers(1, 4), min_size=1, max_size=22),
    st.sampled_from([np.inf, 0, 5e3, 1e5]),
)
def test_any_workers_and_memory_give_lapacks_answers(n_owners, sizes, memory):
    B = np.random.default_rng(0).normal(size=(sum(sizes),) * 2)
    A = B @ B.T + len(B) * np.eye(len(B))
    triangle = factorised(Graph(), n_owners, sizes, A, memory)
    rows, L, inverse = triangle.rows, np.zeros_like(A), np.zeros_like(A)
    for (i, j), tile in triangle.L.items():
        L[rows[i], rows[j]] = tile
    close(np.tril(L), scipy.linalg.cholesky(A, lower=True), 1e-13)
    X = backward(
        triangle, forward(triangle, lambda i: B[rows[i]].copy(), len(B)), len(B)
    )
    close(np.vstack([X[i] for i in sorted(X)]), np.linalg.solve(A, B), 1e-12)

    def store(tile, X_i, X_j, i, j):
        inverse[i, j] = tile
        return 0

    contraction(triangle, store, rows, rows)
    close(np.tril(inverse), np.tril(np.linalg.inv(A)), 1e-12)


def test_a_breakdown_reaches_the_last_tile_on_a_grid():
    triangle = factorised(Graph(), 16, [1] * 9, np.diag([1.0, 1, 1, -1, 1, 1, 1, 1, 1]))
    assert triangle.L[2, 2] == 1
    assert triangle.L[8, 8] is None


@pytest.mark.parametrize("n_owners", [2, 3, 4, 7, 10, 61, 64])
def test_every_worker_gets_an_even_share(n_owners):
    layout = Layout(170, n_owners)
    counts = Counter(layout.owner(i, j) for i in range(170) for j in range(i + 1))
    assert sorted(counts) == list(range(n_owners))
    assert max(counts.values()) <= 1.12 * counts.total() / n_owners


@pytest.mark.parametrize(("n_owners", "copies"), [(2, 1), (4, 2), (16, 6)])
def test_the_factor_stays_put_and_traffic_grows_as_a_root(n_owners, copies):
    graph, count = DaskGraph(), 40
    triangle = factorised(graph, n_owners, [1] * count)

    def transfers():
        return {
            (used, graph.owners[key])
            for key, task in graph.tasks.items()
            for used in task.dependencies
            if graph.owners[used] != graph.owners[key] and "logdet" not in used[0]
        }

    assert 0.8 <= len(transfers()) / (copies * len(triangle.L)) <= 1.1
    contraction(triangle, max, [None] * count, [None] * count)
    assert not {used for used, _ in transfers()} & {t.key for t in triangle.L.values()}


def test_panels_cut_the_tiles_that_are_read_back_from_disk():
    def reads(memory, capacity=100):
        graph, cache, misses = DaskGraph(), {}, 0
        factorised(graph, 1, [1] * 32, memory=memory)
        for key, task in graph.tasks.items():
            for used in task.dependencies:
                misses += not cache.pop(used, False)
                if "trsm" in used[0] or "cholesky" in used[0]:
                    cache[used] = True
            cache[key] = True
            while len(cache) > capacity:
                del cache[next(iter(cache))]
        return misses

    assert reads(100 * 8) < 0.55 * reads(np.inf)


def test_a_grid_of_real_workers_gives_scikit_learns_model(monkeypatch):
    monkeypatch.setattr(cluster, "PIECE", 50)
    (X, y), queries = table(330), table(20, seed=1)[0]
    with local_cluster(5, processes=False, protocol="tcp://") as grid, Client(grid):
        ours, theirs = pair(ard(), X, y, block_size=40)
        assert_same_model(ours, theirs, queries)
        grown = GP(ard(), optimizer=None, block_size=40).fit(X[:270], y[:270])
        grown.partial_fit(X[270:275], y[270:275]).partial_fit(X[275:], y[275:])
        close(grown.predict(queries, True), theirs.predict(queries, True))
        held_out = ours.loo_predict()
    with dask.config.set(scheduler="synchronous"):
        close(held_out, GP(ard(), optimizer=None).fit(X, y).loo_predict())
