"""Kernels that are a function of the scaled distance r between two points.

With r2 = sum_f ((a_f - b_f) / l_f)^2 and the slope S = -2 dk/dr2,
dk/dlog(l_f) = S ((a_f - b_f) / l_f)^2. So each kernel only gives k and S from r2.
"""

import math
import sys
from typing import Any, Self

import numpy as np

from .._common.typing import Array
from . import _loops as loops
from ._nodes import ONE, ZERO, Diagonal, Leaf, Node, Role, row_dots
from ._scales import Scales
from ._strips import Points, Strip


def _distances(X: Array) -> Array:
    """Return the squared distances between X's rows, in its own units."""
    A, out = Points(X), np.empty((len(X), len(X)))
    loops.squared_distances(A.as_rows(), A.as_columns(), np.ones(X.shape[1]), out)
    return out


class Radial(Leaf):
    """Its parameters are ``n_shapes`` shapes, then one scale or one per feature."""

    n_shapes = 0
    values_loop: (
        Any  # The compiled loops, which take a vector of r2 and then ``shape``.
    )
    slopes_loop: Any

    @property
    def shape(self) -> float:
        """The number that picks this kernel from its family."""
        return self.params[0]

    def _values(self, r2: Array, scale: float) -> None:
        """Overwrite r2 with scale k."""
        self.values_loop(r2.reshape(-1), self.shape, scale)

    def _slopes(self, r2: Array) -> list[Array]:
        """Overwrite r2 with S. Return k, and then dk/dlog(shape) for each shape."""
        out = [np.empty_like(r2) for _ in range(1 + self.n_shapes)]
        self.slopes_loop(r2.reshape(-1), self.shape, *map(np.ravel, out))
        return out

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
        if strip.is_cached:
            np.multiply(self._layers(strip)[0], scale, out=out)
            return
        loops.squared_distances(*self._geometry(strip), out)
        self._values(out, float(scale))

    def slope(self, strip: Strip) -> tuple[Array, Array]:
        """Return S, and each feature's 1 / l^2."""
        A, Bt, w = self._geometry(strip)
        S = strip.empty()
        loops.squared_distances(A, Bt, w, S)
        self._slopes(S)
        return S, w

    def _layers(self, strip: Strip) -> list[Array]:
        """Return k, its derivative by each shape, and that by a single scale or else S."""

        def make(_: Array) -> list[Array]:
            has_one_scale = len(self.params) == 1 + self.n_shapes
            if has_one_scale and strip.is_cached and (lasting := strip.A.lasting):
                with np.errstate(all="ignore"):
                    r2 = self.precision() * lasting.derived("distances", _distances)
            else:
                loops.squared_distances(*self._geometry(strip), r2 := strip.empty())
            if not has_one_scale:
                return [*self._slopes(r2), r2]
            finite = np.minimum(r2, sys.float_info.max)  # Where S is 0, so is S r2.
            return [*self._slopes(r2), np.multiply(r2, finite, out=finite)]

        return strip.A.derived(self, make) if strip.is_cached else make(strip.A.X)

    def _contract_all(self, strip: Strip, W: Array) -> Array:
        layers = self._layers(strip)
        if len(self.params) == 1 + self.n_shapes:
            return np.array([row_dots(W, layer) for layer in layers]).T
        (K, S), sums = layers, np.empty((len(W), 1 + len(self.params)))
        S = S.copy() if strip.is_cached else S
        loops.weighted_sums(*self._geometry(strip), W, K, S, sums)
        return sums

    def diagonal(self, X: Array, split: bool = True) -> Diagonal:
        return ONE, ZERO

    def _guess_all(self, scales: Scales) -> list[float]:
        guess = self.params.copy()
        lengths, own = scales.lengths(), guess[self.n_shapes :]
        if len(own) == 1:  # Their root mean square, over the features that vary.
            count = max(int(np.count_nonzero(lengths)), 1)
            lengths = np.array([math.hypot(*lengths.tolist()) / count**0.5])
        own[:] = np.where(lengths > 0, lengths, own)
        return list(guess)


class Matern(Radial):
    """The Matern kernel for nu = 1/2, 3/2, 5/2 and infinity, which is the RBF."""

    values_loop = staticmethod(loops.matern_values)
    slopes_loop = staticmethod(loops.matern_slopes)

    def __init__(self, params: Array, free: Array, nu: float) -> None:
        super().__init__(params, free, [Role.LENGTH] * len(params))
        self.nu = float(nu)

    @property
    def shape(self) -> float:
        return self.nu


class PairwiseRBF(Node):
    """k = exp(-gamma |a - b|^2), which is the RBF with a scale of (2 gamma)^-1/2."""

    def __init__(self, gamma: Array, free: Array) -> None:
        self.gamma, self.free = gamma, free
        self.inner = Matern((2.0 * gamma) ** -0.5, free, math.inf)
        self.roles = (Role.UNKNOWN,) * len(self.inner.roles)

    def at(self, theta: Array) -> Self:
        return type(self)(np.exp(theta), self.free) if len(theta) else self

    def write(self, strip: Strip, out: Array, scale: float) -> None:
        self.inner.write(strip, out, scale)

    def contract(self, strip: Strip, W: Array) -> Array:
        sums = self.inner.contract(strip, W)
        sums[:, 1:] *= -0.5
        return sums

    def diagonal(self, X: Array, split: bool = True) -> Diagonal:
        return self.inner.diagonal(X)

    def guess(self, scales: Scales) -> list[float]:
        return list(self.gamma[self.free])


class RationalQuadratic(Radial):
    """k = (1 + r2 / (2 alpha))^-alpha."""

    n_shapes = 1
    values_loop = staticmethod(loops.rational_values)
    slopes_loop = staticmethod(loops.rational_slopes)


class ExpSineSquared(Radial):
    """k = exp(-2 sin^2(pi r) / l^2), with r in periods."""

    n_shapes = 1
    values_loop = staticmethod(loops.periodic_values)
    slopes_loop = staticmethod(loops.periodic_slopes)

    @property
    def shape(self) -> float:
        return 2.0 / self.params[0] ** 2

    def _guess_all(self, scales: Scales) -> list[float]:
        period = scales.periods[0]
        return [1.0, period if period > 0 else self.params[1]]
