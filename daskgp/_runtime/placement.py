"""Where work runs: in the calling thread, on local threads, or on the cluster."""

import math
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

from .backend import INLINE, Backend
from .choice import current_backend


class Work(NamedTuple):
    """The largest work of one kind that stays in the calling thread, and in its process."""

    inline: float
    local: float = math.inf


# Below each size, starting the tasks would take longer than sharing them saves.
# A pass over a kernel matrix, in rows. One tile has BLAS's own threads.
MATRIX = Work(640, 2000)
# The small fits that start a search, in rows of all the data. Tiny ones hold the GIL.
STARTS = Work(256, 2000)
# A function of each row on its own, such as the posterior mean, in flops.
ROWS = Work(2e8, 5e10)
# Substitution through tiles that are in this process, in flops.
SOLVE = Work(1e8)
# The same for too few columns to give each thread a batch, which BLAS's own threads
# share better. Longer work goes through Dask, which shows its progress.
NARROW_SOLVE = Work(2e11)
# The same for one vector, in rows.
VECTOR_SOLVE = Work(4000)
# A linear regression on data in memory, in stored values.
SGD_FIT = Work(500_000, 500_000)
# One partition's round of it, in stored values. Rows on a cluster stay there.
SGD_ROUND = Work(62_500)

_is_nested: ContextVar[bool] = ContextVar("daskgp_nested", default=False)


def place(work: Work, size: float) -> Backend:
    """Return the backend for work of this kind and size."""
    if size <= work.inline or _is_nested.get():
        return INLINE
    return current_backend(allow_cluster=size > work.local)


def run_inline[T](function: Callable[..., T], *args: Any) -> T:
    """Return ``function(*args)``, with all its work kept in the calling thread."""
    with _is_nested.set(True):
        return function(*args)
