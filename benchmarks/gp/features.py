"""Leave-one-out, new rows, slopes and the rest, beside GPy's or GPyTorch's version.

Each is timed at 500 rows and at 20,000. Where the peer cannot have 20,000 rows, both
libraries are also timed at the most that it can. GPy's own fit would not hold them in
24 GiB, so its posterior is assembled from a factor made beforehand.
"""

import copy
import math
from functools import cache, partial

import numpy as np
from sklearn.gaussian_process import kernels as k

from daskgp import DistributedExactGPRegressor, metrics
from daskgp.kernels import OnColumns, OnSphere, Periodic

from ..harness import Run, best_time, options, print_table, print_targets
from ..harness.data import load, split, standardise
from . import _gpy, _torch
from ._fits import sharing
from ._peers import NEW_ROWS, NOISE, PRIOR_STD, QUERIES, sklearn_kernel
from ._timers import SMALL, time_features

PILOT = 3000  # Rows of the run that measures GPyTorch's memory.
# Rows beyond which one timing of the peer would take minutes.
SLOW_BEYOND = {"slopes with std": 2000, "MAP fit": 1500, "new rows": 10_000}


def fixed(kernel, **parameters):
    return DistributedExactGPRegressor(kernel, optimizer=None, **parameters)


def log_prior(theta):
    """Return a log-normal density of the length scales, but for a constant."""
    logs = theta[1:-1]
    return float(-0.5 * np.sum((logs / PRIOR_STD) ** 2) - np.sum(logs))


def ours(X, y, n):
    """Return each work as what must be made beforehand, if anything, and the call."""
    A, b, new, queries = X[:n], y[:n], slice(n, n + NEW_ROWS), X[-QUERIES:]
    kernel, noise = sklearn_kernel(X.shape[1]), np.linspace(0, 1, n)
    columns = OnColumns(Periodic(1.0, 3.0), [0, 1]) + OnColumns(k.RBF(), [2, 3])
    model = cache(lambda: fixed(kernel).fit(A, b))
    added = cache(lambda: fixed(kernel + k.RBF(3.0)).fit(A, b))
    smooth = cache(lambda: fixed(k.RBF(3.0), alpha=NOISE).fit(A, b))
    learner = DistributedExactGPRegressor(kernel, log_prior=log_prior)
    sphere, zeros = fixed(OnSphere(k.RBF(100.0)), alpha=NOISE), np.zeros(n)
    return {
        "fit": (None, lambda: fixed(kernel).fit(A, b)),
        "known noise": (None, lambda: fixed(kernel).fit(A, b, noise_variance=noise)),
        "linear trend": (None, lambda: fixed(kernel, trend="linear").fit(A, b)),
        "periodic on columns": (None, lambda: fixed(columns, alpha=NOISE).fit(A, b)),
        "sphere": (None, lambda: copy.copy(sphere).fit(A[:, :2], b)),
        "MAP fit": (None, lambda: copy.copy(learner).fit(A, b)),
        "new rows": (model, lambda: sharing(model()).partial_fit(X[new], y[new])),
        "leave-one-out": (model, lambda: model().loo_predict(return_std=True)),
        "slopes": (model, lambda: model().predict_gradient(queries)),
        "slopes with std": (smooth, lambda: smooth().predict_gradient(queries, True)),
        "components": (added, lambda: added().predict_components(queries)),
        "components with std": (
            added,
            lambda: added().predict_components(queries, True),
        ),
        "nlpd": (None, lambda: metrics.nlpd(b, zeros, 1 + noise)),
    }


LIBRARIES = {"daskgp": ours, "GPy": _gpy.features, "GPyTorch": _torch.features}
PEERS = {
    "fit": None,
    "known noise": "GPyTorch",
    "linear trend": None,
    "periodic on columns": "GPyTorch",
    "sphere": None,
    "MAP fit": "GPy",
    "new rows": "GPyTorch",
    "leave-one-out": "GPy",
    "slopes": "GPy",
    "slopes with std": "GPy",
    "components": "GPy",
    "components with std": "GPy",
    "nlpd": "GPyTorch",
}


def one_row_calls(X, y):
    """Time a prediction after 1,000 one-row calls, and after one fit on the same rows."""
    kernel, queries = sklearn_kernel(X.shape[1]), X[-1000:]
    grown = fixed(kernel).fit(X[:1000], y[:1000])
    for i in range(1000, 2000):
        grown.partial_fit(X[i : i + 1], y[i : i + 1])
    whole = fixed(kernel).fit(X[:2000], y[:2000])
    turns = [
        [
            best_time(partial(model.predict, queries, True), 1)
            for model in (grown, whole)
        ]
        for _ in range(20)
    ]
    return dict(zip(["grown", "whole"], np.min(turns, axis=0), strict=True))


