"""Copying a user's kernel and fitting it to their data, before anything is learned."""

import copy
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.gaussian_process import kernels as stock
from sklearn.gaussian_process.kernels import Kernel

from .._common.typing import Array
from ._auto_matern import AutoMatern
from ._categorical import Categorical
from ._periodic import Periodic
from ._scales import Scales, is_vectors
from ._wrappers import OnColumns, OnSphere, Wrapper


def _is_plain(kernel: Kernel) -> bool:
    """Say whether a kernel's attributes are known to be just its parameters.

    Reading them is then enough. ``get_params`` and ``clone`` inspect the constructor,
    which takes longer than a small fit.
    """
    cls = type(kernel)
    is_ours = cls in (AutoMatern, Categorical, OnColumns, OnSphere, Periodic)
    return is_ours or (
        cls.__module__ == stock.__name__ and cls is not stock.CompoundKernel
    )


def parameters(kernel: Kernel) -> dict[str, Any]:
    """Return a kernel's own parameters by name."""
    return vars(kernel) if _is_plain(kernel) else kernel.get_params(deep=False)


def parts(kernel: Kernel) -> dict[str, Kernel]:
    """Return those of a kernel's parameters that are kernels."""
    return {k: v for k, v in parameters(kernel).items() if isinstance(v, Kernel)}


def copied(kernel: Kernel) -> Kernel:
    """Return a kernel that shares nothing with this one, as ``clone`` would."""
    if not _is_plain(kernel):
        return clone(kernel)
    twin = object.__new__(getattr(kernel, "_plain", type(kernel)))  # Unguarded.
    for name, value in vars(kernel).items():
        is_kernel = isinstance(value, Kernel)
        setattr(twin, name, copied(value) if is_kernel else copy.deepcopy(value))
    return twin


def adapt(kernel: Kernel, scales: Callable[[], Scales]) -> None:
    """Fill in every ``AutoMatern``, in place. ``scales()`` is called only if needed."""
    if isinstance(kernel, AutoMatern):
        kernel._adapt(scales())
    if isinstance(kernel, Wrapper):
        scales = cache(partial(_changed, kernel, scales))
    for part in parts(kernel).values():
        adapt(part, scales)


def _changed(wrapper: Wrapper, scales: Callable[[], Scales]) -> Scales:
    return wrapper._change(len(scales().std)).scales(scales())


def check_kernel(kernel: Kernel, X: Array) -> None:
    """Call the kernel on two rows, so that its own errors come before any work."""
    with np.errstate(all="ignore"):
        K = np.asarray(kernel(np.nan_to_num(X[:2]) if is_vectors(X) else X[:2]))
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
