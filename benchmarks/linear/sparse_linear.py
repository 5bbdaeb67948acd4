"""Parameter policies and sampling levels on wide, skewed, sparse data.

The part "network" runs only if it is named, as it needs root.
"""

from functools import partial

import numpy as np
from numpy.linalg import norm
from sklearn.base import clone
from sklearn.linear_model import Ridge, SGDRegressor

from daskgp import ParallelSGDRegressor

from ..harness import Run, options, print_table, print_targets
from ..harness.namespaces import hosts, move_to_hub
from ..harness.workers import sent_by_worker, workers
from ._common import (
    household,
    movielens,
    spread,
    timed,
    zipf,
)

POLICIES = ["auto", "central", "replicate"]
LEVELS = ["conform", "bounded", "long_term", "local"]
ALPHA = 1e-4  # The default, here and in SGDRegressor.
PARTITIONS = 8
REPEATS = 8  # For each policy on the cluster, where fresh memory makes times vary.
GIGABITS = 10  # A second, on each worker's link in the part "network".
GOAL = 1.01  # Times Ridge's objective.
USES = {"1": (1, 2), "2 to 99": (2, 100), "100 or more": (100, np.inf)}
SGD_EPOCHS = 15  # The most that SGDRegressor is given.
SGD_STEPS = [("constant", eta) for eta in (0.001, 0.003, 0.01)] + [
    ("invscaling", eta) for eta in (0.03, 0.1, 0.3, 1.0)
]
CLUSTER_COLUMNS = {
    "seconds": "Seconds",
    "epochs": "Epochs",
    "sent": "MB sent by workers",
    "parameters": "parameter_bytes, MB",
    "hot": "Hot keys",
}
CLUSTER_TARGETS = [
    ("replicate", "sent", 10),
    ("central", "sent", 1),
    ("replicate", "seconds", 2),
    ("central", "seconds", 1),
]


def objective(model, X, y, alpha):
    errors = y - X @ model.coef_ - model.intercept_
    return float(np.mean(errors**2) + alpha * model.coef_ @ model.coef_) / 2


def regressor(alpha, **parameters):
    return ParallelSGDRegressor(penalty="l2", alpha=alpha, random_state=0, **parameters)


def fit(X, y, alpha, **parameters):
    return regressor(alpha, **parameters).fit(X, y)


def accuracy(X, y, alpha):
    """Compare each policy's default fit with Ridge, overall and by a column's uses."""
    exact = Ridge(alpha * len(y), tol=1e-7).fit(X, y)
    least = objective(exact, X, y, alpha)
    uses = np.bincount(X.indices, minlength=X.shape[1])
    groups = [(low <= uses) & (uses < high) for low, high in USES.values()]
    row = {"least": least}
    for policy in POLICIES:
        model = fit(X, y, alpha, n_partitions=PARTITIONS, parameter_management=policy)
        errors = [
            norm((model.coef_ - exact.coef_)[g]) / norm(exact.coef_[g]) for g in groups
        ]
        excess = objective(model, X, y, alpha) / least - 1
        row[policy] = [model.n_iter_, *(100 * value for value in (excess, *errors))]
    return row


def epochs_to(goal, X, y, alpha, sync_every):
    """Return the first epoch whose objective is at most the goal."""
    model = fit(X, y, alpha, n_partitions=PARTITIONS, sync_every=sync_every)
    return {"epochs": 1 + next(i for i, v in enumerate(model.loss_curve_) if v <= goal)}


def tune_sgd(goal, X, y, alpha):
    """Return the step with which SGDRegressor reaches the goal first, or is closest."""
    racing = [
        SGDRegressor(alpha=alpha, learning_rate=rate, eta0=eta, tol=None)
        for rate, eta in SGD_STEPS
    ]
    for epochs in range(1, SGD_EPOCHS + 1):
        for model in racing:
            model.set_params(random_state=epochs).partial_fit(X, y)
        racing.sort(key=lambda model: objective(model, X, y, alpha))
        if objective(racing[0], X, y, alpha) <= goal:
            break
        if epochs > 2:  # The last one drops out.
            racing = racing[: max(2, len(racing) - 1)]
    best = racing[0]
    return {"learning_rate": best.learning_rate, "eta0": best.eta0, "max_iter": epochs}


def on_threads(X, y, alpha, model, repeats):
    clone(model).fit(X[:1000, :1000], y[:1000])
    seconds, model = timed(lambda: clone(model).fit(X, y), repeats)
    loss = objective(model, X, y, alpha)
    return {"seconds": seconds, "epochs": model.n_iter_ or "", "loss": loss}


def on_cluster(X, y, alpha, repeats, gigabits=None, **parameters):
    """Time a fit, and then count the bytes that one more sends."""
    with hosts(2, gigabits) if gigabits else workers(2) as client:
        data = [spread(client, array, PARTITIONS) for array in (X, y)]
        work = partial(fit, *data, alpha, **parameters)
        work()  # Loads the compiled loops.
        seconds, model = timed(work, repeats)
        client.run(sent_by_worker)
        work()
        sent = sum(client.run(sent_by_worker).values())
    return {
        "seconds": seconds,
        "epochs": model.n_iter_,
        "loss": objective(model, X, y, alpha),
        "first_loss": model.loss_curve_[0],
        "sent": sent / 1e6,
        "parameters": model.communication_.parameter_bytes / 1e6,
        "rows": model.communication_.row_bytes / 1e6,
        "hot": len(model.communication_.hot_keys),
    }


