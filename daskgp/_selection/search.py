"""The climbs on all the data. They may go by estimates, but end at an exact value."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._common.typing import Array
from .._runtime import stage
from ..kernels._nodes import Role
from .blocks import FIRST_ROWS
from .checkpoint import Checkpoint, SearchState
from .history import History
from .objective import Point, Step
from .optimizer import LOOSE, Climb, ascend, begin
from .prior import without_prior
from .problem import Problem
from .starts import choose_starts, restarts

_MOST_ITERATIONS = 500
_FINEST = 0.08  # Nats. A tighter tolerance is met by exact steps, after the estimates.
_SHORTFALL = (
    4.0  # Tolerances. A last step that ends further below its promise went wrong.
)
_SECOND_CLIMB_ROWS = 6000  # Up to here a second climb costs only seconds.
_HOPELESS = 0.1  # Nats a row behind, from which a second climb is not worth trying.
_OFF = 1.5  # In log, how far a length scale must pass twice its guess to count as off.
# Squared standard errors within which a climb will end at a known optimum.
_SAME_OPTIMUM = 4.0


class Optimum(NamedTuple):
    """The end of a search."""

    point: Point  # The likelihood's own, without any prior.
    theta: Array
    n_iter: int
    converged: bool
    history: list[dict[str, Any]]


def maximise(problem: Problem, checkpoint: Checkpoint | None) -> Optimum | None:
    """Return the best point found, or None if no theta tried was feasible."""
    history = History(len(problem.likelihood.X), checkpoint)
    if callable(optimizer := problem.settings.optimizer):
        best = _delegate(problem, history, optimizer)
    else:
        best = _search(
            problem,
            history,
            checkpoint.load(len(problem.start.theta)) if checkpoint else None,
        )
    if best is None:
        return None
    point = without_prior(best.point)
    return Optimum(point, best.theta, best.n_iter, best.converged, history.entries)


def _search(
    problem: Problem, history: History, saved: SearchState | None
) -> Climb | None:
    settings, best = problem.settings, None
    tol = settings.tolerance(len(problem.likelihood.X))
    # Optima are told apart at a loose tolerance. Only the best is polished.
    loose, groups = max(tol, LOOSE), list[list[Array]]()
    likelihood, precision = problem.likelihood, tol if tol >= _FINEST else LOOSE
    if settings.max_iter != 0:
        problem = replace(problem, estimate=likelihood.estimator(precision))
    if saved:
        history.resume(saved)
    if saved and saved.starts == settings.starts():
        history.starts = saved.starts
    else:
        groups = choose_starts(problem, history.record)
    if saved:  # The saved point competes with any new starts.
        theta, resumed = problem.space.clip(saved.theta), problem
        # An exact point may be the end, which an estimate would leave.
        if saved.history[-1]["exact"]:
            resumed = replace(problem, estimate=likelihood.within(precision))
        best = _climb(resumed, history, [theta], loose, None, saved.n_iter)
    for group in groups:
        history.starts = settings.starts() if group is groups[-1] else None
        best = _climb(problem, history, group, loose, best)
    if best is None:
        return None
    is_local = settings.init in ("auto", "local") and not problem.start.is_warm
    if is_local and settings.max_iter is None:
        best = _with_ignored_features(problem, history, best, loose)
    if history.entries[-1]["likelihood"] != best.point.value:
        history.record_climb(best)
    is_too_rough = (
        tol < precision and (problem.estimate or likelihood) is not likelihood
    )
    if is_too_rough or (best.point.is_estimate and problem.needs_value):
        problem = replace(problem, estimate=likelihood.within(tol))
        if (exact := begin(problem.objective, [best.theta], problem.space)) is None:
            return None
        exact.n_iter = best.n_iter
        shortfall = best.point.value - exact.point.value
        best, exact.converged = exact, best.converged and shortfall < _SHORTFALL * loose
        history.record_climb(best)
    if tol < loose or not best.converged:
        _continue(problem, history, best, tol)
    return best


def _climb(
    problem: Problem,
    history: History,
    starts: list[Array],
    tol: float,
    best: Climb | None,
    n_iter: int = 0,
) -> Climb | None:
    """Climb from the best of some starts, and return that climb unless ``best`` is higher."""

    def leads_to_best(theta: Array) -> bool:
        if best is None or best.curvature is None:
            return False
        apart = theta - best.theta
        return (
            apart @ (best.curvature + 0.01 * np.eye(len(theta))) @ apart < _SAME_OPTIMUM
        )

    stage(f"Search on all {len(problem.likelihood.X):,} rows, start")
    climb = begin(problem.objective, starts, problem.space)
    if climb is None:
        return best
    climb.n_iter = n_iter
    history.record_climb(climb)
    _continue(problem, history, climb, tol, leads_to_best)
    return climb if best is None or climb.point.value > best.point.value else best


def _continue(
    problem: Problem,
    history: History,
    climb: Climb,
    tol: float,
    give_up: Callable[[Array], Any] = lambda theta: False,
) -> None:
    """Advance a climb."""

    def on_step(climb: Climb) -> bool:
        history.record_climb(climb)
        return give_up(climb.theta)

    budget = problem.settings.max_iter
    budget = _MOST_ITERATIONS if budget is None else budget
    ascend(problem.objective, climb, problem.space, budget, tol, on_step)


def _with_ignored_features(
    problem: Problem, history: History, best: Climb, tol: float
) -> Climb:
    """Climb again with the features that ``best`` ignores switched on, and return the higher.

    A weak effect across all the rows can be invisible in each block, and leaving its
    feature out is then a local optimum.
    """
    n = len(problem.likelihood.X)
    if not FIRST_ROWS < n <= _SECOND_CLIMB_ROWS:
        return best
    on = problem.guess(length_factor=2.0)
    is_off = problem.space.has(Role.LENGTH) & (best.theta > on + _OFF)
    if not is_off.any():
        return best
    climb = begin(problem.objective, [np.where(is_off, on, best.theta)], problem.space)
    if climb is None or climb.point.value < best.point.value - _HOPELESS * n:
        return best
    history.record_climb(climb)
    _continue(
        problem, history, climb, tol, lambda theta: (theta > on + _OFF)[is_off].all()
    )
    return climb if climb.point.value > best.point.value else best


def _delegate(
    problem: Problem, history: History, optimizer: Callable[..., Any]
) -> Climb | None:
    """Run the user's optimizer, under scikit-learn's contract."""
    n, objective, n_calls = len(problem.likelihood.X), problem.objective, 0

    def evaluate(theta: Any) -> Climb | None:
        point = objective(theta := np.array(theta, dtype=np.float64))
        if point is None:
            return None
        history.record("full", n, steps := [Step(theta, point.value, 0.0)])
        return Climb(point, steps, n_calls, True)

    def loss(theta: Array, eval_gradient: bool = True) -> Any:
        nonlocal n_calls
        n_calls += 1
        if (at := evaluate(theta)) is None:
            return (np.inf, np.zeros(len(theta))) if eval_gradient else np.inf
        return (
            (-at.point.value, -at.point.gradient())
            if eval_gradient
            else -at.point.value
        )

    own = problem.space.clip(problem.start.theta)
    if problem.settings.init in ("auto", "kernel"):
        starts = [own, *restarts(problem)]
    else:
        groups = choose_starts(problem, history.record)
        climbs = (begin(objective, group, problem.space) for group in groups)
        starts = [climb.theta for climb in climbs if climb] or [own]
    stage(f"Search on all {n:,} rows")
    bounds = np.column_stack([problem.space.lower, problem.space.upper])
    optima = [optimizer(loss, theta.copy(), bounds=bounds) for theta in starts]
    return evaluate(min(optima, key=lambda optimum: optimum[1])[0])
