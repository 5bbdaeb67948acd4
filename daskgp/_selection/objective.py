"""What the search needs of a problem, and the space that it searches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from .._common.typing import Array
from ..kernels._covariance import Covariance
from ..kernels._nodes import Role


class Point(Protocol):
    """The objective at one theta. Derivatives cost extra, so they are on demand."""

    @property
    def value(self) -> float: ...

    def gradient(self) -> Array: ...

    def curvature(self) -> Array: ...


# Gives None where the kernel matrix is not positive definite.
type Objective = Callable[[Array], Point | None]

# ``spread(items)(function, *args)`` is ``[function(item, *args) for item in items]``.
type Spread = Callable[[Sequence[Any]], Callable[..., list[Any]]]


class Data(Protocol):
    """A problem whose rows can be taken apart."""

    @property
    def X(self) -> Array: ...

    @property
    def Y(self) -> Array: ...

    @property
    def covariance(self) -> Covariance: ...

    def __len__(self) -> int: ...

    def subset(self, rows: Array) -> Self: ...

    def solve(self, theta: Array) -> Point | None: ...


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

    def clip(self, theta: Array) -> Array:
        """Return the nearest theta within bounds."""
        return np.minimum(np.maximum(theta, self.lower), self.upper)

    def by_role(self, values: dict[Role, float]) -> Array:
        """Return a value for each entry of theta, and 0 for roles not listed."""
        return np.array([values.get(role, 0.0) for role in self.roles])

    def safer(self, theta: Array) -> Array:
        """Return a nearby theta whose kernel matrix is better conditioned."""
        moves = {Role.LENGTH: -0.4, Role.AMPLITUDE: -1.0, Role.NOISE: 1.0}
        return self.clip(theta + self.by_role(moves))
