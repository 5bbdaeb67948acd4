"""Regression problems of many kinds, each drawn from a seed."""

import zlib
from collections import namedtuple
from functools import cache, partial

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.gaussian_process.kernels import (
    RBF,
    DotProduct,
    ExpSineSquared,
    Matern,
    RationalQuadratic,
    WhiteKernel,
)

from daskgp.kernels import Periodic

from ..harness.data import standardise
from ..harness.sources import locate

# A kernel of None is the default. ``period`` is the true one, which no fit is told.
Problem = namedtuple("Problem", "X y kernel period", defaults=[None, None])

TABLES = ["power_plant", "protein", "kin40k", "airline_nyc2013"]
# These have no stable address, and are used if the data folder holds them.
MORE_TABLES = ["ames", "cps1988", "diamonds", "heaton_satellite", "mcycle", "penguins"]
BUNDLED = ["diabetes", "wine", "breast_cancer"]
MOST_FEATURES = 30


def log_uniform(r, low, high, size=None):
    return np.exp(r.uniform(np.log(low), np.log(high), size))


def noisy(r, signal, low=0.02, high=0.5):
    return signal + log_uniform(r, low, high) * signal.std() * r.normal(
        size=len(signal)
    )


def surface(r, X, lengths):
    """Return a random smooth function with these length scales."""
    frequencies = r.normal(size=(X.shape[1], 30)) / np.reshape(lengths, (-1, 1))
    return standardise(
        np.cos(X @ frequencies + r.uniform(0, 7, 30)) @ r.normal(size=30)
    )


