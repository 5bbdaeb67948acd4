"""A fitted GP: everything that the estimator knows, in one object that never changes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from ._common.typing import Array
from ._common.warnings import warn
from ._gaussian.leave_one_out import precision_diagonal
from ._gaussian.problem import Problem
from ._gaussian.process import Process
from ._gaussian.trend import Span, Trend
from ._scaling import TargetScaling
from .kernels._covariance import Covariance


@dataclass(frozen=True)
class Model:
    """A solved problem, and the way between its units and the user's."""

    kernel: Kernel  # Not ``kernel_``, which users are free to change.
    problem: Problem  # Its noise includes the jitter.
    process: Process
    log_likelihood: float
    jitter: float
    floor: Array | None  # What ``alpha`` and the jitter add to a new row, by target.
    n_learned: int  # Rows when the hyperparameters were learned, or 0 if they were not.
    is_flat: bool  # Whether y had one dimension.

    def attributes(self) -> dict[str, Any]:
        """Return the estimator's fitted attributes that follow from the model."""
        problem, scaling = self.problem, self.process.scaling
        alpha, beta = self.process.weights()
        white = float(problem.covariance.diagonal(problem.X)[1].mean())
        by_target = {
            "y_train_": problem.Y,
            "alpha_": alpha,
            "y_mean_": scaling.centre,
            "y_scale_": scaling.scale,
            "noise_variance_": white * scaling.scale**2,
        }
        if self.process.trend and problem.span and beta is not None:
            beta = beta * scaling.scale
            if (constant := problem.span.constant()) is not None:
                beta += np.outer(constant, scaling.centre)
            by_target["trend_coef_"] = self.process.trend.from_zero(beta)
        return {
            name: value[..., 0][()] if self.is_flat else value
            for name, value in by_target.items()
        } | {
            "X_train_": problem.X,
            "log_marginal_likelihood_value_": self.log_likelihood,
            "jitter_": self.jitter,
        }

    def release(self) -> None:
        """Free the tiles. They come back when they are next needed."""
        for solution in self.process.solutions:
            solution.factor.release()

    def leave_one_out(self, noise: bool) -> tuple[Array, Array]:
        """Return each row's held-out mean and std, of shape (n, targets)."""
        problem, scaling = self.problem, self.process.scaling
        precision = np.column_stack(
            [precision_diagonal(s) for s in self.process.solutions]
        )
        alone = np.zeros(len(problem), dtype=bool)
        if problem.span:
            alone = (problem.span.Q**2).sum(axis=1) > 1 - 1e-10
        if alone.any():
            warn(
                f"Rows {np.flatnonzero(alone)} each fix a coefficient of the trend alone, so "
                "the other rows cannot predict them: their mean is NaN and their std is "
                "infinite. Use a trend with fewer columns.",
                RuntimeWarning,
            )
            precision[alone] = np.nan
        mean = problem.Y - self.process.weights()[0] / precision
        variance = 1 / precision - problem.noise
        if not noise:
            variance -= problem.covariance.diagonal(problem.X)[1][:, None]
        std = np.sqrt(np.maximum(variance, 0.0))
        std[alone] = np.inf
        return scaling.centre + mean * scaling.scale, std * scaling.scale

    def essentials(self) -> dict[str, Any]:
        """Return plain values that, with the public attributes, restore the model."""
        trend = self.process.trend
        return {
            "kernel": self.kernel,
            "noise": self.problem.noise,
            "floor": self.floor,
            "block_size": self.problem.block_size,
            "n_learned": self.n_learned,
            "trend": None
            if trend is None
            else [trend.kind, trend.origin, trend.spread],
            "beta": self.process.weights()[1],
        }

    @classmethod
    def restore(cls, public: Mapping[str, Any], saved: dict[str, Any]) -> Model:
        """Rebuild a model from ``attributes`` and ``essentials``, factorising nothing."""
        X, y = public["X_train_"], public["y_train_"]
        covariance = Covariance.of(saved["kernel"], X)
        trend = None if saved["trend"] is None else Trend(*saved["trend"])
        span, Y = Span.of(trend(X)) if trend else None, y.reshape(len(X), -1)
        problem = Problem(covariance, X, Y, saved["noise"], span, saved["block_size"])
        solutions = problem.reopen(public["alpha_"].reshape(len(X), -1), saved["beta"])
        scaling = TargetScaling(
            np.ravel(public["y_mean_"]), np.ravel(public["y_scale_"])
        )
        return cls(
            saved["kernel"],
            problem,
            Process(covariance, scaling, solutions, trend),
            public["log_marginal_likelihood_value_"],
            public["jitter_"],
            saved["floor"],
            saved["n_learned"],
            y.ndim == 1,
        )
