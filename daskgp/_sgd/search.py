"""The weights at their homes, and the exact search that ends each epoch.

An epoch of SGD proposes a move u. The objective is quadratic, so one more pass,
which finds how u changes the gradient, gives the best combination of u and the
last few moves (flexible conjugate gradients). The loss never rises,
whatever the partitions propose.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._common.jit import compiled
from .._common.typing import Array
from .loops import NOTHING, fresh, frozen
from .problem import reciprocal

_SMALL = 1_000_000  # Values, over which an epoch takes a few milliseconds.
_SUMMED = 1e-26  # The squared gradient, per unit of loss, that rounding leaves in sums.
_MARGIN = 0.25  # Of the tolerance, since the least curvature is an estimate.


@compiled(reorder_sums=True)
def _dot(a: Array, b: Array) -> float:
    total = 0.0
    for j in range(len(a)):
        total += a[j] * b[j]
    return total


def dot(a: Array, b: Array) -> float:
    """Return the inner product. BLAS would round by its number of threads."""
    return _dot(frozen(a), frozen(b))


@compiled(reorder_sums=True)
def _squares(g: Array, u: Array, per_diagonal: Array) -> tuple[float, float, float]:
    """Return the squared lengths of a gradient, scaled and not, and of a scaled move."""
    steepness, plain, distance = 0.0, 0.0, 0.0
    for j in range(len(g)):
        steepness += g[j] * per_diagonal[j] * g[j]
        plain += g[j] * g[j]
    for j in range(len(u)):
        distance += u[j] / per_diagonal[j] * u[j] if per_diagonal[j] else 0.0
    return steepness, plain, distance


@compiled()
def _add_multiple(total: Array, factor: float, values: Array) -> None:
    for j in range(len(total)):
        total[j] += factor * values[j]


@compiled()
def _propose(u: Array, merged: Array, gradient: Array, per_diagonal: Array) -> None:
    for j in range(len(u)):
        u[j] = merged[j] if merged[j] != 0.0 else -gradient[j] * per_diagonal[j]


def _apply(function: np.ufunc, a: Array, b: Array | float) -> Array:
    return function(a, b, out=fresh(len(a)))


@dataclass(frozen=True)
class Move:
    """A change of the weights, and the change of the gradient that it causes."""

    u: Array
    Hu: Array

    def __sizeof__(self) -> int:
        return 2 * self.u.nbytes


@dataclass(frozen=True)
class Shard:
    """The state of the keys of one home."""

    w: Array
    gradient: Array
    ridge: Array  # The curvature of the penalty.
    per_mass: Array  # The inverse of a column's mean square.
    per_diagonal: Array  # The inverse of the two together.
    slope: Array  # The gradient, per unit of each column's mass.
    damping: Array  # And the penalty's curvature.
    history: tuple[Move, ...] = ()

    @staticmethod
    def at(w: Array, gradient: Array, mass: Array, ridge: Array) -> Shard:
        """Return the state at the starting point."""
        per_mass, per_diagonal = (
            reciprocal(mass),
            reciprocal(_apply(np.add, mass, ridge)),
        )
        slope, damping = (_apply(np.multiply, v, per_mass) for v in (gradient, ridge))
        return Shard(w, gradient, ridge, per_mass, per_diagonal, slope, damping)

    def __sizeof__(self) -> int:
        return self.w.nbytes * (7 + 2 * len(self.history))

    def proposal(self, merged: Array) -> Array:
        """Return SGD's move, with a gradient step for each key that it missed."""
        u = fresh(len(self.w))
        _propose(u, *map(frozen, (merged, self.gradient, self.per_diagonal)))
        return u

    def trial(self, u: Array, summed: Array, weight: float) -> Move:
        """Return a proposal with its effect, given the partitions' summed effects."""
        with np.errstate(over="ignore", invalid="ignore"):  # Divergence is handled.
            Hu = _apply(np.multiply, self.ridge, u)
        _add_multiple(Hu, 1.0 / weight, frozen(summed))
        return Move(u, Hu)

    def sizes(self) -> tuple[float, float, float]:
        """Return this home's part of what ``Search.observe`` needs."""
        last = self.history[0].u if self.history else NOTHING
        return _squares(frozen(self.gradient), frozen(last), frozen(self.per_diagonal))

    def products(self, trial: Move) -> Array:
        """Return this home's part of the inner products that ``Search.choose`` needs."""
        u = trial.u
        own = *self.sizes(), dot(self.gradient, u), dot(u, trial.Hu)
        return np.array([*own, *(dot(u, move.Hu) for move in self.history)])

    def advance(self, trial: Move, factors: Array, n_kept: int) -> Shard:
        """Move by a combination of the trial and the earlier moves."""
        u, Hu = (_apply(np.multiply, v, factors[0]) for v in (trial.u, trial.Hu))
        for factor, move in zip(factors[1:], self.history, strict=False):
            _add_multiple(u, factor, frozen(move.u))
            _add_multiple(Hu, factor, frozen(move.Hu))
        history = (Move(u, Hu), *self.history)[:n_kept]
        w, gradient = _apply(np.add, self.w, u), _apply(np.add, self.gradient, Hu)
        slope = _apply(np.multiply, gradient, self.per_mass)
        return replace(self, w=w, gradient=gradient, slope=slope, history=history)


