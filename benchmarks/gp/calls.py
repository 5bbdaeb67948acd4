"""Every call of the GP estimator, through every interface, beside scikit-learn's.

A cell is one call at one size, number of features, kernel, kind of input and backend.
Both libraries get the same kernel, inputs and cores, and lazy results are computed.
"inline" is one core. scikit-learn cannot use a cluster, so its time on threads stands in.
Unless ``--every`` is given, only the cells that ``is_usual`` names are run.
"""

import contextlib
import gc
import itertools
import math
import os
import subprocess
import sys
import tempfile
import time
import warnings
import zlib

import dask
import dask.array as da
import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as k
from threadpoolctl import threadpool_limits

from daskgp import DistributedExactGPRegressor

from ..harness import Run, best_time, options, print_table, print_targets, steady_time
from ..harness.workers import workers
from ._fits import sharing
from ._peers import NOISE, sklearn_kernel

QUERIES, LOOP, DRAWN = 200, 5, 5000
CELL_SECONDS = 0.006  # A call runs for about this long, and at least three times.
LONG_SECONDS = 0.06  # A call that takes longer than this is timed only once.
SETTLE_SECONDS = (
    0.1  # BLAS threads that one library left spinning would slow the other.
)
SMALL_ROWS = 1000
HUGE_ROWS = 14_000  # Above this OpenBLAS's threaded Cholesky can crash scikit-learn.
BASE = 10, "per-feature", "numpy", "threads"
COLUMNS = [
    "n",
    "features",
    "backend",
    "call",
    "kernel",
    "input",
    "ours",
    "theirs",
    "nats",
]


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
    """Return rows of ``COLUMNS[3:]``, for one kernel and one kind of input."""
    kernel = KERNELS[name](d)
    shared = [
        c
        for c in calls
        if c not in OURS_ONLY and peer_fits(c, n, kernel.n_dims, memory)
    ]
    seconds, reached = [], []
    for cls, names in (
        (DistributedExactGPRegressor, calls),
        (GaussianProcessRegressor, shared),
    ):
        time.sleep(SETTLE_SECONDS)
        seconds.append(
            timed(*works(cls, kernel, n, d, INPUTS[kind], reached), names)
            if names
            else {}
        )
    ahead = reached[0] - reached[-1] if reached else 0.0
    return [
        [
            call,
            name,
            kind,
            seconds[0][call],
            seconds[1].get(call),
            ahead * (call == "learn"),
        ]
        for call in calls
    ]


def cells(n, d, backend, chosen, memory):
    """Return the rows for one size and backend, and each ``(kernel, input, calls)``."""
    warnings.simplefilter("ignore")
    found, memory = [], 0 if backend == "cluster" else memory
    with BACKENDS[backend]():
        # Loads the compiled loops, on the workers too.
        rows = 2100 if backend == "cluster" and n > 2100 else 60
        _, warm = works(DistributedExactGPRegressor, k.RBF(), rows, d, _dask, [])
        for call in set(CALLS) - {"learn"}:
            computed(warm[call]())
        gc.freeze()  # A full collection of the imports would land on one unlucky cell.
        for name, kind, calls in chosen:
            found += both(name, kind, n, d, calls, memory)
    return {"cells": found}


def many_draws():
    """Time ``sample_y`` at 5,000 points, after a fit on 600 rows."""
    (X, y), queries = data(600, 10), data(DRAWN, 10, seed=1)[0]
    row = {}
    for name, cls in (
        ("ours", DistributedExactGPRegressor),
        ("theirs", GaussianProcessRegressor),
    ):
        model = cls(sklearn_kernel(10), optimizer=None).fit(X, y)
        model.sample_y(queries[:100])
        row[name] = best_time(lambda model=model: model.sample_y(queries, 3), 1)
    return row


FIRST_CALL = """
import time
start = time.perf_counter()
from {} import {} as GP
imported = time.perf_counter()
import numpy as np
from sklearn.gaussian_process.kernels import Matern, WhiteKernel
X = np.random.default_rng(0).normal(size=(60, 3))
y = np.sin(X[:, 0]) + X[::-1, 1] / 5
model = GP(1.0 * Matern(np.ones(3), nu=2.5) + WhiteKernel()).fit(X, y)
model.predict(X, return_std=True)
print(imported - start, time.perf_counter() - imported)
"""


def new_process():
    """Time the import, and a first fit and prediction, in new interpreters."""

    def seconds(module, cls, cache):
        command = [sys.executable, "-W", "ignore", "-c", FIRST_CALL.format(module, cls)]
        environment = os.environ | {"NUMBA_CACHE_DIR": cache}
        return np.array(
            subprocess.check_output(command, env=environment).split(), float
        )

    ours = "daskgp", "DistributedExactGPRegressor"
    theirs = "sklearn.gaussian_process", "GaussianProcessRegressor"
    with tempfile.TemporaryDirectory() as cache:
        row = {"no cache": float(seconds(*ours, cache)[1])}
        for name, library in ("ours", ours), ("theirs", theirs):
            best = np.min([seconds(*library, cache) for _ in range(3)], axis=0)
            row[f"{name} import"], row[f"{name} first"] = best.tolist()
    return row


