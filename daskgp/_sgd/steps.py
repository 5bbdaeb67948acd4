"""The size of SGD's steps, on the scaled data."""

from .._common.typing import Array
from .conjugate import ConjugateGradients
from .loops import reciprocal
from .records import Options

_SPARSE_STEP = 1.0
_OVERSHOOT = 0.25  # A proposal is too long if less than this part of it is best.
_DIVERGED = 1e12  # Times the first loss.


def safe_step(smoothness: Array, width: float, batch_size: int) -> float:
    """Return a step that keeps SGD stable, given the summed ``Snapshot.smoothness``."""
    if not smoothness.size:
        return _SPARSE_STEP
    fourth, second = smoothness
    # The rows of a batch pull together by at most the trace of the curvature.
    return 0.5 / max(
        (fourth * reciprocal(second)).max() + (batch_size - 1) * width, 1.0
    )


class StepSize:
    """The step of each epoch, under a ``learning_rate``."""

    def __init__(self, options: Options, safe: float, first_loss: float) -> None:
        self._schedule = options.learning_rate
        self._safe = safe
        self._first_loss = first_loss
        self.eta = self._first = options.eta0 or safe

    def review(self, search: ConjugateGradients, n_epochs: int) -> None:
        """Set the next step from what the last epoch proposed."""
        diverged = not search.proposed_loss <= _DIVERGED * self._first_loss
        if self._schedule == "adaptive":
            if diverged or not search.length >= _OVERSHOOT:
                self.eta = min(self.eta / 4, self._safe)
        elif diverged:
            raise ValueError(
                f"SGD diverged in epoch {n_epochs}, because a step of {self.eta:.3g} "
                f"is too large for this data; about {self._safe:.3g} is stable. Lower "
                "eta0, or use learning_rate='adaptive'."
            )
        elif self._schedule == "invscaling":
            self.eta = self._first / (n_epochs + 1) ** 0.25
