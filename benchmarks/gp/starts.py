"""Each start, with budgets of 0, 3 and 7 steps on all the data, and with no budget."""

from ..harness import Run, options, print_table
from ..harness.data import load, split
from ._fits import fit_daskgp

STARTS = ["local", "subsets", "kernel"]
BUDGETS = [0, 3, 7, None]


def every_start(X, y):
    fits = [
        fit_daskgp(X, y, X[:1], init=init, max_iter=budget, random_state=0)
        for init in STARTS
        for budget in BUDGETS
    ]
    return {field: [fit[field] for fit in fits] for field in ("seconds", "likelihood")}


def main():
    parser = options(__doc__)
    parser.add_argument("--sets", nargs="+", default=["power_plant", "protein"])
    parser.add_argument("--rows", type=int, default=4000)
    args = parser.parse_args()
    run, table = Run("starts", args), []
    for name in args.sets:
        X, y, _, _ = split(*load(name, args.data), args.rows, 0)
        row = run.measure(f"{name} {args.rows}", every_start, X=X, y=y)
        best = max(row["likelihood"])
        cells = (
            f"{best - value:,.1f} in {seconds:.1f} s"
            for value, seconds in zip(row["likelihood"], row["seconds"], strict=True)
        )
        table += [[name, init, *(next(cells) for _ in BUDGETS)] for init in STARTS]
    print_table(
        ["Nats below the best", "init", *(f"max_iter={b}" for b in BUDGETS)], table
    )
