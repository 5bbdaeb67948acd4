"""Checks of the GP estimator's parameters."""

import math
from collections.abc import Callable
from numbers import Integral, Real
from os import PathLike
from typing import Any

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from ._inputs import is_lazy, materialise
from ._selection.subsets import Subsets
from ._typing import Array
from .linalg._factor import require_room


def _word(value: Any, *words: str) -> bool:
    return isinstance(value, str) and value in words


def _flag(value: Any) -> bool:
    return isinstance(value, bool | np.bool_)


def _count(value: Any, least: int) -> bool:
    return isinstance(value, Integral) and not _flag(value) and int(value) >= least


_RULES: dict[str, tuple[Callable[[Any], bool], str]] = {
    "kernel": (
        lambda v: v is None or isinstance(v, Kernel),
        "None or an instance of a scikit-learn kernel, such as RBF()",
    ),
    "optimizer": (
        lambda v: v is None or callable(v) or _word(v, "fmin_l_bfgs_b"),
        "'fmin_l_bfgs_b', a callable or None",
    ),
    "n_restarts_optimizer": (lambda v: _count(v, 0), "an integer, at least 0"),
    "normalize_y": (lambda v: _flag(v) or _word(v, "auto"), "True, False or 'auto'"),
    "copy_X_train": (_flag, "True or False"),
    "n_targets": (lambda v: v is None or _count(v, 1), "None or a positive integer"),
    "init": (
        lambda v: (
            isinstance(v, Subsets) or _word(v, "auto", "local", "subsets", "kernel")
        ),
        "'auto', 'local', 'subsets', 'kernel' or a daskgp.Subsets",
    ),
    "max_iter": (lambda v: v is None or _count(v, 0), "None or an integer, at least 0"),
    "tol": (
        lambda v: (
            _word(v, "auto") or (isinstance(v, Real) and 0 <= float(v) < math.inf)
        ),
        "'auto' or a number of nats, at least 0",
    ),
    "trend": (
        lambda v: v is None or callable(v) or _word(v, "constant", "linear"),
        "None, 'constant', 'linear' or a callable that gives basis columns",
    ),
    "log_prior": (lambda v: v is None or callable(v), "None or a function of theta"),
    "checkpoint": (
        lambda v: v is None or isinstance(v, str | PathLike),
        "None or a path",
    ),
    "warm_start": (_flag, "True or False"),
    "block_size": (
        lambda v: _word(v, "auto") or _count(v, 1),
        "'auto' or a positive integer",
    ),
    "verbose": (
        lambda v: _word(v, "auto") or _flag(v) or _count(v, 0),
        "True, False or 'auto'",
    ),
}


def check_parameters(estimator: Any) -> None:
    """Raise ``ValueError`` for the first parameter that is not valid."""
    for name, (is_valid, expected) in _RULES.items():
        if not is_valid(value := getattr(estimator, name)):
            raise ValueError(
                f"The {name!r} parameter must be {expected}. Got {value!r}."
            )
    if estimator.checkpoint is not None and callable(estimator.optimizer):
        raise ValueError(
            "A checkpoint cannot resume a callable optimizer. Drop one of them."
        )


def check_count(value: Any, name: str) -> None:
    """Raise ``ValueError`` unless the value is a positive integer."""
    if not _count(value, 1):
        raise ValueError(f"{name} must be a positive integer. Got {value!r}.")


def check_theta(theta: Any, size: int) -> Array:
    """Return theta as a vector of ``size`` floats."""
    theta = np.array(theta, dtype=np.float64).ravel()
    if len(theta) != size or np.isnan(theta).any():
        raise ValueError(
            f"theta must hold the logarithms of the kernel's {size} free "
            f"hyperparameters, as kernel_.theta does. Got {theta}."
        )
    return theta


def check_size(X: Any) -> None:
    """Refuse a Dask array with far too many rows before computing it."""
    if is_lazy(X) and hasattr(X, "chunks") and X.ndim and not math.isnan(X.shape[0]):
        require_room(X.shape[0])


def as_variances(value: Any, name: str, shape: tuple[int, ...]) -> Array:
    """Return a variance for each row, in one column or in one for each target."""
    values = np.asarray(materialise(value)[0])
    if values.dtype.kind not in "iuf" or not np.all((values >= 0) & (values < np.inf)):
        raise ValueError(
            f"{name} is a variance, so it must hold finite numbers that are at least 0."
        )
    n = shape[0]
    if values.shape not in ((), (1,), (n,), (n, 1), shape):
        raise ValueError(
            f"{name} must be a scalar or have one entry for each of the {n} rows. "
            f"Its shape is {values.shape}."
        )
    columns = values if values.ndim == 2 else values.reshape(-1, 1)
    return np.full((n, columns.shape[1]), columns, dtype=np.float64)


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
