"""The cells of the benchmark of calls: which there are, and how one is timed."""

import contextlib
import gc
import math
import time
import warnings

import dask
import dask.array as da
import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as k
from threadpoolctl import threadpool_limits

from daskgp import DistributedExactGPRegressor

from ..harness import (
    steady_time,
)
from ..harness.workers import workers
from ._fits import sharing
from ._peers import NOISE, sklearn_kernel

QUERIES, LOOP = 200, 5
CELL_SECONDS = 0.006  # A call runs for about this long, and at least three times.
LONG_SECONDS = 0.06  # A call that takes longer than this is timed only once.
# BLAS threads that one library left spinning would slow the other.
SETTLE_SECONDS = 0.1
SMALL_ROWS = 1000
# One pause can decide a small cell, so both sides repeat any that is close, or lost.
ROUNDS, CLOSE = 3, 1.25
HUGE_ROWS = 14_000  # Above this OpenBLAS's threaded Cholesky can crash scikit-learn.
SIDES = {"ours": DistributedExactGPRegressor, "theirs": GaussianProcessRegressor}
BASE = 10, "per-feature", "numpy", "threads"


class Cauchy(k.StationaryKernelMixin, k.NormalizedKernelMixin, k.Kernel):
    """A user's own kernel, which both libraries can only call."""

    def __init__(self, scale=1.0):
        self.scale = scale

    @property
    def hyperparameter_scale(self):
        return k.Hyperparameter("scale", "numeric", (1e-5, 1e5))

    def __call__(self, X, Y=None, eval_gradient=False):
        K = 1 / (1 + cdist(X, X if Y is None else Y, "sqeuclidean") / self.scale)
        return (K, (K * (1 - K))[..., None]) if eval_gradient else K


KERNELS = {
    "RBF": lambda d: k.RBF(),
    "Matern": lambda d: k.Matern(),
    "Bessel": lambda d: k.Matern(nu=2.0),
    "RationalQuadratic": lambda d: k.RationalQuadratic(),
    "ExpSineSquared": lambda d: k.ExpSineSquared(1.0, 3.0) if d == 1 else None,
    "DotProduct": lambda d: k.DotProduct(),
    "Constant": lambda d: k.ConstantKernel(),
    "White": lambda d: k.WhiteKernel(),
    "Pairwise": lambda d: k.PairwiseKernel(metric="rbf"),
    "composite": lambda d: 1.0 * k.RBF() + 0.1 * k.DotProduct() ** 2 + k.WhiteKernel(),
    "per-feature": sklearn_kernel,
    "own": lambda d: Cauchy(),
}
NOT_DIFFERENTIABLE = ("Pairwise", "own")


def _pandas(values):
    if values.ndim == 1:
        return pd.Series(values)
    return pd.DataFrame(values).add_prefix("x")


def _dask(values):
    return da.from_array(values, (math.ceil(len(values) / 2), *values.shape[1:]))


INPUTS = {
    "numpy": np.asarray,
    "pandas": _pandas,
    "dask": _dask,
}


@contextlib.contextmanager
def _inline():
    with dask.config.set(scheduler="synchronous"), threadpool_limits(1):
        yield


BACKENDS = {
    "inline": _inline,
    "threads": contextlib.nullcontext,
    "cluster": lambda: workers(2),
}
CALLS = [
    "fit",
    "learn",
    "likelihood",
    "gradient",
    "mean",
    "std",
    "cov",
    "one-row",
    "one-row-std",
    "sample_y",
    "score",
    "prior",
    "partial_fit",
    "loo_predict",
    "predict_gradient",
    "predict_components",
]
OURS_ONLY = CALLS[-4:]
# These are timed on NumPy alone: they take no data, or take it just as "fit" does.
NUMPY_ONLY = ("learn", "likelihood", "gradient", "loo_predict")


def data(n, d, seed=0):
    """Return rows that lie about one length scale apart, and a smooth target."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d)) / math.sqrt(d)
    return X, np.sin(2 * X.sum(axis=1)) + math.sqrt(NOISE) * rng.normal(size=n)


def computed(result):
    """Return a call's result in memory."""
    is_lazy = isinstance(result[0] if type(result) is tuple else result, da.Array)
    return dask.compute(result)[0] if is_lazy else result


