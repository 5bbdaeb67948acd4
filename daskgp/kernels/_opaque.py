"""Kernels that we can only call: users' own classes, and ``PairwiseKernel``.

What such a kernel returns may be its own cache, so it is never written to.
"""

import copy
from typing import Self

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from .._typing import Array
from ._nodes import Node, Role, Scales, row_dots
from ._strips import Strip

_DIAGONAL_ROWS = 64


class Opaque(Node):
    """Any kernel, through scikit-learn's interface."""

    is_fused = False

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.roles = (Role.UNKNOWN,) * kernel.n_dims

    def at(self, theta: Array) -> Self:
        moved = copy.copy(self)
        if len(theta):
            moved.kernel = self.kernel.clone_with_theta(theta)
        return moved

    def write(self, strip: Strip, out: Array, scale: float) -> None:
        A, B = strip.A.X, strip.B.X
        # Only the call with one argument includes white noise.
        own = len(A) if strip.same else 0
        if own:
            np.multiply(self.kernel(A), scale, out=out[:, :own])
        if own < len(B):
            np.multiply(self.kernel(A, B[own:]), scale, out=out[:, own:])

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
            K, dK = self._with_gradient(A, None if is_own else B[columns])
            sums[:, 0] += row_dots(W[:, columns], K)
            sums[:, 1:] += np.einsum("ij,ijp->ip", W[:, columns], dK)
        return sums

    def _signal(self, X: Array) -> Array:
        starts = range(0, len(X), _DIAGONAL_ROWS)
        blocks = (X[start : start + _DIAGONAL_ROWS] for start in starts)
        return np.concatenate([np.diagonal(self.kernel(B, B)) for B in blocks])

    def diagonal(self, X: Array) -> tuple[Array, Array]:
        signal = self._signal(X).astype(np.float64)
        return signal, self.kernel.diag(X) - signal

    def guess(self, scales: Scales) -> list[float]:
        return list(np.exp(self.kernel.theta))


class Pairwise(Opaque):
    """``PairwiseKernel``, whose own gradient and diagonal are slow and less exact."""

    _STEP = 1e-5  # Balances a central difference's truncation against its rounding.

    def _with_gradient(self, A: Array, B: Array | None) -> tuple[Array, Array]:
        theta = self.kernel.theta
        above = self.kernel.clone_with_theta(theta + self._STEP)(A, B)
        below = self.kernel.clone_with_theta(theta - self._STEP)(A, B)
        return self.kernel(A, B), (above - below)[..., None] / (2 * self._STEP)

    def diagonal(self, X: Array) -> tuple[Array, Array]:
        return self._signal(X), np.zeros(len(X))
