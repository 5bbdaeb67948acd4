"""Kernels that are a function of the scaled distance r between two points.

With r2 = sum_f ((a_f - b_f) / l_f)^2 and the slope S = -2 dk/dr2,
dk/dlog(l_f) = S ((a_f - b_f) / l_f)^2. So each kernel only gives k and S from r2.
"""

import math

import numpy as np

from .._common.typing import Array
from . import _loops as loops
from ._nodes import Leaf, Role, row_dots
from ._scales import Scales
from ._strips import Strip


class Radial(Leaf):
    """Its parameters are ``n_shapes`` shapes, then one scale or one per feature."""

    n_shapes = 0

    def _values(self, r2: Array, scale: float) -> None:
        """Overwrite r2 with scale k."""
        raise NotImplementedError

    def _slopes(self, r2: Array) -> tuple[Array, list[Array]]:
        """Overwrite r2 with S. Return k, and dk/dlog(shape) for each shape."""
        raise NotImplementedError

    def precision(self) -> Array:
        return self.params[self.n_shapes :] ** -2.0

    def _geometry(self, strip: Strip) -> tuple[Array, Array, Array]:
        A, w = strip.A.as_rows(), self.precision()
        if len(w) != A.shape[1]:  # The compiled loops check no bounds.
            if len(w) > 1:
                raise ValueError(
                    f"The kernel has {len(w)} length scales, but X has {A.shape[1]} "
                    "features. Give one length scale, or one for each feature."
                )
            w = w.repeat(A.shape[1])
        return A, strip.B.as_columns(), w

    def write(self, strip: Strip, out: Array, scale: float) -> None:
        loops.squared_distances(*self._geometry(strip), out)
        self._values(out, float(scale))

    def slope(self, strip: Strip) -> tuple[Array, Array]:
        """Return S, and each feature's 1 / l^2."""
        A, Bt, w = self._geometry(strip)
        S = strip.empty()
        loops.squared_distances(A, Bt, w, S)
        self._slopes(S)
        return S, w

    def _contract_all(self, strip: Strip, W: Array) -> Array:
        A, Bt, w = self._geometry(strip)
        S, sums = strip.empty(), np.empty((len(A), 1 + len(w)))
        loops.squared_distances(A, Bt, w, S)
        K, by_shape = self._slopes(S)
        loops.weighted_sums(A, Bt, w, W, K, S, sums)
        if len(self.params) == len(w) and not by_shape:
            return sums
        shapes = [row_dots(W, D) for D in by_shape]
        return np.column_stack([sums[:, 0], *shapes, sums[:, 1:].sum(axis=1)])

    def diagonal(self, X: Array, split: bool = True) -> tuple[Array, Array]:
        return np.ones(len(X)), np.zeros(len(X))

    def _guess_all(self, scales: Scales) -> list[float]:
        guess = self.params.copy()
        std, own = scales.std, guess[self.n_shapes :]
        # Typical pairs of points then lie about one length scale apart.
        if len(own) > 1:
            lengths = std * math.sqrt(np.count_nonzero(std))
        else:
            lengths = np.array([math.hypot(*std)])
        own[:] = np.where(lengths > 0, scales.length_factor * lengths, own)
        return list(guess)


class Matern(Radial):
    """The Matern kernel for nu = 1/2, 3/2, 5/2 and infinity, which is the RBF."""

    def __init__(self, params: Array, free: Array, nu: float) -> None:
        super().__init__(params, free, [Role.LENGTH] * len(params))
        self.nu = float(nu)

    def _values(self, r2: Array, scale: float) -> None:
        loops.matern_values(r2.reshape(-1), self.nu, scale)

    def _slopes(self, r2: Array) -> tuple[Array, list[Array]]:
        K = np.empty_like(r2)
        loops.matern_slopes(r2.reshape(-1), self.nu, K.reshape(-1))
        return K, []


class RationalQuadratic(Radial):
    """k = (1 + r2 / (2 alpha))^-alpha."""

    n_shapes = 1

    def _values(self, r2: Array, scale: float) -> None:
        loops.rational_values(r2.reshape(-1), self.params[0], scale)

    def _slopes(self, r2: Array) -> tuple[Array, list[Array]]:
        K, D = np.empty_like(r2), np.empty_like(r2)
        alpha = self.params[0]
        loops.rational_slopes(r2.reshape(-1), alpha, K.reshape(-1), D.reshape(-1))
        return K, [D]


class Periodic(Radial):
    """k = exp(-2 sin^2(pi r) / l^2), with r in periods."""

    n_shapes = 1

    def _values(self, r2: Array, scale: float) -> None:
        loops.periodic_values(r2.reshape(-1), 2.0 / self.params[0] ** 2, scale)

    def _slopes(self, r2: Array) -> tuple[Array, list[Array]]:
        K, D = np.empty_like(r2), np.empty_like(r2)
        sharpness = 2.0 / self.params[0] ** 2
        loops.periodic_slopes(r2.reshape(-1), sharpness, K.reshape(-1), D.reshape(-1))
        return K, [D]

    def _guess_all(self, scales: Scales) -> list[float]:
        return [1.0, self.params[1]]  # Only the user knows the period.
