import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats
from sklearn.gaussian_process import kernels as k
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV

from daskgp import DistributedExactGPRegressor as GP
from daskgp import metrics
from tests.support import White, table

r = np.random.default_rng(0)
Y, MEAN, TRAIN = r.normal(size=(3, 30, 2)) * [1, 10]
STD = r.uniform(0.5, 2, (30, 2)) * [1, 10]


def test_smse_is_one_minus_r2():
    assert metrics.smse(Y, MEAN) == pytest.approx(1 - r2_score(Y, MEAN))
    lazy = metrics.smse(pd.Series(Y[:, 0]), da.from_array(MEAN[:, :1]))
    assert lazy == pytest.approx(1 - r2_score(Y[:, 0], MEAN[:, 0]))


def test_log_losses_follow_the_normal_density():
    loss = -stats.norm.logpdf(Y, MEAN, STD).mean()
    trivial = -stats.norm.logpdf(Y, TRAIN.mean(axis=0), TRAIN.std(axis=0)).mean()
    assert metrics.nlpd(Y, MEAN, STD) == pytest.approx(loss)
    assert metrics.msll(Y, MEAN, STD, TRAIN) == pytest.approx(loss - trivial)


def test_crps_equals_its_integral():
    law = stats.norm(1.0, 2.0)
    below = integrate.quad(lambda t: law.cdf(t) ** 2, -40, -0.5)[0]
    above = integrate.quad(lambda t: law.sf(t) ** 2, -0.5, 40)[0]
    assert metrics.crps([-0.5], [1.0], [2.0]) == pytest.approx(below + above)
    assert metrics.crps([1, 2, 3], [2, 2, 1], [0, 0, 0]) == 1


def test_coverage_counts_the_central_interval():
    assert metrics.coverage([1.95, -1.95, 1.97, 0], [0] * 4, [1] * 4) == 0.75
    assert metrics.coverage([0.67, 0.68], [0, 0], [1, 1], level=0.5) == 0.5


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metrics.smse([1, 2], [1, 2, 3]), "shapes must agree"),
        (lambda: metrics.smse([1, 1], [1, 2]), "constant"),
        (lambda: metrics.nlpd([1], [1], [0]), "WhiteKernel"),
        (lambda: metrics.crps([1], [1], [-1]), "negative"),
        (lambda: metrics.coverage([1], [1], [1], 95), "fraction"),
        (lambda: metrics.uncertainty_scorer("r2"), "metric must be"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("metric", ["nlpd", "crps", "coverage"])
def test_scorers_select_the_true_noise(metric):
    search = GridSearchCV(
        GP(4.0 * k.RBF() + White(), optimizer=None),
        {"kernel__k2__noise_level": [0.003, 0.09, 3.0]},
        scoring=metrics.uncertainty_scorer(metric, level=0.8),
    )
    search.fit(*table(300, d=1, noise=0.3))
    assert search.best_params_ == {"kernel__k2__noise_level": 0.09}
