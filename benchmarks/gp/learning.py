"""A whole fit, hyperparameters included, beside GPy and scikit-learn.

daskgp gets raw data and its defaults. The peers get standardised data and the same
kernel. The peers' fits take about an hour; ``--resume`` keeps those already made.
"""

import itertools

from sklearn import datasets

from daskgp import metrics

from ..harness import Run, add_peers_option, options, print_table, print_targets
from ..harness.data import load, split
from . import _gpy
from ._fits import fit_daskgp, fit_sklearn, one_evaluation

DATA = ["power_plant", "airline_nyc2013", "protein", "kin40k"]
TEST_ROWS, GENERATED_ROWS = 1500, 1000
GENERATORS = {
    "make_regression": lambda n: datasets.make_regression(
        n, 8, n_informative=4, noise=20.0, random_state=1
    ),
    "make_sparse_uncorrelated": lambda n: datasets.make_sparse_uncorrelated(
        n, random_state=1
    ),
    "make_swiss_roll": lambda n: datasets.make_swiss_roll(n, noise=1.0, random_state=1),
}
FITS = {
    "GPy": (_gpy.learn, _gpy.ENVIRONMENT),
    "scikit-learn": (fit_sklearn, None),
    "daskgp": (fit_daskgp, None),
}
# One evaluation takes scikit-learn 17 GB at 8,000 rows, and far longer than GPy.
MOST_ROWS = {"GPy": 8000, "scikit-learn": 4000}


def cases(sets, sizes, folder):
    """Yield each name, with its training and test rows. A generator has one size."""
    for n, name in itertools.product(sizes, sets):
        if name in DATA and n < len((whole := load(name, folder))[1]):
            yield name, split(*whole, n, TEST_ROWS)
    for name in sets:
        if name in GENERATORS:
            whole = GENERATORS[name](GENERATED_ROWS + TEST_ROWS)
            yield name, split(*whole, GENERATED_ROWS, TEST_ROWS)


def compare(run, name, X, y, X_test, y_test, with_peers):
    """Fit with each library that can have these rows. Return table rows and targets."""
    n, case = len(y), f"{name}, {len(y):,}"
    able = [peer for peer, most in MOST_ROWS.items() if n <= most]
    results = {
        library: run.measure(
            f"{name} {n} {library}", *FITS[library], X=X, y=y, X_test=X_test
        )
        for library in [*(able if with_peers else []), "daskgp"]
    }
    rows = [
        [
            case,
            library,
            row["seconds"],
            f"{row['likelihood']:.1f}",
            f"{metrics.smse(y_test, row['mean']):.4f}",
            f"{metrics.msll(y_test, row['mean'], row['std'], y):.3f}",
        ]
        for library, row in results.items()
    ]
    ours = results.pop("daskgp")
    if not able:
        one = run.measure(f"{name} {n} evaluation", one_evaluation, X=X, y=y)
        cost = ours["seconds"] / one["seconds"]
        return rows, [(f"{case}: time in evaluations", cost, "<=", 6)]
    if not results:
        return rows, []
    speed = min(row["seconds"] for row in results.values()) / ours["seconds"]
    behind = max(row["likelihood"] for row in results.values()) - ours["likelihood"]
    return rows, [
        (
            f"{case}: speed over the faster peer's",
            speed,
            ">=",
            10 if name in DATA else 1,
        ),
        (f"{case}: nats behind the better peer", behind, "<=", 2),
    ]


def main():
    parser, sets = options(__doc__), [*DATA, *GENERATORS]
    parser.add_argument("--sets", nargs="+", default=sets, choices=sets)
    parser.add_argument("--rows", nargs="+", type=int, default=[4000, 8000, 20_000])
    add_peers_option(parser)
    args = parser.parse_args()
    run, table, targets = Run("learning", args), [], []
    for name, data in cases(args.sets, args.rows, args.data):
        rows, aims = compare(run, name, *data, args.peers)
        table += rows
        targets += aims
    print_table(
        ["Data, rows", "Library", "Seconds", "Likelihood", "SMSE", "MSLL"], table
    )
    print_targets(targets)
