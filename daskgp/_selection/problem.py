"""All that defines one search."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from .._common.typing import Array
from ..kernels._scales import Scales
from .objective import Likelihood, Objective, Space
from .prior import with_prior
from .subsets import Subsets


@dataclass(frozen=True)
class SearchSettings:
    """The estimator's parameters that steer the search."""

    optimizer: str | Callable[..., Any] | None
    init: str | Subsets
    n_restarts_optimizer: int
    random_state: Any
    max_iter: int | None
    tol: float | str
    log_prior: Callable[[Array], float] | None

    def tolerance(self, n: int) -> float:
        """Return ``tol`` in nats. "auto" is strict where evaluations are cheap."""
        if isinstance(self.tol, str):
            return min(n / 12_500, 1.5) if n > 1000 else 1e-5 if n > 20 else 1e-11
        return self.tol

    def starts(self) -> str:
        """Describe the starts, so that a checkpoint can tell whether it has tried them."""
        init = {"auto": "local", "subsets": Subsets()}.get(str(self.init), self.init)
        if not self.n_restarts_optimizer and isinstance(init, str):
            return init
        seed = (
            int(self.random_state) if isinstance(self.random_state, Integral) else None
        )
        return f"{init}, {self.n_restarts_optimizer} restarts, seed {seed}"


class Start(NamedTuple):
    """The kernel's own theta, and where that came from."""

    theta: Array
    is_chosen: bool  # The user set it.
    is_warm: bool  # An earlier fit ended there.


@dataclass(frozen=True)
class Problem:
    """A likelihood to maximise within a space."""

    likelihood: Likelihood
    space: Space
    scales: Scales
    start: Start
    settings: SearchSettings
    rng: np.random.RandomState
    needs_value: bool = True  # Whether the caller wants the last point's exact value.
    estimate: Objective | None = (
        None  # A cheaper likelihood, for the climbs on all rows.
    )

    @property
    def objective(self) -> Objective:
        """The likelihood or its estimate, plus any prior."""
        return with_prior(self.estimate or self.likelihood, self.space)

    def guess(self, **changes: Any) -> Array:
        """Return a theta that suits the data's scales, with these of them changed."""
        scales = self.scales._replace(**changes)
        return self.space.clip(self.likelihood.covariance.guess(scales))
