"""Nodes for rows that hold categories and gaps. Other rows never meet them."""

from typing import Self

import numpy as np

from .._common.typing import Array
from . import _nodes as nodes
from ._categorical import PerLevel
from ._maps import Columns, Mapped
from ._metric import Metric, Placed, mixed_distances, mixed_sums
from ._nodes import Diagonal, Node, row_dots
from ._radial import Matern, Radial, RationalQuadratic
from ._scales import Scales
from ._strips import Points, Strip


def _gaps(points: Points) -> Array:
    """Return the rows that have a gap."""
    return points.derived("gaps", lambda X: np.flatnonzero(np.isnan(X).any(axis=1)))


class _InMetric[Inner: Node](Node):
    def __init__(self, inner: Inner, metric: Metric) -> None:
        self.inner, self.metric = inner, metric
        self.roles, self.is_compiled = inner.roles, inner.is_compiled

    def is_plain(self, strip: Strip) -> bool:
        """Say whether the inner kernel can take a strip as it is."""
        return not (len(_gaps(strip.A)) or len(_gaps(strip.B)))

    def filled(self, strip: Strip) -> Strip:
        """Return a strip with its gaps filled."""
        A, B = (points.derived((self, "filled"), self._points) for points in strip[:2])
        return strip._replace(A=A, B=B)

    def _points(self, X: Array) -> Points:
        return Points(self.metric.filled(X))

    def at(self, theta: Array) -> Self:
        return type(self)(self.inner.at(theta), self.metric)

    def diagonal(self, X: Array, split: bool = True) -> Diagonal:
        return self.inner.diagonal(self.metric.filled(X), split)

    def guess(self, scales: Scales) -> list[float]:
        return self.inner.guess(scales)

    def precision(self) -> Array | float:
        return self.inner.precision()


class Mixed(_InMetric[Radial]):
    """A radial kernel that is valid in every dimension, at the metric's distances."""

    def is_plain(self, strip: Strip) -> bool:
        return not self.metric.is_category.any() and super().is_plain(strip)

    def _placed(self, points: Points) -> Placed:
        return points.derived(
            (self, "placed"), lambda _: self.metric.placed(points.as_columns())
        )

    def _distances(self, strip: Strip, out: Array) -> tuple[Placed, Placed, Array]:
        w, A, B = self.inner._geometry(strip)[2], *map(self._placed, strip[:2])
        mixed_distances(A, B, w, self.metric.is_category, out)
        if strip.is_diagonal():
            np.fill_diagonal(out, 0.0)
        return A, B, w

    def write(self, strip: Strip, out: Array, scale: float) -> None:
        if self.is_plain(strip):
            return self.inner.write(strip, out, scale)
        self._distances(strip, out)
        self.inner._values(out, float(scale))

    def slope(self, strip: Strip) -> tuple[Array, Array]:
        """As ``Radial.slope``."""
        w = self._distances(strip, S := strip.empty())[2]
        self.inner._slopes(S)
        return S, w

    def contract(self, strip: Strip, W: Array) -> Array:
        if self.is_plain(strip):
            return self.inner.contract(strip, W)
        A, B, w = self._distances(strip, S := strip.empty())
        K, *by_shape = self.inner._slopes(S)
        S *= W
        if strip.is_diagonal():
            np.fill_diagonal(S, 0.0)
        by_length = np.empty(strip.A.X.shape)
        mixed_sums(A, B, self.metric.is_category, S, by_length)
        by_length *= w
        if len(self.inner.precision()) == 1:
            by_length = by_length.sum(axis=1)
        sums = np.column_stack([*(row_dots(W, D) for D in (K, *by_shape)), by_length])
        return sums[:, np.append(0, 1 + self.inner.free)]


class Isolating(_InMetric[Node]):
    """Any kernel, under which a row with a gap is independent of all the others."""

    def isolate(self, strip: Strip, M: Array) -> Array:
        """Zero the entries of M that join such a row to another, and return M."""
        own = M.diagonal().copy()
        M[_gaps(strip.A)] = M[:, _gaps(strip.B)] = 0.0
        if strip.is_diagonal():
            np.fill_diagonal(M, own)
        return M

    def write(self, strip: Strip, out: Array, scale: float) -> None:
        if self.is_plain(strip):
            return self.inner.write(strip, out, scale)
        self.inner.write(self.filled(strip), out, scale)
        self.isolate(strip, out)

    def multiply(self, strip: Strip, V: Array) -> Array:
        plain = self.is_plain(strip)
        return self.inner.multiply(strip, V) if plain else super().multiply(strip, V)

    def contract(self, strip: Strip, W: Array) -> Array:
        if self.is_plain(strip):
            return self.inner.contract(strip, W)
        return self.inner.contract(self.filled(strip), self.isolate(strip, W.copy()))


def in_metric(node: Node, metric: Metric) -> Node:
    """Return the tree that takes the metric's categories and gaps."""
    match node:
        case nodes.Sum() | nodes.Product():
            return type(node)(
                in_metric(node.left, metric), in_metric(node.right, metric)
            )
        case nodes.Power():
            return nodes.Power(in_metric(node.base, metric), node.exponent)
        case Mapped(change=Columns() as change):
            return Mapped(in_metric(node.inner, metric.taken(change.positions)), change)
        case Matern() | RationalQuadratic():
            return Mixed(node, metric)
        case nodes.Constant() | nodes.White() | Mixed() | PerLevel():
            return node
    return Isolating(node, metric)
