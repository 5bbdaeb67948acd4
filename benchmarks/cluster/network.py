"""Workers in network namespaces of their own: the answer, the bytes and the time."""

import math

import dask

from ..gp.engine import estimator
from ..harness import Run, best_time, options, print_table
from ..harness.data import load, split, standardise
from ..harness.namespaces import hosts, move_to_hub, traffic
from .cluster import gradient_from_factor, warm_up

CASES = [(10_000, 2, None), (10_000, 2, 1.0), (12_000, 4, None)]  # Rows, workers, Gb/s


def across_hosts(X, y, count, gigabits):
    row, results, triangle = {}, {}, 4 * len(X) ** 2

    def fit():
        results["model"] = estimator("daskgp", X, y)

    def gradient():
        results["gradient"] = gradient_from_factor(results["model"])

    def answers():
        model = results["model"]
        return model.alpha_, results["gradient"], model.predict(X[:200] + 0.1, True)[1]

    with hosts(count, gigabits):
        warm_up(X, y)
        for work in (fit, gradient):
            before = traffic()
            row[work.__name__] = best_time(work, 1)
            moved, to_client = (traffic() - before) / triangle
            row[f"{work.__name__} triangles"] = moved
            row[f"{work.__name__} to the client"] = to_client
        remote = answers()
    with dask.config.set(scheduler="threads"):
        fit()
        gradient()
        pairs = zip(remote, answers(), strict=True)
    return row | {"difference": max(abs(a - b).max() / abs(b).max() for a, b in pairs)}


def copies(count):
    """Return the triangles that a factorisation moves, by the sizing page's formula."""
    groups = math.isqrt(count)
    return count / groups + groups - 2


def main():
    args = options(__doc__).parse_args()
    move_to_hub()
    run, rows = Run("network", args), []
    X, y, _, _ = split(*map(standardise, load("protein", args.data)), 12_000, 0)
    for n, count, gigabits in CASES:
        label = f"{n:,} rows, {count} workers, {gigabits or 'unlimited'} Gb/s"
        data = {"X": X[:n], "y": y[:n], "count": count, "gigabits": gigabits}
        row = run.measure(label, across_hosts, **data)
        rows.append([label, copies(count), *row.values()])
    print_table(["", "formula", *row], rows)