def report_cells(found, worst):
    """Print the speeds by call and size, and the worst cells. Return the targets."""
    table = pd.DataFrame(found, columns=COLUMNS).astype({"theirs": float})
    on_threads = table["theirs"].where(table["backend"] == "threads")
    alike = [table[name] for name in ("n", "features", "call", "kernel", "input")]
    stand_in = on_threads.groupby(alike).transform("min")
    table["theirs"] = table["theirs"].mask(table["backend"] == "cluster", stand_in)
    table["speed"] = table["theirs"] / table["ours"]

    def summary(part):
        if part["speed"].notna().any():
            return f"{part['speed'].min():.2f} / {part['speed'].median():.1f}"
        return f"{1000 * part['ours'].median():.3g} ms" if len(part) else ""

    print("\nSpeed over scikit-learn's, least / median; or our median time.")
    local, sizes = table[table["backend"] != "cluster"], table["n"].unique()
    parts = {
        "NumPy and pandas": local[local["input"] != "dask"],
        "Dask input": local[local["input"] == "dask"],
        "On a cluster": table[table["backend"] == "cluster"],
    }
    targets = []
    for title, part in parts.items():
        print_table(
            [title, *(f"n = {n:,}" for n in sizes)],
            [
                [call, *(summary(rows[rows["n"] == n]) for n in sizes)]
                for call, rows in part.groupby("call", sort=False)
            ],
        )
        paired = part.dropna()
        slow = paired[paired["speed"] < np.where(paired["kernel"] == "own", 1 / 1.1, 1)]
        print(f"\n{len(part)} cells, {len(paired)} with a peer, {len(slow)} slower.")
        print(
            f"In {(slow['nats'] > 0.01).sum()} of those its search ended lower than ours."
        )
        if title != "On a cluster" and len(paired):
            print_table(list(table), slow.nsmallest(worst, "speed").values.tolist())
            targets.append((f"{title}: slower cells", len(slow), "<=", 0))
    return targets


def report_others(run, others):
    """Measure the calls that are not in the matrix. Return their targets."""
    targets = []
    if "draws" in others:
        row = run.measure("draws", many_draws)
        speed = row["theirs"] / row["ours"]
        targets.append(("sample_y at 5,000 points: speed", speed, ">=", 1))
    if "start" in others:
        row = run.measure("new process", new_process)
        targets += [
            (f"{name}: extra seconds", row[ours] - row[theirs], "<=", limit)
            for name, ours, theirs, limit in [
                ("Import", "ours import", "theirs import", 0.5),
                ("First call, with a cache", "ours first", "theirs first", 1),
                ("First call, without", "no cache", "theirs first", 10),
            ]
        ]
    return targets


def batches(args, n, d, backend):
    """Return lists of ``(kernel, input, calls)``. Small cells share a process."""
    chosen = []
    for name, kind in itertools.product(args.kernels, args.inputs):
        calls = [
            call
            for call in args.calls
            if applies(call, name, kind)
            and (args.every or is_usual(n, d, name, kind, backend, call))
        ]
        if calls and KERNELS[name](d) is not None:
            chosen.append((name, kind, calls))
    return [chosen] if chosen and n < SMALL_ROWS else [[cell] for cell in chosen]


def main():
    parser = options(__doc__)
    parser.add_argument("--sizes", nargs="*", type=int, default=[60, 600, 6000, 20_000])
    parser.add_argument("--features", nargs="+", type=int, default=[1, 10, 100])
    choices = {
        "kernels": KERNELS,
        "inputs": INPUTS,
        "backends": BACKENDS,
        "calls": CALLS,
    }
    for name, known in (choices | {"others": ["draws", "start"]}).items():
        parser.add_argument(f"--{name}", nargs="*", choices=known, default=list(known))
    parser.add_argument("--memory", type=float, default=20, help="GB for scikit-learn")
    parser.add_argument("--worst", type=int, default=15, help="slow cells to list")
    parser.add_argument("--every", action="store_true", help="run all chosen cells")
    args = parser.parse_args()
    run, found = Run("calls", args), []
    for n, d, backend in itertools.product(args.sizes, args.features, args.backends):
        for chosen in batches(args, n, d, backend):
            # Above HUGE_ROWS the peer is fitted on one core, untimed, in minutes.
            is_base = (d, *chosen[0][:2], backend) == BASE
            has_peer = n <= HUGE_ROWS or is_base or args.every
            label = f"{n} x {d}, {backend}, {zlib.crc32(repr(chosen).encode()):08x}"
            cell = {"n": n, "d": d, "backend": backend, "chosen": chosen}
            row = run.measure(label, cells, **cell, memory=1e9 * args.memory * has_peer)
            found += [[n, d, backend, *cell] for cell in row["cells"]]
    targets = report_cells(found, args.worst) if found else []
    print_targets(targets + report_others(run, args.others))
