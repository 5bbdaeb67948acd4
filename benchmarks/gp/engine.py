"""Fixed-kernel fit, gradient and prediction, beside the peers and a bare dpotrf."""

import time
from functools import partial

import numpy as np
from scipy.linalg.lapack import dpotrf
from sklearn.gaussian_process import GaussianProcessRegressor

from daskgp import DistributedExactGPRegressor

from ..harness import PeakMemory, Run, best_time, options, print_table, print_targets
from ..harness.data import load, split, standardise
from ._peers import Torch, dask_array_fit, gpy_fixed_fit, gpy_model, sklearn_kernel

ESTIMATORS = {
    "daskgp": DistributedExactGPRegressor,
    "scikit-learn": GaussianProcessRegressor,
}
TORCH = {"GPyTorch (Cholesky)": True, "GPyTorch (iterative)": False}


def bare_cholesky(n, repeats):
    """Time LAPACK on all cores, in place on a matrix that is already in memory."""
    # OpenBLAS's threaded dpotrf crashes at 20,000 rows, so its rate is taken lower down.
    size = min(n, 14_000)
    A, best = np.empty((size, size), order="F"), np.inf
    for _ in range(repeats):
        A.fill(0.5)
        np.fill_diagonal(A, 1.0)
        start = time.perf_counter()
        dpotrf(A, lower=True, overwrite_a=True, clean=False)
        best = min(best, time.perf_counter() - start)
    return {"seconds": best * (n / size) ** 3}


def estimator(library, X, y):
    return ESTIMATORS[library](sklearn_kernel(X.shape[1]), optimizer=None).fit(X, y)


def fit_work(library, X, y):
    if library in ESTIMATORS:
        return lambda: estimator(library, X, y).log_marginal_likelihood_value_
    if library in TORCH:
        return lambda: Torch(X, y, TORCH[library]).likelihood(gradient=False)
    if library == "GPy":
        return lambda: gpy_fixed_fit(X, y)[1]
    return lambda: dask_array_fit(X, y)[0] * np.nan  # It gives no likelihood.


def gradient_work(library, X, y):
    if library in ESTIMATORS:
        model = estimator(library, X, y)
        return lambda: model.log_marginal_likelihood(model.kernel_.theta, True)[0]
    if library in TORCH:
        return partial(Torch(X, y, TORCH[library]).likelihood, gradient=True)
    return lambda: gpy_model(X, y).log_likelihood()


def timed(make_work, library, X, y, repeats):
    """Time the work, and take its peak memory on the first run, in triangles."""
    make_work(library, X[:1000], y[:1000])()
    work, values = make_work(library, X, y), []
    with PeakMemory() as peak:
        seconds = best_time(lambda: values.append(work()), 1)
    if repeats > 1:
        seconds = min(seconds, best_time(work, repeats - 1))
    triangles = peak.bytes / (4 * len(X) ** 2)
    return {"seconds": seconds, "triangles": triangles, "likelihood": float(values[0])}


def prediction(library, X, y, queries):
    if library in ESTIMATORS:
        predict = estimator(library, X, y).predict
    elif library in TORCH:
        predict = Torch(X, y, TORCH[library]).predict
    else:
        model = gpy_model(X, y)

        def predict(queries, return_std=False):
            queries = queries.copy()  # GPy would answer the same array from its cache.
            if return_std:
                return model.predict(queries)
            return model.kern.K(queries, X) @ model.posterior.woodbury_vector

    return {
        "mean": best_time(lambda: predict(queries), 5),
        "std": best_time(lambda: predict(queries, return_std=True), 3),
    }


def main():
    args = options(__doc__).parse_args()
    run = Run("engine", args)
    X, y, queries, _ = split(
        *map(standardise, load("protein", args.data)), 20_000, 2000
    )
    wide = np.hstack([X, np.random.default_rng(0).normal(size=(len(X), 91)) / 10])
    rows = {}

    def measure(work, n, libraries, X=X):
        name = (
            f"{work.__name__.removesuffix('_work')}, n = {n:,}, {X.shape[1]} features"
        )
        for library in libraries:
            repeats = 3 if n <= 10_000 and library in ("daskgp", "dpotrf", "GPy") else 2
            if library == "dpotrf":
                row = run.measure(f"dpotrf {n}", bare_cholesky, n=n, repeats=repeats)
            else:
                data = {"X": X[:n], "y": y[:n], "repeats": 1 if X is wide else repeats}
                row = run.measure(
                    f"{name} {library}", timed, make_work=work, library=library, **data
                )
            rows[name, library] = row
        return {library: rows[name, library] for library in libraries}

    everyone = ["daskgp", "scikit-learn", "GPy", *TORCH]
    fit10 = measure(fit_work, 10_000, ["dpotrf", *everyone, "dask.array.linalg"])
    fit20 = measure(fit_work, 20_000, ["dpotrf", "daskgp", "dask.array.linalg"])
    gradient = measure(gradient_work, 6000, everyone)
    memory = [
        measure(gradient_work, 16_000, ["daskgp"], A)["daskgp"] for A in (X, wide)
    ]
    data = {"X": X[:10_000], "y": y[:10_000], "queries": queries}
    predict = {
        library: run.measure(f"predict {library}", prediction, library=library, **data)
        for library in everyone[:4]
    }

    print_table(
        ["Work", "Library", "Seconds", "Peak triangles", "Likelihood"],
        [
            [
                *key,
                row["seconds"],
                row.get("triangles", ""),
                f"{row.get('likelihood', np.nan):.4f}",
            ]
            for key, row in rows.items()
        ],
    )
    print_table(
        ["Predict 2,000 rows, n = 10,000", "Mean (s)", "Mean and std (s)"],
        [[library, row["mean"], row["std"]] for library, row in predict.items()],
    )

    def speed(results, peer, field="seconds"):
        return results[peer][field] / results["daskgp"][field]

    print_targets(
        [
            ("Fit, 10,000: time over dpotrf's", 1 / speed(fit10, "dpotrf"), "<=", 1.3),
            (
                "Fit, 10,000: speed over scikit-learn's",
                speed(fit10, "scikit-learn"),
                ">=",
                2.5,
            ),
            ("Fit, 20,000: time over dpotrf's", 1 / speed(fit20, "dpotrf"), "<=", 1.15),
            ("Fit, 20,000: triangles", fit20["daskgp"]["triangles"], "<=", 1.25),
            ("Gradient, 6,000: speed over GPy's", speed(gradient, "GPy"), ">=", 2.3),
            (
                "Gradient, 6,000: speed over scikit-learn's",
                speed(gradient, "scikit-learn"),
                ">=",
                6,
            ),
            (
                "Gradient, 16,000, 9 features: triangles",
                memory[0]["triangles"],
                "<=",
                1.6,
            ),
            (
                "Gradient, 16,000, 100 features: triangles",
                memory[1]["triangles"],
                "<=",
                1.6,
            ),
            (
                "Mean: speed over scikit-learn's",
                speed(predict, "scikit-learn", "mean"),
                ">=",
                4,
            ),
            (
                "Std: speed over scikit-learn's",
                speed(predict, "scikit-learn", "std"),
                ">=",
                1,
            ),
        ]
    )
