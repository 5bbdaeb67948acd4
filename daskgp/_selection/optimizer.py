"""L-BFGS within bounds, preconditioned by the average information matrix.

Each step maximises a quadratic model of the likelihood inside a box, the trust
region. The model's curvature is the average information, corrected by the latest
changes of the gradient. There are few hyperparameters, so it is a dense matrix.
"""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dposv

from .._common.jit import compiled
from .._common.typing import Array
from ..kernels._nodes import Role
from .objective import Known, Objective, Point, Space, Step
from .prior import with_prior

LOOSE = 0.1  # A tolerance, in nats, that is enough to tell optima apart.
_MEMORY = 4  # Older gradients describe curvature that is no longer there.
_FAR = 20.0  # s.H.s of a step too long to say anything of the curvature here.
_WEAK = 1.0  # Curvature, in nats, below which a hyperparameter has next to no effect.
_FIRST_RADIUS = 2.0
_LARGEST_RADIUS = 3.0
_MOST_STRETCH = 3.0
_LEFT_OVER = 0.3  # Of the gain that a step expects, about this much remains after it.
_SHORT = 0.5  # In log. The model can be trusted over a step no longer than this.
_NEGLIGIBLE = 0.01  # Nats. So can the move of an entry that changes less.
_SMALLEST_RADIUS = 1e-7
_MOST_RETREATS = 12
_SWEEPS = 50  # Of coordinate ascent. They cost about as much as a few solves.
# The kernel is nearly linear in exp(power * theta) where theta has little effect.
_POWERS = {Role.AMPLITUDE: 1.0, Role.NOISE: 1.0, Role.LENGTH: -2.0}


@dataclass
class Climb:
    """The best point so far, and how it was reached."""

    point: Point
    steps: list[Step]
    n_iter: int = 0
    converged: bool = False
    gradient: Array | None = None  # At ``point``, once it has been paid for.
    curvature: Array | None = None  # The latest.

    @property
    def theta(self) -> Array:
        """The hyperparameters at ``point``."""
        return self.steps[-1].theta


def begin(
    objective: Objective, candidates: Sequence[Array], space: Space
) -> Climb | None:
    """Start at the best candidate. If none is feasible, retreat from the first."""
    started = time.perf_counter()
    best: tuple[Point, Array] | None = None
    for theta in candidates:
        point = objective(theta)
        if point is not None and (best is None or point.value > best[0].value):
            best = point, theta
        del point  # Its factor must go before the next is made.
    theta = candidates[0]
    for _ in range(_MOST_RETREATS):
        if best is not None or np.array_equal(theta, theta := space.safer(theta)):
            break
        if (point := objective(theta)) is not None:
            best = point, theta
    if best is None:
        return None
    return Climb(best[0], [Step(best[1], best[0].value, time.perf_counter() - started)])


@compiled()
def _update(B: Array, Bs: Array, s: Array, y: Array) -> None:
    """Apply a BFGS update in place, for a step s and a fall in the gradient y."""
    sBs, sy, mix = 0.0, 0.0, 1.0
    for i in range(len(s)):
        sBs, sy = sBs + s[i] * Bs[i], sy + s[i] * y[i]
    if not sBs > 0:
        return
    if sy < 0.2 * sBs:  # Powell's damping keeps B positive definite.
        mix, sy = 0.8 * sBs / (sBs - sy), 0.2 * sBs
    for i in range(len(s)):
        for j in range(len(s)):
            u, v = mix * y[i] + (1 - mix) * Bs[i], mix * y[j] + (1 - mix) * Bs[j]
            B[i, j] += u * (v / sy) - Bs[i] * (Bs[j] / sBs)


def _corrected(H: Array, pairs: Sequence[tuple[Array, Array]]) -> Array:
    B = H.copy()
    for s, y in pairs:
        _update(B, B.dot(s), s, y)
    return B


