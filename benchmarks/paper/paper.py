"""The experiment of Nguyen, Filippone and Michiardi (SAC 2019), section 8.

It runs a fold at a time, from small sizes to large, and draws the two figures after
each size, so a run that is cut short is still of use. ``--resume`` continues it.
"""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from daskgp import metrics

from ..harness import Run, options
from ..harness.data import load, split
from ._methods import METHODS
from ._report import draw, stored_fits, summarise

# The paper's test and training sizes. Its flights are of 2008, and ours of New York in
# 2013. They start at 5,000 here, which leaves a curve when the large sizes are left out.
DATA = {
    "power_plant": (99, [1000, 2000, 5000, 9469]),
    "protein": (215, [1000, 2000, 5000, 10_000, 20_000, 45_515]),
    "airline_nyc2013": (10_000, [5000, 10_000, *range(20_000, 120_001, 20_000)]),
}
_SHORT_ROWS = 5000  # Up to here a new process for each method would cost more than it.


@dataclass(frozen=True)
class Setting:
    folds: int  # The paper has 10.
    most_rows: int
    subset_sizes: int  # 10 in the paper.
    subset_repeats: int  # 30 in the paper.
    steps: int  # The most of L-BFGS, in each attempt of an approximate GP.
    sizes: tuple[int, ...] = ()  # In place of the paper's.


SETTINGS = {
    "quick": Setting(1, 2000, 4, 2, 30, sizes=(1000, 2000)),
    "full": Setting(3, 20_000, 10, 5, 150),
}


def cells(setting, names):
    """Return each ``(fold, rows, data set)``, in the order in which they run."""
    return sorted(
        (fold, rows, name)
        for fold in range(setting.folds)
        for name in names
        for rows in setting.sizes or DATA[name][1]
        if rows <= setting.most_rows
    )


def score(methods, folder, setting, fold, rows, name):
    """Fit the methods on one split. A fold has the same test rows at every size."""
    X_test, y_test, X, y = split(*load(name, folder), DATA[name][0], rows, seed=fold)
    fits = [
        {"data": name, "rows": rows, "fold": fold, "method": fit.method}
        | {"seconds": fit.seconds, "smse": metrics.smse(y_test, fit.mean)}
        | {"msll": metrics.msll(y_test, fit.mean, fit.std, y)}
        | fit.notes
        for method in methods
        for fit in method(X, y, X_test, setting, fold)
    ]
    return {"fits": fits}


def main():
    parser = options(__doc__)
    parser.add_argument("setting", choices=SETTINGS)
    parser.add_argument("--sets", nargs="+", default=DATA, choices=DATA)
    parser.add_argument("--folds", type=int, help="in place of the setting's")
    parser.add_argument("--most-rows", type=int, help="in place of the setting's")
    parser.add_argument("--figures", type=Path, help="by default, with the results")
    parser.add_argument(
        "--report", action="store_true", help="fit nothing: use the stored results"
    )
    args = parser.parse_args()
    changes = {k: vars(args)[k] for k in ("folds", "most_rows") if vars(args)[k]}
    setting = replace(SETTINGS[args.setting], **changes)
    title, figures = f"paper-{args.setting}", args.figures or args.results
    path = args.results / f"{title}.json"
    if args.report and not path.exists():
        parser.error(f"there are no stored results at {path}")
    if path.exists() and not (args.resume or args.report):
        parser.error(f"{path} holds an earlier run: pass --resume, or delete it")

    # PyTorch's threads spin as they wait, which is ruinous if anything else is running.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    run = Run(title, args)
    for fold, rows, name in [] if args.report else cells(setting, args.sets):
        cell = {"setting": setting, "fold": fold, "rows": rows, "name": name}
        for methods in [METHODS] if rows <= _SHORT_ROWS else [[m] for m in METHODS]:
            label = (
                f"fold {fold}, {name} {rows}: {' '.join(m.__name__ for m in methods)}"
            )
            run.measure(label, score, methods=methods, folder=args.data, **cell)
        draw(stored_fits(path), figures / title)
    if args.report:
        draw(stored_fits(path), figures / title)
    summarise(stored_fits(path))
