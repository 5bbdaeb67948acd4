"""Fixed-kernel fit, gradient and prediction, beside the peers and a bare dpotrf."""

import time
from functools import partial

import dask.array as da
import numpy as np
from scipy.linalg.lapack import dpotrf
from sklearn.gaussian_process import GaussianProcessRegressor
from threadpoolctl import threadpool_limits

from daskgp import DistributedExactGPRegressor

from ..harness import Run, add_peers_option, options, print_table, print_targets
from ..harness.data import load, split, standardise
from . import _gpy
from ._peers import sklearn_kernel
from ._timers import time_and_peak, time_prediction
from ._torch import Torch

ESTIMATORS = {
    "daskgp": DistributedExactGPRegressor,
    "scikit-learn": GaussianProcessRegressor,
}
TORCH = {"GPyTorch (Cholesky)": True, "GPyTorch (iterative)": False}
PEERS = ["scikit-learn", "GPy", *TORCH]
QUERIES = 2000
# Each part's work, rows, features and peers. Protein has 9 features; any more are noise.
PARTS = {
    "fit": ("fit", 10_000, 9, ["dpotrf", *PEERS, "dask.array.linalg"]),
    "large-fit": ("fit", 20_000, 9, ["dpotrf", "dask.array.linalg"]),
    "gradient": ("gradient", 6000, 9, PEERS),
    "large-gradient": ("gradient", 16_000, 9, []),
    "wide-gradient": ("gradient", 16_000, 100, []),
    "predict": ("predict", 10_000, 9, PEERS[:3]),
}
# The part, our figure, the peer whose own it is set against, and the aim. "At least" is
# our speed over the peer's; "at most" is our figure over the peer's, or else by itself.
TARGETS = [
    ("fit", "seconds", "dpotrf", "<=", 1.3),
    ("fit", "seconds", "scikit-learn", ">=", 2.5),
    ("large-fit", "seconds", "dpotrf", "<=", 1.15),
    ("large-fit", "triangles", None, "<=", 1.25),
    ("gradient", "seconds", "GPy", ">=", 2.3),
    ("gradient", "seconds", "scikit-learn", ">=", 6),
    ("large-gradient", "triangles", None, "<=", 1.6),
    ("wide-gradient", "triangles", None, "<=", 1.6),
    ("predict", "mean", "scikit-learn", ">=", 4),
    ("predict", "std", "scikit-learn", ">=", 1),
]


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


def dask_array_fit(X, y):
    """Return the weights, from a GP written by hand with ``dask.array.linalg``."""
    kernel, size = sklearn_kernel(X.shape[1]), min(len(X) // 5, 2000)
    blocks = [X[start : start + size] for start in range(0, len(X), size)]

    def tile(block_id=None):
        i, j = block_id
        if i < j:
            return np.zeros((size, size))
        return kernel(blocks[i], None if i == j else blocks[j])

    K = da.map_blocks(tile, chunks=((size,) * len(blocks),) * 2, meta=np.empty((0, 0)))
    with threadpool_limits(1):
        L = da.linalg.cholesky(K, lower=True)
        z = da.linalg.solve_triangular(L, da.from_array(y, chunks=size), lower=True)
        return da.linalg.solve_triangular(L.T, z).compute()


def estimator(library, X, y):
    return ESTIMATORS[library](sklearn_kernel(X.shape[1]), optimizer=None).fit(X, y)


def fit_work(library, X, y):
    if library in ESTIMATORS:
        return lambda: estimator(library, X, y).log_marginal_likelihood_value_
    if library in TORCH:
        return lambda: Torch(X, y, TORCH[library]).likelihood(gradient=False)
    return lambda: dask_array_fit(X, y)[0] * np.nan  # It gives no likelihood.


def gradient_work(library, X, y):
    if library in ESTIMATORS:
        model = estimator(library, X, y)
        return lambda: model.log_marginal_likelihood(model.kernel_.theta, True)[0]
    return partial(Torch(X, y, TORCH[library]).likelihood, gradient=True)


def predict_work(library, X, y):
    if library in ESTIMATORS:
        return estimator(library, X, y).predict
    return Torch(X, y, TORCH[library]).predict


WORKS = {"fit": fit_work, "gradient": gradient_work, "predict": predict_work}
GPY_WORKS = {
    "fit": _gpy.fit_work,
    "gradient": _gpy.gradient_work,
    "predict": _gpy.predict_work,
}


def measure(run, part, library, whole, rows=None):
    """Return one library's row for one part."""
    work, n, d, _ = PARTS[part]
    X, y, queries, _ = split(*whole, max(rows or 0, 20_000), QUERIES)
    n, is_wide = rows or n, d > X.shape[1]
    extra = np.random.default_rng(0).normal(size=(len(X), d - X.shape[1])) / 10
    data = {"X": np.hstack([X, extra])[:n], "y": y[:n]}
    label = f"{part}, n = {n:,}, {library}"
    repeats = 3 if n <= 10_000 and library in ("daskgp", "dpotrf", "GPy") else 2
    if library == "dpotrf":
        return run.measure(label, bare_cholesky, n=n, repeats=repeats)
    if library == "GPy":
        data |= {"make_work": GPY_WORKS[work], "environment": _gpy.ENVIRONMENT}
    else:
        data["make_work"] = partial(WORKS[work], library)
    if work == "predict":
        return run.measure(label, time_prediction, **data, queries=queries)
    return run.measure(label, time_and_peak, **data, repeats=1 if is_wide else repeats)


def targets(rows):
    """Yield the targets whose figures were measured."""
    for part, field, peer, sense, aim in TARGETS:
        if (part, peer or "daskgp") not in rows:
            continue
        ours = rows[part, "daskgp"][field]
        if peer is None:
            yield f"{part}: {field}", ours, sense, aim
            continue
        speed = rows[part, peer][field] / ours
        kind, ratio = ("speed", speed) if sense == ">=" else ("time", 1 / speed)
        yield f"{part}, {field}: {kind} over {peer}'s", ratio, sense, aim


def main():
    parser = options(__doc__, PARTS)
    parser.add_argument("--rows", type=int, help="in place of each part's own")
    add_peers_option(parser)
    args = parser.parse_args()
    run, whole = Run("engine", args), [*map(standardise, load("protein", args.data))]
    rows = {
        (part, library): measure(run, part, library, whole, args.rows)
        for part in args.parts
        for library in ["daskgp", *(PARTS[part][-1] if args.peers else [])]
    }
    table, fields = [], ["seconds", "mean", "std", "triangles"]
    for key, row in rows.items():
        likelihood = f"{row['likelihood']:.4f}" if "likelihood" in row else ""
        table.append([*key, *(row.get(field, "") for field in fields), likelihood])
    header = ["Seconds", "Mean (s)", "Mean and std (s)", "Peak triangles", "Likelihood"]
    print_table(["Part", "Library", *header], table)
    print_targets(targets(rows))
