"""Kernels that we can only call: users' own classes, and ``PairwiseKernel``.

What such a kernel returns may be its own cache, so it is never written to.
"""

import copy
import math
from functools import cached_property
from typing import Self

import numpy as np
from sklearn import clone, config_context
from sklearn.gaussian_process.kernels import Kernel

from .._common.typing import Array
from .._runtime.workarounds import one_blas_thread
from ._nodes import Node, Role, row_dots
from ._scales import Scales
from ._strips import Strip

_DIAGONAL_ROWS = 64
_CHECKED = {"assume_finite": True, "skip_parameter_validation": True}


def _checked(K: Array, *inputs: Array) -> Array:
    if np.shape(K) != (expected := (len(inputs[0]), len(inputs[-1]))):
        raise ValueError(f"The kernel gave shape {np.shape(K)} in place of {expected}.")
    return K


class Opaque(Node):
    """Any kernel, through scikit-learn's interface."""

    is_compiled = False

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.roles = (Role.UNKNOWN,) * kernel.n_dims

    def at(self, theta: Array) -> Self:
        if not len(theta):
            return self
        kernel, moved = self._with_theta(theta), object.__new__(type(self))
        vars(moved).update(vars(self), kernel=kernel)
        return moved

    @cached_property
    def _positions(self) -> dict[str, int | slice] | None:
        """Each hyperparameter's place in theta, unless the kernel has a way of its own."""
        cls, positions, start = type(self.kernel), dict[str, int | slice](), 0
        for h in self.kernel.hyperparameters:
            if not h.fixed:
                stop = start + h.n_elements
                positions[h.name] = slice(start, stop) if h.n_elements > 1 else start
                start = stop
        is_usual = (
            cls.theta is Kernel.theta
            and cls.clone_with_theta is Kernel.clone_with_theta
        )
        return positions if is_usual and start == len(self.roles) else None

    def _with_theta(self, theta: Array) -> Kernel:
        if self._positions is None:
            return self.kernel.clone_with_theta(theta)
        # Setting theta itself searches the kernel's attributes each time.
        values = np.exp(theta)
        kernel = clone(self.kernel)
        kernel.set_params(**{name: values[at] for name, at in self._positions.items()})
        return kernel

    def _call(self, A: Array, *B: Array) -> Array:
        return _checked(self.kernel(A, *B), A, *B)

    def _cached(self, strip: Strip) -> tuple[Array, Array]:
        """Return a cached strip's values and gradient, from one call of the kernel."""
        return strip.A.derived(self, lambda X: self._with_gradient(X, None))

    def write(self, strip: Strip, out: Array, scale: float) -> None:
        A, B = strip.A.X, strip.B.X
        if strip.is_cached and self.roles:
            np.multiply(_checked(self._cached(strip)[0], A), scale, out=out)
            return
        # Only the call with one argument includes white noise.
        own = len(A) if strip.same else 0
        if own:
            np.multiply(self._call(A), scale, out=out[:, :own])
        if own < len(B):
            np.multiply(self._call(A, B[own:]), scale, out=out[:, own:])

    def multiply(self, strip: Strip, V: Array) -> Array:
        if strip.same:
            return super().multiply(strip, V)
        return np.asarray(self._call(strip.A.X, strip.B.X), dtype=np.float64) @ V

    def _with_gradient(self, A: Array, B: Array | None) -> tuple[Array, Array]:
        if B is None:
            return self.kernel(A, eval_gradient=True)
        # Kernels give no gradient for two inputs, so stack them and cut out a corner.
        K, dK = self.kernel(np.concatenate([A, B]), eval_gradient=True)
        return K[: len(A), len(A) :], dK[: len(A), len(A) :]

    def contract(self, strip: Strip, W: Array) -> Array:
        if not self.roles:
            return row_dots(W, self.values(strip))[:, None]
        A, B = strip.A.X, strip.B.X
        sums = np.zeros((len(A), 1 + len(self.roles)))
        width = len(A) if strip.same else max(len(A), _DIAGONAL_ROWS)
        for start in range(0, len(B), width):
            columns = slice(start, start + width)
            is_own = strip.same and start == 0
            if strip.is_cached:
                K, dK = self._cached(strip)
            else:
                K, dK = self._with_gradient(A, None if is_own else B[columns])
            sums[:, 0] += row_dots(W[:, columns], K)
            sums[:, 1:] += np.vecmat(W[:, columns], dK)
        return sums

    def _signal(self, X: Array, size: int = _DIAGONAL_ROWS) -> Array:
        blocks = (X[start : start + size] for start in range(0, len(X), size))
        return np.concatenate([np.diagonal(self.kernel(B, B)) for B in blocks])

    def diagonal(self, X: Array, split: bool = True) -> tuple[Array, Array]:
        if not split:
            return self.kernel.diag(X), np.zeros(len(X))
        signal = self._signal(X).astype(np.float64)
        return signal, self.kernel.diag(X) - signal

    def guess(self, scales: Scales) -> list[float]:
        return list(np.exp(self.kernel.theta))


class Pairwise(Opaque):
    """``PairwiseKernel``, whose own gradient and diagonal are slow and less exact."""

    _STEP = 1e-5  # Balances a central difference's truncation against its rounding.
    _ROWS = 256  # A call checks its input for as long as it takes to fill such a block.

    def _call(self, A: Array, *B: Array) -> Array:
        # Its products use NumPy's BLAS. Those threads and SciPy's stall each other.
        with one_blas_thread(), config_context(**_CHECKED):
            return super()._call(A, *B)

    def _with(self, gamma: float) -> Kernel:
        kernel = copy.copy(self.kernel)
        kernel.gamma = gamma
        return kernel

    def _with_theta(self, theta: Array) -> Kernel:
        return self._with(np.exp(theta[0]))

    def _with_gradient(self, A: Array, B: Array | None) -> tuple[Array, Array]:
        gamma, step = self.kernel.gamma, math.exp(self._STEP)
        slope = self._with(gamma * step)(A, B) - self._with(gamma / step)(A, B)
        slope /= 2 * self._STEP
        return self.kernel(A, B), slope[..., None]

    def diagonal(self, X: Array, split: bool = True) -> tuple[Array, Array]:
        if self.kernel.metric in ("laplacian", "chi2"):
            return np.ones(len(X)), np.zeros(len(X))
        return self._signal(X, self._ROWS), np.zeros(len(X))
