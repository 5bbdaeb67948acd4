"""Compiled loops over a strip of a kernel matrix.

``A`` holds points as rows and ``Bt`` holds points as columns, so every inner loop
runs over contiguous memory. The elementary functions are polynomials written out
here, because calls to the C library would keep the loops from using vector registers.
"""

import math

import numba
import numpy as np

from .._common.jit import compiled
from .._common.typing import Array

_LN2_HIGH = 0.6931471803691238  # Its low bits are zero, so multiples of it are exact.
_LN2_LOW = 1.9082149292705877e-10
_LOG2_E = 1.0 / math.log(2.0)
# Adding this rounds a float to an integer k, and leaves k + 1023 in its low bits.
_ROUNDER = 1.5 * 2.0**52 + 1023.0
_EXP_SERIES = tuple(1.0 / math.factorial(k) for k in range(13, -1, -1))
_ATANH_SERIES = tuple(2.0 / k for k in range(21, 1, -2))
_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_SIN_SERIES = tuple(
    (-1.0) ** k * math.pi ** (2 * k + 1) / math.factorial(2 * k + 1)
    for k in range(10, -1, -1)
)


@numba.njit(inline="always")
def _exp(x: float) -> float:
    """exp(x) = 2^k exp(x - k ln 2), for x <= 0, to within two units of rounding."""
    shifted = x * _LOG2_E + _ROUNDER
    k = shifted - _ROUNDER
    r = (x - k * _LN2_HIGH) - k * _LN2_LOW
    series = 0.0
    for coefficient in _EXP_SERIES:
        series = series * r + coefficient
    two_to_k = np.int64(np.float64(shifted).view(np.int64) << 52).view(np.float64)
    return 0.0 if x < -700.0 else series * two_to_k


@numba.njit(inline="always")
def _log1p(t: float) -> float:
    """log(1 + t) = k ln 2 + 2 atanh(s), for a finite t >= 0, with |s| below 0.18."""
    u = 1.0 + t
    bits = np.float64(u).view(np.int64)
    k = (bits - _ROOT_HALF_BITS) >> 52
    m = np.int64(bits - (k << 52)).view(np.float64)
    s, series = (m - 1.0) / (m + 1.0), 0.0
    for coefficient in _ATANH_SERIES:
        series = (series + coefficient) * (s * s)
    lost = (t - (u - 1.0)) / u  # To the rounding of 1 + t.
    return np.int32(k) * math.log(2.0) + (2.0 * s + (s * series + lost))


@numba.njit(inline="always")
def _sin_pi(u: float) -> float:
    """sin(pi u), for |u| <= 1/2."""
    series = 0.0
    for coefficient in _SIN_SERIES:
        series = series * (u * u) + coefficient
    return series * u


@compiled()
def squared_distances(A: Array, Bt: Array, w: Array, out: Array) -> None:
    """out[i, j] = sum_f w[f] (A[i, f] - Bt[f, j])^2.

    Subtracting first keeps the accuracy that an expanded square loses far from zero.
    """
    d, n = Bt.shape
    for i in range(len(A)):
        row = out[i]
        for j in range(n):
            row[j] = 0.0
        for f in range(0, d - 2, 3):
            a0, a1, a2 = A[i, f], A[i, f + 1], A[i, f + 2]
            w0, w1, w2 = w[f], w[f + 1], w[f + 2]
            b0, b1, b2 = Bt[f], Bt[f + 1], Bt[f + 2]
            for j in range(n):
                d0, d1, d2 = a0 - b0[j], a1 - b1[j], a2 - b2[j]
                row[j] += w0 * (d0 * d0) + w1 * (d1 * d1) + w2 * (d2 * d2)
        for f in range(d - d % 3, d):
            a0, w0, b0 = A[i, f], w[f], Bt[f]
            for j in range(n):
                d0 = a0 - b0[j]
                row[j] += w0 * (d0 * d0)


@compiled(reorder_sums=True)
def weighted_sums(
    A: Array, Bt: Array, w: Array, W: Array, K: Array, S: Array, out: Array
) -> None:
    """Sum a radial kernel and its derivatives along rows, with weights W.

    out[i, 0] = sum_j W K, and out[i, 1 + f] = sum_j W S w[f] (A[i, f] - Bt[f, j])^2.
    Overwrites S.
    """
    d, n = Bt.shape
    for i in range(len(A)):
        weights, values, slopes = W[i], K[i], S[i]
        total = 0.0
        for j in range(n):
            total += weights[j] * values[j]
            slopes[j] *= weights[j]
        out[i, 0] = total
        for f in range(d):
            a, b = A[i, f], Bt[f]
            total = 0.0
            for j in range(n):
                difference = a - b[j]
                total += slopes[j] * (difference * difference)
            out[i, 1 + f] = w[f] * total


