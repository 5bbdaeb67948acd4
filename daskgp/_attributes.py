"""A posterior as the estimator's fitted attributes and saved state, and back."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from ._common.typing import Array
from ._gaussian.data import Data, Repeats
from ._gaussian.hyperparameters import Hyperparameters
from ._gaussian.posterior import Posterior, lazy_factors
from ._gaussian.trend import Basis, Trend
from ._tables import Column, Design
from .kernels._covariance import Covariance
from .kernels._metric import Metric
from .kernels._scales import is_vectors
from .linalg._bordered import BorderedFactor
from .linalg._hierarchical import HierarchicalFactor, HierarchicalSolver
from .linalg._tiled import TiledSolver


def attributes(posterior: Posterior) -> dict[str, Any]:
    """Return the fitted attributes that follow from a posterior."""
    data, covariance = posterior.data, posterior.hyperparameters.covariance
    white = float(covariance.diagonal(data.X)[1] @ data.counts / data.counts.sum())
    is_hierarchical = isinstance(
        posterior.factors[0].held(), HierarchicalFactor | BorderedFactor
    )
    by_target = {
        "y_train_": data.given.Y,
        "alpha_": posterior.alpha_as_given(),
        "y_mean_": data.y_mean,
        "y_scale_": data.y_scale,
        "noise_variance_": white * data.y_scale**2,
    }
    if data.trend and data.basis and posterior.beta is not None:
        beta = posterior.beta * data.y_scale
        if (constant := data.basis.constant()) is not None:
            beta += np.outer(constant, data.y_mean)
        by_target["trend_coef_"] = data.trend.from_zero(beta)
    return {
        name: value[..., 0][()] if data.is_flat else value
        for name, value in by_target.items()
    } | {
        "_posterior": posterior,
        "X_train_": data.given.X,
        "log_marginal_likelihood_value_": posterior.log_likelihood,
        "jitter_": data.jitter,
        "solver_": "hierarchical" if is_hierarchical else "dense",
    }


def trend_coef_std(posterior: Posterior) -> Array:
    """Return the roots of the diagonal of (H^T K^-1 H)^-1, in the units of X and y."""
    data = posterior.data
    if not (data.trend and data.basis):
        raise AttributeError("Only a model with a trend has trend_coef_std_.")
    roots = [data.trend.from_zero(f.trend(data.basis).C) for f in posterior.factors]
    std = np.linalg.norm(roots, axis=2).T * data.y_scale
    return std[:, 0] if data.is_flat else std


def trend_names(posterior: Posterior, columns: Sequence[Column]) -> list[str]:
    """Return what each of the trend's coefficients is for."""
    trend, basis = posterior.data.trend, posterior.data.basis
    if not (trend and basis):
        raise AttributeError("Only a model with a trend has trend_names_.")
    if callable(trend.kind):
        return [f"basis {i}" for i in range(basis.H.shape[1])]
    if design := trend.design:
        return ["intercept", *(design.names[j] for j in design.kept())]
    return ["intercept", *(c.title for c in columns if trend.kind == "linear")]


def essentials(posterior: Posterior) -> dict[str, Any]:
    """Return plain values that, with the fitted attributes, restore the posterior."""
    data, trend, merge = (
        posterior.data.given,
        posterior.data.trend,
        posterior.data.merge,
    )
    metric = posterior.hyperparameters.covariance.metric
    solver = posterior.solver
    return {
        "kernel": posterior.hyperparameters.to_kernel(),
        "noise": data.noise,
        "floor": data.base_noise,
        "block_size": cast(TiledSolver, solver).block_size,
        "hierarchical": isinstance(solver, HierarchicalSolver)
        and [solver.is_forced, solver.row_bytes],
        "n_learned": posterior.hyperparameters.n_learned,
        "trend": trend and [trend.kind, trend.origin, trend.std],
        "design": trend and trend.design and trend.design.saved(),
        "trend_metric": trend and trend.metric and list(trend.metric),
        "metric": metric and list(metric),
        "beta": posterior.beta,
        "known": data.known,
        "weights": data.repeats and data.counts,
        "merge": merge and [merge.group, posterior.alpha],
    }


def restore(fitted: Mapping[str, Any], saved: Mapping[str, Any]) -> Posterior:
    """Rebuild a posterior from its ``attributes`` and ``essentials``, factorising nothing."""
    X, y = fitted["X_train_"], fitted["y_train_"]
    saved = {"known": None, "weights": None, "merge": None, **saved}  # Since format 3.
    Y, weights = y.reshape(len(X), -1), saved["weights"]
    group, alpha = saved["merge"] or (np.arange(len(X)), fitted["alpha_"])
    design, metric = saved.get("design"), saved.get("metric")  # Since format 3.
    trend = saved["trend"] and Trend(*saved["trend"])
    trend = replace(trend, design=Design(**design)) if design else trend
    if trend and is_vectors(X):
        own = saved.get("trend_metric", metric)  # Since format 3.
        trend = replace(trend, metric=Metric(*own) if own else Metric.of(X))
    data = Data(
        X=X,
        Y=Y,
        noise=saved["noise"],
        y_mean=np.ravel(fitted["y_mean_"]),
        y_scale=np.ravel(fitted["y_scale_"]),
        trend=trend,
        basis=Basis.of(trend(X)) if trend else None,
        base_noise=saved["floor"],
        jitter=fitted["jitter_"],
        is_flat=y.ndim == 1,
        known=saved["known"],
        repeats=None if weights is None else Repeats.of(weights, Y),
    ).merged(group)
    covariance = Covariance.of(saved["kernel"], X).in_metric(metric and Metric(*metric))
    dense, hierarchical = TiledSolver(saved["block_size"]), saved.get("hierarchical")
    solver = HierarchicalSolver(dense, *hierarchical) if hierarchical else dense
    return Posterior(
        data,
        Hyperparameters(saved["kernel"], covariance, n_learned=saved["n_learned"]),
        solver,
        lazy_factors(data, covariance, solver),
        alpha.reshape(len(data), -1).copy(),
        saved["beta"],
        fitted["log_marginal_likelihood_value_"],
    )
