"""A log-prior on theta, added to an objective to give MAP estimates."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from .._common.typing import Array
from .objective import Objective, Point, Space

_STEP = 1e-4


@dataclass(frozen=True)
class _Weighted:
    """A point of likelihood plus prior. The prior is differentiated numerically."""

    likelihood: Point
    theta: Array
    log_prior: Callable[[Array], float]
    prior: float

    @property
    def value(self) -> float:
        return self.likelihood.value + self.prior

    @property
    def is_estimate(self) -> bool:
        return self.likelihood.is_estimate

    def _differences(self) -> tuple[Array, Array]:
        """Return the prior's slope just above and just below each entry of theta."""
        steps = _STEP * np.eye(len(self.theta))
        above = np.array([self.log_prior(self.theta + s) - self.prior for s in steps])
        below = np.array([self.prior - self.log_prior(self.theta - s) for s in steps])
        # At the edge of the prior's support, the other side has to do for both.
        above = np.where(np.isfinite(above), above, below)
        return above / _STEP, np.where(np.isfinite(below), below, above) / _STEP

    def gradient(self) -> Array:
        above, below = self._differences()
        return self.likelihood.gradient() + (above + below) / 2

    def curvature(self) -> Array:
        above, below = self._differences()
        return self.likelihood.curvature() + np.diag(
            np.maximum(below - above, 0) / _STEP
        )


def check_prior(space: Space, theta: Array, kernel: Kernel) -> None:
    """Raise ``ValueError`` unless the prior is finite where the kernel starts."""
    prior = space.log_prior(space.clip(theta)) if space.log_prior else 0.0
    if np.ndim(prior) or not np.isfinite(prior):
        raise ValueError(
            f"log_prior must return one finite number at the start, {kernel}, but it "
            f"gave {prior}. It takes kernel.theta, the hyperparameters' logarithms."
        )


def with_prior(objective: Objective, space: Space) -> Objective:
    """Return the objective plus the space's log-prior, if it has one."""
    log_prior = space.log_prior
    if log_prior is None:
        return objective

    def weighted(theta: Array) -> Point | None:
        prior = float(log_prior(theta.copy()))
        point = objective(theta) if np.isfinite(prior) else None
        return point and _Weighted(point, theta, log_prior, prior)

    return weighted


def without_prior(point: Point) -> Point:
    """Return the likelihood's own point."""
    return point.likelihood if isinstance(point, _Weighted) else point
