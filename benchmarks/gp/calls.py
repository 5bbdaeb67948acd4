"""Every call of the GP estimator, through every interface, beside scikit-learn's.

A cell is one call at one size, number of features, kernel, kind of input and backend.
Both libraries get the same kernel, inputs and cores, and lazy results are computed.
"inline" is one core. scikit-learn cannot use a cluster, so its time on threads stands in.
Unless ``--every`` is given, only the cells that ``_cells.is_usual`` names are run.
"""

import itertools
import os
import subprocess
import sys
import tempfile
import time
import zlib
from functools import partial

import numpy as np
import pandas as pd

from ..harness import (
    Run,
    add_peers_option,
    best_time,
    options,
    print_table,
    print_targets,
)
from ._cells import (
    BACKENDS,
    BASE,
    CALLS,
    HUGE_ROWS,
    INPUTS,
    KERNELS,
    SETTLE_SECONDS,
    SIDES,
    SMALL_ROWS,
    applies,
    cells,
    data,
    is_usual,
)
from ._peers import sklearn_kernel

LEAST_SPEED = 0.9  # Of any cell of NumPy or pandas input, over scikit-learn's.
DRAWN = 5000
SERVED_ROWS, SERVED_CALLS = 5000, 100
COLUMNS = [
    "n",
    "features",
    "backend",
    "call",
    "kernel",
    "input",
    "ours",
    "theirs",
    "nats",
]


def many_draws(sides):
    """Time ``sample_y`` at 5,000 points, after a fit on 600 rows."""
    (X, y), queries = data(600, 10), data(DRAWN, 10, seed=1)[0]
    row = {}
    for name in sides:
        model = SIDES[name](sklearn_kernel(10), optimizer=None).fit(X, y)
        model.sample_y(queries[:100])
        row[f"{name} draws"] = best_time(partial(model.sample_y, queries, 3), 1)
    return row


def one_row_stds(sides):
    """Time a loop of stds for one row, on a model of 5,000. Give a call's median and mean."""
    (X, y), queries = data(SERVED_ROWS, 10), data(SERVED_CALLS, 10, seed=1)[0]
    row = {}
    for name, backend in [*((side, "threads") for side in sides), ("ours", "cluster")]:
        with BACKENDS[backend]():
            model = SIDES[name](sklearn_kernel(10), optimizer=None).fit(X, y)
            time.sleep(SETTLE_SECONDS)
            seconds = [
                best_time(partial(model.predict, query[None], return_std=True), 1)
                for query in queries
            ]
        row[f"{name} std, {backend}"] = float(np.median(seconds))
        row[f"{name} std, {backend}, mean"] = float(np.mean(seconds))
    return row


MODULES = {"ours": "daskgp", "theirs": "sklearn.gaussian_process"}
FIRST_CALL = """
import time
start = time.perf_counter()
from {} import {} as GP
imported = time.perf_counter()
import numpy as np
from sklearn.gaussian_process.kernels import Matern, WhiteKernel
X = np.random.default_rng(0).normal(size=(60, 3))
y = np.sin(X[:, 0]) + X[::-1, 1] / 5
model = GP(1.0 * Matern(np.ones(3), nu=2.5) + WhiteKernel()).fit(X, y)
model.predict(X, return_std=True)
print(imported - start, time.perf_counter() - imported)
"""


def new_process(sides):
    """Time the import, and a first fit and prediction, in new interpreters."""

    def seconds(side, cache):
        program = FIRST_CALL.format(MODULES[side], SIDES[side].__name__)
        command = [sys.executable, "-W", "ignore", "-c", program]
        environment = os.environ | {"NUMBA_CACHE_DIR": cache}
        return np.array(
            subprocess.check_output(command, env=environment).split(), float
        )

    with tempfile.TemporaryDirectory() as cache:
        row = {"no cache": float(seconds("ours", cache)[1])}
        for name in sides:
            best = np.min([seconds(name, cache) for _ in range(3)], axis=0)
            row[f"{name} import"], row[f"{name} first"] = best.tolist()
    return row


OTHERS = {"draws": many_draws, "stds": one_row_stds, "start": new_process}


