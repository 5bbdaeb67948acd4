"""Maps and time series: the hierarchical factor against the dense one and three peers."""

import resource
import time

import numpy as np
import pandas as pd
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, Matern, WhiteKernel

from daskgp import DistributedExactGPRegressor, metrics

from ..harness import Run, add_peers_option, options, print_table, print_targets
from ..harness.data import load, split, standardise
from ..harness.sources import locate
from . import _spatial_peers as peers
from ._peers import sklearn_kernel
from .engine import bare_cholesky

MAP_KERNEL = ConstantKernel(6.0) * Matern(0.11, nu=0.5) + WhiteKernel(0.01)  # Degrees
LENGTH, NOISE = 20.0, 0.06  # In minutes, and of the variance.
SERIES_KERNEL = Matern(LENGTH, nu=1.5) + WhiteKernel(NOISE)
BARE_ROWS = 12_000  # From which a bare Cholesky's rate is extrapolated.
EQUAL = 1e-8  # Likelihoods this close, relatively, count as equally accurate.


def fit(X, y, kernel=None, queries=None, repeats=1, **settings):
    """Time a fit, with the kernel fixed if it is given, and then any predictions."""
    settings["optimizer"] = None if kernel else "fmin_l_bfgs_b"
    warm = settings | {"solver": settings.get("solver", "hierarchical")}
    DistributedExactGPRegressor(kernel, **warm).fit(
        X[:700], y[:700]
    )  # Loads the loops.
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        model = DistributedExactGPRegressor(kernel, **settings).fit(X, y)
        times.append(time.perf_counter() - start)
    row = {"fit": min(times), "solver": model.solver_, "kernel": str(model.kernel_)}
    row["likelihood"] = float(model.log_marginal_likelihood_value_)
    if queries is not None:
        start = time.perf_counter()
        mean, std = model.predict(queries, return_std=True)
        row |= {"predict": time.perf_counter() - start}
        row |= {"mean": mean.tolist(), "std": std.tolist()}
    row["peak GB"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return row | {"seconds": row["fit"] + row.get("predict", 0.0)}


def scores(row, y):
    mean, std = np.array(row["mean"]), np.array(row["std"])
    error = float(np.sqrt(np.mean((mean - y) ** 2)))
    return [
        error,
        float(metrics.crps(y, mean, std)),
        float(metrics.coverage(y, mean, std)),
    ]


def satellite(args):
    """Return the seen cells and their temperatures, and then the hidden ones."""
    table, y = load("heaton_satellite", args.data)
    X, y = table[:: args.thin, :2], y[:: args.thin]
    hidden = table[:: args.thin, 2] == 1
    return X[~hidden], y[~hidden], X[hidden], y[hidden]


def household(args):
    """Return the current at a million random minutes, and at 100,000 others."""
    path = locate("household_power_consumption.txt.gz", args.data)
    table = pd.read_csv(path, sep=";", na_values="?", nrows=2_075_259 // args.thin)
    current = table["Global_intensity"].dropna()
    t, y = current.index.to_numpy(float)[:, None], standardise(current.to_numpy())
    return split(t, y, 10**6 // args.thin, 10**5 // args.thin)


def accuracy(run, args):
    X, y, queries, _ = split(*satellite(args)[:2], 30_000 // args.thin, 200)
    shared = {
        "X": X,
        "y": y,
        "kernel": MAP_KERNEL,
        "queries": queries,
        "trend": "linear",
    }
    ours, dense = (
        run.measure(f"30,000 cells, {solver}", fit, solver=solver, **shared)
        for solver in ("hierarchical", "dense")
    )
    return [
        (
            f"Relative error in the {name}",
            float(np.abs(np.divide(ours[name], dense[name]) - 1).max()),
            "<=",
            1e-8,
        )
        for name in ("likelihood", "mean", "std")
    ]


def fixed_map(run, args):
    X, y, _, _ = satellite(args)
    ours = run.measure("map, fixed", fit, X=X, y=y, kernel=MAP_KERNEL, trend="linear")
    n = BARE_ROWS // args.thin
    bare = run.measure("dpotrf", bare_cholesky, n=n, repeats=2)
    gain = bare["seconds"] * (len(X) / n) ** 3 / ours["fit"]
    return [
        ("Fixed map: gain over a bare Cholesky", gain, ">=", 100),
        ("Fixed map: peak GB", ours["peak GB"], "<=", 3),
    ]


def learned_map(run, args):
    X, y, queries, hidden = satellite(args)
    shared = {"X": X, "y": y, "queries": queries}
    rows = {"daskgp": (ours := run.measure("map, learned", fit, **shared))}
    targets = [("Learned map: peak GB", ours["peak GB"], "<=", 6)]
    if args.peers:
        peer = rows["GPBoost"] = run.measure(
            "GPBoost", peers.vecchia, "gpboost", **shared
        )
        pairs = zip(
            ["RMSE", "CRPS"], scores(ours, hidden), scores(peer, hidden), strict=False
        )
        targets += [
            (f"Learned map: {name} over GPBoost's", a / b, "<=", 1)
            for name, a, b in pairs
        ]
        targets += [
            (
                "Learned map: time over GPBoost's",
                ours["seconds"] / peer["seconds"],
                "<=",
                2,
            )
        ]
    print_table(
        ["", "Seconds", "RMSE", "CRPS", "Coverage"],
        [[name, row["seconds"], *scores(row, hidden)] for name, row in rows.items()],
    )
    return targets


def against_george(run, t, y):
    """Return our gain on a long RBF, which suits george. On a Matern it takes n^3 time."""
    length = float(np.ptp(t)) / 20
    kernel = RBF(length) + WhiteKernel(1.0)
    ours = run.measure("series, RBF", fit, X=t, y=y, kernel=kernel, alpha=0.0)
    shared = {"t": t[:, 0], "y": y, "length": length, "noise": 1.0}
    for tolerance in 1e-6, 1e-9, 1e-12:  # It gets the loosest that is as accurate.
        label = f"george, tolerance {tolerance:g}"
        peer = run.measure(label, peers.hodlr, "george", tolerance=tolerance, **shared)
        if abs(peer["likelihood"] / ours["likelihood"] - 1) < EQUAL:
            break
    return peer["seconds"] / ours["fit"]


def series(run, args):
    t, y, queries, _ = household(args)
    ours = run.measure("series, fixed", fit, X=t, y=y, kernel=SERIES_KERNEL, alpha=0.0)
    learned = run.measure("series, learned", fit, X=t, y=y, queries=queries)
    targets = [
        ("Fixed series: seconds", ours["fit"], "<=", 10),
        ("Fixed series: peak GB", ours["peak GB"], "<=", 1),
        ("Learned series and stds: seconds", learned["seconds"], "<=", 180),
    ]
    if args.peers:
        shared = {"t": t[:, 0], "y": y, "length": LENGTH, "noise": NOISE}
        peer = run.measure("celerite2", peers.celerite, "celerite2", **shared)
        print(
            f"celerite2 is {ours['fit'] / peer['seconds']:.0f}x as fast, on its own kernel."
        )
        targets += [("Gain over george", against_george(run, t, y), ">=", 2)]
    return targets


def scattered(run, n, d, solver="hierarchical"):
    """Time a fit of uniform rows in a cube, with a length scale of a tenth of its side."""
    rng = np.random.default_rng(0)
    X, y = rng.uniform(size=(n, d)), rng.normal(size=n)
    kernel = Matern(0.1, nu=1.5) + WhiteKernel(0.1)
    label = f"{n:,} rows in {d}-D, {solver}"
    return run.measure(label, fit, X=X, y=y, kernel=kernel, solver=solver)["fit"]


def growth(run, args):
    def ratio(n, d):
        return scattered(run, 10 * n // args.thin, d) / scattered(
            run, n // args.thin, d
        )

    dense, ours = (
        scattered(run, 30_000 // args.thin, 3, s) for s in ("dense", "hierarchical")
    )
    print(
        f"In three dimensions the hierarchical factor is {dense / ours:.2g}x as fast."
    )
    return [
        ("Growth to ten times the rows, 1-D", ratio(100_000, 1), "<=", 13),
        ("Growth to ten times the rows, 2-D", ratio(10_000, 2), "<=", 35),
    ]


def million(run, args):
    print(
        f"A million rows in two dimensions: {scattered(run, 10**6 // args.thin, 2):,.0f} s"
    )
    return []


def no_structure(run, args):
    targets = []
    for n in 3000, 10_000:
        X, y, _, _ = split(
            *map(standardise, load("kin40k", args.data)), n // args.thin, 0
        )
        shared = {"X": X, "y": y, "kernel": sklearn_kernel(8), "repeats": 5}
        auto, dense = (
            run.measure(f"kin40k {n}, {solver}", fit, solver=solver, **shared)["fit"]
            for solver in ("auto", "dense")
        )
        targets += [(f"kin40k, {n:,} rows: auto over dense", auto / dense, "<=", 1.03)]
    return targets


def main():
    usual = [accuracy, fixed_map, learned_map, series, growth, no_structure]
    parts = {part.__name__: part for part in (*usual, million)}
    parser = options(__doc__, list(parts)[:-1], on_request=["million"])
    add_peers_option(parser)
    parser.add_argument(
        "--thin", type=int, default=1, help="divides the rows, for a trial"
    )
    args = parser.parse_args()
    run = Run("hierarchical", args)
    print_targets([target for name in args.parts for target in parts[name](run, args)])
