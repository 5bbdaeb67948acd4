"""Draws from the posterior."""

import gc

import dask.array as da
import numpy as np
import pytest

from daskgp import DistributedExactGPRegressor as GP
from tests.gaussian.support import fixed
from tests.support import ard, close, table


@pytest.mark.parametrize("include_noise", [True, False])
def test_draws_have_the_predicted_mean_and_covariance(include_noise):
    X, Y = table(40, targets=2)
    model = GP(ard(), optimizer=None, normalize_y=True).fit(X, Y)
    queries = np.vstack([X[:2], X[:2] + 0.3, X[:1]])
    mean, cov = model.predict(queries, return_cov=True, include_noise=include_noise)
    draws = model.sample_y(queries, 40_000, include_noise=include_noise)
    close(draws.mean(axis=2), mean, 0.01)
    for t in range(2):
        close(np.cov(draws[:, t]), cov[..., t], 0.03)
    assert abs(np.corrcoef(draws[0])[0, 1]) < 0.02
    np.testing.assert_array_equal(
        model.sample_y(queries, 2, 7), model.sample_y(queries, 2, 7)
    )


@pytest.mark.parametrize("block_size", ["auto", 16])
def test_lazy_draws_equal_eager_ones_on_every_backend(any_factor, block_size):
    (X, y), queries = table(40), table(9, seed=1)[0]
    model = fixed(block_size=block_size).fit(X, y)
    draws = model.sample_y(da.from_array(queries, chunks=(4, 3)), 3)
    gc.collect()
    close(draws.compute(), model.sample_y(queries, 3))
