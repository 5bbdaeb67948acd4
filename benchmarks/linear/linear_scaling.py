"""ParallelSGDRegressor against rows, workers, partitions and the merge interval."""

from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.linear_model import LinearRegression
from sklearn.metrics import mean_squared_error

from daskgp import ParallelSGDRegressor

from ..harness import HERE, Run, options, print_table, print_targets
from ..harness.workers import running
from ._common import household, spread, timed

COPIES = [1, 2, 3, 4, 5]
PARTITIONS = [4, 8, 16, 32, 64]
INTERVALS = [50, 100, 1000, "auto"]
EPOCHS = 4  # The same work in every cell, and enough for the accuracy target.


def fit(X, y, **parameters):
    return ParallelSGDRegressor(random_state=0, **parameters).fit(X, y)


def by_rows(X, y, place, count):
    """Time 1 to 5 copies of the data, in a partition for each worker."""
    seconds, errors = [], []
    with running(place, count) as client:
        for copies in COPIES:
            data = np.tile(X, (copies, 1)), np.tile(y, copies)
            if client:
                data = [spread(client, array, count) for array in data]
            work = partial(fit, *data, max_iter=EPOCHS, tol=None)
            best, model = timed(work, 6)
            seconds.append(best)
            errors.append(mean_squared_error(y, model.predict(X)))
    return {"seconds": seconds, "mse": errors}


def by_partitions(X, y):
    row = {"seconds": [], "mse": [], "epochs": []}
    for count in PARTITIONS:
        seconds, model = timed(partial(fit, X, y, n_partitions=count))
        found = seconds, mean_squared_error(y, model.predict(X)), model.n_iter_
        for values, value in zip(row.values(), found, strict=True):
            values.append(value)
    return row


def by_interval(X, y, X_test, y_test):
    """Return the time and the held-out error after each number of epochs."""
    curves = {}
    fit(X, y)
    for interval in INTERVALS:
        points = curves[str(interval)] = []
        for epochs in range(1, EPOCHS + 1):
            common = {"n_partitions": 2, "max_iter": epochs, "tol": None}
            work = partial(fit, X, y, sync_every=interval, **common)
            seconds, model = timed(work, 1 if interval in (50, 100) else 3)
            points.append([seconds, mean_squared_error(y_test, model.predict(X_test))])
    return curves


def save(figure, args, name):
    for axes in figure.axes:
        axes.grid(alpha=0.3)
        axes.legend(fontsize=8)
    args.figures.mkdir(parents=True, exist_ok=True)
    figure.savefig(args.figures / f"linear-{name}.png", dpi=110)


def scaling(run, args, X, y):
    least = mean_squared_error(y, LinearRegression().fit(X, y).predict(X))
    rows = {
        (place, count): run.measure(
            f"{place} {count}", by_rows, X=X, y=y, place=place, count=count
        )
        for place in ("threads", "cluster")
        for count in (1, 2)
    }
    cells = [[*key, *row["seconds"]] for key, row in rows.items()]
    print_table(["Place", "Workers", *(f"{copies}x" for copies in COPIES)], cells)
    split = run.measure("partitions", by_partitions, X=X, y=y)
    excess = [100 * (mse / least - 1) for mse in split["mse"]]
    print_table(
        ["Partitions", "Seconds", "Epochs", "MSE above least squares, %"],
        zip(PARTITIONS, split["seconds"], split["epochs"], excess, strict=True),
    )

    figure, (strong, weak, accuracy) = plt.subplots(
        1, 3, figsize=(11, 3.4), layout="tight"
    )
    worst = max(max(row["mse"]) for row in rows.values())
    targets = [
        ("Worst MSE above least squares, %", 100 * (worst / least - 1), "<=", 0.1)
    ]
    for place in ("threads", "cluster"):
        one, two = (np.array(rows[place, count]["seconds"]) for count in (1, 2))
        strong.plot(COPIES, one / two, "o-", label=place)
        weak.plot([1, 2], one[:2] / two[1:4:2], "o-", label=place)
        growth = max(one[-1] / one[0], two[-1] / two[0]) / COPIES[-1]
        targets.append((f"{place}: time per row, 5x over 1x", growth, "<=", 1.1))
        for i in (0, -1):
            name = f"{place}: 2 workers over 1, at {COPIES[i]}x"
            targets.append((name, one[i] / two[i], ">=", 1.7))
    strong.axhline(2, color="gray", linestyle=":", label="ideal")
    strong.set(title="Strong scaling", xlabel="Copies of the data", xticks=COPIES)
    strong.set(ylabel="Speed of 2 workers over 1", ylim=(1, 2.2))
    weak.axhline(1, color="gray", linestyle=":", label="ideal")
    weak.set(title="Weak scaling", xlabel="Copies for each worker", xticks=[1, 2])
    weak.set(ylabel="Time of 1 worker over 2", ylim=(0.5, 1.1))
    accuracy.loglog(PARTITIONS, excess, "o-", label="default fit")
    accuracy.axhline(0.1, color="gray", linestyle=":", label="target")
    accuracy.set_xticks(PARTITIONS, PARTITIONS)
    accuracy.minorticks_off()
    accuracy.set(
        title="Accuracy", xlabel="Partitions", ylabel="MSE above least squares, %"
    )
    save(figure, args, "scaling")
    print_targets(targets)


def intervals(run, args, X, y):
    held_out = np.random.default_rng(0).random(len(y)) < 0.2
    train, test = (X[~held_out], y[~held_out]), (X[held_out], y[held_out])
    least = mean_squared_error(test[1], LinearRegression().fit(*train).predict(test[0]))
    data = dict(zip(["X", "y", "X_test", "y_test"], train + test, strict=True))
    curves = run.measure("intervals", by_interval, **data)
    figure, axes = plt.subplots(figsize=(6.5, 3.8), layout="tight")
    cells = []
    for interval in INTERVALS:
        seconds, errors = np.array(curves[str(interval)]).T
        axes.semilogx(seconds, errors, "o-", label=f"sync_every={interval!r}")
        cells.append([interval, seconds[-1] / EPOCHS, *(f"{e:.6f}" for e in errors)])
    axes.axhline(least, color="gray", linestyle=":", label="least squares")
    axes.set(xlabel="Seconds (a point for each epoch)", ylabel="Held-out MSE")
    save(figure, args, "sync")
    epochs = [f"Epoch {i + 1}" for i in range(EPOCHS)]
    print_table(["sync_every", "Seconds an epoch", *epochs], cells)
    print(f"\nLeast squares: {least:.6f}")


def main():
    parts = {"scaling": scaling, "intervals": intervals}
    parser = options(__doc__, parts)
    parser.add_argument("--figures", type=Path, default=HERE.parent / "docs" / "images")
    args = parser.parse_args()
    run, (X, y) = Run("linear_scaling", args), household(args.data)
    for name in args.parts:
        parts[name](run, args, X, y)
