"""A balanced k-d tree, and samples of the rows around each of its boxes."""

import math
from typing import NamedTuple

import numpy as np

from .._common.jit import compiled
from .._common.typing import Array

LEAF = 64  # The most rows in a leaf. Fewer would save memory, and cost more calls.


def coordinates(X: Array, precision: Array | float) -> Array:
    """Return X by column, in length scales if any is known and otherwise in stds.

    They only decide which rows count as near. A gap counts as the column's least value.
    """
    P = np.array(X.T, dtype=np.float64, order="C")
    with np.errstate(all="ignore"):
        P -= np.fmin.reduce(P, axis=1)[:, None]
        P = np.nan_to_num(P, copy=False)
        scale = np.sqrt(precision) if np.any(precision) else 1 / P.std(axis=1)
        return np.nan_to_num(P * np.reshape(scale, (-1, 1)), copy=False, posinf=0.0)


def boundaries(n: int, depth: int) -> Array:
    """Return where the 2^depth boxes of a level begin, and where the last one ends."""
    return np.arange(2**depth + 1) * n >> depth


class Tree(NamedTuple):
    """The corners of each box. Box i of a level is node ``2^depth + i``."""

    depth: int
    lower: Array
    upper: Array

    @classmethod
    def of(cls, P: Array) -> tuple[Tree, Array]:
        """Halve each box across its longest side. Also return the rows' order."""
        n = P.shape[1]
        depth, order = max(math.ceil(math.log2(n / LEAF)), 0), np.arange(n)
        lower, upper = np.zeros((2, 2 ** (depth + 1), len(P)))
        P, sorted_by = P.copy(), np.array([-1])
        for level in range(depth + 1):
            edges, nodes = boundaries(n, level), slice(2**level, 2 ** (level + 1))
            lower[nodes] = np.minimum.reduceat(P, edges[:-1], axis=1).T
            upper[nodes] = np.maximum.reduceat(P, edges[:-1], axis=1).T
            axes = (upper[nodes] - lower[nodes]).argmax(axis=1)
            for i in np.flatnonzero(axes != sorted_by) if level < depth else ():
                rows = slice(edges[i], edges[i + 1])
                # Ties keep their order, so a line of a grid is cut in one place.
                moved = P[axes[i], rows].argsort(kind="stable")
                P[:, rows], order[rows] = P[:, rows][:, moved], order[rows][moved]
            sorted_by = axes.repeat(2)
        return cls(depth, lower, upper), order


@compiled()
def around(
    lower: Array, upper: Array, first: Array, node: int, count: int, with_near: bool
) -> Array:
    """Return a sample of the rows outside a node, given the ``first`` row of each leaf.

    A box that is as far away as it is wide gives ``count`` rows, one from each equal
    run of its own. Nearer boxes are opened, and a near leaf gives all of its rows.
    Without those, the sample is another one, of the far boxes alone.
    """
    n_leaves, state = len(first) - 1, np.uint64(2 * node + with_near)
    found, size = np.empty(first[-1], np.int64), 0
    other, span = 1, n_leaves
    while True:
        leaf = other * span - n_leaves
        start, rows = first[leaf], first[leaf + span] - first[leaf]
        distance = width = 0.0
        for f in range(lower.shape[1]):
            gap = max(
                lower[other, f] - upper[node, f], lower[node, f] - upper[other, f]
            )
            distance += max(gap, 0.0) ** 2
            width += (upper[other, f] - lower[other, f]) ** 2
        ancestor = node
        while ancestor > other:
            ancestor //= 2
        is_far = ancestor != other and distance >= width
        if other != node and span > 1 and not is_far:
            other, span = 2 * other, span // 2
            continue
        taken = min(rows, count) if is_far else rows * (with_near and other != node)
        for j in range(taken):
            # Even steps could fall in phase with a period. This is Knuth's generator.
            state = state * np.uint64(6364136223846793005) + np.uint64(1)
            low, high = j * rows // taken, (j + 1) * rows // taken
            found[size] = start + low + np.int64(state >> np.uint64(33)) % (high - low)
            size += 1
        while other % 2 == 1:
            other, span = other // 2, 2 * span
        if other == 0:
            return found[:size].copy()
        other += 1
