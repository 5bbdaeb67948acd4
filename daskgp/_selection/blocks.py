"""The local start: composite likelihoods of ever larger blocks of neighbouring rows.

Each level maximises the sum of its blocks' likelihoods. Unlike random subsets, local
blocks keep the data's density, and so its short length scales. Blocks of m rows cost
(m / n)^2 of a full evaluation.
"""

import math
from dataclasses import dataclass

import numpy as np

from .._common.typing import Array
from .._runtime import INLINE, ParallelMap, stage
from .._runtime.placement import STARTS, place
from .._runtime.workarounds import one_blas_thread
from ..kernels._scales import is_vectors, mean_and_std
from .objective import Known, Likelihood, Objective, Point, Record, Space, Step
from .optimizer import optimise

FIRST_ROWS = 256  # The first level's blocks have between half of this and all of it.
_MOST_ROWS = 5120  # One task holds a block's whole matrix.
# Few rows are best done a start to a task; many, a block to a task. The result is the same.
_ROWS_PER_START = 2048
# Above this a step on two halves costs half of one on all the rows, and is not worth it.
_HALVED_ROWS = 2500
_LEVEL_ITERATIONS = 40
# So many blocks, with so many rows in all, place an optimum as well as the next level needs.
_SAMPLE_BLOCKS = 16
_SAMPLE_ROWS = 4096
_FIRST_BLOCKS = (
    8  # The first level of large data only has to tell its many starts apart.
)
_TOL = 0.5
# Nats a row that the last level may leave. Its steps are dear, and its optimum is further
# than this from that of all the rows. Cheap levels must follow a slow ridge to its end.
_LAST_TOL = 3e-4
_MARGIN = 0.01  # Nats a row by which an optimum may trail the best, and still go on.


@one_blas_thread()  # NumPy's threads would spin on the cores that SciPy's need next.
def local_blocks(coordinates: Array, depth: int) -> list[Array]:
    """Halve the rows ``depth`` times, each at the median of its principal axis."""
    blocks = [np.arange(len(coordinates))]
    for _ in range(depth):
        halves: list[Array] = []
        for rows in blocks:
            points = coordinates[rows] - np.median(coordinates[rows], axis=0)
            axis = np.linalg.eigh(points.T @ points)[1][:, -1]
            position = points @ (axis * np.sign(axis[np.abs(axis).argmax()]))
            halves += np.array_split(rows[np.argsort(position, kind="stable")], 2)
        blocks = halves
    return blocks


def blocks_under(likelihood: Likelihood, theta: Array, depth: int) -> list[Array]:
    """Return blocks that are local in units of theta's length scales, as far as known."""
    X = likelihood.X
    if not depth:
        return [np.arange(len(X))]
    if not is_vectors(X):  # No geometry: keep the order.
        return np.array_split(np.arange(len(X)), 2**depth)
    X = likelihood.covariance.coordinates(X)
    if np.any(precision := likelihood.covariance.at(theta).precision()):
        return local_blocks(X * np.sqrt(precision), depth)
    std = mean_and_std(X)[1]
    return local_blocks(X / np.where(std > 0, std, 1.0), depth)


@dataclass(frozen=True)
class _Total:
    parts: list[Point]
    is_estimate = False

    @property
    def value(self) -> float:
        return sum(part.value for part in self.parts)

    def gradient(self) -> Array:
        return np.sum([part.gradient() for part in self.parts], axis=0)

    def curvature(self) -> Array:
        return np.sum([part.curvature() for part in self.parts], axis=0)


def _local_block(block: Objective, theta: Array, is_inline: bool) -> Point | None:
    """Derivatives can wait until they are needed, unless the point must leave a task."""
    if (point := block(theta)) is None or is_inline:
        return point
    return Known(point.value, point.gradient(), point.curvature())


