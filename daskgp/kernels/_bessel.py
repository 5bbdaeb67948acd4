"""The Matern kernel of any order, from tables of polynomials.

SciPy's Bessel function takes hundreds of nanoseconds a value. The kernel is a mixture
of Gaussians, so as a function of r2 it is analytic, and at most 1 in size, on the right
half plane. A polynomial of degree 12 on each quarter of an octave therefore matches it
to 18^-13, which is below rounding, whatever the order. The same holds for its slope.
"""

from functools import lru_cache

import numpy as np
from scipy.special import gamma, kv

from .._common.jit import compiled
from .._common.typing import Array
from ._radial import Matern

_TERMS = 13
_OCTAVES = 40  # The tables cover r2 from 2^-40 to 2^40.
_LOW_BITS = 50  # Above these a float holds its exponent, and its quarter of the octave.
_FIRST = (1023 - _OCTAVES) * 4
_PIECES = 2 * _OCTAVES * 4
# Above about twice this, the Bessel function overflows where it matters.
_HIGH_ORDER = 20


def _mixture(a: Array, order: float) -> Array:
    """Return the mean of exp(-a^2 / 4G) for G ~ Gamma(order), by trapezoids in log G."""
    t = np.arange(-16.0, 10.0, 0.5) / np.sqrt(order)
    weights = np.exp(order * (t - np.expm1(t)))
    rates = np.exp(-t) / (4.0 * order)
    terms = (w * np.exp(-rate * a * a) for w, rate in zip(weights, rates, strict=True))
    return sum(terms) / weights.sum()


def _term(r2: Array, nu: float, order: float, at_zero: float) -> Array:
    """Return 2^(1 - nu) / Gamma(nu) a^order K_order(a), with a = sqrt(2 nu r2)."""
    a = np.sqrt(2.0 * nu * r2)
    if nu > _HIGH_ORDER:
        return at_zero * _mixture(a, order)
    with np.errstate(all="ignore"):
        term = 2.0 ** (1.0 - nu) / gamma(nu) * a**order * kv(order, a)
    return np.where(np.isfinite(term), term, np.where(r2 < 1.0, at_zero, 0.0))


@lru_cache(maxsize=16)
def _table(nu: float, order: float, at_zero: float) -> Array:
    """Return each piece's polynomial on [-1, 1], through its Chebyshev points."""
    edges = ((_FIRST + np.arange(_PIECES + 1)) << _LOW_BITS).view(np.float64)
    t = np.cos(np.pi * (np.arange(_TERMS) + 0.5) / _TERMS)
    r2 = edges[:-1] + np.outer(0.5 * (t + 1.0), np.diff(edges))
    return np.linalg.solve(np.vander(t), _term(r2, nu, order, at_zero)).T.copy()


@compiled()
def _look_up(r2: Array, table: Array, at_zero: float, out: Array) -> bool:
    """Evaluate the table. Return whether it missed any values, which become NaN."""
    bits, missed = r2.view(np.int64), False
    for j in range(len(r2)):
        piece = (bits[j] >> _LOW_BITS) - _FIRST
        if 0 <= piece < _PIECES:
            t = (bits[j] & ((1 << _LOW_BITS) - 1)) * 2.0 ** (1 - _LOW_BITS) - 1.0
            value = 0.0
            for power in range(_TERMS):
                value = value * t + table[piece, power]
            out[j] = max(value, 0.0)
        elif r2[j] == 0.0:
            out[j] = at_zero
        else:
            out[j], missed = np.nan, True
    return missed


def _tabulated(r2: Array, nu: float, order: float, at_zero: float) -> Array:
    out = np.empty_like(r2)
    if _look_up(r2.reshape(-1), _table(nu, order, at_zero), at_zero, out.reshape(-1)):
        missed = np.isnan(out)
        out[missed] = _term(r2[missed], nu, order, at_zero)
    return out


class BesselMatern(Matern):
    """k = 2^(1 - nu) / Gamma(nu) a^nu K_nu(a), with a = sqrt(2 nu) r, for any nu."""

    def _values(self, r2: Array, scale: float) -> None:
        np.multiply(_tabulated(r2, self.nu, self.nu, 1.0), scale, out=r2)

    def _slopes(self, r2: Array) -> list[Array]:
        nu = self.nu
        K = _tabulated(r2, nu, nu, 1.0)
        limit = 0.5 / (nu - 1.0) if nu > 1 else 0.0
        np.multiply(_tabulated(r2, nu, nu - 1.0, limit), 2.0 * nu, out=r2)
        return [K]
