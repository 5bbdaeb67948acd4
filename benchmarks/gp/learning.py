"""A whole fit, hyperparameters included, beside GPy and scikit-learn.

daskgp gets raw data and its defaults. The peers get standardised data and the same
kernel. The peers' fits take about an hour; ``--resume`` keeps those already made.
"""

from sklearn import datasets

from daskgp import metrics

from ..harness import Run, options, print_table, print_targets
from ..harness.data import load, split
from ._fits import fit_daskgp, fit_gpy, fit_sklearn, one_evaluation

DATA = ["power_plant", "airline_nyc2013", "protein", "kin40k"]
TEST_ROWS = 1500
GENERATORS = {
    "make_regression": lambda n: datasets.make_regression(
        n, 8, n_informative=4, noise=20.0, random_state=1
    ),
    "make_sparse_uncorrelated": lambda n: datasets.make_sparse_uncorrelated(
        n, random_state=1
    ),
    "make_swiss_roll": lambda n: datasets.make_swiss_roll(n, noise=1.0, random_state=1),
}


def compare(run, name, n, whole, peers):
    """Fit with each library. Return table rows, the speed-up and the nats behind."""
    X, y, X_test, y_test = split(*whole, n, TEST_ROWS)
    data = {"X": X, "y": y, "X_test": X_test}
    results = {
        library: run.measure(f"{name} {n} {library}", fit, **data)
        for library, fit in (peers | {"daskgp": fit_daskgp}).items()
    }
    rows = [
        [
            f"{name}, {n:,}",
            library,
            row["seconds"],
            f"{row['likelihood']:.1f}",
            f"{metrics.smse(y_test, row['mean']):.4f}",
            f"{metrics.msll(y_test, row['mean'], row['std'], y):.3f}",
        ]
        for library, row in results.items()
    ]
    ours = results.pop("daskgp")
    speed = min(row["seconds"] for row in results.values()) / ours["seconds"]
    behind = max(row["likelihood"] for row in results.values()) - ours["likelihood"]
    return rows, speed, behind


def main():
    parser = options(__doc__)
    parser.add_argument("--sets", nargs="+", default=DATA, choices=DATA)
    parser.add_argument("--rows", nargs="+", type=int, default=[4000, 8000, 20_000])
    args = parser.parse_args()
    run, table, targets = Run("learning", args), [], []

    def judge(name, n, whole, least):
        # One evaluation takes scikit-learn 17 GB at 8,000 rows, and far longer than GPy.
        peers = {"GPy": fit_gpy} | ({"scikit-learn": fit_sklearn} if n <= 4000 else {})
        rows, speed, behind = compare(run, name, n, whole, peers)
        table.extend(rows)
        targets.append(
            (f"{name}, {n:,}: speed over the faster peer's", speed, ">=", least)
        )
        targets.append((f"{name}, {n:,}: nats behind the better peer", behind, "<=", 2))

    for n in args.rows:
        for name in args.sets:
            whole = load(name, args.data)
            if n <= 8000:
                judge(name, n, whole, 10)
            elif n <= len(whole[1]):
                X, y, X_test, _ = split(*whole, n, 10)
                data = {"X": X, "y": y, "X_test": X_test}
                fit = run.measure(f"{name} {n} daskgp", fit_daskgp, **data)
                one = run.measure(f"{name} {n} evaluation", one_evaluation, X=X, y=y)
                cost = fit["seconds"] / one["seconds"]
                table.append(
                    [
                        f"{name}, {n:,}",
                        "daskgp",
                        fit["seconds"],
                        f"{fit['likelihood']:.1f}",
                        "",
                        "",
                    ]
                )
                targets.append((f"{name}, {n:,}: time in evaluations", cost, "<=", 6))
    for name, make in GENERATORS.items():
        judge(name, 1000, make(1000 + TEST_ROWS), 1)
    print_table(
        ["Data, rows", "Library", "Seconds", "Likelihood", "SMSE", "MSLL"], table
    )
    print_targets(targets)
