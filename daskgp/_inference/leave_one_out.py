"""Leave-one-out predictions in closed form (Rasmussen and Williams, equation 5.12)."""

import numpy as np

from .._typing import Array
from ..linalg import _tiles as tiles
from ..linalg._graphs import Window
from .solution import Solution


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
            graph.task(
                ("squares", i, j), tiles.column_squares, M, i == j, owner=owners[i]
            )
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