@compiled()
def _coordinate_ascent(B: Array, g: Array, low: Array, high: Array, d: Array) -> bool:
    """Move d from 0 towards the best, and say whether it has arrived, to rounding.

    One sweep can put any number of entries on a wall. B gains a slight ridge, which
    settles directions that have no curvature at all.
    """
    slope = g.copy()
    for i in range(len(g)):
        B[i, i] += 1e-10 * B[i, i] + 1e-40
    for _ in range(_SWEEPS):
        is_still = True
        for i in range(len(g)):
            best = min(max(d[i] + slope[i] / B[i, i], low[i]), high[i])
            move, d[i] = best - d[i], best
            is_still &= abs(move) <= 1e-14 * abs(best)
            if move != 0:
                for j in range(len(g)):
                    slope[j] -= move * B[i, j]
        if is_still:
            return True
    return False


def _maximise_quadratic(B: Array, g: Array, low: Array, high: Array) -> Array:
    """Return the d in [low, high] that maximises g.d - d.B.d / 2, by active sets."""
    B, d = B.copy(), np.zeros(len(g))
    if _coordinate_ascent(B, g, low, high, d):
        return d
    slope, free = g - B @ d, (low < d) & (d < high)
    for _ in range(4 * len(g) + 4):
        if len(i := free.nonzero()[0]):
            move = dposv(B[i[:, None], i], slope[i])[1]
            wall = np.where(move > 0, high[i], low[i])
            room = (wall - d[i]) / np.where(move == 0, -1e-200, move)
            first = room.argmin()
            d[i] += min(room[first], 1.0) * move
            if room[first] < 1:
                d[i[first]], free[i[first]] = wall[first], False
            slope = g - B @ d
            if room[first] < 1:
                continue
        # Let go of the wall that holds back the most.
        pull = (
            slope**2 / B.diagonal() * (~free & np.where(slope > 0, d < high, d > low))
        )
        if not pull.max() > 1e-18:
            break
        free[pull.argmax()] = True
    return d


@compiled()
def _box(
    curvature: Array, powers: Array, below: Array, above: Array, radius: float
) -> Array:
    """Return rows of each entry's power, its limits in theta, and those in the model.

    A hyperparameter that is switched off (a huge length scale, a tiny variance) lies
    on a plateau in log space, where steps crawl or stop short. In u = exp(power theta)
    there is no plateau, so such entries move by a relative change of u instead.
    """
    box = np.zeros((5, len(powers)))
    for i in range(len(powers)):
        power, down, up = powers[i] * (curvature[i] < _WEAK), -radius, radius
        if power != 0:  # Switching on may go as far as it takes to have an effect.
            effect = radius / math.sqrt(max(curvature[i], 1e-18))
            on = math.log1p(abs(power) * effect) / power
            down, up = (on, up) if power < 0 else (down, on)
        low, high = down, up = max(down, below[i]), min(up, above[i])
        if power != 0:
            low, high = math.expm1(power * down) / power, math.expm1(power * up) / power
        box[:, i] = power, down, up, low, high
    return box


@compiled()
def _in_theta(d: Array, box: Array) -> Array:
    """Return the move of theta for the model's step. It lands exactly on any limit."""
    move = d.copy()
    for i in range(len(d)):
        power, down, up, low, high = box[:, i]
        if d[i] <= low:
            move[i] = down
        elif d[i] >= high:
            move[i] = up
        elif power != 0:
            move[i] = math.log1p(power * d[i]) / power
    return move


def _propose(
    B: Array, g: Array, theta: Array, space: Space, powers: Array, radius: float
) -> tuple[Array, float, Array]:
    """Return the next theta, the gain that the model expects, and the model's step."""
    below, above = space.lower - theta, space.upper - theta
    box = _box(B.diagonal().copy(), powers, below, above, radius)
    d = _maximise_quadratic(B, g, box[3], box[4])
    expected = float(g.dot(d) - 0.5 * d.dot(B).dot(d))
    return space.clip(theta + _in_theta(d, box)), expected, d


def _is_short(H: Array, d: Array) -> bool:
    return bool(((np.abs(d) <= _SHORT) | (H.diagonal() * d * d < _NEGLIGIBLE)).all())


def _try(objective: Objective, climb: Climb, theta: Array, started: float) -> float:
    """Move the climb to theta if that is better, and return the gain."""
    point = objective(theta)
    if point is None:
        return -np.inf
    gain = point.value - climb.point.value
    if gain > 0:
        climb.point, climb.gradient = point, None
        climb.steps.append(Step(theta, point.value, time.perf_counter() - started))
    return gain


