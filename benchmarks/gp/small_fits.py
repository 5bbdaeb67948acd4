"""Whole fits of 50 to 2,000 rows, and the Mauna Loa kernel, beside scikit-learn."""

import warnings

import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as k

from daskgp import DistributedExactGPRegressor

from ..harness import Run, best_time, options, print_table, print_targets
from ..harness.data import load, split
from ._fits import fit_daskgp, fit_sklearn
from .learning import DATA

SIZES = [50, 100, 200, 500, 1000, 2000]


def co2_kernel():
    """Return the kernel of Rasmussen and Williams 5.4.3, at rough starting values."""
    trend = 50.0**2 * k.RBF(50.0)
    season = (
        2.0**2 * k.RBF(100.0) * k.ExpSineSquared(1.0, 1.0, periodicity_bounds="fixed")
    )
    medium = 0.5**2 * k.RationalQuadratic(1.0, 1.0)
    return trend + season + medium + 0.1**2 * k.RBF(0.1) + k.WhiteKernel(0.1**2)


def co2(X, y):
    warnings.simplefilter("ignore")
    DistributedExactGPRegressor(co2_kernel()).fit(X[:30], y[:30])
    row = {}
    for name, cls in (
        ("ours", DistributedExactGPRegressor),
        ("theirs", GaussianProcessRegressor),
    ):
        model = cls(co2_kernel())
        row[f"{name} seconds"] = best_time(lambda model=model: model.fit(X, y), 1)
        row[f"{name} likelihood"] = float(model.log_marginal_likelihood_value_)
    return row


def both(whole):
    row = {"ours": [], "theirs": [], "ahead": []}
    for n in SIZES:
        X, y, X_test, _ = split(*whole, n, 1)
        repeats = 3 if n <= 200 else 1
        ours, theirs = (fit(X, y, X_test, repeats) for fit in (fit_daskgp, fit_sklearn))
        row["ours"].append(ours["seconds"])
        row["theirs"].append(theirs["seconds"])
        row["ahead"].append(ours["likelihood"] - theirs["likelihood"])
    return row


def main():
    args = options(__doc__).parse_args()
    run, table, targets = Run("small_fits", args), [], []
    for name in DATA:
        row = run.measure(name, both, whole=load(name, args.data))
        speeds = np.divide(row["theirs"], row["ours"])
        cells = zip(speeds, row["ahead"], strict=True)
        table.append(
            [name, *(f"{speed:.1f}x ({ahead:+.1f})" for speed, ahead in cells)]
        )
        targets.append(
            (f"{name}: least speed over scikit-learn's", speeds.min(), ">=", 1)
        )
    print_table(["Speed (and nats ahead)", *(f"{n:,}" for n in SIZES)], table)
    X, y = load("co2_monthly", args.data)
    row = run.measure("co2", co2, X=X, y=y - y.mean())
    print_table(list(row), [[f"{value:.3f}" for value in row.values()]])
    ahead = round(row["ours likelihood"] - row["theirs likelihood"], 2)
    print_targets([*targets, ("co2_monthly: nats ahead", ahead, ">=", 0)])
