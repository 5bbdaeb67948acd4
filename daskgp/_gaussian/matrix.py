"""The covariance of the training targets, as a source of tiles."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from .._common.typing import Array
from .._runtime import Graph, Ref
from ..kernels._covariance import Covariance

MOST_JITTER = 1e-8  # Relative to the diagonal. Rounding cannot explain more.


def relative_jitters(n: int) -> Iterator[float]:
    """Yield growing jitters, from the rounding error of n terms up to the limit."""
    jitter = 10 * max(n, 10) * float(np.finfo(np.float64).eps)
    while jitter < MOST_JITTER:
        yield jitter
        jitter *= 100
    yield MOST_JITTER


def _diagonal_tile(covariance: Covariance, X: Array, noise: Array) -> Array:
    tile = covariance.upper(X)
    tile.reshape(-1)[:: len(X) + 1] += noise
    return tile.T


def _lower_tile(covariance: Covariance, X_i: Array, X_j: Array) -> Array:
    return covariance.cross(X_j, X_i).T


def share_rows(graph: Graph, values: Array, rows: list[slice]) -> list[Ref]:
    """Hand each tile's rows of an array to a graph."""
    return [graph.share(values[s], i) for i, s in enumerate(rows)]


@dataclass(frozen=True)
class TrainingCovariance:
    """K = k(X) + diag(noise)."""

    covariance: Covariance
    X: Array
    noise: Array

    def __len__(self) -> int:
        return len(self.X)

    def inputs(self, rows: slice) -> Array:
        return self.X[rows]

    def source(
        self, graph: Graph, rows: list[slice], X: list[Ref]
    ) -> Callable[[int, int], Ref]:
        def tile(i: int, j: int) -> Ref:
            if i == j:
                noise = self.noise[rows[i]]
                return graph.inner(_diagonal_tile, self.covariance, X[i], noise)
            return graph.inner(_lower_tile, self.covariance, X[i], X[j])

        return tile

    def padded(self) -> Iterator[TrainingCovariance]:
        """Yield the matrix with more and more jitter, up to the limit."""
        size = self.mean_diagonal()
        for relative in relative_jitters(len(self)):
            yield replace(self, noise=self.noise + relative * size)

    def mean_diagonal(self) -> float:
        """Return the average variance, to which jitter is relative."""
        return float(np.mean(sum(self.covariance.diagonal(self.X), self.noise)))
