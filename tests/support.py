"""Data, kernels and oracles that several test modules use."""

import numpy as np
import pandas as pd
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as k

from daskgp import DistributedExactGPRegressor as GP

C, White = k.ConstantKernel, k.WhiteKernel


def sine():
    """Sixty noisy points of a sine."""
    r = np.random.default_rng(0)
    x = np.sort(r.uniform(0, 10, 60))
    return x[:, None], np.sin(x) + 0.1 * r.normal(size=60)


SINE_GRID = np.linspace(0.5, 9.5, 200)[:, None]
CLEAN_SINE = np.sin(SINE_GRID[:, 0])


def table(n, d=3, seed=0, targets=None, noise=0.1):
    r = np.random.default_rng(seed)
    X = r.normal(size=(n, d))
    y = np.sin(2 * X[:, 0]) + 0.5 * X[:, -1] ** 2
    if targets is None:
        return X, y + noise * r.normal(size=n)
    return X, (y[:, None] + noise * r.normal(size=(n, targets))) * 3.0 ** np.arange(
        targets
    )


def mixed_table(n, seed=0):
    """A frame with every kind of column, and gaps in some."""
    r = np.random.default_rng(seed)
    x, town, size, days = r.normal(size=n), *r.integers([[3], [3], [300]], size=(3, n))
    frame = pd.DataFrame(
        {
            "x": x,
            "town": np.array(["a", "b", "c"])[town],
            "size": pd.Categorical.from_codes(size, ["S", "M", "L"], ordered=True),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"),
            "wait": pd.to_timedelta(r.integers(99, size=n), "min"),
            "flag": r.random(n) < 0.5,
        }
    )
    for name in ("x", "town", "day"):
        frame[name] = frame[name].mask(r.random(n) < 0.1)
    return frame, x + town + 0.5 * size + 0.01 * days + 0.1 * r.normal(size=n)


def ard(d=3):
    return C(1.3) * k.Matern(np.linspace(1, 2, d), nu=2.5) + White(0.05)


def pair(kernel, X, y, block_size="auto", **shared):
    """Our model and scikit-learn's, fitted alike with the kernel held fixed."""
    ours = GP(kernel, optimizer=None, block_size=block_size, **shared).fit(X, y)
    return ours, GaussianProcessRegressor(kernel, optimizer=None, **shared).fit(X, y)


def close(actual, expected, tolerance=1e-8):
    """Assert equal shapes, and equal values relative to the largest."""
    assert np.shape(actual) == np.shape(expected)
    size = np.abs(expected).max(initial=0.0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * size)


def assert_same_model(ours, theirs, queries, gradient_tolerance=1e-8):
    close(ours.log_marginal_likelihood_value_, theirs.log_marginal_likelihood_value_)
    theta = theirs.kernel_.theta + 0.1
    value, gradient = ours.log_marginal_likelihood(theta, eval_gradient=True)
    expected = theirs.log_marginal_likelihood(theta, eval_gradient=True)
    close(value, expected[0])
    close(gradient, expected[1], gradient_tolerance)
    close(ours.alpha_, theirs.alpha_)
    for option in ("return_std", "return_cov"):
        results = (model.predict(queries, **{option: True}) for model in (ours, theirs))
        for actual, wanted in zip(*results, strict=True):
            close(actual, wanted)


class Laplacian(k.StationaryKernelMixin, k.NormalizedKernelMixin, k.Kernel):
    """A user's kernel, which returns arrays that must not be written to."""

    def __init__(self, rate=0.5, rate_bounds=(1e-3, 1e3)):
        self.rate = rate
        self.rate_bounds = rate_bounds

    @property
    def hyperparameter_rate(self):
        return k.Hyperparameter("rate", "numeric", self.rate_bounds)

    def __call__(self, X, Y=None, eval_gradient=False):
        assert Y is None or not eval_gradient
        distance = np.abs(X[:, None] - (X if Y is None else Y)).sum(axis=2)
        K = np.exp(-self.rate * distance)
        K.flags.writeable = False
        return (K, (-self.rate * distance * K)[..., None]) if eval_gradient else K


class SharedLetters(k.GenericKernelMixin, k.Kernel):
    """A user's kernel on strings: exp(-rate * letters in one but not the other)."""

    __init__ = Laplacian.__init__
    hyperparameter_rate = Laplacian.hyperparameter_rate

    def __call__(self, X, Y=None, eval_gradient=False):
        distance = np.array(
            [[len(set(a) ^ set(b)) for b in (X if Y is None else Y)] for a in X]
        )
        K = np.exp(-self.rate * distance)
        return (K, (-self.rate * distance * K)[..., None]) if eval_gradient else K

    def diag(self, X):
        return np.ones(len(X))

    def is_stationary(self):
        return False