@dataclass(frozen=True)
class Landscape:
    """What is known of the objective before the search. See ``resolution``."""

    scale: float  # The size of the losses that are subtracted from each other.
    alpha: float
    flatness: float
    rounding: float

    def hides(self, curvature: float) -> bool:
        """Say whether rounding could hide a hundredth of the loss in so flat a direction."""
        return 0.02 * curvature < _SUMMED + self.rounding


class Search:
    """Chooses each epoch's combination from the shards' inner products.

    The data stores ``n_values``.
    """

    def __init__(
        self, loss: float, landscape: Landscape, n_values: int, n_keys: int
    ) -> None:
        self.loss, self._landscape = loss, landscape
        # Combine as many earlier moves as cost less than a pass over the data.
        self._depth = min(max(2, max(n_values, _SMALL) // (4 * n_keys)), 100)
        self._curvatures: list[float] = []  # Of the kept moves, the newest first.
        self._steepness = self._plain_steepness = np.inf
        self._flattest = landscape.flatness
        self.gain = 0.0  # What the last epoch took off the loss.
        self.length = 1.0  # Of the last proposal, the multiple that was best alone.
        self.proposed_loss = loss  # What the last proposal would have reached.

    @property
    def n_kept(self) -> int:
        """The number of moves that the shards must remember."""
        return len(self._curvatures)

    def observe(self, sizes: Sequence[Any]) -> None:
        """Note the size of the gradient, and the curvature along the last move."""
        with np.errstate(all="ignore"):
            self._steepness, self._plain_steepness, distance = np.sum(sizes, axis=0)
            if distance > 0:
                self._flattest = min(self._flattest, self._curvatures[0] / distance)

    def choose(self, products: Sequence[Array]) -> Array | None:
        """Return the factors of the trial and of the earlier moves, or None to stay."""
        self.observe([own[:3] for own in products])
        with np.errstate(all="ignore"):
            slope, curvature, *overlaps = np.sum(products, axis=0)[3:]
            self.proposed_loss = float(self.loss + slope + curvature / 2)
            self.length = float(-slope / curvature)
            # The kept moves are conjugate to each other and normal to the gradient.
            shares = np.array(overlaps) / self._curvatures
            remaining = curvature - dot(shares, np.array(overlaps))
        if self.is_exact or not (np.isfinite(self.proposed_loss) and curvature > 0):
            self.gain = 0.0
            return None
        if not remaining > 1e-9 * curvature:  # Nothing new but rounding errors.
            shares, remaining, self._curvatures = shares[:0], curvature, []
        factor = -slope / remaining
        self.gain = gain = float(-slope * factor / 2)
        self.loss = max(self.loss - gain, 0.0)
        if not gain > 0:
            self._curvatures = []
        else:
            self._curvatures = [2 * gain, *self._curvatures][: self._depth]
        return factor * np.append(1.0, -shares)

    @property
    def is_exact(self) -> bool:
        """Whether the gradient is down to the rounding errors of its sums, or of X."""
        known = self._landscape
        return bool(
            self._steepness <= _SUMMED * known.scale + known.rounding * self.loss
        )

    def is_within(self, tol: float) -> bool:
        """Say whether the loss is within ``tol`` times itself of the least.

        What is left to gain is at most |gradient|^2 / (2 x the least curvature), on
        the scaled data. In the caller's units, the penalty is such a curvature.
        """
        known = self._landscape
        limit = 2 * _MARGIN * tol * max(self.loss, 1e-12 * known.scale)
        return bool(
            self._steepness <= limit * self._flattest
            or (
                self._steepness <= limit and self._plain_steepness < limit * known.alpha
            )
        )