class Problem:
    """Data and a penalty, with the untimed searches that the timings start from."""

    def __init__(self, run, name, X, y, alpha):
        self._run, self._data = run, {"X": X, "y": y, "alpha": alpha}
        self._name = f"{name}, alpha={alpha}"
        self._accuracy = self._measure("accuracy", accuracy)
        self._least = self._accuracy["least"]

    def _measure(self, label, workload, **arguments):
        label = f"{self._name}: {label}"
        return self._run.measure(label, workload, **self._data, **arguments)

    def _to_goal(self, sync_every):
        common = {"goal": GOAL * self._least, "sync_every": sync_every}
        found = self._measure(f"epochs {sync_every}", epochs_to, **common)
        return {"max_iter": found["epochs"], "tol": None, "sync_every": sync_every}

    def _tuned(self):
        found = self._measure("tuning", tune_sgd, goal=GOAL * self._least)
        return {name: found[name] for name in ("learning_rate", "eta0", "max_iter")}

    def _show(self, rows, columns):
        print(f"\n{self._name}")
        cells = [
            [name, *(row[c] for c in columns), 100 * (row["loss"] / self._least - 1)]
            for name, row in rows.items()
        ]
        print_table(["", *columns.values(), "Objective above least, %"], cells)

    def accuracy(self):
        print(f"\n{self._name}: Ridge's objective is {self._least:.6g}")
        errors = [f"Error of columns in {rows} rows, %" for rows in USES]
        rows = [[policy, *self._accuracy[policy]] for policy in POLICIES]
        print_table(["", "Epochs", "Objective above Ridge, %", *errors], rows)
        return [(f"{self._name}: above Ridge, %", max(r[2] for r in rows), "<=", 1)]

    def threads(self):
        alpha, n = self._data["alpha"], len(self._data["y"])
        ours = partial(regressor, alpha, n_partitions=PARTITIONS)
        sgd = SGDRegressor(alpha=alpha, random_state=0, tol=None, **self._tuned())
        models = {
            "To the goal": (ours(**self._to_goal("auto")), 3),
            "Tuned SGDRegressor": (sgd, 3),
            "Default fit": (ours(), 3),
            "Ridge": (Ridge(alpha * n), 1),
        }
        rows = {
            name: self._measure(name, on_threads, model=model, repeats=repeats)
            for name, (model, repeats) in models.items()
        }
        self._show(rows, {"seconds": "Seconds", "epochs": "Epochs"})
        speed = rows["Tuned SGDRegressor"]["seconds"] / rows["To the goal"]["seconds"]
        return [(f"{self._name}: speed over a tuned SGDRegressor", speed, ">=", 2)]

    def cluster(self, sync_every="auto", policies=POLICIES, gigabits=None):
        link = f", {gigabits} Gb/s" if gigabits else ""
        rows = {
            policy: self._measure(
                f"{policy} {sync_every}{link}",
                on_cluster,
                gigabits=gigabits,
                parameter_management=policy,
                repeats=REPEATS if sync_every == "auto" else 2,
                **self._to_goal(sync_every),
            )
            for policy in policies
        }
        self._show(rows, CLUSTER_COLUMNS)
        return [
            (
                f"{self._name}{link}: {p} over auto, {c}",
                rows[p][c] / rows["auto"][c],
                ">=",
                goal,
            )
            for p, c, goal in CLUSTER_TARGETS
            if p in rows
        ]

    def network(self):
        return self.cluster(gigabits=GIGABITS)

    def rounds(self):
        self.cluster(len(self._data["y"]) // PARTITIONS // 4, POLICIES[:2])
        return []


def levels(run, name, X, y, alpha):
    X, y = X[np.argsort(y, kind="stable")], np.sort(y)
    least = objective(Ridge(alpha * len(y), tol=1e-8).fit(X, y), X, y, alpha)
    cells = []
    for level in LEVELS:
        common = {"X": X, "y": y, "alpha": alpha, "repeats": 2}
        r = run.measure(f"{name} sorted {level}", on_cluster, sampling=level, **common)
        excess = (100 * (r[loss] / least - 1) for loss in ("first_loss", "loss"))
        cells.append([level, r["rows"], r["sent"], r["seconds"], r["epochs"], *excess])
    print(f"\n{name}, sorted by the target")
    losses = ["Above least after 1 epoch, %", "At the end, %"]
    print_table(
        ["Level", "row_bytes, MB", "MB from workers", "Seconds", "Epochs", *losses],
        cells,
    )


def main():
    on_zipf = ["accuracy", "threads", "cluster", "rounds"]
    args = options(
        __doc__, ["movielens", *on_zipf, "sampling"], ["network"]
    ).parse_args()
    if "network" in args.parts:
        move_to_hub()
    run, targets = Run("sparse_linear", args), []
    if "movielens" in args.parts:
        data = movielens(args.data)
        for alpha in (ALPHA, 1e-6):
            targets += Problem(run, "movielens", *data, alpha).accuracy()
    if chosen := [part for part in [*on_zipf, "network"] if part in args.parts]:
        problem = Problem(run, "Zipf", *zipf(), ALPHA)
        for part in chosen:
            targets += getattr(problem, part)()
    if "sampling" in args.parts:
        levels(run, "household", *household(args.data), 0.0)
        levels(run, "movielens", *movielens(args.data), ALPHA)
    print_targets(targets)
