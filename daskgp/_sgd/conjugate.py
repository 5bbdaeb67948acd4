"""The exact search that ends each epoch.

An epoch of SGD proposes a move u. The objective is quadratic, so one more pass,
which finds how u changes the gradient, gives the best combination of u and the
last few moves (flexible conjugate gradients). The loss never rises,
whatever the partitions propose.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._common.typing import Array
from .loops import dot

_SMALL = 1_000_000  # Values, over which an epoch takes a few milliseconds.
_SUMMED = 1e-26  # The squared gradient, per unit of loss, that rounding leaves in sums.
_NEGLIGIBLE = 1e-12  # Of the first loss. A smaller one is lost in subtractions.
_AGREEMENT = 1e-8  # Sums of cancelling terms give a loss to about half its digits.
_MARGIN = 0.25  # Of the tolerance, since the least curvature is an estimate.


@dataclass(frozen=True)
class Conditioning:
    """What is known of the objective before the search. See ``resolution``."""

    scale: float  # The size of the losses that are subtracted from each other.
    alpha: float
    least_curvature: float
    rounding: float


class ConjugateGradients:
    """Chooses each epoch's combination from the shards' inner products.

    The data stores ``n_values``.
    """

    def __init__(
        self, loss: float, conditioning: Conditioning, n_values: int, n_keys: int
    ) -> None:
        self.loss, self._conditioning = loss, conditioning
        # Combine as many earlier moves as cost less than a pass over the data.
        self._depth = min(max(2, max(n_values, _SMALL) // (4 * n_keys)), 100)
        self._curvatures: list[float] = []  # Of the kept moves, the newest first.
        self._squared_norm = self._plain_norm = np.inf
        self._least_curvature = conditioning.least_curvature
        self.growth = 1.0  # How far cancellation has magnified the rounding errors.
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
            self._squared_norm, self._plain_norm, distance = np.sum(sizes, axis=0)
            if distance > 0:
                self._least_curvature = min(
                    self._least_curvature, self._curvatures[0] / distance
                )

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
        self.growth *= float(curvature / remaining)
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
        known = self._conditioning
        return bool(
            self._squared_norm <= _SUMMED * known.scale + known.rounding * self.loss
        )

    def agrees_with(self, loss: float, tol: float | None) -> bool:
        """Say whether the running loss is, within the tolerance, a freshly summed one."""
        size = max(loss, _NEGLIGIBLE * self._conditioning.scale)
        return abs(loss - self.loss) <= _MARGIN * max(tol or 0.0, _AGREEMENT) * size

    def is_within(self, tol: float) -> bool:
        """Say whether the loss is within ``tol`` times itself of the least.

        What is left to gain is at most |gradient|^2 / (2 x the least curvature), on
        the scaled data. In the caller's units, the penalty is such a curvature.
        """
        known = self._conditioning
        limit = 2 * _MARGIN * tol * max(self.loss, _NEGLIGIBLE * known.scale)
        return bool(
            self._squared_norm <= limit * self._least_curvature
            or (self._squared_norm <= limit and self._plain_norm < limit * known.alpha)
        )
