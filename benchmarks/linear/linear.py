"""ParallelSGDRegressor's default fit on dense data, beside its peers."""

import warnings
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.optimize import fmin_l_bfgs_b
from sklearn.linear_model import LinearRegression, SGDRegressor
from sklearn.metrics import mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
lazy from dask_ml import linear_model, preprocessing, wrappers

from daskgp import ParallelSGDRegressor

from ..harness import Run, options, print_table, print_targets
from ..harness.workers import running, workers
from ._common import as_frame, gaussian, household, timed

OURS, SCALED_SGD = "ParallelSGDRegressor", "StandardScaler + SGDRegressor"
MODELS = {
    OURS: lambda: ParallelSGDRegressor(random_state=0),
    SCALED_SGD: lambda: make_pipeline(
        StandardScaler(), SGDRegressor(random_state=0, max_iter=20)
    ),
    "SGDRegressor, raw": lambda: SGDRegressor(random_state=0, max_iter=5, tol=None),
    "LinearRegression": LinearRegression,
}
PARTITIONS = 4
REPEATS = 5  # The same for every estimator.
PASSES = 5  # The most that Incremental is given to reach the accuracy.


def row(seconds, model, predicted, y):
    last = model[-1] if hasattr(model, "steps") else model
    mse = float(mean_squared_error(y, predicted))
    return {"seconds": seconds, "mse": mse, "epochs": getattr(last, "n_iter_", "")}


def in_memory(name, X, y, container=np.asarray, repeats=REPEATS):
    X = container(X)
    warnings.simplefilter("ignore")
    MODELS[name]().fit(X[:5000], y[:5000])
    seconds, model = timed(lambda: MODELS[name]().fit(X, y), repeats)
    return row(seconds, model, model.predict(X), y)


def from_frame(X, y, place, **parameters):
    with running(place, 2):
        features, target = as_frame(X, y, PARTITIONS)
        model = MODELS[OURS]().set_params(**parameters)
        seconds, model = timed(lambda: model.fit(features, target), REPEATS)
        return row(seconds, model, model.predict(features).compute(), y)


def numpy_to_cluster(X, y):
    with workers(2):
        return in_memory(OURS, X, y)


def incremental(X, y, passes):
    def fit():
        scaler = preprocessing.StandardScaler().fit(
            features.to_dask_array(lengths=True)
        )
        scaled = scaler.transform(features.to_dask_array(lengths=True)).persist()
        labels = target.to_dask_array(lengths=True)
        model = wrappers.Incremental(SGDRegressor(random_state=0), random_state=0)
        for _ in range(passes):
            model.partial_fit(scaled, labels)
        return make_pipeline(scaler, model.estimator_)

    with workers(2):
        features, target = as_frame(X, y, PARTITIONS)
        seconds, model = timed(fit, REPEATS)
        scaled = (X - model[0].mean_) / model[0].scale_
    return row(seconds, model, model[1].predict(scaled), y) | {"epochs": passes}


def _lbfgs(*args, iprint, **kwargs):
    """Stand in for SciPy's L-BFGS in dask-glm 0.4, which passes a removed option."""
    return fmin_l_bfgs_b(*args, **kwargs)


def dask_ml_linear(X, y, solver):
    def fit():
        arrays = (part.to_dask_array(lengths=True) for part in (features, target))
        return linear_model.LinearRegression(solver=solver).fit(*arrays)

    warnings.simplefilter("ignore")
    with workers(2), patch("dask_glm.algorithms.fmin_l_bfgs_b", _lbfgs):
        features, target = as_frame(X, y, PARTITIONS)
        seconds, model = timed(fit, REPEATS)
    return row(seconds, model, X @ model.coef_ + model.intercept_, y)


def show(rows, least):
    """Print a table, and return each row's percentage above the least MSE."""
    excess = {name: 100 * (r["mse"] / least - 1) for name, r in rows.items()}
    cells = [
        [n, r["seconds"], r["epochs"], f"{excess[n]:.2g}"] for n, r in rows.items()
    ]
    print_table(["", "Seconds", "Epochs", "MSE above least squares, %"], cells)
    return excess


def on_threads(run, X, y, least):
    rows = {name: run.measure(name, in_memory, name=name, X=X, y=y) for name in MODELS}
    rows["from pandas"] = run.measure(
        "pandas", in_memory, name=OURS, X=X, y=y, container=pd.DataFrame
    )
    rows["from Dask"] = run.measure("Dask", from_frame, X=X, y=y, place="threads")
    excess = show(rows, least)
    speed = rows[SCALED_SGD]["seconds"] / rows[OURS]["seconds"]
    return [
        ("MSE above least squares, %", excess[OURS], "<=", 0.1),
        (f"Speed over {SCALED_SGD}", speed, ">=", 10),
    ]


def on_cluster(run, X, y, least):
    workloads = {
        OURS: (from_frame, {"place": "cluster"}),
        "2 epochs": (from_frame, {"place": "cluster", "max_iter": 2, "tol": None}),
        "from NumPy": (numpy_to_cluster, {}),
        "Incremental, 1 pass": (incremental, {"passes": 1}),
        f"Incremental, {PASSES} passes": (incremental, {"passes": PASSES}),
        "dask-ml LinearRegression": (dask_ml_linear, {"solver": "admm"}),
        "dask-ml LinearRegression, L-BFGS": (dask_ml_linear, {"solver": "lbfgs"}),
    }
    rows = {
        name: run.measure(f"cluster {name}", workload, X=X, y=y, **arguments)
        for name, (workload, arguments) in workloads.items()
    }
    excess = show(rows, least)
    return [("MSE above least squares on a cluster, %", excess[OURS], "<=", 0.1)] + [
        (f"Speed over {name}", rows[name]["seconds"] / rows[OURS]["seconds"], ">=", 5)
        for name in list(rows)[3:]
    ]


def many_features(run):
    for n, d in [(200_000, 100), (50_000, 1000)]:
        for correlation in (0.0, 0.9, 0.99):
            X, y = gaussian(n, d, correlation)
            label = f"{n} x {d}, correlation {correlation}"
            rows = {
                name: run.measure(
                    f"{label} {name}", in_memory, name=name, X=X, y=y, repeats=2
                )
                for name in (OURS, SCALED_SGD, "LinearRegression")
            }
            print(f"\n{label}")
            show(rows, rows["LinearRegression"]["mse"])


def main():
    args = options(__doc__, ["threads", "cluster", "features"]).parse_args()
    run, targets = Run("linear", args), []
    X, y = household(args.data)
    least = mean_squared_error(y, LinearRegression().fit(X, y).predict(X))
    print(f"{len(y):,} rows; least squares has an MSE of {least:.6g}")
    if "threads" in args.parts:
        targets += on_threads(run, X, y, least)
    if "cluster" in args.parts:
        targets += on_cluster(run, X, y, least)
    if "features" in args.parts:
        many_features(run)
    print_targets(targets)
