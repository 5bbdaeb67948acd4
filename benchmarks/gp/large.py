"""The largest fits on one machine: all of protein, and airline beyond memory."""

import resource
import shutil
import tempfile
import time
from threading import Event, Thread

import dask
import numpy as np

import daskgp

from ..harness import Run, options, print_table, print_targets
from ..harness.data import load, split, standardise
from .engine import bare_cholesky, estimator


def residual(model, X, y):
    """Return the largest entry of K alpha - y on 500 rows, by scikit-learn's kernel."""
    rows = np.random.default_rng(0).choice(len(X), 500, replace=False)
    K = model.kernel_(X[rows], X)
    K[np.arange(len(rows)), rows] = model.kernel_.diag(X[rows]) + 1e-10
    return float(np.abs(K @ model.alpha_ - y[rows]).max())


def free_disk():
    """Return the free bytes where Dask's workers spill."""
    folder = dask.config.get("temporary-directory") or tempfile.gettempdir()
    return shutil.disk_usage(folder).free


def fit(X, y, memory=None):
    """Time a fixed fit with no client, in a process that may have ``memory`` bytes."""
    if memory:
        resource.setrlimit(resource.RLIMIT_RSS, (memory, memory))  # Dask reads this.
    planned, done = daskgp.plan(*X.shape, learn=False), Event()
    free = [free_disk()]

    def watch_disk():
        while not done.wait(5):
            free.append(free_disk())

    Thread(target=watch_disk, daemon=True).start()
    start, cpu = time.perf_counter(), time.process_time()
    model = estimator("daskgp", X, y)
    row = {"seconds": time.perf_counter() - start, "cpu": time.process_time() - cpu}
    done.set()
    row["peak GB"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    row["disk GB"] = (free[0] - min(free)) / 1e9
    return row | {"planned": planned.seconds, "residual": residual(model, X, y)}


def scikit_learn(X, y, cap):
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    start = time.perf_counter()
    try:
        estimator("scikit-learn", X, y)
        outcome = "finished"
    except MemoryError as error:
        outcome = f"MemoryError: {error}"
    return {"seconds": time.perf_counter() - start, "outcome": outcome}


def protein(run, args):
    X, y, _, _ = split(*map(standardise, load("protein", args.data)), 45_515, 0)
    limit = run.measure("dpotrf", bare_cholesky, n=len(X), repeats=2)
    ours = run.measure("protein", fit, X=X, y=y)
    peer = run.measure("scikit-learn", scikit_learn, X=X, y=y, cap=20 * 10**9)
    print(f"scikit-learn under 20 GB, after {peer['seconds']:.0f} s: {peer['outcome']}")
    print_targets(
        [
            ("Peak GB", ours["peak GB"], "<=", 11),
            ("Share of dpotrf's rate", limit["seconds"] / ours["seconds"], ">=", 0.85),
        ]
    )
    return ours


def airline(run, args):
    X, y, _, _ = split(
        *map(standardise, load("airline_nyc2013", args.data)), args.rows, 0
    )
    memory = args.memory and int(args.memory * 1e9)
    return run.measure(f"airline {args.rows}", fit, X=X, y=y, memory=memory)


def main():
    parser = options(__doc__)
    parser.add_argument("case", choices=["protein", "airline"])
    parser.add_argument("--rows", type=int, default=120_000, help="of airline")
    parser.add_argument("--memory", type=float, help="GB that the airline fit may have")
    args = parser.parse_args()
    case = {"protein": protein, "airline": airline}[args.case]
    row = case(Run(f"large-{args.case}", args), args)
    print_table(list(row), [list(row.values())])