class Table:
    """Seconds by library, work and size."""

    def __init__(self, run, X, y):
        self.run, self.X, self.y, self.seconds = run, X, y, {}

    def measure(self, library, names, n):
        """Time some works in one process, and return its peak bytes."""
        label = f"{library}, {n}: {', '.join(names)}"
        data = {"names": names, "X": self.X, "y": self.y, "n": n}
        environment = _gpy.ENVIRONMENT if library == "GPy" else None
        row = self.run.measure(
            label, time_features, environment, make_works=LIBRARIES[library], **data
        )
        self.seconds |= {(library, name, n): row[name] for name in names}
        return row["bytes"]

    def torch_rows(self, name, most, memory):
        """Return the rows that GPyTorch can have, from its peak on a small problem."""
        peak = self.measure("GPyTorch", [name], PILOT)
        del self.seconds["GPyTorch", name, PILOT]
        return min(most, 1000 * int(PILOT * math.sqrt(memory / max(peak, 1)) / 1000))

    def speeds(self, name):
        """Return our speed over the peer's, by size."""
        return {
            n: seconds / self.seconds["daskgp", name, n]
            for (library, work, n), seconds in self.seconds.items()
            if work == name and library != "daskgp"
        }

    def row(self, name, large):
        """Return the cells for the small size, the large one, and any in between."""
        speeds = self.speeds(name)

        def cell(n):
            if ("daskgp", name, n) not in self.seconds:
                return ""
            text = f"{self.seconds['daskgp', name, n]:.3g}"
            return f"{text} ({speeds[n]:.1f}x)" if n in speeds else text

        between = [f"{cell(n)} at {n:,}" for n in speeds if n not in (SMALL, large)]
        return [name, PEERS[name] or "", cell(SMALL), cell(large), "".join(between)]


def measure_large(table, names, large, memory, with_search):
    """Time the works at the large size, and where the peer stops short of it."""
    table.measure("daskgp", [w for w in names if with_search or w != "MAP fit"], large)
    shared = [w for w in names if PEERS[w] == "GPy" and w not in SLOW_BEYOND]
    table.measure("GPy", shared, large)
    for name in names:
        if PEERS[name] is None or name in shared:
            continue
        n = min(large, SLOW_BEYOND.get(name, large))
        if PEERS[name] == "GPyTorch":
            n = table.torch_rows(name, n, memory)
        table.measure(PEERS[name], [name], n)
        if ("daskgp", name, n) not in table.seconds:
            table.measure("daskgp", [name], n)


def main():
    parser = options(__doc__)
    parser.add_argument(
        "--rows", type=int, default=20_000, help="0 skips the large size"
    )
    parser.add_argument("--memory", type=float, default=22, help="GB for GPyTorch")
    parser.add_argument(
        "--search", action="store_true", help="time the MAP fit at the large size too"
    )
    args = parser.parse_args()
    X, y, _, _ = split(*map(standardise, load("protein", args.data)), 21_000, 0)
    table, names, large = Table(Run("features", args), X, y), list(PEERS), args.rows
    for library in LIBRARIES:
        table.measure(
            library, [w for w in names if library in ("daskgp", PEERS[w])], SMALL
        )
    calls = table.run.measure("one-row calls", one_row_calls, X=X, y=y)
    if large:
        measure_large(table, names, large, 1e9 * args.memory, args.search)
    print_table(
        ["Seconds", "Peer", f"n = {SMALL}", f"n = {large:,}", "The peer's largest n"],
        [table.row(name, large) for name in names],
    )

    def over_fit(name, n):
        return table.seconds["daskgp", name, n] / table.seconds["daskgp", "fit", n]

    targets = [
        (f"{name}, {n:,}: speed over {PEERS[name]}'s", speed, ">=", 2)
        for name in names
        for n, speed in table.speeds(name).items()
    ]
    for n in filter(None, [SMALL, large]):
        ratio = over_fit("leave-one-out", n)
        targets.append((f"leave-one-out, {n:,}: time over a fit's", ratio, "<=", 1.3))
    if large:
        ratio = 1 / over_fit("new rows", large)
        targets.append((f"new rows, {large:,}: speed over a fit's", ratio, ">=", 20))
    ratio = calls["grown"] / calls["whole"]
    print_targets([*targets, ("Prediction after 1,000 calls: time", ratio, "<=", 1.1)])