def times(r, n):
    """Return even times, even times with some missing, or random times."""
    even, some = np.arange(n), np.sort(r.choice(n + n // 3, n, replace=False))
    return [even, some, np.sort(r.uniform(0, n, n))][r.integers(3)].astype(float)


def wave(r, t, period):
    """Return a sine, with some of its next two harmonics."""
    sizes = np.array([1.0, *r.uniform(size=2) * r.integers(2, size=2)])
    phases = 2 * np.pi * t[:, None] / period * [1, 2, 3] + r.uniform(0, 7, 3)
    return np.sin(phases) @ sizes


def smooth(r, n):
    X = r.uniform(size=(n, d := r.integers(1, 9)))
    return Problem(X, noisy(r, surface(r, X, log_uniform(r, 0.1, 1, d) * d**0.5)))


def fine_signal(r, n):
    X = np.column_stack([times(r, n), r.uniform(size=(n, r.choice([0, 0, 1, 3])))])
    y = np.sin(2 * np.pi * X[:, 0] / r.uniform(5, 15)) + 0.5 * X[:, 1:2].sum(axis=1)
    return Problem(X, noisy(r, y, 0.05, 0.3))


def two_scales(r, n):
    X = r.uniform(size=(n, d := r.integers(1, 3)))
    fine = surface(r, X, r.uniform(1, 3) * n ** (-1 / d))
    return Problem(
        X, noisy(r, surface(r, X, 0.5) + r.uniform(0.1, 1) * fine, 0.01, 0.1)
    )


def seasons(r, n):
    t = times(r, n)
    trend = log_uniform(r, 1, 30) * (t / n + r.uniform(-1, 1) * (t / n) ** 2)
    y = trend + wave(r, t, r.choice([7, 12, 24]))
    return Problem(t[:, None], y + log_uniform(r, 0.05, 0.5) * r.normal(size=n))


def clusters(r, n):
    X = r.normal(size=(n, d := r.integers(1, 4)))
    group = r.integers(k := r.integers(2, 6), size=n)
    y = surface(r, X, r.uniform(0.5, 2)) + r.uniform(0, 3) * r.normal(size=k)[group]
    centres = log_uniform(r, 10, 1e5) * r.normal(size=(k, d))
    return Problem(X + centres[group], noisy(r, y, 0.02, 0.2))


def fill_values(r, n):
    X, y, *_ = smooth(r, n)
    X[: r.integers(1, 4), 0] = r.choice([-999, 99999, 2**31, 1e20, 9.97e36])
    return Problem(X, y)


def skewed_features(r, n):
    Z = r.normal(size=(n, d := r.integers(1, 5)))
    return Problem(np.exp(Z * r.uniform(0.5, 2, d)), noisy(r, surface(r, Z, d**0.5)))


def irrelevant_features(r, n):
    X, k = r.uniform(size=(n, r.integers(5, MOST_FEATURES + 1))), r.integers(1, 5)
    y = surface(r, X[:, :k], log_uniform(r, 0.15, 0.6, k) * k**0.5)
    return Problem(X, noisy(r, y, 0.05, 0.3))


def simulator(r, n):
    X = r.uniform(size=(n, 5))
    a, b, c, d, e = X.T
    u, v, (p, q, s) = 15 * a - 5, 15 * b, 2 * np.pi * X.T[:3] - np.pi
    branin = (v - 0.129 * u**2 + 1.592 * u - 6) ** 2 + 9.602 * np.cos(u)
    ishigami = np.sin(p) * (1 + 0.1 * s**4) + 7 * np.sin(q) ** 2
    friedman = 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e
    forrester = (6 * a - 2) ** 2 * np.sin(12 * a - 4)
    kink = np.abs(a - 0.4) + (b > 0.5)
    known = [(branin, 2), (ishigami, 3), (friedman, 5), (forrester, 1), (kink, 2)]
    y, n_features = known[r.integers(len(known))]
    return Problem(X[:, :n_features], y)


def very_noisy(r, n):
    X = r.uniform(size=(n, d := r.integers(1, 6)))
    return Problem(X, noisy(r, surface(r, X, log_uniform(r, 0.1, 1, d)), 1, 3))


def unknown_period(r, n):
    t, period = times(r, n), log_uniform(r, 4, n / 4)
    y, unit = noisy(r, wave(r, t, period), 0.1, 0.7), log_uniform(r, 0.01, 100)
    match r.integers(4):
        case 0:
            kernel = 1.0 * Periodic()
        case 1:
            kernel = 1.0 * ExpSineSquared()
        case 2:
            kernel = 1.0 * RBF() + 1.0 * ExpSineSquared()
            y += log_uniform(r, 0.5, 10) * surface(r, t[:, None], n / 2)
        case _:
            kernel = 1.0 * RBF() * ExpSineSquared()
            y *= 1 + 0.3 * surface(r, t[:, None], n / 2)
    return Problem(unit * t[:, None], y, kernel + WhiteKernel(), unit * period)


def own_kernel(r, n):
    X, y, *_ = r.choice([smooth, fine_signal, two_scales, seasons])(r, n)
    X, ones = standardise(X) * log_uniform(r, 0.03, 30), np.ones(X.shape[1])
    kernels = [
        1.0 * RBF() + WhiteKernel(),
        1.0 * RBF(ones) + WhiteKernel(),
        1.0 * Matern(ones, nu=1.5) + WhiteKernel(),
        1.0 * RationalQuadratic() + WhiteKernel(),
        1.0 * RBF() + 1.0 * Matern() + WhiteKernel(),
        1.0 * DotProduct() + 1.0 * RBF(ones) + WhiteKernel(),
        RBF() + WhiteKernel(),
    ]
    return Problem(X, y, kernels[r.integers(len(kernels))])


@cache
def read(name, folder):
    """Return a table's numeric columns, with the target last."""
    if name in BUNDLED:
        return getattr(datasets, f"load_{name}")().data
    table = pd.read_csv(locate(f"{name}.csv.gz", folder)).select_dtypes("number")
    return table.dropna().to_numpy(float)


def sample(name, folder, r, n):
    """Return random rows, with the table's own target or with another column as one."""
    table = r.permutation(read(name, folder))[:n]
    varied = [c for c, column in enumerate(table.T) if len(set(column)) > 10]
    target = r.choice(varied) if r.integers(2) and table.shape[1] > 2 else varied[-1]
    others = r.permutation(np.delete(np.arange(table.shape[1]), target))
    return Problem(table[:, others[:MOST_FEATURES]], table[:, target])


def series(name, folder, r, n):
    """Return a run of consecutive rows, against their number."""
    y = read(name, folder)[:, -1]
    y = y[r.integers(max(len(y) - n, 1)) :][:n]
    return Problem(np.arange(float(len(y)))[:, None], y)


def kinds(folder):
    """Return the maker of each kind of problem, and how many a set holds."""
    made = [smooth, fine_signal, two_scales, seasons, clusters, fill_values]
    made += [skewed_features, irrelevant_features, simulator, very_noisy]
    found = {maker.__name__: (maker, 11) for maker in made}
    found |= {maker.__name__: (maker, 25) for maker in (unknown_period, own_kernel)}
    held = {path.name.removesuffix(".csv.gz") for path in folder.glob("*.csv.gz")}
    for name in [*TABLES, *BUNDLED, *sorted(held & {*MORE_TABLES})]:
        found[name] = partial(sample, name, folder), 5 if name in TABLES else 3
    for name in ["co2_monthly", *held & {"births"}]:
        found[name] = partial(series, name, folder), 11 if name != "births" else 4
    return found


def problems(seed, folder):
    """Yield each problem's kind, its number, itself, and a generator of its own."""
    for kind, (maker, count) in kinds(folder).items():
        for number in range(count):
            r = np.random.default_rng([seed, zlib.crc32(kind.encode()), number])
            rows = (400, 1000) if number == 10 else (30, 400)
            X, y, kernel, period = maker(r, int(log_uniform(r, *rows)))
            if kernel is None:  # Its bounds follow the units.
                X = X * log_uniform(r, 1e-6, 1e6, X.shape[1])
                y = y * log_uniform(r, 1e-6, 1e6)
            # Copied rows count once in the search, and in full in the restarts.
            kept = np.sort(np.unique(X, axis=0, return_index=True)[1])
            yield kind, number, Problem(X[kept], y[kept], kernel, period), r
