"""The whole search: candidates, a start from cheap fits, then all the data."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._common.typing import Array
from .._runtime import stage
from ..kernels._nodes import Role, Scales
from .checkpoint import Checkpoint, Progress
from .copies import Guard
from .ladder import FIRST_ROWS, climb_ladder
from .objective import Data, Space, Spread, Step
from .optimizer import Climb, ascend, begin, optimise
from .prior import with_prior
from .subsets import Subsets, subset_starts

_MOST_ITERATIONS = 500
_REACHES = (1.0, 0.2)  # Length scales of the starts that the data suggests.
_FEW_ROWS = 600  # Up to here every finalist is worth a climb on all the data.
_LOOSE = 0.1
_RIVAL_ROWS = 6000  # Up to here a second climb costs only seconds.
_HOPELESS = 0.1  # Nats a row behind, from which a second climb is not worth trying.


@dataclass(frozen=True)
class Settings:
    """The estimator's parameters that steer the search."""

    optimizer: str | Callable[..., Any]
    init: str | Subsets
    n_restarts: int
    max_iter: int | None
    tol: float | str
    rng: np.random.RandomState
    log_prior: Callable[[Array], float] | None = None
    checkpoint: Checkpoint | None = None
    is_warm: bool = False  # The start is an earlier fit's end.

    def tolerance(self, n: int) -> float:
        """Return ``tol`` in nats. "auto" is strict where evaluations are cheap."""
        if isinstance(self.tol, str):
            return min(n / 25_000, 1.0) if n > 1000 else 1e-5 if n > 20 else 1e-11
        return self.tol


@dataclass
class History:
    """The steps of every stage, as users see them."""

    entries: list[dict[str, Any]] = field(default_factory=list)
    started: float = field(default_factory=time.perf_counter)

    def record(self, name: str, rows: int, steps: Sequence[Step]) -> None:
        """Add steps, the last of which has just been taken."""
        now = time.perf_counter() - self.started
        self.entries += [
            {
                "stage": name,
                "rows": rows,
                "theta": step.theta.copy(),
                "likelihood": step.value,
                "seconds": now - (steps[-1].seconds - step.seconds),
            }
            for step in steps
        ]


