"""What a fit would take on the current resources, without running it."""

import math
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
from dask.utils import format_bytes, format_time

from ._common.rules import COUNT
from ._gaussian.estimate import n_factors_in_search
from ._gaussian.factor_cache import require_room
from ._runtime.room import Room
from .linalg._layout import arrange, factor_bytes

_EFFICIENCY = 0.85  # Of the rate of a bare matrix product.
_MOST_MERGED = 20_000_000  # Fewer are merged first, and refused after that.
_SEARCH_COST = 4  # A typical default fit, in factorisations.


@dataclass(frozen=True)
class Plan:
    """The resources that a fit needs. Sizes are in bytes.

    Attributes
    ----------
    block_size : int
        Rows in a tile.
    memory, disk : int
        What the tiles take of each, over all workers.
    fits : bool
        False if ``fit`` would refuse.
    seconds : float
        An estimate from the measured BLAS rate. It leaves out disk and network time.
    """

    block_size: int
    memory: int
    disk: int
    fits: bool
    seconds: float

    def __str__(self) -> str:
        return (
            f"Tiles of {self.block_size:,} rows; {format_bytes(self.memory)} of memory "
            f"and {format_bytes(self.disk)} of disk; "
            + (f"about {format_time(self.seconds)}." if self.fits else "does not fit.")
        )


def check_size(X: Any, n_freed: int) -> None:
    """Refuse far too many rows before computing, copying or checking them.

    The fit will replace a model of ``n_freed`` rows.
    """
    n = len(X) if isinstance(X, list | tuple) else (*getattr(X, "shape", ()), 0)[0]
    if isinstance(n, int) and n > _MOST_MERGED:
        require_room(n, n_freed)


def _flops_per_second() -> float:
    A, best = np.ones((512, 512)), math.inf
    for _ in range(4):
        start = time.perf_counter()
        A @ A
        best = min(best, time.perf_counter() - start)
    return 2 * len(A) ** 3 / best


def plan(n_samples: int, n_features: int, *, learn: bool = True) -> Plan:
    """Estimate a fit on the current Dask client, or on this machine if there is none.

    Parameters
    ----------
    n_samples, n_features : int
    learn : bool, default=True
        Whether hyperparameters are learned. False plans for ``optimizer=None``.

    Returns
    -------
    Plan
    """
    COUNT.check(n_samples, "n_samples")
    COUNT.check(n_features, "n_features")
    n = int(n_samples)
    backend, sizes = arrange(n, None)
    room = Room.on(backend, factor_bytes(n) * (n_factors_in_search(n) if learn else 1))
    graph = backend.graph()
    rate = graph.run([graph.task(("speed",), _flops_per_second)])[0][0]
    flops = n**3 / 3 + n**2 * (50 + 2 * n_features)  # The factor, then the kernel.
    seconds = (
        flops
        * (_SEARCH_COST if learn else 1)
        / (_EFFICIENCY * rate * backend.n_threads)
    )
    return Plan(sizes[0], int(room.in_memory), int(room.on_disk), room.fits, seconds)