def _local_climb(
    start: Array,
    likelihood: Likelihood,
    depth: int,
    space: Space,
    metric: Array | None,
) -> list[Step]:
    """Maximise the sum over blocks that are local under ``metric``, or else ``start``."""
    rows = blocks_under(likelihood, start if metric is None else metric, depth)
    n = len(likelihood.X)
    stride = _stride(n, depth)
    tol = (
        max(_TOL, _LAST_TOL * n / stride) if depth == _depths(likelihood)[-1] else _TOL
    )
    backend = place(STARTS, n)
    blocks = [likelihood.subset(own).within(tol) for own in rows[::stride]]
    each = ParallelMap(backend, blocks)

    def objective(theta: Array) -> Point | None:
        parts = each(_local_block, theta, backend is INLINE)
        return _Total(parts) if all(parts) else None

    return optimise(objective, [start], space, _LEVEL_ITERATIONS, tol)


def _stride(n: int, depth: int) -> int:
    """Return k, for a level that takes every kth block."""
    stride = min(2**depth // _SAMPLE_BLOCKS, n // _SAMPLE_ROWS)
    is_first = n > _HALVED_ROWS and n <= FIRST_ROWS * 2**depth
    return max(2**depth // _FIRST_BLOCKS if is_first else stride, 1)


def _depths(likelihood: Likelihood) -> list[int]:
    """Return each level's number of halvings, from the smallest blocks up."""
    n = len(likelihood.X)
    most = min(max(likelihood.most_block_rows, FIRST_ROWS), _MOST_ROWS)
    deepest = math.ceil(math.log2(n / FIRST_ROWS))
    shallowest = max(math.ceil(math.log2(n / most)), 1 + (n > _HALVED_ROWS))
    if deepest < shallowest:
        return []
    return [deepest, *reversed(range(shallowest, deepest, 2))]


def _local_value(block: Objective, theta: Array) -> float:
    return point.value if (point := block(theta)) else -np.inf


def promising(likelihood: Likelihood, thetas: list[Array], space: Space) -> list[Array]:
    """Return the thetas, less any that large blocks put far behind the first."""
    n = len(likelihood.X)
    if len(thetas) == 1 or n <= _HALVED_ROWS:
        return thetas

    def value(theta: Array) -> float:
        rows = blocks_under(likelihood, theta, _depths(likelihood)[-1] + 1)
        each = ParallelMap(place(STARTS, n), [*map(likelihood.subset, rows)])
        prior = space.log_prior(theta.copy()) if space.log_prior else 0.0
        return sum(each(_local_value, theta)) + prior

    least = value(thetas[0]) - _margin(n)
    return thetas[:1] + [theta for theta in thetas[1:] if value(theta) >= least]


def _margin(n: int) -> float:
    return 5 + _MARGIN * n


def _most_survivors(depth: int, rows: int) -> int:
    """Return how many optima may go on from a level: fewer where the next is dear."""
    if depth > 4 or rows <= FIRST_ROWS:
        return 4
    return 2 if depth > 3 or rows < 600 else 1


def _survivors(ends: list[Step], n: int, most: int) -> list[Array]:
    """Return the best few distinct optima that are still in the running."""
    kept: list[Step] = []
    for end in sorted(ends, key=lambda step: -step.value):
        if kept and end.value < kept[0].value - _margin(n):
            break
        if all(abs(end.value - other.value) > 2 * _TOL for other in kept):
            kept.append(end)
    return [end.theta for end in kept[:most]]


def climb_blocks(
    likelihood: Likelihood, starts: list[Array], space: Space, record: Record
) -> list[Array]:
    """Return the most promising optima of the last level, the best first.

    All starts climb the first level, on the blocks of the first of them. Fewer go on as
    the levels get dearer. Data too small for a level gives the starts back.
    """
    n = len(likelihood.X)
    for level, depth in enumerate(_depths(likelihood)):
        rows = math.ceil(n / 2**depth)
        stage(f"Start: local blocks of {rows:,} rows")
        # Sums over a sample can be compared only if it is the same sample.
        is_shared = level == 0 or _stride(n, depth) > 1
        arguments = likelihood, depth, space, starts[0] if is_shared else None
        if len(starts) > 1 and n <= _ROWS_PER_START * len(starts):
            climbs = ParallelMap(place(STARTS, n), starts)(_local_climb, *arguments)
        else:
            climbs = [_local_climb(start, *arguments) for start in starts]
        for steps in climbs:
            record("local", rows, steps)
        most = _most_survivors(depth, rows)
        starts = _survivors([s[-1] for s in climbs if s], n, most) or starts[:most]
    return starts
