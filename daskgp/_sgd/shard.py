"""A parameter server's share of the model, and its part in each epoch's search."""

from dataclasses import dataclass, replace

import numpy as np

from .._common.jit import compiled
from .._common.typing import Array
from .deflation import Deflation
from .loops import NOTHING, dot, fresh, frozen, reciprocal


@compiled(reorder_sums=True)
def _squares(g: Array, u: Array, per_diagonal: Array) -> tuple[float, float, float]:
    """Return the squared lengths of a gradient, scaled and not, and of a scaled move."""
    squared_norm, plain, distance = 0.0, 0.0, 0.0
    for j in range(len(g)):
        squared_norm += g[j] * per_diagonal[j] * g[j]
        plain += g[j] * g[j]
    for j in range(len(u)):
        distance += u[j] / per_diagonal[j] * u[j] if per_diagonal[j] else 0.0
    return squared_norm, plain, distance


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
    """The state of the keys of one server."""

    w: Array
    gradient: Array
    ridge: Array  # The curvature of the penalty.
    per_gram: Array  # The inverse of a column's mean square.
    per_diagonal: Array  # The inverse of the two together.
    slope: Array  # The gradient, per unit of each column's mean square.
    damping: Array  # And the penalty's curvature.
    deflation: Deflation | None
    moves: tuple[Move, ...] = ()

    @staticmethod
    def at(
        w: Array,
        gradient: Array,
        gram: Array,
        ridge: Array,
        deflation: Deflation | None,
    ) -> Shard:
        """Return the state at the starting point."""
        per_gram = reciprocal(gram)
        per_diagonal = reciprocal(_apply(np.add, gram, ridge))
        slope, damping = (_apply(np.multiply, v, per_gram) for v in (gradient, ridge))
        return Shard(
            w, gradient, ridge, per_gram, per_diagonal, slope, damping, deflation
        )

    def __sizeof__(self) -> int:
        return self.w.nbytes * (7 + 2 * len(self.moves))

    def proposal(self, merged: Array) -> Array:
        """Return SGD's move, with a gradient step for each key that it missed."""
        u = fresh(len(self.w))
        _propose(u, *map(frozen, (merged, self.gradient, self.per_diagonal)))
        return u

    def change(self, u: Array) -> Array:
        """Return how a move changes the weights."""
        return self.deflation.change(u) if self.deflation else u

    def trial(self, u: Array, summed: Array, weight: float) -> Move:
        """Return a proposal with its effect, given the partitions' summed effects."""
        with np.errstate(over="ignore", invalid="ignore"):  # Divergence is handled.
            Hu = _apply(np.multiply, self.ridge, self.change(u))
            _add_multiple(Hu, 1.0 / weight, frozen(summed))
            return Move(u, self.deflation.curvature(Hu, u) if self.deflation else Hu)

    def sizes(self) -> tuple[float, float, float]:
        """Return this server's part of what ``ConjugateGradients.observe`` needs."""
        last = self.moves[0].u if self.moves else NOTHING
        return _squares(frozen(self.gradient), frozen(last), frozen(self.per_diagonal))

    def products(self, trial: Move) -> Array:
        """Return this server's part of the inner products that choose a move."""
        u = trial.u
        own = *self.sizes(), dot(self.gradient, u), dot(u, trial.Hu)
        return np.array([*own, *(dot(u, move.Hu) for move in self.moves)])

    def advance(self, trial: Move, factors: Array, n_kept: int) -> Shard:
        """Move by a combination of the trial and the earlier moves."""
        u, Hu = (_apply(np.multiply, v, factors[0]) for v in (trial.u, trial.Hu))
        for factor, move in zip(factors[1:], self.moves, strict=False):
            _add_multiple(u, factor, frozen(move.u))
            _add_multiple(Hu, factor, frozen(move.Hu))
        moves = (Move(u, Hu), *self.moves)[:n_kept]
        w = _apply(np.add, self.w, self.change(u))
        gradient = _apply(np.add, self.gradient, Hu)
        slope = _apply(np.multiply, gradient, self.per_gram)
        return replace(self, w=w, gradient=gradient, slope=slope, moves=moves)
