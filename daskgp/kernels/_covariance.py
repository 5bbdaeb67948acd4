"""Tiles of a kernel matrix, and sums over them, for any scikit-learn kernel."""

from collections.abc import Callable, Iterator

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from .._common.typing import Array
from ._derivatives import slope_moments, slopes
from ._metric import Metric
from ._mixed import in_metric
from ._nodes import Node, Role, Sum, White
from ._scales import Scales
from ._strips import Points, Strip
from ._translate import translate

_STRIP_ENTRIES = 24_576  # Three such strips fit a small second-level cache.
_OPAQUE_HEIGHT = 320  # A user's kernel costs more per call, so it gets fewer calls.
_OPAQUE_ENTRIES = 2**20  # And only one, for so many between two sets of rows.
# Derivatives make more Python calls for each strip, for which threads wait on each other.
_DERIVATIVE_ENTRIES = 4 * _STRIP_ENTRIES
_WIDTH = 1024  # Columns taken at once by sums that keep no tile.
_DIAGONAL_ROWS = 64  # Balances the calls against the entries that are not needed.
_CACHED_ENTRIES = 2**24  # The most values of a user's kernel and its gradient to keep.
_CACHED_COMPILED = 2**18  # The same for ours. More are made again as fast as read.


class Covariance:
    """A kernel at fixed hyperparameters. Its values never change, so tasks can share it."""

    is_cached = False

    def __init__(self, root: Node, metric: Metric | None = None) -> None:
        self._root, self.metric = root, metric
        self.roles: tuple[Role, ...] = root.roles
        self.is_compiled = root.is_compiled
        self.is_white = isinstance(root, White)

    @classmethod
    def of(cls, kernel: Kernel, X: Array) -> Covariance:
        """Translate a kernel, which must not change afterwards, for inputs like X."""
        return cls(translate(kernel, X.shape[1] if X.ndim == 2 else 0))

    def in_metric(self, metric: Metric | None) -> Covariance:
        """Return a kernel on complete rows of numbers, extended to categories and gaps."""
        return Covariance(in_metric(self._root, metric), metric) if metric else self

    def with_gaps(self, X: Array) -> Covariance:
        """Return the kernel for queries that may have gaps, even if the rows X had none."""
        return self if self.metric else self.in_metric(Metric.of(X))

    def coordinates(self, X: Array) -> Array:
        """Return plain numbers by which to tell roughly which rows are near each other."""
        return self.metric.coordinates(X) if self.metric else X

    def at(self, theta: Array) -> Covariance:
        """Return the kernel with its free hyperparameters at ``exp(theta)``."""
        return Covariance(self._root.at(theta), self.metric)

    def with_cache(self, X: Array, lasting: Points | None = None) -> Covariance:
        """Return the kernel for when k(X) and then its gradient will both be needed."""
        most = _CACHED_COMPILED if self.is_compiled else _CACHED_ENTRIES
        if len(X) ** 2 * (8 + len(self.roles)) > most:
            return self
        return _CachedCovariance(self._root, Points(X, lasting), self.metric)

    def guess(self, scales: Scales) -> Array:
        """Return a theta that suits the data's scales."""
        with np.errstate(divide="ignore"):  # A value of 0 is raised to its bound later.
            return np.log(self._root.guess(scales))

    def precision(self) -> Array | float:
        """Return 1 / (shortest length scale)^2 by feature, or 0 if unknown."""
        return self._root.precision()

    def diagonal(self, X: Array) -> tuple[Array, Array]:
        """Return each sample's variance without white noise, and its white noise."""
        (signal, noise), zeros = self._root.diagonal(X), np.zeros(len(X))
        return zeros + signal, zeros + noise

    def variance(self, X: Array) -> Array:
        """Return each sample's variance, with its white noise."""
        signal, noise = self._root.diagonal(X, split=False)
        return np.zeros(len(X)) + (signal + noise)

    def noise_derivatives(self, X: Array) -> Array:
        """Return d(white noise)/dtheta for each sample, of shape (samples, p)."""
        parts = []
        for term in self.terms():
            parts.append(part := np.zeros((len(X), len(term.roles))))
            if not (part.size and (white := term.diagonal(X)[1]).any()):
                continue
            if term.is_white:
                part[:, 0] = white
                continue
            for start in range(0, len(X), _DIAGONAL_ROWS):
                A = Points(X[start : start + _DIAGONAL_ROWS])
                noisy, clean = (
                    term._root.contract(
                        Strip(A, A, same, is_silent=not same), np.eye(len(A))
                    )
                    for same in (True, False)
                )
                part[start : start + len(A)] = (noisy - clean)[:, 1:]
        return np.hstack(parts)

    def terms(self) -> list[Covariance]:
        """Return the terms of the outermost sum."""
        if not isinstance(self._root, Sum):
            return [self]
        return (
            Covariance(self._root.left).terms() + Covariance(self._root.right).terms()
        )

    def _height(self, width: int, entries: int = _STRIP_ENTRIES) -> int:
        return max(entries // width, 1) if self.is_compiled else _OPAQUE_HEIGHT

    def _strips(
        self,
        A: Array,
        B: Array | None,
        noise: bool = True,
        entries: int = _STRIP_ENTRIES,
    ) -> Iterator[tuple[slice, Strip]]:
        """Cover k(A, B) or, from the diagonal rightwards, the upper triangle of k(A)."""
        height = self._height(len(A if B is None else B), entries)
        columns = None if B is None else Points(B)
        for start in range(0, len(A), height):
            rows = slice(start, min(start + height, len(A)))
            if columns is None:
                own = Points(A[rows]), Points(A[start:])
                yield rows, Strip(*own, noise, is_silent=not noise)
            else:
                yield rows, Strip(Points(A[rows]), columns)

    def _pieces(self, A: Array, B: Array) -> Iterator[tuple[slice, slice, Strip]]:
        """Cover k(A, B) however long B is, and give each piece's rows and columns."""
        width = max(_WIDTH, _STRIP_ENTRIES // max(len(A), 1))
        for start in range(0, len(B), width):
            columns = slice(start, start + width)
            for rows, strip in self._strips(A, B[columns]):
                yield rows, columns, strip

    def cross(self, A: Array, B: Array) -> Array:
        """Return k(A, B), row-major, with no white noise."""
        out = np.empty((len(A), len(B)))
        if 0 < out.size <= (_STRIP_ENTRIES if self.is_compiled else _OPAQUE_ENTRIES):
            self._root.write(Strip(Points(A), Points(B)), out, 1.0)
            return out
        for rows, strip in self._strips(A, B):
            self._root.write(strip, out[rows], 1.0)
        return out

    def block(self, A: Array, B: Array | None = None, noise: bool = True) -> Array:
        """Return k(A, B), or else the lower triangle of k(A), column-major."""
        if B is not None:
            return self.cross(B, A).T
        out = np.zeros((len(A), len(A)))
        for rows, strip in self._strips(A, None, noise):
            if rows.start == 0:  # These rows are whole, and so contiguous.
                self._root.write(strip, out[rows], 1.0)
            else:
                out[rows, rows.start :] = self._root.values(strip)
        return out.T

    def multiply(self, A: Array, B: Array, V: Array) -> Array:
        """Return k(A, B) V, a strip at a time."""
        out = np.zeros((len(A), V.shape[1]))
        for rows, columns, strip in self._pieces(A, B):
            out[rows] += self._root.multiply(strip, V[columns])
        return out

    def contract(
        self, A: Array, B: Array | None, weights: Callable[[slice], Array]
    ) -> Array:
        """Return sum_ij W[i, j] dk(A[i], B[j]) / dtheta, one number for each theta.

        ``weights(rows)`` makes those rows of W. If B is None the sum is over k(A),
        and each run of rows starts at the column where it meets the diagonal.
        """
        total = np.zeros(1 + len(self.roles))
        for rows, strip in self._strips(A, B, True, _DERIVATIVE_ENTRIES):
            total += self._root.contract(strip, weights(rows)).sum(axis=0)
        return total[1:]

    def multiply_derivatives(self, X: Array, rows: slice, v: Array) -> Array:
        """Return some rows of [dK/dtheta_1 v, ..., dK/dtheta_p v], where K = k(X)."""
        out = np.zeros((len(X[rows]), 1 + len(self.roles)))
        height = self._height(min(len(X), _WIDTH), _DERIVATIVE_ENTRIES)
        for start in range(rows.start, rows.stop, height):
            stop = min(start + height, rows.stop)
            A = Points(X[start:stop])
            # Rotated so that the strip's own observations come first.
            order = np.arange(start - len(X), start)
            width = max(_WIDTH, height)
            for first in range(0, len(X), width):
                columns = order[first : first + width]
                strip = Strip(A, Points(X[columns]), same=first == 0)
                W = strip.empty()
                W[:] = v[columns]
                out[start - rows.start : stop - rows.start] += self._root.contract(
                    strip, W
                )
        return out[:, 1:]

    def slopes(self, A: Array, B: Array) -> Array:
        """Return dk(a, b)/da, of shape (len(A), features, len(B))."""
        out = np.zeros((*A.shape, len(B)))
        for rows, strip in self._strips(A, B):
            slopes(self._root, strip, 1.0, None, out[rows])
        return out

    def multiply_slopes(self, A: Array, B: Array, V: Array) -> Array:
        """Return sum_j dk(a, B[j])/da V[j], of shape (len(A), features, columns of V)."""
        out = np.zeros((*A.shape, V.shape[1]))
        for rows, columns, strip in self._pieces(A, B):
            slopes(self._root, strip, 1.0, np.array(V[columns].T, order="C"), out[rows])
        return out

    def slope_variances(self, X: Array) -> Array:
        """Return the prior variance of the derivative by each feature.

        Raises ``ValueError`` if the kernel is not differentiable.
        """
        return slope_moments(self._root, X, np.eye(X.shape[1])[None])[2]


class _CachedCovariance(Covariance):
    """Evaluates a kernel once for k(X) and its gradient, if k(X) comes in one tile."""

    is_cached = True

    def __init__(self, root: Node, points: Points, metric: Metric | None) -> None:
        super().__init__(root, metric)
        self._whole = Strip(points, points, same=True, is_cached=True)

    def _is_whole(self, A: Array) -> bool:
        return A is (X := self._whole.A.X) or (
            len(A) == len(X) and np.may_share_memory(A, X)
        )

    def _strips(
        self,
        A: Array,
        B: Array | None,
        noise: bool = True,
        entries: int = _STRIP_ENTRIES,
    ) -> Iterator[tuple[slice, Strip]]:
        if B is None and noise and self._is_whole(A):
            return iter([(slice(0, len(A)), self._whole)])
        return super()._strips(A, B, noise, entries)

    def multiply_derivatives(self, X: Array, rows: slice, v: Array) -> Array:
        if self._is_whole(X[rows]):
            return self._root.contract(self._whole, v[None].repeat(len(v), axis=0))[
                :, 1:
            ]
        return super().multiply_derivatives(X, rows, v)
