"""Worker processes beside threads: time, the spread of memory, and spilling."""

import os
from contextlib import ExitStack

from daskgp import DistributedExactGPRegressor
from daskgp._gaussian.likelihood import Evaluation

from ..gp.engine import estimator
from ..harness import PeakMemory, Run, best_time, options, print_table, print_targets
from ..harness.data import load, split, standardise
from ..harness.workers import running


def gradient_from_factor(model):
    """Return the gradient at a model's own theta, with no new factorisation."""
    posterior = model._posterior
    return Evaluation(posterior, posterior.hyperparameters.covariance).gradient()


def stages(X, y, pids, gradient=True):
    """Time a fixed fit, then the gradient from its factor, as a search does.

    Peaks are the fullest process's resident memory above its start, in even shares of
    the triangle.
    """
    row, share, models = {}, 4 * len(X) ** 2 / len(pids), []
    works = {"fit": lambda: models.append(estimator("daskgp", X, y))}
    if gradient:
        works["gradient"] = lambda: gradient_from_factor(models[0])
    with ExitStack() as stack:
        peaks = [stack.enter_context(PeakMemory(pid)) for pid in pids]
        for name, work in works.items():
            row[name] = best_time(work, 1)
            row[f"{name} peak"] = max(peak.bytes for peak in peaks) / share
    return row


def warm_up(X, y):
    """Load the compiled loops everywhere."""
    model = estimator("daskgp", X[:3000], y[:3000])
    model.log_marginal_likelihood(model.kernel_.theta, eval_gradient=True)


def timed(X, y, place, count, repeats=1, gradient=True, **settings):
    """Return the best times and the first run's peaks, on workers or on threads."""
    with running(place, count, **settings) as client:

        def pids():
            return set(client.run(os.getpid).values() if client else [os.getpid()])

        warm_up(X, y)
        before = pids()
        rows = [stages(X, y, before, gradient) for _ in range(repeats)]
        best = {k: min(row[k] for row in rows) for k in rows[0] if "peak" not in k}
        return rows[0] | best | {"workers lost": len(before - pids())}


def learning(X, y, place):
    """Time a default fit, hyperparameters included, and then 2,000 stds."""
    with running(place, 2):
        model = DistributedExactGPRegressor().fit(X[:2500], y[:2500])
        return {
            "fit": best_time(lambda: model.fit(X, y), 1),
            "predict": best_time(lambda: model.predict(X[:2000] + 0.1, True), 2),
            "likelihood": model.log_marginal_likelihood_value_,
        }


def main():
    parser = options(__doc__, ["speed", "spread", "spill", "learning"])
    parser.add_argument("--repeats", type=int, default=2, help="of the speed runs")
    args = parser.parse_args()
    run, rows, targets = Run("cluster", args), {}, []
    X, y, _, _ = split(*map(standardise, load("protein", args.data)), 30_000, 0)

    def measure(label, n, count, place="cluster", **settings):
        label = f"{n:,} rows, {label}"
        data = {"X": X[:n], "y": y[:n], "place": place, "count": count}
        rows[label] = run.measure(label, timed, **data, **settings)
        return rows[label]

    if "speed" in args.parts:
        cases = {"2 threads": (2, "threads"), "1 worker": (1,), "2 workers": (2,)}
        threads, one, two = (
            measure(label, 16_000, *case, repeats=args.repeats)
            for label, case in cases.items()
        )
        for row in (threads, one, two):
            row["both"] = row["fit"] + row["gradient"]
        for k in ("fit", "gradient", "both"):
            targets += [
                (
                    f"2 workers, {k}: time over 2 threads'",
                    two[k] / threads[k],
                    "<=",
                    1.25,
                ),
                (f"2 workers, {k}: speed over 1 worker's", one[k] / two[k], ">=", 1.7),
            ]
    if "spread" in args.parts:
        four = measure("4 workers", 20_000, 4)
        targets += [
            (f"4 workers, {k}: fullest worker's shares", four[f"{k} peak"], "<=", most)
            for k, most in [("fit", 1.35), ("gradient", 2)]
        ]
    if "spill" in args.parts:
        roomy = measure("2 workers", 30_000, 2, gradient=False)
        tight = measure(
            "2 workers of 0.9 GB", 30_000, 2, gradient=False, memory_limit="900MB"
        )
        targets += [
            ("Half the memory: time", tight["fit"] / roomy["fit"], "<=", 2),
            ("Half the memory: workers lost", tight["workers lost"], "<=", 0),
        ]
    if "learning" in args.parts:
        X, y, _, _ = split(*load("power_plant", args.data), 9000, 0)
        for label, place in {"2 threads": "threads", "2 workers": "cluster"}.items():
            label = f"9,000 rows, defaults, {label}"
            rows[label] = run.measure(label, learning, X=X, y=y, place=place)
    fields = ["fit", "predict", "gradient", "fit peak", "gradient peak"]
    print_table(
        ["", *fields],
        [[k, *(row.get(f, "") for f in fields)] for k, row in rows.items()],
    )
    print_targets(targets)
