"""Leave-one-out predictions against refits without each row."""

import numpy as np
import pytest

from daskgp import DistributedExactGPRegressor as GP
from tests.gaussian.support import fixed, kriging
from tests.support import (
    ard,
    close,
    sine,
    table,
)


@pytest.mark.parametrize("trend", [None, "linear"])
def test_leave_one_out_equals_refitting_without_each_row(any_factor, trend):
    X, Y = table(40, targets=2)
    noise = np.linspace(0.0, 0.3, 40)
    model = fixed(trend=trend, block_size=9).fit(X, Y, noise_variance=noise)
    mean, std = model.loo_predict(return_std=True)
    for i in range(40):
        rest = np.arange(40) != i
        expected = kriging(ard(), X[rest], Y[rest], X[[i]], noise[rest], trend)
        close(mean[i], expected[0][0], 1e-7)
        close(std[i] ** 2, expected[1][0].repeat(2) + noise[i], 1e-7)
    latent = model.loo_predict(True, include_noise=False)[1]
    close(latent**2, std**2 - 0.05 - noise[:, None])


@pytest.mark.parametrize("trend", [None, "linear"])
@pytest.mark.parametrize("kind", ["sample_weight", "noise_variance"])
def test_a_row_that_hardly_counts_is_predicted_as_a_new_one(kind, trend):
    X, Y = table(30, targets=2)
    extreme = {"sample_weight": [1e-20, *[1] * 29], "noise_variance": [1e20, *[0] * 29]}
    model = fixed(trend=trend).fit(X, Y, **{kind: extreme[kind]})
    held_out = np.array(model.loo_predict(True, include_noise=False))[:, :1]
    rest = fixed(trend=trend).fit(X[1:], Y[1:])
    close(held_out, np.array(rest.predict(X[:1], True, include_noise=False)), 1e-6)


def test_leave_one_out_is_in_ys_units():
    X, y = sine()
    small, large = (
        GP().fit(X, scale * y + 5 * scale).loo_predict(True) for scale in (1, 100)
    )
    close(100 * np.array(small), large, 1e-4)
    assert np.abs(small[0] - 5 - y).mean() < 0.12


def test_a_row_that_alone_fixes_a_coefficient_has_no_held_out_prediction():
    X, y = sine()
    model = fixed(ard(2), trend="linear").fit(np.c_[X, np.arange(60) == 7], y)
    with pytest.warns(RuntimeWarning, match=r"Rows \[7\]"):
        mean, std = model.loo_predict(return_std=True)
    assert (
        list(np.flatnonzero(np.isnan(mean)))
        == list(np.flatnonzero(np.isinf(std)))
        == [7]
    )
