"""Leave-one-out predictions in closed form (Rasmussen and Williams, equation 5.12)."""

import numpy as np

from .._common.jit import compiled
from .._common.typing import Array
from ..linalg import _tiles as tiles
from ..linalg._window import Window
from .solution import Solution


@compiled(reorder_sums=True)
def _upper_row_squares(U: Array) -> Array:
    sums = np.empty(len(U))
    for i in range(len(U)):
        row, total = U[i, i:], 0.0
        for j in range(len(row)):
            total += row[j] * row[j]
        sums[i] = total
    return sums


def _squares(M: Array, is_triangle: bool) -> Array:
    """Return each column's sum of squares. A triangle's upper part is not read."""
    if is_triangle:
        return _upper_row_squares(np.require(M.T, requirements=["C", "A", "W"]))
    return tiles.column_squares(M)


def precision_diagonal(solution: Solution) -> Array:
    """Return the diagonal of K^-1, less what the trend explains, in n^3 / 3 flops.

    Row i's held-out residual is alpha[i] over entry i, and its variance 1 over it.
    """
    built = solution.factor.built()
    triangle = built.triangle(built.n**3 / 3)
    graph, owners = triangle.graph, triangle.owners
    window = Window(graph)
    for j in range(len(owners)):
        parts = [
            graph.task(("squares", i, j), _squares, M, i == j, owner=owners[i])
            for i, M in triangle.inverse_factor_column(
                j, window.gate(len(owners) - j)
            ).items()
        ]
        window.results.append(
            graph.task(("loo", j), tiles.total, *parts, owner=owners[j])
        )
    diagonal = np.concatenate(graph.run(window.results)[0])
    if trend := solution.trend():
        diagonal -= (trend.G**2).sum(axis=1)
    return diagonal
