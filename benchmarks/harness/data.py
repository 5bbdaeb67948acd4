"""Real data sets, and seeded splits of them."""

import numpy as np
import pandas as pd

from .sources import locate


def load(name, folder):
    """Return the raw numeric features and the target of a data set."""
    frame = pd.read_csv(locate(f"{name}.csv.gz", folder)).select_dtypes("number")
    table = frame.to_numpy(float, copy=True)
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
