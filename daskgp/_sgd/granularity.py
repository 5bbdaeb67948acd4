"""How finely a fit is cut into partitions and rounds, and where those run."""

import math

from .._runtime import INLINE, Backend
from .._runtime.placement import SGD_FIT, SGD_ROUND, place
from .partitions import Partitions

# The values that a task must process to repay the cost of scheduling it.
_THREAD_GRAIN, _CLUSTER_GRAIN = 250_000, 2_500_000
_GRAINS_PER_ROUND = 16  # Then merging takes a small part of the time.


def grain(backend: Backend) -> int:
    """Return the number of values that makes a task worth its overhead."""
    return _CLUSTER_GRAIN if backend.is_cluster else _THREAD_GRAIN


def place_rows(n_values: int, n_rows: int, count: int | None) -> tuple[Backend, int]:
    """Return the backend for data in memory, and its number of partitions."""
    # A caller who asks for several partitions wants them shared out, however small.
    backend = place(SGD_FIT, n_values if count in (None, 1) else math.inf)
    count = min(count or min(backend.n_threads, n_values // grain(backend)), n_rows)
    return backend if count > 1 or backend.is_cluster else INLINE, count


def place_rounds(data: Partitions, n_rounds: int) -> Backend:
    """Return the data's backend, or this thread if a round's tasks would be too short."""
    if data.backend.is_cluster or data.streamed:
        return data.backend
    size = data.n_values / (n_rounds * len(data.refs))
    return INLINE if place(SGD_ROUND, size) is INLINE else data.backend


def count_rounds(data: Partitions, sync_every: int | None) -> int:
    """Return the number of merges in an epoch."""
    if sync_every is not None:
        return math.ceil(max(s.target.n_rows for s in data.summaries) / sync_every)
    # A sparse round needs new routes, and a streamed one reads the data again.
    if len(data.refs) == 1 or data.is_sparse or data.streamed:
        return 1
    values = data.n_values // len(data.refs)
    return max(1, values // (_GRAINS_PER_ROUND * grain(data.backend)))
