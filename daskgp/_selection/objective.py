"""What the search needs of a likelihood, and the space that it searches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from .._common.typing import Array
from ..kernels._covariance import Covariance
from ..kernels._nodes import Role


class Point(Protocol):
    """The objective at one theta. Derivatives cost extra, so they are on demand."""

    @property
    def value(self) -> float: ...

    @property
    def is_estimate(self) -> bool:
        """Whether the value is inexact. Derivatives may be so either way."""

    def gradient(self) -> Array: ...

    def curvature(self) -> Array: ...


@dataclass(frozen=True)
class Known:
    """A point whose derivatives came with its value, since its factors are gone."""

    value: float
    g: Array
    H: Array
    is_estimate: bool = False

    def gradient(self) -> Array:
        return self.g

    def curvature(self) -> Array:
        return self.H


# Gives None where the kernel matrix is not positive definite.
type Objective = Callable[[Array], Point | None]


class Observations(Protocol):
    """The targets, their known noise and counts, and what any trend leaves of them."""

    @property
    def Y(self) -> Array: ...

    @property
    def noise(self) -> Array: ...

    @property
    def counts(self) -> Array: ...

    def residuals(self) -> Array: ...


class Likelihood(Protocol):
    """An objective whose rows can be taken apart."""

    @property
    def X(self) -> Array: ...

    @property
    def data(self) -> Observations: ...

    @property
    def covariance(self) -> Covariance: ...

    @property
    def most_block_rows(self) -> float: ...

    def subset(self, rows: Array) -> Likelihood: ...

    def within(self, tol: float) -> Objective:
        """Return exact values, with gradients that find the optimum to within ``tol``."""

    def estimator(self, tol: float) -> Objective:
        """As ``within``, but the values may be estimates too."""

    def __call__(self, theta: Array) -> Point | None: ...


class Step(NamedTuple):
    """A point that the search moved to."""

    theta: Array
    value: float
    seconds: float  # Since that climb began.


# Takes a stage's name, the rows in each of its fits, and the steps of one climb.
type Record = Callable[[str, int, Sequence[Step]], None]


@dataclass(frozen=True)
class Space:
    """The bounds on theta, and what is known about each of its entries."""

    lower: Array
    upper: Array
    roles: tuple[Role, ...]
    log_prior: Callable[[Array], float] | None = None

    @classmethod
    def of(
        cls,
        kernel: Kernel,
        theta: Array,
        roles: tuple[Role, ...],
        log_prior: Callable[[Array], float] | None,
    ) -> Space:
        """Return the space of a kernel's free hyperparameters, which start at theta."""
        with np.errstate(all="ignore"):  # A lower bound of 0 is no bound.
            lower, upper = kernel.bounds.T
        if not (
            (lower <= upper).all() and np.isfinite(np.clip(theta, lower, upper)).all()
        ):
            raise ValueError(
                f"The free hyperparameters of {kernel} must be positive, with bounds such "
                "that 0 <= lower <= upper. To hold one still, set its bounds to 'fixed'."
            )
        return cls(lower, upper, roles, log_prior)

    def require_finite(self) -> None:
        """Raise ``ValueError`` unless random starts can be drawn from within the bounds."""
        if not np.isfinite([self.lower, self.upper]).all():
            raise ValueError(
                "n_restarts_optimizer draws starts from within the bounds, which requires "
                "that all bounds are finite and above 0. Narrow them."
            )

    def clip(self, theta: Array) -> Array:
        """Return the nearest theta within bounds."""
        return np.minimum(np.maximum(theta, self.lower), self.upper)

    def by_role(self, values: dict[Role, float]) -> Array:
        """Return a value for each entry of theta, and 0 for roles not listed."""
        return np.array([values.get(role, 0.0) for role in self.roles])

    def has(self, role: Role) -> Array:
        """Say of each entry of theta whether it has this role."""
        return np.array([own is role for own in self.roles])

    def safer(self, theta: Array) -> Array:
        """Return a nearby theta whose kernel matrix is better conditioned."""
        moves = {Role.LENGTH: -0.4, Role.AMPLITUDE: -1.0, Role.NOISE: 1.0}
        return self.clip(theta + self.by_role(moves))
