"""No call holds a dense matrix, or memory that grows with the queries."""

import tracemalloc

import dask

from daskgp import DistributedExactGPRegressor as GP
from tests.support import (
    ard,
    table,
)


def peak_bytes(work):
    tracemalloc.start()
    try:
        with dask.config.set(num_workers=2):
            work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_prediction_memory_does_not_grow_with_the_queries():
    model = GP(ard(), optimizer=None).fit(*table(700))
    few, many = table(5000)[0], table(50_000)[0]
    peaks = [
        peak_bytes(lambda q=q: model.predict(q, return_std=True)) for q in (few, many)
    ]
    assert peaks[1] < 1.5 * peaks[0] + 100 * len(many)


def test_neither_the_full_matrix_nor_its_gradient_is_ever_held():
    X, y = table(2400, d=30)
    model, triangle = GP(ard(30), optimizer=None, block_size=120), 4 * 2400**2
    model.fit(X[:300], y[:300]).log_marginal_likelihood(ard(30).theta, True)
    assert peak_bytes(lambda: model.fit(X, y)) < 1.3 * triangle
    assert (
        peak_bytes(lambda: model.log_marginal_likelihood(ard(30).theta, True))
        < 1.7 * triangle
    )


def test_no_feature_holds_a_dense_matrix():
    X, y = table(2420)
    model, triangle = GP(ard(), optimizer=None, block_size=120), 4 * 2400**2
    works = [
        lambda: model.loo_predict(return_std=True),
        lambda: model.predict_gradient(X[:20], return_std=True),
        lambda: model.predict_components(X[:20], return_std=True),
        lambda: model.partial_fit(X[2400:], y[2400:]),
    ]
    model.fit(X[:300], y[:300])
    for work in works:  # Loads the compiled loops.
        work()
    model.fit(X[:2400], y[:2400])
    assert max(map(peak_bytes, works)) < 0.6 * triangle
