"""A whole fit, hyperparameters included, beside GPy, scikit-learn and a bare dpotrf.

Every library gets standardised data and the same kernel. The peers' fits take over an
hour; ``--resume`` keeps those already made.
"""

from sklearn import datasets

from daskgp import metrics, plan

from ..harness import Run, add_peers_option, options, print_table, print_targets
from ..harness.data import load, split
from . import _gpy
from ._fits import fit_like_peers, fit_sklearn
from .engine import bare_cholesky

DATA = ["protein", "kin40k", "airline_nyc2013", "diamonds"]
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
PEERS = {"GPy": (_gpy.learn, _gpy.ENVIRONMENT), "scikit-learn": (fit_sklearn, None)}
# One evaluation takes scikit-learn 17 GB at 8,000 rows, and far longer than GPy.
MOST_ROWS = {"GPy": 8000, "scikit-learn": 4000}
SPEED = {4000: 40, 8000: 70}  # The aim, over the faster peer.
LARGE_ROWS, MEMORY_ROWS = 20_000, 30_000


class Fits:
    """Makes each fit once, and collects the table of them."""

    def __init__(self, args):
        self.run, self.folder, self.rows = Run("learning", args), args.data, {}

    def __call__(self, name, n, library="daskgp", **settings):
        is_made = name in GENERATORS
        whole = GENERATORS[name](n + TEST_ROWS) if is_made else load(name, self.folder)
        X, y, X_test, y_test = split(*whole, n, TEST_ROWS)
        label = " ".join([library, *settings.values()])
        fit = PEERS.get(library, [fit_like_peers])
        row = self.run.measure(
            f"{name} {n} {label}", *fit, X=X, y=y, X_test=X_test, **settings
        )
        self.rows[name, n, label] = [
            f"{name}, {n:,}",
            label,
            row["seconds"],
            f"{row['likelihood']:.1f}",
            f"{metrics.smse(y_test, row['mean']):.4f}",
            f"{metrics.msll(y_test, row['mean'], row['std'], y):.3f}",
        ]
        return row


def beside_peers(fits, name, args):
    for n in args.rows if name in DATA else [GENERATED_ROWS]:
        able = [peer for peer in args.libraries if args.peers and n <= MOST_ROWS[peer]]
        peers, ours = [fits(name, n, peer) for peer in able], fits(name, n)
        if peers:
            speed = min(row["seconds"] for row in peers) / ours["seconds"]
            yield f"{name}, {n:,}: speed", speed, ">=", SPEED.get(n, 1)


def large(fits, name, args):
    bare = fits.run.measure("dpotrf", bare_cholesky, n=LARGE_ROWS, repeats=3)
    cost = fits(name, LARGE_ROWS)["seconds"] / bare["seconds"]
    yield f"{name}, {LARGE_ROWS:,}: time in factorisations", cost, "<=", 4


def memory(fits, name, args):
    peak = fits(name, MEMORY_ROWS)["bytes"]
    yield f"{name}: peak in triangles", peak / (4 * MEMORY_ROWS**2), "<=", 1.25
    ratio = peak / plan(MEMORY_ROWS, 1).memory
    yield f"{name}: peak against the plan's", max(ratio, 1 / ratio), "<=", 1.15


def cluster(fits, name, args):
    for n in args.cluster_rows:
        ratio = fits(name, n, place="cluster")["seconds"] / fits(name, n)["seconds"]
        yield f"{name}, {n:,}: workers' time over threads'", ratio, "<=", 1.2


PARTS = {"peers": beside_peers, "large": large, "memory": memory, "cluster": cluster}


def main():
    parser, sets = options(__doc__, PARTS), [*DATA, *GENERATORS]
    parser.add_argument("--sets", nargs="+", default=sets, choices=sets)
    parser.add_argument("--rows", nargs="+", type=int, default=list(SPEED))
    parser.add_argument("--cluster-rows", nargs="+", type=int, default=[LARGE_ROWS])
    parser.add_argument("--libraries", nargs="+", default=list(PEERS), choices=PEERS)
    add_peers_option(parser)
    args = parser.parse_args()
    fits, targets = Fits(args), []
    for part in args.parts:
        for name in args.sets:
            if name in DATA or part == "peers":
                targets += PARTS[part](fits, name, args)
    header = ["Data, rows", "Library", "Seconds", "Likelihood", "SMSE", "MSLL"]
    print_table(header, fits.rows.values())
    print_targets(targets)
