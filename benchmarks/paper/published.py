"""daskgp's defaults beside the exact GP of Wang et al. (2019), on its kind of split.

Their figures, from "Exact Gaussian Processes on a Million Data Points" as tabulated in
G. Pleiss's thesis, are for Matern 3/2 with one length scale, trained by conjugate
gradients. The larger fit holds 7 GB. ``--resume`` keeps finished data sets, and
continues an unfinished search from its checkpoint.
"""

import time

import numpy as np

from daskgp import DistributedExactGPRegressor, metrics

from ..harness import Run, options, print_table, print_targets
from ..harness.data import load, split

PUBLISHED = {
    "kin40k": {"rmse": 0.099, "nll": -0.258},
    "protein_wilson": {"rmse": 0.536, "nll": 1.018},
}


def published_split(X, y, seed):
    """Return 64% of the rows to train and 20% to test. The other 16% go unused."""
    n_train, n_test = len(y) * 64 // 100, len(y) // 5
    return split(X, y, n_train, n_test, seed)


def scores(y_test, mean, std, y):
    """Return the RMSE and the NLL, in units of the training targets' spread."""
    return {
        "rmse": float(np.sqrt(np.mean((mean - y_test) ** 2)) / y.std()),
        "nll": metrics.nlpd(y_test, mean, std) - float(np.log(y.std())),
    }


def fit_and_score(X, y, X_test, y_test, checkpoint):
    model = DistributedExactGPRegressor(checkpoint=checkpoint).fit(X, y)
    mean, std = model.predict(X_test, return_std=True)
    # A test row that repeats a training row flatters an exact GP, the NLL above all.
    seen = set(map(tuple, X))
    is_new = np.array([tuple(row) not in seen for row in X_test])
    on_new = scores(y_test[is_new], mean[is_new], std[is_new], y)
    return {
        "seconds": model.history_[-1]["seconds"],  # Includes any earlier attempts.
        "core_seconds": time.process_time(),  # Of this attempt.
        "kernel": str(model.kernel_),
        "repeated": int((~is_new).sum()),
        **scores(y_test, mean, std, y),
        **{f"new_{name}": value for name, value in on_new.items()},
    }


def main():
    parser = options(__doc__)
    parser.add_argument("--sets", nargs="+", default=PUBLISHED, choices=PUBLISHED)
    parser.add_argument("--seed", type=int, default=0, help="of the split")
    parser.add_argument("--subsample", type=int, help="split only this many rows")
    args = parser.parse_args()
    table, targets = [], []
    for name in args.sets:
        X, y = load(name, args.data)
        if args.subsample:
            X, y, _, _ = split(X, y, args.subsample, 0)
        X, y, X_test, y_test = published_split(X, y, args.seed)
        label = f"published-{name}-{len(y)}-{args.seed}"
        run, checkpoint = Run(label, args), args.results / f"{label}-search.json"
        if not args.resume:
            checkpoint.unlink(missing_ok=True)
        data = {"X": X, "y": y, "X_test": X_test, "y_test": y_test}
        row = run.measure(label, fit_and_score, **data, checkpoint=checkpoint)
        figures = (f"{row[k]:.3f} ({row[f'new_{k}']:.3f})" for k in ("rmse", "nll"))
        times = row["seconds"], row["core_seconds"] / 60
        table.append([name, f"{len(y):,}", *times, *figures, row["repeated"]])
        for score, target in PUBLISHED[name].items():
            targets.append((f"{name}: {score.upper()}", row[score], "<=", target))
    header = [
        "Data",
        "Rows",
        "Seconds",
        "Core minutes",
        "RMSE",
        "NLL",
        "Repeated test rows",
    ]
    print_table(header, table)
    print("\nIn brackets: without the test rows that repeat a training row's inputs.")
    if not args.subsample:
        print_targets(targets)
