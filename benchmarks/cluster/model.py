"""A model of large clusters, from the real task graphs, checked against small runs.

Run the benchmarks ``cluster`` and ``network`` first, for the check.
"""

import json
import math

from ..harness import Run, options, print_table, print_targets
from ._calibration import calibrate
from ._simulation import Machine
from ._traced import model

# Workers, cores on each, Gb/s, and the numbers of rows.
CLUSTERS = [
    (10, 6, 1, [30_000, 120_000, 500_000]),
    (64, 16, 25, [120_000, 500_000, 1_000_000]),
    (256, 16, 25, [500_000, 1_000_000]),
]
_LARGEST_GRADIENT = (
    64 * 500_000
)  # Workers x rows. Beyond, it takes minutes to play out.
# A stored run's file and label; its rows, workers, cores on each and Gb/s. The times of
# four workers are left out, as they shared two cores.
RUNS = [
    ("cluster", "16,000 rows, 1 worker", (16_000, 1, 1, math.inf)),
    ("cluster", "16,000 rows, 2 workers", (16_000, 2, 1, math.inf)),
    ("cluster", "30,000 rows, 2 workers", (30_000, 2, 1, math.inf)),
    ("cluster", "20,000 rows, 4 workers", (20_000, 4, 1, math.inf)),
    ("network", "10,000 rows, 2 workers, unlimited Gb/s", (10_000, 2, 1, math.inf)),
    ("network", "10,000 rows, 2 workers, 1.0 Gb/s", (10_000, 2, 1, 1)),
    ("network", "12,000 rows, 4 workers, unlimited Gb/s", (12_000, 4, 1, math.inf)),
]


def modelled(rates, n, n_workers, cores, gigabits, gradient=True):
    return model(Machine(**rates), n, n_workers, cores, gigabits * 1e9 / 8, gradient)


def check(rates, folder):
    rows = []
    for name, label, case in RUNS:
        path = folder / f"{name}.json"
        real = json.loads(path.read_text()).get(label, {}) if path.exists() else {}
        stages = [stage for stage in ("fit", "gradient") if stage in real]
        if not stages:
            continue
        figures = modelled(rates, *case, "gradient" in stages)
        for stage in stages:
            ours = figures[stage]
            pairs = [
                (real[stage] if case[1] <= 2 else None, ours["seconds"]),
                (real.get(f"{stage} peak"), ours["shares"]),
                (real.get(f"{stage} triangles"), ours["moved"] / (4 * case[0] ** 2)),
            ]
            cells = ["" if a is None else f"{a:.3g} / {b:.3g}" for a, b in pairs]
            rows.append([label, stage, *cells])
    print_table(["Measured / model", "", "Seconds", "Shares", "Triangles moved"], rows)


def main():
    parser = options(__doc__)
    parser.add_argument("--check", action="store_true", help="stop after the check")
    args = parser.parse_args()
    run, rows, efficiency = Run("model", args), [], {}
    rates = run.measure("rates", calibrate).copy()
    del rates["foreign_cores"]
    check(rates, args.results)
    if args.check:
        return
    for n_workers, cores, gigabits, sizes in CLUSTERS:
        for n in sizes:
            case = {
                "n": n,
                "n_workers": n_workers,
                "cores": cores,
                "gigabits": gigabits,
            }
            case["gradient"] = n * n_workers <= _LARGEST_GRADIENT
            row = run.measure(f"{n_workers} workers {n}", modelled, rates=rates, **case)
            fit, share = row["fit"], 4 * n * n / n_workers / 1e9
            gradient = ["", "", ""]
            if own := row.get("gradient"):
                gradient = [own["seconds"], own["efficiency"], own["shares"] * share]
            efficiency[n_workers, n] = fit["efficiency"]
            rows.append(
                [
                    f"{n_workers} x {cores}, {gigabits} Gb/s",
                    f"{n:,}",
                    *(fit[k] for k in ("seconds", "efficiency", "critical_path")),
                    fit["busiest_link"] / 1e9,
                    fit["tasks"] / fit["seconds"],
                    fit["shares"] * share,
                    *gradient,
                ]
            )
    header = ["Cluster", "Rows", "Fit (s)", "Efficiency", "Critical path (s)"]
    header += ["Busiest link (GB)", "Tasks a second", "Fullest worker (GB)"]
    print_table([*header, "Gradient (s)", "Efficiency", "Fullest worker (GB)"], rows)
    target = "Modelled efficiency, 64 workers, 500,000 rows"
    print_targets([(target, efficiency[64, 500_000], ">=", 0.7)])
