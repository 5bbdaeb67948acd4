"""Changes of coordinates, and the nodes that apply a kernel after one."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from .._common.typing import Array
from ._nodes import Diagonal, Node
from ._scales import Scales
from ._strips import Points, Strip


@dataclass(frozen=True)
class Columns:
    """Keeps some of the features."""

    positions: tuple[int, ...]
    n_features: int

    @property
    def n_outputs(self) -> int:
        """The number of coordinates after the change."""
        return len(self.positions)

    def __call__(self, X: Array) -> Array:
        return X[:, self.positions]

    def jacobian(self, X: Array) -> Array:
        """Return d(new)/d(old), of shape (features, outputs): it is the same for all X."""
        return np.eye(self.n_features)[:, self.positions]

    def scales(self, scales: Scales) -> Scales:
        """Return the data's scales in the new coordinates."""
        kept = list(self.positions)
        return scales._replace(
            X=self(scales.X),
            std=scales.std[kept],
            spacing=scales.spacing[kept],
            extent=scales.extent[kept],
            periods=scales.periods[kept],
        )

    def pull_precision(self, precision: Array | float) -> Array | float:
        """Return a precision in the old coordinates."""
        whole = np.zeros(self.n_features)
        whole[list(self.positions)] = precision
        return whole


@dataclass(frozen=True)
class Sphere:
    """Takes latitude and longitude, in degrees, to a point in space."""

    radius: float
    n_outputs = 3

    def __call__(self, X: Array) -> Array:
        if np.abs(X[:, 0]).max(initial=0.0) > 90:
            raise ValueError(
                "OnSphere takes latitude, then longitude, in degrees, but its first "
                "column goes beyond 90. Swap the columns, or choose them with OnColumns."
            )
        lat, lon = np.radians(X).T
        ring = np.cos(lat)
        unit = np.column_stack([ring * np.cos(lon), ring * np.sin(lon), np.sin(lat)])
        return self.radius * unit

    def jacobian(self, X: Array) -> Array:
        """Return d(new)/d(old) at each point, of shape (samples, 2, 3)."""
        lat, lon = np.radians(X).T
        north = [-np.sin(lat) * np.cos(lon), -np.sin(lat) * np.sin(lon), np.cos(lat)]
        east = [-np.cos(lat) * np.sin(lon), np.cos(lat) * np.cos(lon), 0.0 * lat]
        return math.radians(self.radius) * np.array([north, east]).transpose(2, 0, 1)

    def scales(self, scales: Scales) -> Scales:
        """Return the data's scales in the new coordinates."""
        points = self(scales.X)
        std = points.std(axis=0) * scales.std.any()
        degree = np.full(3, math.radians(self.radius))
        spacing, extent = degree * scales.spacing.min(), degree * scales.extent.max()
        return Scales(points, std, spacing, extent, degree * np.nan, *scales[5:])

    def pull_precision(self, precision: Array | float) -> Array | float:
        """Return a precision per square degree, as at the equator."""
        return float(np.max(precision)) * math.radians(self.radius) ** 2


class Mapped(Node):
    """k(a, b) = inner(change(a), change(b))."""

    def __init__(self, inner: Node, change: Columns | Sphere) -> None:
        self.inner, self.change = inner, change
        self.roles, self.is_compiled = inner.roles, inner.is_compiled

    def changed(self, strip: Strip) -> Strip:
        """Return a strip in the new coordinates."""
        A, B = (points.derived(self.change, self._points) for points in strip[:2])
        return Strip(A, B, *strip[2:])

    def _points(self, X: Array) -> Points:
        return Points(self.change(X))

    def at(self, theta: Array) -> Self:
        return type(self)(self.inner.at(theta), self.change)

    def write(self, strip: Strip, out: Array, scale: float) -> None:
        self.inner.write(self.changed(strip), out, scale)

    def contract(self, strip: Strip, W: Array) -> Array:
        return self.inner.contract(self.changed(strip), W)

    def diagonal(self, X: Array, split: bool = True) -> Diagonal:
        return self.inner.diagonal(self.change(X), split)

    def guess(self, scales: Scales) -> list[float]:
        return self.inner.guess(self.change.scales(scales))

    def precision(self) -> Array | float:
        return self.change.pull_precision(self.inner.precision())


class Tied(Node):
    """A kernel whose i-th hyperparameter is entry ``sources[i]`` of a shorter theta."""

    def __init__(self, inner: Node, sources: Array) -> None:
        self.inner, self.sources = inner, sources
        self._firsts = np.unique(sources, return_index=True)[1]
        self.roles = tuple(inner.roles[i] for i in self._firsts)

    def at(self, theta: Array) -> Self:
        return type(self)(self.inner.at(theta[self.sources]), self.sources)

    def write(self, strip: Strip, out: Array, scale: float) -> None:
        self.inner.write(strip, out, scale)

    def contract(self, strip: Strip, W: Array) -> Array:
        sums = self.inner.contract(strip, W)
        return np.column_stack([sums[:, 0], untie(sums[:, 1:], self.sources)])

    def diagonal(self, X: Array, split: bool = True) -> Diagonal:
        return self.inner.diagonal(X, split)

    def guess(self, scales: Scales) -> list[float]:
        return list(np.array(self.inner.guess(scales))[self._firsts])

    def precision(self) -> Array | float:
        return self.inner.precision()


def untie(derivatives: Array, sources: Array) -> Array:
    """Sum derivatives, along the last axis, over entries that share a source."""
    return derivatives @ np.eye(sources.max(initial=-1) + 1)[sources]