class Search:
    """Maximises a problem's likelihood. Only the choice of start approximates."""

    def __init__(
        self,
        data: Data,
        space: Space,
        scales: Scales,
        settings: Settings,
        spread: Spread,
        history: History,
    ) -> None:
        self.data = data
        self.space = space
        self.scales = scales
        self.settings = settings
        self.spread = spread
        self.history = history
        self.objective = with_prior(data.solve, space)
        # init="kernel" is scikit-learn's search, which maximises the plain likelihood.
        self.guard = None if settings.init == "kernel" else Guard.of(data, space)
        self._floor_is_provisional = False
        self._best_saved = -np.inf

    def run(self, own: Array, is_chosen: bool) -> Climb | None:
        """Return the best point found, or None if no theta tried was feasible.

        ``own`` is the kernel's theta, and ``is_chosen`` says that the user set it.
        """
        own, tol = self.space.clip(own), self.settings.tolerance(len(self.data))
        if callable(self.settings.optimizer):
            return self._delegate(self.settings.optimizer, own, is_chosen)
        if self.settings.checkpoint and (saved := self.settings.checkpoint.load()):
            self.history.entries[:] = saved.history[:-1]
            self.history.started -= saved.history[-1]["seconds"]
            theta = self._resumed(self.space.clip(saved.theta))
            return self._climb([theta], tol, saved.n_iter)
        # Rival optima are told apart at a loose tolerance. Only the best is polished.
        best, loose = None, max(tol, _LOOSE)
        for candidates in self._finalists(own, is_chosen):
            best = _better(best, self._climb(candidates, loose, known=best))
        if best is None:
            return None
        is_local = self.settings.init in ("auto", "local") and not self.settings.is_warm
        if is_local and self.settings.max_iter is None:
            best = self._rival(best, loose) or best
        if self.history.entries[-1]["likelihood"] != best.point.value:
            self.history.record("full", len(self.data), best.steps[-1:])
        return self._continue(best, tol) if tol < loose or not best.converged else best

    def _rival(self, best: Climb, tol: float) -> Climb | None:
        """Switch on the features that ``best`` ignores, and return the climb if it wins.

        A weak effect across all the rows can be invisible in each block, and leaving
        its feature out is then a local optimum.
        """
        n = len(self.data)
        if not FIRST_ROWS < n <= _RIVAL_ROWS:
            return None
        on = self._guess(reach=2.0)
        is_off = (self.space.by_role({Role.LENGTH: 1.0}) > 0) & (best.theta > on + 1.5)
        if not is_off.any():
            return None
        climb = begin(self.objective, [np.where(is_off, on, best.theta)], self.space)
        if climb is None or climb.point.value < best.point.value - _HOPELESS * n:
            return None
        self._note(climb)
        self._continue(climb, tol, lambda theta: (theta > on + 1.5)[is_off].all())
        return climb if climb.point.value > best.point.value else None

    def _guess(self, reach: float = 1.0, fine: bool = False) -> Array:
        spread = self.scales.fine if fine else self.scales.spread
        scales = self.scales._replace(reach=reach, spread=spread)
        return self.space.clip(self.data.covariance.guess(scales))

    def _guesses(self) -> list[Array]:
        guesses = [self._guess(reach) for reach in _REACHES]
        if (self.scales.fine < self.scales.spread).any():
            guesses += [self._guess(reach, fine=True) for reach in _REACHES]
        return guesses

    def _restarts(self, near_data: bool) -> list[Array]:
        """Draw random starts: anywhere within bounds, or near the data's scales."""
        low, high = self.space.lower, self.space.upper
        if near_data and self.settings.n_restarts:
            widths = {Role.AMPLITUDE: 2.0, Role.NOISE: 3.0, Role.LENGTH: 2.5}
            centre, width = self._guess(0.5), self.space.by_role(widths)
            low = np.where(width > 0, self.space.clip(centre - width), low)
            high = np.where(width > 0, self.space.clip(centre + width), high)
        return [
            self.settings.rng.uniform(low, high)
            for _ in range(self.settings.n_restarts)
        ]

    def _ladder(self, data: Data, starts: list[Array]) -> list[Array]:
        arguments = self._guess(), self.space, self.spread, self.history.record
        return climb_ladder(data, starts, *arguments)

    def _without_copies(self, guard: Guard, starts: list[Array]) -> list[Array]:
        """Return optima on the distinct rows, at their full density, the best first."""
        data, space = guard.distinct, guard.space
        if len(data) > FIRST_ROWS:
            metric = starts[0]
            return climb_ladder(data, starts, metric, space, self.spread, _unrecorded)
        climbs = (optimise(data.solve, [theta], space, 50, _LOOSE) for theta in starts)
        ends = sorted((s[-1] for s in climbs if s), key=lambda end: -end.value)
        return [end.theta for end in ends] or starts

    def _resumed(self, theta: Array) -> Array:
        """Restore the floor of the search that ended at theta, and return theta on it."""
        if self.guard and self.settings.max_iter != 0:
            self.space = self.guard.floored(
                self._without_copies(self.guard, [theta])[0]
            )
        return self.space.clip(theta)

    def _settle_floor(self, theta: Array) -> None:
        """Replace a provisional floor with one that leaves theta within bounds."""
        if self.guard and self._floor_is_provisional:
            estimate = self._without_copies(self.guard, [theta, *self._guesses()])[0]
            self.space = self.guard.floored(estimate, at_most=theta)
            self._floor_is_provisional = False

    def _finalists(self, own: Array, is_chosen: bool) -> list[list[Array]]:
        """Return groups of thetas. The best of each group climbs on all the data."""
        init, is_small = self.settings.init, len(self.data) <= _FEW_ROWS
        if init == "kernel" or self.settings.is_warm:
            own = self._resumed(own)
            restarts = self._restarts(near_data=False)
            found = self._ladder(self.data, restarts) if restarts else []
            return [[own], *([theta] for theta in found[: None if is_small else 1])]

        starts = _distinct([own, *self._guesses(), *self._restarts(near_data=True)])
        data = self.guard.distinct if self.guard else self.data
        if init in ("auto", "local"):
            found = self._ladder(data, starts)
            if self.guard and len(data) <= FIRST_ROWS:  # Too few rows for a ladder.
                found = self._without_copies(self.guard, found)
        else:
            subsets = init if isinstance(init, Subsets) else Subsets()
            arguments = self.space, self.spread, self.history.record
            found = subset_starts(data, starts, subsets, self.settings.rng, *arguments)
            # Thinned rows mistake short scales for noise, so their floor can be far too
            # high. A better one costs a ladder, which waits until this one is reached.
            is_small, self._floor_is_provisional = False, True
        if self.guard:
            self.space = self.guard.floored(found[0])
            own, *found = map(self.space.clip, [own, *found])
        if is_chosen:
            # Small blocks can miss what the user knows, such as a long period.
            is_period = self.space.by_role({Role.PERIOD: 1.0}) > 0
            found = _distinct([*found, np.where(is_period, own, found[0]), own])
        return [[theta] for theta in found] if is_small else [found]

    def _note(self, climb: Climb) -> None:
        """Record a climb's latest point."""
        n, value = len(self.data), climb.point.value
        self.history.record("full", n, climb.steps[-1:])
        stage(f"Search on all {n:,} rows, step {climb.n_iter + 1}")
        if self.settings.checkpoint and value >= self._best_saved:
            self._best_saved = value
            progress = Progress(climb.theta, climb.n_iter, self.history.entries)
            self.settings.checkpoint.save(progress)

    def _climb(
        self,
        candidates: list[Array],
        tol: float,
        n_iter: int = 0,
        known: Climb | None = None,
    ) -> Climb | None:
        """Climb on all the data from the best candidate, unless it leads to ``known``."""

        def is_known(theta: Array) -> bool:
            if known is None or known.curvature is None:
                return False
            apart = theta - known.theta
            return apart @ (known.curvature + 0.01 * np.eye(len(theta))) @ apart < 4

        stage(f"Search on all {len(self.data):,} rows, start")
        climb = begin(self.objective, candidates, self.space)
        if climb is None:
            return None
        climb.n_iter = n_iter
        self._note(climb)
        return self._continue(climb, tol, is_known)

    def _continue(
        self, climb: Climb, tol: float, give_up: Callable[[Array], Any] | None = None
    ) -> Climb:
        def is_held() -> bool:
            guard = self.guard if self._floor_is_provisional else None
            return guard is not None and guard.holds(climb.theta, self.space)

        def on_step(climb: Climb) -> bool:
            self._note(climb)
            return is_held() or (give_up is not None and give_up(climb.theta))

        budget = self.settings.max_iter
        budget = _MOST_ITERATIONS if budget is None else budget
        ascend(self.objective, climb, self.space, budget, tol, on_step)
        if is_held() and climb.n_iter < budget:
            self._settle_floor(climb.theta)
            ascend(self.objective, climb, self.space, budget, tol, on_step)
        return climb

    def _delegate(
        self, optimizer: Callable[..., Any], own: Array, is_chosen: bool
    ) -> Climb | None:
        """Run the user's optimizer, under scikit-learn's contract."""
        n_calls = 0

        def loss(theta: Array, eval_gradient: bool = True) -> Any:
            nonlocal n_calls
            n_calls += 1
            theta = np.array(theta, dtype=np.float64)
            point = self.objective(theta)
            if point is None:
                return (np.inf, np.zeros_like(theta)) if eval_gradient else np.inf
            self.history.record("full", len(self.data), [Step(theta, point.value, 0.0)])
            return (-point.value, -point.gradient()) if eval_gradient else -point.value

        if self.settings.init in ("auto", "kernel"):
            starts = [own, *self._restarts(near_data=False)]
        elif self.settings.is_warm:
            starts = [self._resumed(own), *self._restarts(near_data=False)]
        else:
            groups = self._finalists(own, is_chosen)
            climbs = (begin(self.objective, group, self.space) for group in groups)
            starts = [climb.theta for climb in climbs if climb] or [own]
            self._settle_floor(starts[0])
        stage(f"Search on all {len(self.data):,} rows")
        bounds = np.column_stack([self.space.lower, self.space.upper])
        optima = [optimizer(loss, theta.copy(), bounds=bounds) for theta in starts]
        theta = np.array(
            min(optima, key=lambda optimum: optimum[1])[0], dtype=np.float64
        )
        point = self.objective(theta)
        if point is None:
            return None
        steps = [Step(theta, point.value, 0.0)]
        self.history.record("full", len(self.data), steps)
        return Climb(point, steps, n_calls, True)


def _unrecorded(name: str, rows: int, steps: Sequence[Step]) -> None:
    """Leave out of the history a climb that only sizes the floor under the noise."""


def _better(best: Climb | None, other: Climb | None) -> Climb | None:
    return (
        other
        if best is None or (other and other.point.value > best.point.value)
        else best
    )


def _distinct(thetas: list[Array]) -> list[Array]:
    return list(
        {theta.round(6).tobytes(): theta for theta in reversed(thetas)}.values()
    )[::-1]
