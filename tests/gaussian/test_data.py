"""Known noise, and its units."""

import numpy as np
import pytest
import sklearn
from sklearn.gaussian_process import kernels as k
from sklearn.model_selection import KFold, cross_val_score

from daskgp import DistributedExactGPRegressor as GP
from tests.gaussian.support import fixed
from tests.support import ard, close, pair, sine, table


def test_known_noise_is_in_ys_units_for_each_target(any_factor):
    (X, Y), queries = table(50, targets=2), table(5, seed=1)[0]
    noise = np.linspace(0.1, 2, 50)
    model = fixed(normalize_y=True).fit(X, Y, noise_variance=noise)
    mean, std = model.predict(queries, return_std=True)
    total = 0.0
    for t, y in enumerate(Y.T):
        one = pair(ard(), X, y, alpha=noise / y.var() + 1e-10, normalize_y=True)[1]
        close((mean[:, t], std[:, t]), one.predict(queries, return_std=True))
        total += np.hstack(one.log_marginal_likelihood(ard().theta, True))
    close(np.hstack(model.log_marginal_likelihood(ard().theta, True)), total)
    assert model.L_.shape == (2, 50, 50)


@pytest.mark.parametrize("routing", [False, True])
def test_known_noise_is_split_with_the_folds(routing):
    X, y = sine()
    noise, folds = np.linspace(0.01, 0.5, 60), KFold(3, shuffle=True, random_state=0)
    with sklearn.config_context(enable_metadata_routing=routing):
        model = fixed(k.RBF())
        if routing:
            model.set_fit_request(noise_variance=True)
        scores = cross_val_score(
            model, X, y, cv=folds, params={"noise_variance": noise}
        )
    expected = [
        pair(k.RBF(), X[a], y[a], alpha=noise[a])[1].score(X[b], y[b])
        for a, b in folds.split(X)
    ]
    close(scores, expected)


@pytest.mark.parametrize(
    "noise", [-np.ones(60), np.full(60, np.nan), np.ones(59), "small"]
)
def test_known_noise_is_validated(noise):
    with pytest.raises(ValueError, match="noise_variance"):
        GP().fit(*sine(), noise_variance=noise)
