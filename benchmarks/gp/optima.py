"""How near the default search comes to the best optimum of many random restarts."""

import json
import time
import warnings
from contextlib import suppress

import dask
import numpy as np
from threadpoolctl import threadpool_limits

from daskgp import DistributedExactGPRegressor
from daskgp.kernels import AutoMatern

from ..harness import options, print_table, print_targets
from ._problems import log_uniform, problems

NEAR, FAR = 2, 20  # Nats


def fit(problem, kernel, **settings):
    model = DistributedExactGPRegressor(kernel, normalize_y=True, **settings)
    return model.fit(problem.X, problem.y)


def spacing_and_extent(X):
    """Return each feature's median gap between values, and its range."""
    gaps = [np.diff(np.unique(column)) for column in X.T]
    spacing = np.array([np.median(g) if len(g) else 1.0 for g in gaps])
    return spacing, np.maximum(np.ptp(X, axis=0), spacing)


def random_lengths(r, X, spacing, extent):
    """Give some features a scale between the rows' spacing in them and their extent."""
    n, d = X.shape
    count = int(log_uniform(r, 1, d + 1))
    finest = np.minimum(spacing * n ** (1 - 1 / count), extent)
    lengths = log_uniform(r, finest, extent * count**0.5)
    return np.where(r.permutation(d) < count, lengths, extent * d**0.5)


def random_start(r, problem, kernel, spacing, extent):
    """Return a theta that owes nothing to the search's own choice of starts."""
    values = []
    for h in kernel.hyperparameters:
        owner, _, name = h.name.rpartition("__")
        if name == "periodicity":  # Blind draws hardly ever hit it.
            blind = log_uniform(r, 2 * spacing[0], extent[0])
            values.append(r.choice([problem.period, blind]))
        elif name == "noise_level":
            values.append(log_uniform(r, 1e-4, 1))
        elif name != "length_scale" or f"{owner}__periodicity" in kernel.get_params():
            values.append(log_uniform(r, 0.1, 3))
        else:
            lengths = random_lengths(r, problem.X, spacing, extent)
            values += list(lengths) if h.n_elements > 1 else [r.choice(lengths)]
    return np.clip(np.log(values), *kernel.bounds.T)


def best_of_restarts(r, problem, count):
    spacing, extent = spacing_and_extent(problem.X)
    # The default kernel's upper bounds. A nearly linear target gains from any wider ones.
    upper = 1e5 * np.where((std := problem.X.std(axis=0)) > 0, std, spacing)
    bounds = np.column_stack([1e-3 * spacing, upper])
    kernel = problem.kernel or AutoMatern(1.0, extent, 0.1, length_scale_bounds=bounds)
    ends = []
    for _ in range(count):
        start = kernel.clone_with_theta(
            random_start(r, problem, kernel, spacing, extent)
        )
        with suppress(np.linalg.LinAlgError):
            model = fit(problem, start, init="kernel", tol=0.01, max_iter=100)
            ends.append(model.log_marginal_likelihood_value_)
    return max(ends)


def measure(args):
    """Yield each problem's kind, the nats that the default loses, and its CPU time."""
    args.results.mkdir(parents=True, exist_ok=True)
    path = args.results / f"optima-seed-{args.seed}-restarts-{args.restarts}.json"
    best = json.loads(path.read_text()) if path.exists() else {}
    for kind, number, problem, r in problems(args.seed, args.data):
        if (label := f"{kind} {number}") not in best:
            best[label] = best_of_restarts(r, problem, args.restarts)
            path.write_text(json.dumps(best, indent=1))
        started = time.process_time()
        lost = best[label] - fit(problem, problem.kernel).log_marginal_likelihood_value_
        seconds = time.process_time() - started
        if lost > NEAR:
            print(f"{label}, of shape {problem.X.shape}: {lost:.1f} nats", flush=True)
        yield kind, lost, seconds


def main():
    parser = options(__doc__)
    parser.add_argument("--seed", type=int, default=1, help="which set of problems")
    parser.add_argument("--restarts", type=int, default=50)
    with (
        warnings.catch_warnings(action="ignore"),
        threadpool_limits(1),
        dask.config.set(scheduler="synchronous"),
    ):
        rows = list(measure(parser.parse_args()))
    kinds, lost, seconds = map(np.array, zip(*rows, strict=True))
    groups = {kind: kinds == kind for kind in kinds} | {"all": kinds == kinds}
    print_table(
        ["Kind", "Problems", f"Within {NEAR} nats", "Most lost", "CPU seconds"],
        [
            [
                kind,
                own.sum(),
                sum(lost[own] <= NEAR),
                lost[own].max(),
                sum(seconds[own]),
            ]
            for kind, own in groups.items()
        ],
    )
    print_targets(
        [
            (f"Share within {NEAR} nats", np.mean(lost <= NEAR), ">=", 0.97),
            ("Most nats lost", lost.max(), "<=", FAR),
        ]
    )
