"""The local start: composite likelihoods of ever larger blocks of neighbouring rows.

Each level maximises the sum of its blocks' likelihoods. Unlike random subsets, local
blocks keep the data's density, and so its short length scales. Blocks of m rows cost
(m / n)^2 of a full evaluation.
"""

import math
from dataclasses import dataclass

import numpy as np

from .._common.typing import Array
from .._runtime import ParallelMap, stage
from .._runtime.placement import STARTS, place
from ..kernels._scales import is_vectors, mean_and_std
from .objective import Likelihood, Record, Space, Step
from .optimizer import optimise

FIRST_ROWS = 256  # The first level's blocks have between half of this and all of it.
_MOST_ROWS = 5120  # One task holds a block's whole matrix.
# Few rows are best done a start to a task; many, a block to a task. The result is the same.
_ROWS_PER_START = 2048
_LEVEL_ITERATIONS = 40
_TOL = 0.5
_MARGIN = 0.01  # Nats a row by which an optimum may trail the best, and still go on.


def local_blocks(coordinates: Array, depth: int) -> list[Array]:
    """Halve the rows ``depth`` times, each at the median of its principal axis."""
    blocks = [np.arange(len(coordinates))]
    for _ in range(depth):
        halves: list[Array] = []
        for rows in blocks:
            points = coordinates[rows] - coordinates[rows].mean(axis=0)
            axis = np.linalg.eigh(points.T @ points)[1][:, -1]
            position = points @ (axis * np.sign(axis[np.abs(axis).argmax()]))
            halves += np.array_split(rows[np.argsort(position, kind="stable")], 2)
        blocks = halves
    return blocks


def _coordinates(likelihood: Likelihood, theta: Array) -> Array:
    """Return the rows in units of the kernel's length scales, as far as known."""
    if not is_vectors(likelihood.X):
        return np.arange(float(len(likelihood.X)))[
            :, None
        ]  # No geometry: keep the order.
    precision = likelihood.covariance.at(theta).precision()
    if np.any(precision):
        return likelihood.X * np.sqrt(precision)
    std = mean_and_std(likelihood.X)[1]
    return likelihood.X / np.where(std > 0, std, 1.0)


@dataclass(frozen=True)
class _Known:
    """A point whose derivatives came with its value, since its factors are gone."""

    value: float
    g: Array
    H: Array

    def gradient(self) -> Array:
        return self.g

    def curvature(self) -> Array:
        return self.H


def _local_block(block: Likelihood, theta: Array) -> _Known | None:
    point = block(theta)
    if point is None:
        return None
    return _Known(point.value, point.gradient(), point.curvature())


def _local_climb(
    start: Array,
    likelihood: Likelihood,
    depth: int,
    space: Space,
    metric: Array | None,
) -> list[Step]:
    """Maximise the sum over blocks that are local under ``metric``, or else ``start``."""
    coordinates = _coordinates(likelihood, start if metric is None else metric)
    blocks = [likelihood.subset(rows) for rows in local_blocks(coordinates, depth)]
    each = ParallelMap(place(STARTS, len(coordinates)), blocks)

    def objective(theta: Array) -> _Known | None:
        parts = each(_local_block, theta)
        if any(part is None for part in parts):
            return None
        value, g, H = (sum(getattr(p, f) for p in parts) for f in ("value", "g", "H"))
        return _Known(value, np.asarray(g), np.asarray(H))

    return optimise(objective, [start], space, _LEVEL_ITERATIONS, _TOL)


def _depths(n: int) -> list[int]:
    """Return each level's number of halvings, from the smallest blocks up."""
    deepest = math.ceil(math.log2(n / FIRST_ROWS))
    shallowest = max(math.ceil(math.log2(n / _MOST_ROWS)), 1)
    return list(range(deepest, shallowest - 1, -1))


def _most_survivors(depth: int, rows: int) -> int:
    """Return how many optima may go on from a level: fewer where the next is dear."""
    if depth > 4 or rows <= FIRST_ROWS:
        return 4
    return 2 if depth > 3 or rows < 600 else 1


def _survivors(ends: list[Step], n: int, most: int) -> list[Array]:
    """Return the best few distinct optima that are still in the running."""
    kept: list[Step] = []
    for end in sorted(ends, key=lambda step: -step.value):
        if kept and end.value < kept[0].value - 5 - _MARGIN * n:
            break
        if all(abs(end.value - other.value) > 2 * _TOL for other in kept):
            kept.append(end)
    return [end.theta for end in kept[:most]]


def climb_blocks(
    likelihood: Likelihood,
    starts: list[Array],
    metric: Array,
    space: Space,
    record: Record,
) -> list[Array]:
    """Return the most promising optima of the last level, the best first.

    All starts climb the first level, on blocks that are local under ``metric``. Fewer
    go on as the levels get dearer. Data too small for a level gives the starts back.
    """
    n = len(likelihood.X)
    for level, depth in enumerate(_depths(n)):
        rows = math.ceil(n / 2**depth)
        stage(f"Start: local blocks of {rows:,} rows")
        arguments = likelihood, depth, space, metric if level == 0 else None
        if len(starts) > 1 and n <= _ROWS_PER_START * len(starts):
            climbs = ParallelMap(place(STARTS, n), starts)(_local_climb, *arguments)
        else:
            climbs = [_local_climb(start, *arguments) for start in starts]
        for steps in climbs:
            record("local", rows, steps)
        most = _most_survivors(depth, rows)
        starts = _survivors([s[-1] for s in climbs if s], n, most) or starts[:most]
    return starts
