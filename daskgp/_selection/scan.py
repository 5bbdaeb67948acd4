"""Starts from a scan of the periods, and of length scales from the rows' spacing up."""

import math
from operator import attrgetter

import numpy as np

from .._common.typing import Array
from ..kernels._nodes import Role
from ..kernels._scales import is_vectors
from .blocks import blocks_under
from .objective import Likelihood, Step
from .periodogram import likely_periods, peaks
from .problem import Problem
from .profile import Profile

# A point costs the same for any data: it is evaluated on a few blocks of so many rows.
_ROWS = 128
_BLOCKS = 4
_STEP = 1.2  # Between length scales, in log. Peaks are wider than this.
_ALONE = 3  # Length scales that are also scanned one at a time.
_MOST_PEAKS = 4  # That start a climb, where the scan ranks them only roughly.
_TIE = 3.0  # Nats, and nats a row, within which the scan cannot rank two peaks.
_TIE_PER_ROW = 0.02
_MISSED = 0.3  # Nats a row by which its steps can miss the top of a sharp peak.


def distinct(thetas: list[Array]) -> list[Array]:
    """Return the thetas in their order, without repeats."""
    if len(thetas) == 1:
        return thetas
    unique = {theta.round(6).tobytes(): theta for theta in reversed(thetas)}
    return list(unique.values())[::-1]


def _ladder(fine: Array, coarse: Array, step: float = _STEP) -> list[Array]:
    """Return thetas from ``fine`` up, in which each entry stops at ``coarse``."""
    span = float((coarse - fine).max())
    count = max(round(span / step), int(span > 0))
    rises = (i * (span / count) for i in range(count))
    return [np.minimum(fine + rise, coarse) for rise in rises] + [coarse]


def _with(theta: Array, entry: np.integer, other: Array) -> Array:
    return np.where(np.arange(len(theta)) == entry, other, theta)


def _with_periods(
    problem: Problem, likelihood: Likelihood, profile: Profile, theta: Array
) -> tuple[Array, Array]:
    """Return theta with each period in turn at its best, and at the highest peak."""
    X, Y, scales = likelihood.X, likelihood.data.residuals(), problem.scales
    features = zip(
        likelihood.covariance.coordinates(X).T,
        scales.spacing,
        scales.extent,
        strict=True,
    )
    periods = np.transpose([likely_periods(Y, *feature) for feature in features])
    guesses = [problem.guess(periods=each) for each in periods]
    # Multiples of the golden ratio spread over all the rows, and repeat with no period.
    rows = [np.argsort(np.arange(len(X)) * (math.sqrt(5) - 1) / 2 % 1)[:_ROWS]]
    for entry in np.flatnonzero(problem.space.has(Role.PERIOD)):
        tried = [_with(theta, entry, other) for other in (theta, *guesses)]
        theta = max(tried, key=lambda theta: profile(theta, rows).value)
    return theta, guesses[0]


def _ladders_alone(
    likelihood: Likelihood, finest: Array, coarse: Array
) -> list[list[Array]]:
    """Shorten one length scale at a time, for the features along which y is smoothest."""
    X, Y, at = likelihood.X, likelihood.data.residuals(), likelihood.covariance.at
    before = at(coarse).precision()

    def roughness(entry: np.integer) -> float:
        feature = np.argmax(at(_with(coarse, entry, finest)).precision() > before)
        order = X[:, feature].argsort(kind="stable")
        return float(np.square(np.diff(Y[order], axis=0)).sum())

    entries = sorted(np.flatnonzero(finest < coarse), key=roughness)[:_ALONE]
    # The others are a step longer, or they would part the neighbours in this feature.
    others = coarse + _STEP * (finest < coarse)
    return [
        [_with(others, i, t) for t in _ladder(_with(coarse, i, finest), coarse)[:-1]]
        for i in entries
    ]


def _blocks(likelihood: Likelihood, theta: Array, count: int) -> list[Array]:
    depth = max(math.ceil(math.log2(len(likelihood.X) / _ROWS)), 0)
    return blocks_under(likelihood, theta, depth)[:: max(2**depth // count, 1)]


def _peaks(profile: Profile, ladder: list[Array], blocks: list[Array]) -> list[Step]:
    steps = [profile(theta, blocks) for theta in ladder]
    return [steps[i] for i in peaks(np.array([step.value for step in steps]))]


def scan(
    problem: Problem, likelihood: Likelihood, rival: Array | None = None
) -> list[Array]:
    """Return starts, the most promising first, or none if none beats the ``rival``."""
    n, is_length = len(likelihood.X), problem.space.has(Role.LENGTH)
    coarse = highest = problem.guess()
    if n < 2 or not is_vectors(likelihood.X):
        return [coarse] if rival is None else []
    if rival is None and {*problem.space.roles} <= {Role.SHAPE, Role.UNKNOWN}:
        return [coarse]  # Nothing can be scanned.
    profile = Profile(problem, likelihood)
    if (is_period := problem.space.has(Role.PERIOD)).any():
        coarse, highest = _with_periods(problem, likelihood, profile, coarse)

    def at(zoom: float) -> Array:
        if not is_length.any():
            return coarse
        return np.where(is_length, problem.guess(zoom=zoom), coarse)

    if is_several := bool(is_length.sum() > 1):
        ladder = _ladder(at(1.0), coarse)
    else:  # The only ladder can afford to begin lower, and to take half steps.
        ladder = _ladder(at(math.exp(-_STEP)), coarse, _STEP / 2)
    blocks = _blocks(likelihood, ladder[0], _BLOCKS)
    if not (together := _peaks(profile, ladder, blocks)):  # None is positive definite.
        return [coarse] if rival is None else []
    held = [] if rival is None else [profile(rival, blocks)]
    found, base = together.copy(), max(together + held, key=attrgetter("value"))
    for ladder in _ladders_alone(likelihood, at(0.0), coarse) if is_several else []:
        # Blocks along one feature are denser in it. Only gains compare between blocks.
        blocks = _blocks(likelihood, ladder[0], _BLOCKS // 2)
        shift = base.value - profile(base.theta, blocks).value if n > _ROWS else 0.0
        own = _peaks(profile, ladder, blocks)
        found += [peak._replace(value=peak.value + shift) for peak in own]
    found.sort(key=attrgetter("value"), reverse=True)
    best = found[0].value
    if held and best < held[0].value + _TIE:
        return []
    # One feature alone can win by chance, where only several together explain y.
    leaders = found[:2] + together[:1]
    kept = [p for p in leaders if p.value >= best - _TIE - _TIE_PER_ROW * n]
    # The terms of a sum share one amplitude here, so their peaks are ranked only roughly.
    is_sum = sum(Role.LENGTH in t.roles for t in likelihood.covariance.terms()) > 1
    rough = found if is_sum else together[1:2]
    kept += [p for p in rough[:_MOST_PEAKS] if p.value >= best - _MISSED * n]
    starts = [peak.theta for peak in kept]
    starts.append(np.where(is_period, highest, starts[0]))
    # Which features matter shows only once they are learned together. At length scales
    # below the rows' spacing all begin switched on, so that a weak one has its chance.
    return distinct(starts + ([at(0.5)] if is_several else []))
