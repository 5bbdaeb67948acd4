"""Where the climbs on all the data begin: a scan and restarts, refined by cheap fits."""

from dataclasses import replace

import numpy as np

from .._common.typing import Array
from ..kernels._nodes import Role
from .blocks import FIRST_ROWS, climb_blocks
from .noise_floor import NoiseFloor
from .objective import Record
from .optimizer import LOOSE, optimise
from .problem import Problem
from .scan import distinct, scan
from .subsets import Subsets, subset_starts

_FEW_ROWS = 600  # Up to here every start is worth a climb on all the data.
_FLOOR_ITERATIONS = 50
# How far, in log, a random start near the data's scales may be from the guess.
_RESTART_WIDTHS = {Role.AMPLITUDE: 2.0, Role.NOISE: 3.0, Role.LENGTH: 2.5}


def restarts(problem: Problem, near_data: bool = False) -> list[Array]:
    """Draw random starts: anywhere within bounds, or near the data's scales."""
    space, count = problem.space, problem.settings.n_restarts_optimizer
    low, high = space.lower, space.upper
    if near_data and count:
        centre, width = problem.guess(length_factor=0.5), space.by_role(_RESTART_WIDTHS)
        low = np.where(width > 0, space.clip(centre - width), low)
        high = np.where(width > 0, space.clip(centre + width), high)
    return [problem.rng.uniform(low, high) for _ in range(count)]


def _noise_floor(problem: Problem) -> NoiseFloor | None:
    # init="kernel" is scikit-learn's search, which maximises the plain likelihood.
    if problem.settings.init == "kernel":
        return None
    return NoiseFloor.of(problem.likelihood, problem.space)


def _without_copies(floor: NoiseFloor, starts: list[Array]) -> list[Array]:
    """Return optima on the distinct rows, at their full density, the best first."""
    likelihood, space = floor.distinct, floor.space
    if len(likelihood.X) > FIRST_ROWS:  # These fits are left out of the history.
        return climb_blocks(likelihood, starts, space, lambda *_: None)
    climbs = (
        optimise(likelihood, [s], space, _FLOOR_ITERATIONS, LOOSE) for s in starts
    )
    ends = sorted((steps[-1] for steps in climbs if steps), key=lambda end: -end.value)
    return [end.theta for end in ends] or starts


def resumed(problem: Problem, theta: Array) -> tuple[Problem, Array]:
    """Restore the noise floor of the search that ended at theta, and put theta on it."""
    theta = problem.space.clip(theta)
    if problem.settings.max_iter != 0 and (floor := _noise_floor(problem)):
        problem = replace(
            problem, space=floor.under(_without_copies(floor, [theta])[0])
        )
    return problem, problem.space.clip(theta)


def settled(problem: Problem, theta: Array) -> Problem:
    """Replace any provisional noise floor with one that leaves theta within bounds."""
    if (floor := problem.provisional_floor) is None:
        return problem
    estimate = _without_copies(floor, [theta, *scan(problem, floor.distinct)])[0]
    return replace(problem, space=floor.under(estimate, theta), provisional_floor=None)


def choose_starts(
    problem: Problem, record: Record
) -> tuple[Problem, list[list[Array]]]:
    """Return the problem with its noise floor, and groups of thetas.

    The best of each group is worth a climb on all the data.
    """
    init, likelihood, space = problem.settings.init, problem.likelihood, problem.space
    own, is_small = space.clip(problem.start.theta), len(likelihood.X) <= _FEW_ROWS
    if floor := _noise_floor(problem):
        likelihood = floor.distinct
    is_warm, peaks = problem.start.is_warm, []
    if init != "kernel" and not (is_warm and problem.settings.max_iter == 0):
        peaks = scan(problem, likelihood, own if is_warm else None)
    if not peaks:
        problem, own = resumed(problem, own)
        if found := restarts(problem):
            found = climb_blocks(problem.likelihood, found, problem.space, record)
        return problem, [[theta] for theta in [own, *found[: None if is_small else 1]]]

    # The scan ignores any prior, which may allow little but the kernel's own values.
    given = [own] if problem.start.is_chosen or is_warm or space.log_prior else []
    starts = distinct([*peaks, *given, *restarts(problem, near_data=True)])
    if init in ("auto", "local"):
        found = climb_blocks(likelihood, starts, space, record)
        if floor and len(likelihood.X) <= FIRST_ROWS:  # Too few rows for blocks.
            found = _without_copies(floor, found)
    else:
        subsets = init if isinstance(init, Subsets) else Subsets()
        found = subset_starts(likelihood, starts, subsets, problem.rng, space, record)
        # Thinned rows mistake short scales for noise, so their floor can be far too high.
        # A better one costs a climb on blocks, which waits until this one is reached.
        is_small, problem = False, replace(problem, provisional_floor=floor)
    if floor:
        problem = replace(problem, space=floor.under(found[0]))
    # Small blocks can lose a long period, and whatever else the user knows.
    is_period = space.has(Role.PERIOD)
    found += [np.where(is_period, theta, found[0]) for theta in (peaks[0], *given)]
    found = distinct([*map(problem.space.clip, found + given)])
    return problem, [[theta] for theta in found] if is_small else [found]
