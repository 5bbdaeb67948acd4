"""Rows that are copies of others, which would drive the learned noise to zero.

Two equal rows with equal targets gain -log(noise) / 2 nats, without limit. Real data
has such rows by accident, and a model that believes them is badly overconfident.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .._common.typing import Array
from ..kernels._nodes import Role
from ..kernels._scales import is_vectors
from .objective import Likelihood, Space


def without_copies(X: Array, Y: Array) -> Array | None:
    """Return the rows left when copies are dropped, or None if there are no copies.

    Repeats whose targets disagree are real evidence of noise, and all of them stay.
    """
    if not is_vectors(X):
        return None
    order = np.lexsort(X.T)
    is_first = np.append(True, np.diff(X[order], axis=0).any(axis=1))
    if is_first.all():
        return None
    group = is_first.cumsum() - 1
    differs = (Y[order] != Y[order[is_first]][group]).any(axis=1)
    kept = is_first | (np.bincount(group, differs) > 0)[group]
    return None if kept.all() else np.sort(order[kept])


@dataclass(frozen=True)
class NoiseFloor:
    """A lower bound on the noise, a little below its estimate without the copies."""

    distinct: Likelihood
    space: Space  # With no floor.
    is_noise: Array
    allowance: float  # How far, in log, the copies may pull the noise down.

    @classmethod
    def of(cls, likelihood: Likelihood, space: Space) -> Self | None:
        """Return None if there are no copies, or there is no noise to learn."""
        is_noise = space.has(Role.NOISE)
        rows = (
            without_copies(likelihood.X, likelihood.data.Y) if is_noise.any() else None
        )
        if rows is None:
            return None
        # Too little noise harms the queries that repeat a training row, which are about
        # as common as the copies. This holds the harm to a few hundredths of a nat each.
        n = len(likelihood.X)
        factor = min(1 + 0.15 * n / (n - len(rows)), 20.0)
        return cls(likelihood.subset(rows), space, is_noise, float(np.log(factor)))

    def under(self, estimate: Array, at_most: Array | float = np.inf) -> Space:
        """Return the space whose floor follows from a theta learned without copies."""
        floor = self.space.clip(np.minimum(estimate - self.allowance, at_most))
        lower = np.where(self.is_noise, floor, self.space.lower)
        return replace(self.space, lower=lower)

    def holds(self, theta: Array, floored: Space) -> bool:
        """Say whether theta rests on a floor that is not one of the kernel's bounds."""
        is_raised = floored.lower > self.space.lower
        return bool((is_raised & (theta < floored.lower + 1e-6)).any())
