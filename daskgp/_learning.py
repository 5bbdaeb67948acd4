"""From a problem to a solved one: the search, then jitter if rounding calls for it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process.kernels import Kernel

from ._common.typing import Array
from ._common.warnings import warn
from ._gaussian.jitter import solve_with_jitter
from ._gaussian.problem import Evaluation, Problem
from ._gaussian.solution import Solution
from ._runtime import INLINE, ParallelMap, current_backend, stage
from ._selection.diagnosis import bound_complaints
from ._selection.objective import Space
from ._selection.prior import without_prior
from ._selection.search import History, Search, Settings
from .kernels._covariance import Covariance
from .kernels._nodes import Scales
from .linalg._layout import INLINE_ROWS_BESIDE_CLUSTER

_SERIAL_ROWS = 256  # Fits this small hold the GIL for most of their time.


@dataclass
class Trained:
    """A problem at its final hyperparameters, with its jitter added, and solved."""

    problem: Problem
    evaluation: Evaluation
    jitter: float = 0.0
    n_iter: int = 0


def _with_jitter(problem: Problem, kernel: Kernel) -> Trained:
    evaluation, jitter = solve_with_jitter(problem, str(kernel))
    warn(
        f"Rounding made the kernel matrix lose positive definiteness, so {jitter:.3g} "
        "was added to its diagonal (see jitter_). Rows that repeat, or nearly so, "
        "cause this when there is no noise: add a WhiteKernel or raise alpha.",
        RuntimeWarning,
    )
    return Trained(problem.with_jitter(jitter), evaluation, jitter)


def solve_fixed(
    problem: Problem, kernel: Kernel, earlier: Sequence[Solution] = ()
) -> Trained:
    """Solve at the kernel's own hyperparameters, extending any earlier factors."""
    stage(f"Factorising {len(problem):,} rows")
    evaluation = problem.solve(earlier=earlier)
    return Trained(problem, evaluation) if evaluation else _with_jitter(problem, kernel)


def search_space(kernel: Kernel, covariance: Covariance, settings: Settings) -> Space:
    """Return the space of a kernel's free hyperparameters."""
    with np.errstate(all="ignore"):  # A lower bound of 0 is no bound.
        (lower, upper), theta = kernel.bounds.T, kernel.theta
    if settings.n_restarts and not np.isfinite([lower, upper]).all():
        raise ValueError(
            "n_restarts_optimizer draws starts from within the bounds, which requires "
            "that all bounds are finite and above 0. Narrow them."
        )
    if (
        not (lower <= upper).all()
        or not np.isfinite(np.clip(theta, lower, upper)).all()
    ):
        raise ValueError(
            f"The free hyperparameters of {kernel} must be positive, with bounds such "
            "that 0 <= lower <= upper. To hold one still, set its bounds to 'fixed'."
        )
    return Space(lower, upper, covariance.roles, settings.log_prior)


@dataclass(frozen=True)
class Start:
    """Where a search begins, and how much of that the user decided."""

    theta: Array
    is_chosen: bool
    has_own_bounds: bool  # False if they all came from the data, and so hold any fit.


def learn(
    problem: Problem,
    kernel: Kernel,
    start: Start,
    scales: Scales,
    settings: Settings,
    history: History,
) -> Trained:
    """Maximise the likelihood, and leave the result in ``kernel.theta``."""
    space = search_space(kernel, problem.covariance, settings)
    n = len(problem)
    # A target that is all zeros would only pull every variance down.
    varies = problem.Y.any(axis=0)
    if varies.any() and not varies.all():
        noise = (
            problem.noise[:, varies] if problem.noise.shape[1] > 1 else problem.noise
        )
        others = replace(problem, Y=problem.Y[:, varies], noise=noise)
        found = learn(others, kernel, start, scales, settings, history)
        problem = replace(problem, covariance=found.problem.covariance)
        jitter, n_iter = found.jitter, found.n_iter
        del found  # Frees its factors.
        solved = solve_fixed(problem.with_jitter(jitter), kernel)
        return replace(solved, jitter=solved.jitter + jitter, n_iter=n_iter)
    backend = INLINE
    if n > _SERIAL_ROWS:
        backend = current_backend(allow_cluster=n > INLINE_ROWS_BESIDE_CLUSTER)

    def search(problem: Problem) -> Any:
        spread = partial(ParallelMap, backend)
        run = Search(problem, space, scales, settings, spread, history).run
        return run(start.theta, start.is_chosen)

    prior = settings.log_prior(space.clip(start.theta)) if settings.log_prior else 0.0
    if np.ndim(prior) or not np.isfinite(prior):
        raise ValueError(
            f"log_prior must return one finite number at the start, {kernel}, but it "
            f"gave {prior}. It takes kernel.theta, the hyperparameters' logarithms."
        )
    jitter, climb = 0.0, search(problem)
    if climb is None:
        at_start = problem.covariance.at(space.clip(start.theta))
        jitter = _with_jitter(replace(problem, covariance=at_start), kernel).jitter
        problem = problem.with_jitter(jitter)
        climb = search(problem)
    if climb is None:
        raise np.linalg.LinAlgError(
            f"The optimizer ended where the kernel {kernel} does not give a positive "
            "definite matrix. Add a WhiteKernel, raise alpha, or use the default optimizer."
        )
    kernel.theta = climb.theta
    if not climb.converged and settings.max_iter is None:
        warn(
            f"The search for {kernel} stopped after {climb.n_iter} steps without "
            "converging. Check that the kernel's gradient is right and finite, or "
            "continue with warm_start=True.",
            ConvergenceWarning,
        )
    if start.has_own_bounds:
        typical = problem.covariance.guess(scales)
        for message in bound_complaints(kernel, climb.theta, typical, space):
            warn(message, ConvergenceWarning)
    problem = replace(problem, covariance=problem.covariance.at(climb.theta))
    return Trained(
        problem, cast(Evaluation, without_prior(climb.point)), jitter, climb.n_iter
    )
