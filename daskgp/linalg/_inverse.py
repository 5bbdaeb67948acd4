"""Sums over the inverse of L L^T, which exists only a few tile columns at a time."""

from collections.abc import Callable

from .._common.typing import Array
from .._runtime import Ref, identity
from . import _blas as blas
from . import _tiles as tiles
from ._substitution import backward, forward
from ._sums import Term, distributed_sum
from ._triangle import Triangle, Window


def _invert_diagonal(triangle: Triangle) -> list[Ref]:
    graph = triangle.graph
    return [
        graph.task(
            ("invert", i),
            blas.invert,
            graph.inner(tiles.copy, triangle.L[i, i]),
            owner=triangle.owners[i],
            cost=size**3 / 3,
        )
        for i, size in enumerate(triangle.sizes)
    ]


def _inverse_factor_column(
    triangle: Triangle, inverses: list[Ref], j: int, after: Ref
) -> dict[int, Ref]:
    """Return tiles i >= j of column j of L^-1. Tile j's upper part is undefined."""
    graph, owners = triangle.graph, triangle.owners
    # The new key holds the column back until its turn, and lets replicas die.
    corner = triangle.renamed(("send", j, j), inverses[j], owners[j], after)

    def source(i: int) -> Ref:
        tile = graph.inner(tiles.copy, triangle.L[i, j], "C")
        tile = graph.inner(tiles.negated_product, tile, corner)
        if (owner := triangle.layout.owner(i, j)) == owners[i]:
            return tile
        sent = graph.task(("forward-sum", i), identity, tile, owner=owner)
        return graph.inner(tiles.copy, sent)

    return {j: corner} | forward(
        triangle, source, triangle.sizes[j], j + 1, None, inverses
    )


def _inverse_column(
    triangle: Triangle, inverses: list[Ref], j: int, after: Ref
) -> dict[int, Ref]:
    """Return tiles i >= j of column j of (L L^T)^-1. Tile j is a lower triangle."""
    graph, b, owners = triangle.graph, triangle.sizes, triangle.owners
    M = _inverse_factor_column(triangle, inverses, j, after)
    start = graph.inner(blas.gram, graph.inner(tiles.copy, M.pop(j)))
    terms = [Term((tile,), owners[i]) for i, tile in M.items()]
    label, shape, step = ("gram-sum", j), (b[j], b[j]), tiles.add_gram
    corner = graph.task(
        ("gram", j),
        identity,
        distributed_sum(triangle, label, start, step, terms, owners[j], shape, "F"),
        owner=owners[j],
        cost=b[j] ** 2 * (sum(b[j + 1 :]) + b[j] / 3),
    )
    if graph.n_owners > 1:  # New keys let the forward pass's replicas die.
        M = {i: triangle.renamed(("keep", i), M[i], owners[i]) for i in M}
    return {j: corner} | backward(triangle, M, b[j], inverses)


def _column_sums(
    triangle: Triangle,
    column: Callable[..., dict[int, Ref]],
    name: str,
    call: Callable[[Ref, int, int], tuple[Ref, ...]],
) -> list[Ref]:
    """Return the sum of ``call(tile, i, j)`` down each column, dropping tiles once used."""
    graph, owners = triangle.graph, triangle.owners
    inverses, window = _invert_diagonal(triangle), Window(graph)
    for j in range(len(owners)):
        made = column(triangle, inverses, j, window.gate(len(owners) - j))
        parts = [
            graph.task((name, i, j), *call(tile, i, j), owner=owners[i])
            for i, tile in made.items()
        ]
        window.results.append(
            graph.task((f"{name}-sum", j), tiles.total, *parts, owner=owners[j])
        )
    return window.results


def diagonal(triangle: Triangle) -> list[Ref]:
    """Return the inverse's diagonal by tile: L^-1's column squares, in n^3 / 3 flops."""

    def call(tile: Ref, i: int, j: int) -> tuple[Ref, ...]:
        return tiles.lower_column_squares if i == j else tiles.column_squares, tile

    return _column_sums(triangle, _inverse_factor_column, "squares", call)


def contraction(
    triangle: Triangle, term: Callable[..., Array], X: list[Ref], U: list[Ref]
) -> list[Ref]:
    """Return ``Factor.contract_inverse`` by tile column, in 2 n^3 / 3 flops."""

    def call(tile: Ref, i: int, j: int) -> tuple[Ref, ...]:
        return term, tile, X[i], X[j] if i > j else None, U[i], U[j]

    return _column_sums(triangle, _inverse_column, "gradient", call)