def ascend(
    objective: Objective,
    climb: Climb,
    space: Space,
    max_iter: int,
    tol: float,
    on_step: Callable[[Climb], bool] | None = None,
) -> Climb:
    """Continue a climb until less than ``tol`` nats remain, or for ``max_iter`` steps.

    A trial point costs a factorisation; only accepted points cost a gradient too.
    ``on_step`` sees each of those, and returns True to break off. An estimated point
    has to be evaluated again anyway, so a short last step from one is taken on trust,
    unless there is a prior, which may have a wall that the model knows nothing of.
    """
    started = time.perf_counter() - climb.steps[-1].seconds
    powers, radius = space.by_role(_POWERS), _FIRST_RADIUS
    pairs: list[tuple[Array, Array]] = []
    last: tuple[Array, Array] | None = None
    climb.converged = False
    while not climb.converged and (
        climb.gradient is not None or climb.n_iter < max_iter
    ):
        if climb.gradient is None or climb.curvature is None:
            climb.n_iter += 1
            climb.gradient = climb.point.gradient()
            climb.curvature = climb.point.curvature()
        theta, g, H = climb.theta, climb.gradient, climb.curvature
        if not (np.isfinite(g).all() and np.isfinite(H).all()):
            break
        if last is not None:
            s, y = theta - last[0], last[1] - g
            is_near = s @ H @ s < _FAR or _is_short(H, s)
            pairs = [*pairs, (s, y)][-_MEMORY:] if is_near else []
        last, B = (theta, g), _corrected(H, pairs)
        trial, expected, d = _propose(B, g, theta, space, powers, radius)
        # It may be only the box, or an old correction, that promises so little.
        if expected < tol:
            radius, B, pairs = _LARGEST_RADIUS, H, []
            trial, expected, d = _propose(B, g, theta, space, powers, radius)
        while True:
            length = min(float(np.abs(d).max()), radius)
            is_last = _LEFT_OVER * expected < tol
            may_trust = climb.point.is_estimate and space.log_prior is None
            if is_last and may_trust and _is_short(H, d):
                climb.point = Known(climb.point.value + expected, g - B @ d, H, True)
                climb.gradient, climb.converged = None, True
                seconds = time.perf_counter() - started
                climb.steps.append(Step(trial, climb.point.value, seconds))
                if on_step is not None:
                    on_step(climb)
                return climb
            if expected < tol or radius < _SMALLEST_RADIUS:
                climb.converged = True
                return climb
            if (gain := _try(objective, climb, trial, started)) > 0:
                break
            radius, B, pairs = length / 4, H, []
            trial, expected, d = _propose(B, g, theta, space, powers, radius)

        # The parabola through the slope and both values says what is left on this line.
        slope = float(g @ d)
        stretch = (
            min(slope / (2 * (slope - gain)), _MOST_STRETCH)
            if gain < slope
            else _MOST_STRETCH
        )
        left = stretch * slope - stretch**2 * (slope - gain) - gain
        if stretch > 1 and left > max(tol, 0.15 * gain):
            further = space.clip(
                trial + (stretch - 1) * np.clip(trial - theta, -radius, radius)
            )
            _try(objective, climb, further, started)
        else:
            # A small step that went as expected leaves less than tol. Checking that
            # would cost a gradient, which is twice the price of the step itself.
            climb.converged = is_last and left < tol and not climb.point.is_estimate
        if gain < 0.25 * expected:
            radius = length / 2
        elif gain > 0.6 * expected:
            radius = min(max(radius, 2 * length), _LARGEST_RADIUS)
        if on_step is not None and on_step(climb):
            break
    return climb


def optimise(
    likelihood: Objective,
    starts: Sequence[Array],
    space: Space,
    max_iter: int,
    tol: float,
) -> list[Step]:
    """Return the steps of a climb from the best start, or none if none is feasible."""
    objective = with_prior(likelihood, space)
    climb = begin(objective, starts, space)
    return [] if climb is None else ascend(objective, climb, space, max_iter, tol).steps
