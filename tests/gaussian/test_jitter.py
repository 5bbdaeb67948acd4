"""Jitter for rounding, and errors for what rounding cannot explain."""

import numpy as np
import pytest
from sklearn.gaussian_process import kernels as k

from daskgp import DistributedExactGPRegressor as GP
from tests.support import (
    C,
    close,
)


def test_an_invalid_kernel_is_named_and_not_hidden_by_jitter(any_factor):
    X = np.indices((4, 4)).reshape(2, -1).T / 3
    model = GP(k.ExpSineSquared(), optimizer=None, block_size=5)
    with pytest.raises(
        np.linalg.LinAlgError, match=r"ExpSineSquared.*eigenvalue of -1\.46"
    ):
        model.fit(X, X[:, 0])


@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e8])
def test_rounding_is_met_with_jitter_relative_to_the_diagonal(scale):
    X = np.linspace(0, 1, 200)[:, None]
    y, kernel = np.sqrt(scale) * np.sin(X[:, 0]), C(scale) * k.RBF(1.0)
    with pytest.warns(RuntimeWarning, match="jitter_"):
        model = GP(kernel, alpha=0.0, optimizer=None, block_size=64).fit(X, y)
    assert 0 < model.jitter_ <= 1e-10 * scale
    close(model.predict(X), y, 1e-5)
    again = GP(kernel, alpha=model.jitter_, optimizer=None, block_size=64).fit(X, y)
    assert again.jitter_ == 0
    close(again.log_marginal_likelihood_value_, model.log_marginal_likelihood_value_)
