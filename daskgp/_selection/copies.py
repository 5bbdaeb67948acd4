"""Rows that are copies of others, which would drive the learned noise to zero.

Two equal rows with equal targets gain -log(noise) / 2 nats, without limit. Real data
has such rows by accident, and a model that believes them is badly overconfident.
"""

import numpy as np

from .._typing import Array


def without_copies(X: Array, Y: Array) -> Array | None:
    """Return the rows left when copies are dropped, or None if there are no copies.

    Repeats whose targets disagree are real evidence of noise, and all of them stay.
    """
    if X.ndim != 2 or X.dtype != np.float64:
        return None
    order = np.lexsort(X.T)
    is_first = np.append(True, np.diff(X[order], axis=0).any(axis=1))
    if is_first.all():
        return None
    group = is_first.cumsum() - 1
    differs = (Y[order] != Y[order[is_first]][group]).any(axis=1)
    kept = is_first | (np.bincount(group, differs) > 0)[group]
    return None if kept.all() else np.sort(order[kept])


def allowance(n_rows: int, n_distinct: int) -> float:
    """Return how far, in log, copies may pull the noise below its value without them.

    Too little noise harms the queries that repeat a training row, which are about as
    common as the copies. This holds the harm to a few hundredths of a nat a query.
    """
    return float(np.log(min(1 + 0.15 * n_rows / (n_rows - n_distinct), 20.0)))
