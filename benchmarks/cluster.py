"""Worker processes beside threads: time, the spread of memory, and spilling."""

import logging
import os
from contextlib import ExitStack, contextmanager

import dask
from distributed import Client, LocalCluster

from ._data import load, split, standardise
from ._harness import PeakMemory, Run, best_time, options, print_table, print_targets
from .engine import estimator


@contextmanager
def workers(count, memory_limit=None):
    """Start workers of one thread each and give their process ids, or use threads."""
    if count is None:
        with dask.config.set(num_workers=2):
            yield lambda: [os.getpid()]
        return
    cluster = LocalCluster(
        n_workers=count,
        threads_per_worker=1,
        memory_limit=memory_limit,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        silence_logs=logging.WARNING,
    )
    with cluster, Client(cluster) as client:
        yield lambda: sorted(client.run(os.getpid).values())


def fit_and_gradient(X, y, count, gradient=True, memory_limit=None):
    """Time a fixed fit, then a gradient. Peaks are the fullest worker's, in shares."""
    with workers(count, memory_limit) as pids:
        small = estimator("daskgp", X[:3000], y[:3000])
        theta = small.kernel_.theta
        small.log_marginal_likelihood(theta, eval_gradient=True)
        del small
        before, row, models = pids(), {}, []

        def evaluate():
            models[0]._model.release()  # As in a search, which holds no fitted model.
            models[0].log_marginal_likelihood(theta, eval_gradient=True)

        works = {
            "fit": lambda: models.append(estimator("daskgp", X, y)),
            "gradient": evaluate,
        }
        with ExitStack() as stack:
            peaks = [stack.enter_context(PeakMemory(pid)) for pid in before]
            for name in list(works)[: 1 + gradient]:
                row[name] = best_time(works[name], 1)
                share = 4 * len(X) ** 2 / len(before)
                row[f"{name} peak"] = max(peak.bytes for peak in peaks) / share
        return row | {"workers lost": len(set(before) - set(pids()))}


def main():
    args = options(__doc__).parse_args()
    run, rows = Run("cluster", args), {}
    X, y, _, _ = split(*map(standardise, load("protein", args.data)), 30_000, 0)

    def measure(label, n, count, **settings):
        label = f"{n:,} rows, {label}"
        rows[label] = run.measure(
            label, fit_and_gradient, X=X[:n], y=y[:n], count=count, **settings
        )
        return rows[label]

    threads, one, two = (
        row["fit"] + row["gradient"]
        for row in (
            measure("2 threads", 16_000, None),
            measure("1 worker", 16_000, 1),
            measure("2 workers", 16_000, 2),
        )
    )
    four = measure("4 workers", 20_000, 4)
    roomy = measure("2 workers", 30_000, 2, gradient=False)
    tight = measure(
        "2 workers of 0.9 GB", 30_000, 2, gradient=False, memory_limit="900MB"
    )
    fields = ["fit", "gradient", "fit peak", "gradient peak", "workers lost"]
    print_table(
        ["", *fields],
        [[k, *(row.get(f, "") for f in fields)] for k, row in rows.items()],
    )
    print_targets(
        [
            ("2 workers: time over 2 threads'", two / threads, "<=", 1.25),
            ("2 workers: speed over 1 worker's", one / two, ">=", 1.7),
            ("4 workers: fullest worker's shares, fit", four["fit peak"], "<=", 1.35),
            (
                "4 workers: fullest worker's shares, gradient",
                four["gradient peak"],
                "<=",
                2,
            ),
            ("Half the memory: time", tight["fit"] / roomy["fit"], "<=", 2),
            ("Half the memory: workers lost", tight["workers lost"], "<=", 0),
        ]
    )


if __name__ == "__main__":
    main()
