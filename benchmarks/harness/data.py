"""Real data sets, and seeded splits of them."""

import numpy as np

from .sources import locate


def load(name, folder):
    """Return the raw features and target of a data set."""
    table = np.loadtxt(locate(f"{name}.csv.gz", folder), delimiter=",", skiprows=1)
    return table[:, :-1], table[:, -1]


def split(X, y, n_train, n_test, seed=0):
    """Return ``X_train, y_train, X_test, y_test``, drawn without replacement."""
    order = np.random.default_rng(seed).permutation(len(y))
    train, test = order[:n_train], order[n_train : n_train + n_test]
    return X[train], y[train], X[test], y[test]


def standardise(values, like=None):
    """Centre and scale by the mean and spread of ``like``, or of the values."""
    like = values if like is None else like
    return (values - like.mean(axis=0)) / like.std(axis=0)


def in_raw_units(y, mean, std):
    """Return predictions of standardised targets as a row, in the units of ``y``."""
    return {"mean": list(mean * y.std() + y.mean()), "std": list(std * y.std())}