def works(cls, kernel, n, d, convert, reached):
    """Return the seconds of one library's fit, and each call, ready to be timed.

    The likelihood at which each search ends is added to the list ``reached``.
    """
    (X, y), test = map(convert, data(n, d)), data(QUERIES, d, seed=1)
    queries, truth = map(convert, test)
    rows, row_truth = [convert(x[None]) for x in test[0][:LOOP]], convert(test[1][:1])
    theta, unfitted = kernel.theta, cls(kernel)

    def fit(**parameters):
        return cls(kernel, alpha=NOISE, **parameters).fit(X, y)

    def loop(**asked):
        for row in rows:
            computed(model.predict(row, **asked))

    is_unsafe = cls is GaussianProcessRegressor and n > HUGE_ROWS
    with threadpool_limits(1) if is_unsafe else contextlib.nullcontext():
        start = time.perf_counter()
        model = fit(optimizer=None)
        seconds = time.perf_counter() - start
    return seconds, {
        "fit": lambda: fit(optimizer=None),
        "learn": lambda: reached.append(float(fit().log_marginal_likelihood_value_)),
        "likelihood": lambda: model.log_marginal_likelihood(theta),
        "gradient": lambda: model.log_marginal_likelihood(theta, eval_gradient=True),
        "mean": lambda: model.predict(queries),
        "std": lambda: model.predict(queries, return_std=True),
        "cov": lambda: model.predict(queries, return_cov=True),
        "one-row": loop,
        "one-row-std": lambda: loop(return_std=True),
        "sample_y": lambda: model.sample_y(queries, 3),
        "score": lambda: model.score(queries, truth),
        "prior": lambda: unfitted.predict(queries, return_std=True),
        "partial_fit": lambda: sharing(model).partial_fit(rows[0], row_truth),
        "loo_predict": lambda: model.loo_predict(return_std=True),
        "predict_gradient": lambda: model.predict_gradient(queries),
        "predict_components": lambda: model.predict_components(queries),
    }


def timed(fit_seconds, calls, names):
    """Return the seconds of the named calls. A long fit is not repeated."""
    return {
        name: fit_seconds
        if name == "fit" and fit_seconds > 0.5
        else steady_time(
            lambda c=calls[name]: computed(c()), CELL_SECONDS, LONG_SECONDS
        )
        for name in names
    }


def is_usual(n, d, kernel, kind, backend, call):
    """Say whether a cell runs by default. All of them would take days.

    A large cell differs from ``BASE`` in at most one way. ``learning.py`` times its search.
    """
    if n < SMALL_ROWS:
        return backend != "cluster" or d == BASE[0]
    d = BASE[0] if kernel == "ExpSineSquared" else d
    changes = sum(a != b for a, b in zip((d, kernel, kind, backend), BASE, strict=True))
    if n > HUGE_ROWS and changes:
        is_cheap = call not in NUMPY_ONLY
        return changes == 1 and is_cheap and kernel in (BASE[1], "composite", "own")
    return changes <= 1 and call != "learn"


def applies(call, kernel, kind):
    """Say whether the matrix has this cell."""
    return not (
        (call in NUMPY_ONLY and kind != "numpy")
        or (call == "predict_gradient" and kernel in NOT_DIFFERENTIABLE)
        or (call == "learn" and kernel == "per-feature")  # small_fits.py has this one.
    )


def peer_fits(call, n, n_hyperparameters, memory):
    """Say whether scikit-learn's dense arrays for a call fit in ``memory`` bytes."""
    layers = 3 * n_hyperparameters + 4 if call in ("gradient", "learn") else 4
    is_unsafe = n > HUGE_ROWS and call in ("fit", *NUMPY_ONLY)
    return 8 * n * n * layers < memory and not is_unsafe


def both(name, kind, n, d, calls, memory):
    """Return rows of ``calls.COLUMNS[3:]``, for one kernel and one kind of input."""
    kernel = KERNELS[name](d)
    shared = [
        c
        for c in calls
        if c not in OURS_ONLY and peer_fits(c, n, kernel.n_dims, memory)
    ]
    ours, theirs, reached, due = {}, {}, [], (calls, shared)
    for _ in range(ROUNDS if n < SMALL_ROWS and kind != "dask" else 1):
        for cls, best, names in zip(SIDES.values(), (ours, theirs), due, strict=True):
            if names:
                time.sleep(SETTLE_SECONDS)
                found = timed(*works(cls, kernel, n, d, INPUTS[kind], reached), names)
                best |= {c: min(t, best.get(c, t)) for c, t in found.items()}
        due = ([c for c in theirs if theirs[c] < CLOSE * ours[c]],) * 2
    ahead = {"learn": reached[0] - reached[-1]} if reached else {}
    return [[c, name, kind, ours[c], theirs.get(c), ahead.get(c, 0.0)] for c in calls]


@contextlib.contextmanager
def warmed(n, d, backend):
    """Enter a backend, and load the compiled loops, on the workers too."""
    warnings.simplefilter("ignore")
    with BACKENDS[backend]():
        rows = 2100 if backend == "cluster" and n > 2100 else 60
        _, warm = works(DistributedExactGPRegressor, k.RBF(), rows, d, _dask, [])
        for call in set(CALLS) - {"learn"}:
            computed(warm[call]())
        gc.freeze()  # A full collection of the imports would land on one unlucky cell.
        yield


def cells(n, d, backend, chosen, memory):
    """Return the rows for one size and backend, and each ``(kernel, input, calls)``."""
    found, memory = [], 0 if backend == "cluster" else memory
    with warmed(n, d, backend):
        for name, kind, calls in chosen:
            found += both(name, kind, n, d, calls, memory)
    return {"cells": found}
