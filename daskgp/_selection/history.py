"""The record of a search: for ``history_``, the progress bar and the checkpoint."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._runtime import stage
from .checkpoint import Checkpoint, SearchState
from .objective import Step
from .optimizer import Climb


class History:
    """The steps of every stage of a search on ``n`` rows, as users see them."""

    def __init__(self, n: int, checkpoint: Checkpoint | None) -> None:
        self.entries: list[dict[str, Any]] = []
        self.starts: str | None = None  # Set once no start is left but the one in hand.
        self._n, self._checkpoint = n, checkpoint
        self._started, self._best = time.perf_counter(), -np.inf

    def resume(self, saved: SearchState) -> None:
        """Take up a saved history, less its last point, which is evaluated again."""
        self.entries = saved.history[:-1]
        self._started -= saved.history[-1]["seconds"]

    def record(
        self, name: str, rows: int, steps: Sequence[Step], exact: bool = False
    ) -> None:
        """Add steps, the last of which has just been taken."""
        now = time.perf_counter() - self._started
        self.entries += [
            {
                "stage": name,
                "rows": rows,
                "theta": step.theta.copy(),
                "likelihood": step.value,
                "exact": exact,
                "seconds": now - (steps[-1].seconds - step.seconds),
            }
            for step in steps
        ]

    def record_climb(self, climb: Climb) -> None:
        """Add the latest point of a climb on all the data, and save it if it is the best."""
        last = self.entries[-1] if self.entries else None
        if (
            last
            and last["stage"] == "full"
            and not last["exact"]
            and (last["theta"] == climb.theta).all()
        ):
            self.entries.pop()  # The point has been evaluated again.
            self._best = min(self._best, climb.point.value)
        self.record("full", self._n, climb.steps[-1:], not climb.point.is_estimate)
        stage(f"Search on all {self._n:,} rows, step {climb.n_iter + 1}")
        if self._checkpoint and climb.point.value >= self._best:
            self._best = climb.point.value
            state = SearchState(climb.theta, climb.n_iter, self.entries, self.starts)
            self._checkpoint.save(state)
