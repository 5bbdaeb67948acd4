"""Telling a Cholesky failure that is only rounding from one that is a fault."""

import numpy as np

from .._common.typing import Array
from .matrix import MOST_JITTER, relative_jitters
from .problem import Evaluation, Problem

_PROBE_ROWS = 1000


def solve_with_jitter(problem: Problem, name: str) -> tuple[Evaluation, float]:
    """Solve a problem that failed as it stands, with the least jitter that works.

    Raises ``LinAlgError``, which calls the kernel ``name``, if jitter is no remedy.
    """
    K = problem.groups()[0][0]
    rows = slice(None, None, -(-len(problem) // _PROBE_ROWS))
    with np.errstate(all="ignore"):
        size, probe = K.mean_diagonal(), K.covariance.upper(K.X[rows])
    cause = _evident_fault(probe + np.diag(K.noise[rows]), size)
    if cause is None:
        for relative in relative_jitters(len(problem)):
            if solved := problem.with_jitter(relative * size).solve():
                return solved, relative * size
        cause = (
            f"Adding {MOST_JITTER:g} of its diagonal did not help, so rounding is not the "
            "cause. Check that the kernel is a valid covariance for these inputs."
        )
    raise np.linalg.LinAlgError(
        f"The kernel {name} does not give a positive definite matrix. {cause}"
    )


def _evident_fault(upper: Array, size: float) -> str | None:
    """Name a fault that a sample of the matrix proves, which spares the retries."""
    if not (np.isfinite(upper).all() and np.isfinite(size)):
        return (
            "It gives NaN or infinity on this data. Check its hyperparameters, and "
            "rescale features that are large enough to overflow."
        )
    smallest = np.linalg.eigvalsh(upper, UPLO="U")[0]
    if smallest < -MOST_JITTER * abs(size):
        return (
            f"It has an eigenvalue of {smallest:.3g}, far beyond rounding, so the "
            "kernel is not a valid covariance for these inputs and more noise would "
            "only hide that. Choose another kernel. (ExpSineSquared, for one, is valid "
            "only for a single feature.)"
        )
    return None
