"""Checks of the GP estimator's parameters."""

from os import PathLike
from typing import Any

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from ._common.inputs import require_unmasked
from ._common.rules import (
    AUTO,
    COUNT,
    FLAG,
    NONE,
    VERBOSE,
    Rule,
    check_all,
    integer,
    number,
    one_of,
)
from ._common.typing import Array
from ._selection.subsets import Subsets

_KERNEL = Rule(
    lambda v: isinstance(v, Kernel),
    "an instance of a scikit-learn kernel, such as RBF()",
)
_SUBSETS = Rule(lambda v: isinstance(v, Subsets), "a daskgp.Subsets")
_RULES = {
    "kernel": _KERNEL | NONE,
    "optimizer": one_of("fmin_l_bfgs_b", None) | Rule(callable, "a callable"),
    "n_restarts_optimizer": integer(0),
    "normalize_y": FLAG | AUTO,
    "copy_X_train": FLAG,
    "n_targets": COUNT | NONE,
    "init": one_of("auto", "local", "subsets", "kernel") | _SUBSETS,
    "max_iter": integer(0) | NONE,
    "tol": number(0) | AUTO,
    "trend": one_of(None, "constant", "linear") | Rule(callable, "a basis function"),
    "log_prior": Rule(callable, "a function of theta") | NONE,
    "checkpoint": Rule(lambda v: isinstance(v, str | PathLike), "a path") | NONE,
    "warm_start": FLAG,
    "block_size": COUNT | AUTO,
    "verbose": VERBOSE,
}


def check_parameters(estimator: Any) -> None:
    """Raise ``ValueError`` for the first parameter that is not valid."""
    check_all(estimator, _RULES)
    if estimator.checkpoint is not None and callable(estimator.optimizer):
        raise ValueError(
            "A checkpoint cannot resume a callable optimizer. Drop one of them."
        )


def check_theta(theta: Any, size: int) -> Array:
    """Return theta as a vector of ``size`` floats."""
    require_unmasked(theta, "theta")
    theta = np.array(theta, dtype=np.float64).ravel()
    if len(theta) != size or np.isnan(theta).any():
        raise ValueError(
            f"theta must hold the logarithms of the kernel's {size} free "
            f"hyperparameters, as kernel_.theta does. Got {theta}."
        )
    return theta


def check_kernel(kernel: Kernel, X: Array) -> None:
    """Call the kernel on two rows, so that its own errors come before any work."""
    with np.errstate(all="ignore"):
        K = np.asarray(kernel(X[:2]))
    if K.shape != (len(X[:2]),) * 2:
        raise ValueError(
            f"The kernel must return one covariance for each pair of rows, but for "
            f"{len(X[:2])} rows it returned shape {K.shape}. To combine kernels, add or "
            "multiply them."
        )
    if not np.isfinite(K).all():
        raise ValueError(
            f"The kernel {kernel} gives NaN or infinity on the first rows of X. Check "
            "that its hyperparameters are positive and finite."
        )
