"""The gradient and the curvature of the log marginal likelihood, through the tiles."""

import math

import numpy as np

from .._common.jit import compiled
from .._common.typing import Array
from .._runtime import Ref
from ..kernels._covariance import Covariance
from ..linalg import _tiles as tiles
from ..linalg._window import Window
from .matrix import share_rows
from .solution import Solution

_CURVATURE_TARGETS = 4  # Curvature only guides the search, so a few targets will do.


@compiled()
def _weights(
    inverse: Array, U: Array, Vt: Array, first: int, on_diagonal: bool
) -> Array:
    """Return rows of U V^T - inverse, from row ``first`` on, as weights of a triangle.

    In a diagonal tile the rows start at column ``first``, entries below the diagonal
    count for nothing, and those on it count half.
    """
    start = first if on_diagonal else 0
    W = np.empty((len(U), Vt.shape[1] - start))
    for i in range(len(U)):
        row, source = W[i], inverse[first + i, start:]
        for j in range(len(row)):
            row[j] = -source[j]
        for t in range(len(Vt)):
            u, v = U[i, t], Vt[t, start:]
            for j in range(len(row)):
                row[j] += u * v[j]
        if on_diagonal:
            for j in range(i):
                row[j] = 0.0
            row[i] *= 0.5
    return W


def _contract(
    covariance: Covariance,
    inverse: Array,
    A: Array,
    B: Array | None,
    U: Array,
    V: Array,
) -> Array:
    """Return one tile's part of the gradient. B is None on the diagonal."""
    inverse = np.require(
        inverse.T if B is None else inverse, requirements=["C", "A", "W"]
    )
    U, Vt = np.array(U, order="C"), np.array(V.T, order="C")
    return covariance.contract(
        A, B, lambda rows: _weights(inverse, U[rows], Vt, rows.start, B is None)
    )


def _derivative_products(
    covariance: Covariance, X: Array, rows: slice, alpha: Array
) -> Array:
    return np.hstack([covariance.multiply_derivatives(X, rows, a) for a in alpha.T])


def _gram(V: Array) -> Array:
    return V.T @ V


def gradient(solution: Solution) -> Array:
    """Return tr((alpha alpha^T - K^-1) dK/dtheta) / 2, summed over targets.

    Takes 2 n^3 / 3 flops. K^-1 exists only a few tile columns at a time.
    """
    built, n_targets = solution.factor.built(), solution.alpha.shape[1]
    triangle = built.triangle(built.n**3)
    graph = triangle.graph
    X = share_rows(graph, solution.K.X, built.rows)
    low_rank = solution.alpha / math.sqrt(n_targets)
    # The restricted likelihood has K^-1 - G G^T for K^-1.
    if trend := solution.trend():
        low_rank = np.hstack([low_rank, trend.G])
    U = share_rows(graph, low_rank, built.rows)
    window = Window(graph)
    for j in range(len(X)):
        parts = [
            graph.task(
                ("gradient", i, j),
                _contract,
                *(
                    solution.K.covariance,
                    tile,
                    X[i],
                    X[j] if i > j else None,
                    U[i],
                    U[j],
                ),
                owner=triangle.owners[i],
            )
            for i, tile in triangle.inverse_column(j, window.gate(len(X) - j)).items()
        ]
        window.results.append(
            graph.task(
                ("gradient-sum", j), tiles.total, *parts, owner=triangle.owners[j]
            )
        )
    return n_targets * tiles.total(*graph.run(window.results)[0])


def curvature(solution: Solution) -> Array:
    """Return the average information matrix, which estimates minus the Hessian.

    H = V^T V / 2 with V = L^-1 [dK_1 alpha, ..., dK_p alpha], in O(p n^2).
    """
    built, covariance = solution.factor.built(), solution.K.covariance
    step = -(-solution.alpha.shape[1] // _CURVATURE_TARGETS)
    chosen = solution.alpha[:, ::step]
    p, n_chosen = len(covariance.roles), chosen.shape[1]
    triangle = built.triangle(built.n**2 * n_chosen * (200.0 + p))
    graph, owners = triangle.graph, triangle.owners
    X, alpha = graph.share(solution.K.X), graph.share(chosen)
    products: list[Ref] = [
        graph.task(
            ("derivatives", i),
            _derivative_products,
            *(covariance, X, rows, alpha),
            owner=owners[i],
            cost=200.0 * built.n * built.sizes[i],
        )
        for i, rows in enumerate(built.rows)
    ]
    V = triangle.forward(lambda i: graph.inner(np.array, products[i]), p * n_chosen)
    grams = [graph.task(("curvature", i), _gram, V[i], owner=owners[i]) for i in V]
    blocks = tiles.total(*graph.run(grams)[0]).reshape(n_chosen, p, n_chosen, p)
    return np.einsum("tptq->pq", blocks) * (0.5 * solution.alpha.shape[1] / n_chosen)
