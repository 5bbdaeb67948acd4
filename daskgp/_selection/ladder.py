"""The local start: a ladder of ever larger blocks of neighbouring rows.

Each rung maximises the sum of its blocks' likelihoods. Unlike random subsets, local
blocks keep the data's density, and so its short length scales. Blocks of m rows cost
(m / n)^2 of a full evaluation.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from .._common.typing import Array
from .._runtime import INLINE, ParallelMap, stage
from .._scaling import centre_and_spread
from .objective import Data, Record, Space, Spread, Step
from .optimizer import optimise

FIRST_ROWS = 256  # The first rung's blocks have between half of this and all of it.
_MOST_ROWS = 5120  # One task holds a block's whole matrix.
# Few rows are best done a start to a task; many, a block to a task. The result is the same.
_ROWS_PER_START = 2048
_RUNG_ITERATIONS = 40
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


def _coordinates(data: Data, theta: Array) -> Array:
    """Return the rows in units of the kernel's length scales, as far as known."""
    if data.X.ndim != 2 or data.X.dtype != np.float64:
        return np.arange(float(len(data)))[:, None]  # No geometry: keep the order.
    precision = data.covariance.at(theta).precision()
    if np.any(precision):
        return data.X * np.sqrt(precision)
    spread = centre_and_spread(data.X)[1]
    return data.X / np.where(spread > 0, spread, 1.0)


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


def _local_block(block: Data, theta: Array) -> _Known | None:
    point = block.solve(theta)
    if point is None:
        return None
    return _Known(point.value, point.gradient(), point.curvature())


def _local_climb(
    start: Array,
    data: Data,
    depth: int,
    space: Space,
    metric: Array | None,
    spread: Spread,
) -> list[Step]:
    """Maximise the sum over blocks that are local under ``metric``, or else ``start``."""
    coordinates = _coordinates(data, start if metric is None else metric)
    each = spread([data.subset(rows) for rows in local_blocks(coordinates, depth)])

    def objective(theta: Array) -> _Known | None:
        parts = each(_local_block, theta)
        if any(part is None for part in parts):
            return None
        value, g, H = (sum(getattr(p, f) for p in parts) for f in ("value", "g", "H"))
        return _Known(value, np.asarray(g), np.asarray(H))

    return optimise(objective, [start], space, _RUNG_ITERATIONS, _TOL)


def _depths(n: int) -> list[int]:
    """Return each rung's number of halvings, from the smallest blocks up."""
    deepest = math.ceil(math.log2(n / FIRST_ROWS))
    shallowest = max(math.ceil(math.log2(n / _MOST_ROWS)), 1)
    return list(range(deepest, shallowest - 1, -1))


def _most_survivors(depth: int, rows: int) -> int:
    """Return how many optima may go on from a rung: fewer where the next is dear."""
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


def climb_ladder(
    data: Data,
    starts: list[Array],
    metric: Array,
    space: Space,
    spread: Spread,
    record: Record,
) -> list[Array]:
    """Return the most promising optima of the last rung, the best first.

    All starts climb the first rung, on blocks that are local under ``metric``. Fewer
    go on as the rungs get dearer. Data too small for a rung gives the starts back.
    """
    n = len(data)
    for rung, depth in enumerate(_depths(n)):
        rows = math.ceil(n / 2**depth)
        stage(f"Start: local blocks of {rows:,} rows")
        arguments = data, depth, space, metric if rung == 0 else None
        if len(starts) > 1 and n <= _ROWS_PER_START * len(starts):
            climbs = spread(starts)(
                _local_climb, *arguments, partial(ParallelMap, INLINE)
            )
        else:
            climbs = [_local_climb(start, *arguments, spread) for start in starts]
        for steps in climbs:
            record("local", rows, steps)
        most = _most_survivors(depth, rows)
        starts = _survivors([s[-1] for s in climbs if s], n, most) or starts[:most]
    return starts
