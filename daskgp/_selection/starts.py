"""Where the climbs on all the data begin: a scan and restarts, refined by cheap fits."""

import numpy as np

from .._common.typing import Array
from ..kernels._nodes import Role
from .blocks import climb_blocks, promising
from .objective import Record
from .problem import Problem
from .scan import distinct, scan
from .subsets import Subsets, subset_starts

_FEW_ROWS = 600  # Up to here every start is worth a climb on all the data.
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


def choose_starts(problem: Problem, record: Record) -> list[list[Array]]:
    """Return groups of thetas.

    The best of each group is worth a climb on all the data.
    """
    init, likelihood, space = problem.settings.init, problem.likelihood, problem.space
    own, is_small = space.clip(problem.start.theta), len(likelihood.X) <= _FEW_ROWS
    is_warm, peaks = problem.start.is_warm, []
    if init != "kernel" and not (is_warm and problem.settings.max_iter == 0):
        peaks = scan(problem, likelihood, own if is_warm else None)
    if not peaks:
        if found := restarts(problem):
            found = climb_blocks(problem.likelihood, found, problem.space, record)
        return [[theta] for theta in [own, *found[: None if is_small else 1]]]

    # The scan ignores any prior, which may allow little but the kernel's own values.
    given = [own] if problem.start.is_chosen or is_warm or space.log_prior else []
    starts = distinct([*peaks, *given, *restarts(problem, near_data=True)])
    if init in ("auto", "local"):
        found = climb_blocks(likelihood, starts, space, record)
    else:
        subsets = init if isinstance(init, Subsets) else Subsets()
        found = subset_starts(likelihood, starts, subsets, problem.rng, space, record)
        is_small = False
    # Small blocks can lose a long period, and whatever else the user knows.
    is_period = space.has(Role.PERIOD)
    found += [np.where(is_period, theta, found[0]) for theta in (peaks[0], *given)]
    found = distinct([*map(problem.space.clip, found + given)])
    found = promising(likelihood, found, space)
    return [[theta] for theta in found] if is_small else [found]