@compiled()
def add_slopes(A: Array, Bt: Array, w: Array, S: Array, out: Array) -> None:
    """out[i, f, j] += S[i, j] w[f] (Bt[f, j] - A[i, f])."""
    d, n = Bt.shape
    for i in range(len(A)):
        for f in range(d):
            a, b, scale, slopes, row = A[i, f], Bt[f], w[f], S[i], out[i, f]
            for j in range(n):
                row[j] += scale * slopes[j] * (b[j] - a)


@compiled(reorder_sums=True)
def add_slope_products(
    A: Array, Bt: Array, w: Array, S: Array, Vt: Array, out: Array
) -> None:
    """out[i, f, t] += sum_j S[i, j] w[f] (Bt[f, j] - A[i, f]) Vt[t, j]."""
    d, n = Bt.shape
    weights = np.empty(n)
    for i in range(len(A)):
        for t in range(len(Vt)):
            slopes, v = S[i], Vt[t]
            for j in range(n):
                weights[j] = slopes[j] * v[j]
            for f in range(d):
                a, b = A[i, f], Bt[f]
                total = 0.0
                for j in range(n):
                    total += weights[j] * (b[j] - a)
                out[i, f, t] += w[f] * total


@numba.njit(inline="always")
def _matern(r2: float, nu: float) -> tuple[float, float]:
    """The kernel and -2 d/dr2 of it, for nu = 1/2, 3/2, 5/2 or infinity."""
    r2 = 1e7 if r2 > 1e7 else r2  # Already zero, and infinity would make it NaN.
    a = 0.5 * r2 if nu > 2.5 else math.sqrt(2.0 * nu * r2)
    e = _exp(-a)
    if nu > 2.5:
        return e, e
    if nu == 2.5:
        return (1.0 + a + a * a * (1.0 / 3.0)) * e, (5.0 / 3.0) * (1.0 + a) * e
    if nu == 1.5:
        return (1.0 + a) * e, 3.0 * e
    return e, e / a if a > 0.0 else 0.0


@compiled()
def matern_values(r2: Array, nu: float, scale: float) -> None:
    """Overwrite a vector of squared distances with ``scale`` times the kernel."""
    for j in range(len(r2)):
        r2[j] = scale * _matern(r2[j], nu)[0]


@compiled()
def matern_slopes(r2: Array, nu: float, K: Array) -> None:
    """Write the kernel into K, and -2 dK/dr2 over the squared distances."""
    for j in range(len(r2)):
        K[j], r2[j] = _matern(r2[j], nu)


@numba.njit(inline="always")
def _rational(r2: float, alpha: float) -> tuple[float, float, float]:
    """(1 + r2 / (2 alpha))^-alpha, -2 d/dr2 of it, and d/dlog(alpha) of it."""
    t = r2 * (0.5 / alpha)
    is_far = t > 1e300  # Infinity would make the rest NaN.
    t = 1e300 if is_far else t
    log_k = -alpha * _log1p(t)
    k = 0.0 if is_far else _exp(log_k)
    slope = k / (1.0 + t)
    return k, slope, k * log_k + alpha * (t * slope)


@compiled()
def rational_values(r2: Array, alpha: float, scale: float) -> None:
    """Overwrite a vector of squared distances with ``scale`` times the kernel."""
    if alpha == 1.0:  # scikit-learn's default, which needs no logarithm.
        for j in range(len(r2)):
            r2[j] = scale / (1.0 + 0.5 * r2[j])
        return
    for j in range(len(r2)):
        r2[j] = scale * _rational(r2[j], alpha)[0]


@compiled()
def rational_slopes(r2: Array, alpha: float, K: Array, D: Array) -> None:
    """As ``matern_slopes``, and write dK/dlog(alpha) into D."""
    for j in range(len(r2)):
        K[j], r2[j], D[j] = _rational(r2[j], alpha)


@numba.njit(inline="always")
def _periodic(r2: float, sharpness: float) -> tuple[float, float, float]:
    """exp(-c sin^2(pi r)), -2 d/dr2 of it, and -2 d/dlog(c) of it."""
    r = math.sqrt(r2)
    u = r - np.rint(r)
    sine, cosine = _sin_pi(u), _sin_pi(0.5 - abs(u))
    exponent = sharpness * sine * sine
    k = _exp(-exponent)
    sinc = sine / r if r > 0.0 else math.pi
    return k, 2.0 * math.pi * sharpness * sinc * cosine * k, 2.0 * exponent * k


@compiled()
def periodic_values(r2: Array, sharpness: float, scale: float) -> None:
    """Overwrite squared distances, in periods, with ``scale`` times the kernel."""
    for j in range(len(r2)):
        r2[j] = scale * _periodic(r2[j], sharpness)[0]


@compiled()
def periodic_slopes(r2: Array, sharpness: float, K: Array, D: Array) -> None:
    """As ``matern_slopes``, and write dK/dlog(length scale) into D."""
    for j in range(len(r2)):
        K[j], r2[j], D[j] = _periodic(r2[j], sharpness)
