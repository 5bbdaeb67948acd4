"""A copy of a cluster's tiles in this process, for a loop of small calls.

A substitution waits for a round trip between the workers at each tile row, however few
its columns. The copy is made once such calls have taken as long as fetching it will,
so a model that is asked only now and then never pays for one.
"""

from itertools import groupby

import numpy as np
from dask.typing import Key

from .._common.typing import Array
from .._runtime import INLINE, Backend
from .._runtime.workarounds import Lock
from ._triangle import Tiles

_BYTES_PER_CALL = 2**26  # Fetching these takes about as long as one call's round trips.
_MOST_BYTES = 2**32  # And so does reading these from memory.
_SHARE = 0.25  # Of the free memory. The rest is the caller's.


class LocalCopy:
    """Tiles by their keys, so that a factor that grows fetches only its new ones."""

    def __init__(self) -> None:
        self._tiles: dict[Key, Array] = {}
        self._n_calls = 0
        self._lock = Lock()

    def of(self, L: Tiles, size: float, backend: Backend) -> Tiles | None:
        """Return arrays for the futures L, of ``size`` bytes, or None to work without."""
        with self._lock:
            held = {
                f.key: self._tiles[f.key] for f in L.values() if f.key in self._tiles
            }
            self._tiles = held
            if missing := sorted(
                i for i, future in L.items() if future.key not in held
            ):
                is_due = size <= min(self._n_calls * _BYTES_PER_CALL, _MOST_BYTES)
                self._n_calls += 1
                own = sum(tile.nbytes for tile in held.values())
                if not is_due or size > _SHARE * (INLINE.memory() + own):
                    held.clear()
                    return None
            # Tiles pass through the scheduler's memory, so they come a row at a time.
            for _, row in groupby(missing, key=lambda index: index[0]):
                futures = {L[index].key: L[index] for index in row}
                for key, tile in backend.client.gather(futures).items():
                    held[key] = np.require(tile, requirements=["F", "A", "W"])
            return {index: held[future.key] for index, future in L.items()}