def report_cells(found, worst):
    """Print the speeds by call and size, and the worst cells. Return the targets."""
    table = pd.DataFrame(found, columns=COLUMNS).astype({"theirs": float})
    on_threads = table["theirs"].where(table["backend"] == "threads")
    alike = [table[name] for name in ("n", "features", "call", "kernel", "input")]
    stand_in = on_threads.groupby(alike).transform("min")
    table["theirs"] = table["theirs"].mask(table["backend"] == "cluster", stand_in)
    table["speed"] = table["theirs"] / table["ours"]

    def summary(part):
        if part["speed"].notna().any():
            return f"{part['speed'].min():.2f} / {part['speed'].median():.1f}"
        return f"{1000 * part['ours'].median():.3g} ms" if len(part) else ""

    print("\nSpeed over scikit-learn's, least / median; or our median time.")
    local, sizes = table[table["backend"] != "cluster"], table["n"].unique()
    parts = {
        "NumPy and pandas": local[local["input"] != "dask"],
        "Dask input": local[local["input"] == "dask"],
        "On a cluster": table[table["backend"] == "cluster"],
    }
    targets = []
    for title, part in parts.items():
        print_table(
            [title, *(f"n = {n:,}" for n in sizes)],
            [
                [call, *(summary(rows[rows["n"] == n]) for n in sizes)]
                for call, rows in part.groupby("call", sort=False)
            ],
        )
        paired = part.dropna()
        slow = paired[paired["speed"] < np.where(paired["kernel"] == "own", 1 / 1.1, 1)]
        if not len(paired):
            continue
        print(f"\n{len(part)} cells, {len(paired)} with a peer, {len(slow)} slower.")
        print(
            f"In {(slow['nats'] > 0.01).sum()} of those its search ended lower than ours."
        )
        if title != "On a cluster":
            print_table(list(table), slow.nsmallest(worst, "speed").values.tolist())
            targets.append((f"{title}: slower cells", len(slow), "<=", 0))
        if title == "NumPy and pandas":
            least = paired["speed"].min()
            targets.append((f"{title}: least speed", least, ">=", LEAST_SPEED))
    return targets


def report_others(run, others, sides):
    """Measure and print the calls that are not in the matrix. Return their targets."""
    targets, found = [], {}
    for name in others:
        found |= run.measure(f"{name}: {', '.join(sides)}", OTHERS[name], sides=sides)
    found.pop("foreign_cores", None)
    if found:
        print_table(["Other calls", "Seconds"], found.items())
    if "theirs draws" in found:
        speed = found["theirs draws"] / found["ours draws"]
        targets.append(("sample_y at 5,000 points: speed", speed, ">=", 1))
    if "ours std, threads" in found:
        ours = found["ours std, threads"]
        slower = found["ours std, cluster"] / ours
        targets.append(
            ("A std for one row: a cluster's time over threads'", slower, "<=", 3)
        )
    if "theirs std, threads" in found:
        speed = found["theirs std, threads"] / ours
        targets.append(("A std for one row: speed", speed, ">=", 1))
    if "theirs import" in found:
        targets += [
            (f"{name}: extra seconds", found[ours] - found[theirs], "<=", limit)
            for name, ours, theirs, limit in [
                ("Import", "ours import", "theirs import", 0.5),
                ("First call, with a cache", "ours first", "theirs first", 1),
                ("First call, without", "no cache", "theirs first", 10),
            ]
        ]
    return targets


def batches(args, n, d, backend):
    """Return lists of ``(kernel, input, calls)``. Small cells share a process."""
    chosen = []
    for name, kind in itertools.product(args.kernels, args.inputs):
        calls = [
            call
            for call in args.calls
            if applies(call, name, kind)
            and (args.every or is_usual(n, d, name, kind, backend, call))
        ]
        if calls and KERNELS[name](d) is not None:
            chosen.append((name, kind, calls))
    return [chosen] if chosen and n < SMALL_ROWS else [[cell] for cell in chosen]


def main():
    parser = options(__doc__)
    parser.add_argument("--sizes", nargs="*", type=int, default=[60, 600, 6000, 20_000])
    parser.add_argument("--features", nargs="+", type=int, default=[1, 10, 100])
    choices = {
        "kernels": KERNELS,
        "inputs": INPUTS,
        "backends": BACKENDS,
        "calls": CALLS,
    }
    for name, known in (choices | {"others": OTHERS}).items():
        parser.add_argument(f"--{name}", nargs="*", choices=known, default=list(known))
    parser.add_argument("--memory", type=float, default=20, help="GB for scikit-learn")
    parser.add_argument("--worst", type=int, default=15, help="slow cells to list")
    parser.add_argument("--every", action="store_true", help="run all chosen cells")
    add_peers_option(parser)
    args = parser.parse_args()
    run, found = Run("calls", args), []
    for n, d, backend in itertools.product(args.sizes, args.features, args.backends):
        for chosen in batches(args, n, d, backend):
            # Above HUGE_ROWS the peer is fitted on one core, untimed, in minutes.
            is_base = (d, *chosen[0][:2], backend) == BASE
            has_peer = args.peers and (n <= HUGE_ROWS or is_base or args.every)
            digest = zlib.crc32(repr((chosen, has_peer)).encode())
            label = f"{n} x {d}, {backend}, {digest:08x}"
            cell = {"n": n, "d": d, "backend": backend, "chosen": chosen}
            row = run.measure(label, cells, **cell, memory=1e9 * args.memory * has_peer)
            found += [[n, d, backend, *cell] for cell in row["cells"]]
    targets = report_cells(found, args.worst) if found else []
    sides = list(SIDES) if args.peers else ["ours"]
    print_targets(targets + report_others(run, args.others, sides))
