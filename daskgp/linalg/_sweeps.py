"""Passes up and down a skeletonised matrix, with one task for each run of boxes."""

import operator
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, cast

import numpy as np

from .._common.typing import Array
from .._runtime import Graph, Ref
from .._runtime.workarounds import one_blas_thread
from . import _tiles as tiles
from ._skeletonisation import Box, Boxes, Branch, Ordered, Side

# Takes a box and its rows of an array. Returns what it keeps, and what its parent gets.
type Up = Callable[[Box, Array], tuple[Any, Array]]
# Takes the matrix, a box, what it kept and what its parent gives, which is None at the
# root. Returns a result, and what each of its children gets.
type Down = Callable[[Ordered, Box, Any, Any], tuple[Any, list[Array]]]


class _Items:
    """One value for each box of a run, in a form that Dask leaves alone."""

    def __init__(self, items: Any) -> None:
        self.items = list(items)


@one_blas_thread()
def _up(
    step: Up, reduce: Callable[[Any], Any], boxes: Boxes, *parts: Array
) -> tuple[Any, Array]:
    B, stop, results = np.concatenate(parts), 0, []
    for box in boxes.items:
        start, stop = stop, stop + len(box.own.rows)
        results.append(step(box, B[start:stop]))
    kept, passed = zip(*results, strict=True)
    return reduce(kept), np.concatenate(passed)


def _on_leaves(source: Callable[..., Array], boxes: Boxes, *args: Any) -> Array:
    return source(np.concatenate([box.own.rows for box in boxes.items]), *args)


@one_blas_thread()
def _down(
    step: Down,
    ordered: Ordered,
    boxes: Boxes,
    kept: _Items | None,
    given: _Items | None,
    j: int,
) -> tuple[list[Any], _Items]:
    count = len(boxes.items)
    own = kept.items if kept else [None] * count
    gifts = given.items[j * count : (j + 1) * count] if given else [None]
    done = [step(ordered, *each) for each in zip(boxes.items, own, gifts, strict=True)]
    results = [result for result, _ in done if result is not None]
    return results, _Items(gift for _, gifts in done for gift in gifts)


def branches(root: Branch) -> Iterator[Branch]:
    """Yield each branch after those under it."""
    for child in root.children:
        yield from branches(child)
    yield root


def _boxes(graph: Graph, branch: Branch) -> Ref:
    return graph.inner(Boxes.verified, branch.boxes, branch.checksum)


def _pair(graph: Graph, name: str, branch: Branch, *call: Ref) -> list[Ref]:
    """Give the two results of a call a key each, so that they can travel apart."""
    owner = branch.owner
    both = graph.task((name,), *call, owner=owner, cost=branch.nbytes)
    return [
        graph.task((f"{name}-part",), operator.getitem, both, i, owner=owner)
        for i in range(2)
    ]


def upward(
    graph: Graph,
    root: Branch,
    step: Up,
    source: tuple[Ref, ...],
    reduce: Callable[[Any], Any] = _Items,
) -> list[Ref]:
    """Return ``reduce`` of what the boxes keep, in the order of ``branches``.

    ``source`` is a function that makes some of the array's rows, and its arguments.
    """
    kept, passed = [], dict[int, Ref]()
    for branch in branches(root):
        parts = [passed.pop(id(child)) for child in branch.children] or [
            graph.inner(_on_leaves, source[0], branch.boxes, *source[1:])
        ]
        call = _up, step, reduce, _boxes(graph, branch), *parts
        own, passed[id(branch)] = _pair(graph, "up", branch, *call)
        kept.append(own)
    return kept


def _sliced(rows: Array, B: Array) -> Array:
    return B[rows]


def rows_of(graph: Graph, B: Array) -> tuple[Ref, ...]:
    """Return an array whose rows are in tree order, as a source for ``upward``."""
    return _sliced, graph.share(B)


def downward(
    graph: Graph, root: Branch, ordered: Ref, step: Down, kept: list[Ref] | None = None
) -> list[Any]:
    """Run the graph, and return the boxes' results. The leaves' come in their order."""
    results = []
    by_branch = dict(zip(map(id, branches(root)), kept or (), strict=bool(kept)))
    pending: list[tuple[Branch, Ref, int]] = [(root, None, 0)]
    while pending:
        branch, given, j = pending.pop()
        call = _down, step, ordered, _boxes(graph, branch), by_branch.get(id(branch))
        own, gifts = _pair(graph, "down", branch, *call, given, j)
        results.append(own)
        pending += [(child, gifts, i) for i, child in enumerate(branch.children)][::-1]
    return [result for part in graph.run(results)[0] for result in part]


def in_order(parts: list[Array], order: Array) -> Array:
    """Join the leaves' results, and put them back in the caller's order."""
    values = np.concatenate(parts)
    values[order] = values.copy()
    return values


def _runs(side: Side) -> list[slice]:
    return [slice(a, b) for a, b in pairwise(side.edges.tolist())]


def _handed_down(box: Box, side: Side, values: Array) -> tuple[Any, list[Array]]:
    return (values, []) if box.is_leaf else (None, [values[r] for r in _runs(side)])


def substitute(
    ordered: Ordered, box: Box, Z: Array, S: Array | None
) -> tuple[Any, list[Array]]:
    """The step of backward substitution."""
    return _handed_down(box, box.own, box.backward(Z, Z[:0] if S is None else S))


def gather(box: Box, V: Array) -> tuple[Array, Array]:
    """The step that moves weights from a box's rows onto its skeleton."""
    return V, box.own.skeleton.gathered(V)


def multiply(
    product: Callable[[Array, Array], Array],
    ordered: Ordered,
    box: Box,
    V: Array,
    given: Array | None,
) -> tuple[Any, list[Array]]:
    """The step of D V, for ``product(X, V) = D(X) V`` and a D that the skeletons give."""
    X, skeleton = ordered.matrix.X[box.own.rows], box.own.skeleton
    out = product(X, V)
    if given is not None and len(given):  # The parent counted this box's own block too.
        out += skeleton.spread(given - product(X[skeleton.kept], skeleton.gathered(V)))
    return _handed_down(box, box.own, out)


def border_product(
    ordered: Ordered, box: Box, V: Array, given: Array | None
) -> tuple[Any, list[Array]]:
    """The step of B^T V."""
    own, queries = box.own, cast(Side, box.queries)
    out = ordered.cross(own.rows, queries.rows).T @ V
    if given is not None:
        B = ordered.cross(*(side.rows[side.skeleton.kept] for side in (own, queries)))
        out += queries.skeleton.spread(given - B.T @ own.skeleton.gathered(V))
    return _handed_down(box, queries, out)


def _whitened(ordered: Ordered, box: Box, R: Array | None) -> Array:
    """Return M with ``M^T M = C^T A^-1 C``, given such an R for the box's skeletons.

    C has a column of the identity for each of the box's rows, and then one of the border
    for each of its queries, less the entries within the child that the query is from.
    Square roots keep the accuracy that a product with the inverse would lose.
    """
    own, queries, k = box.own, box.queries, len(box.own.skeleton.T)
    R = np.zeros((0, 0)) if R is None else R
    if queries is None:
        C = np.eye(len(own.rows))
    elif box.is_leaf:
        C = ordered.cross(own.rows, queries.rows)
    else:
        C = ordered.cross(own.rows, queries.rows)
        for rows, columns in zip(_runs(own), _runs(queries), strict=True):
            C[rows, columns] = 0.0
        C = np.hstack([np.eye(len(C)), C])
    Z, S = box.forward(C)
    M = np.concatenate([Z, R[:, :k] @ S])
    if queries is not None and len(queries.rows):
        M[len(Z) :, -len(queries.rows) :] += queries.skeleton.spread(R[:, k:].T).T
    return M


def _roots(box: Box, M: Array) -> list[Array]:
    """Return each child's R."""
    parts = [M[:, rows] for rows in _runs(box.own)]
    if box.queries is not None:
        rest = M[:, len(box.own.rows) :]
        pairs = zip(parts, _runs(box.queries), strict=True)
        parts = [np.hstack([part, rest[:, columns]]) for part, columns in pairs]
    return [np.linalg.qr(part, "r") for part in parts]


def diagonal(
    ordered: Ordered, box: Box, _: None, R: Array | None
) -> tuple[Any, list[Array]]:
    """The step of the diagonal of ``B^T A^-1 B`` or, with no border, of A^-1."""
    M = _whitened(ordered, box, R)
    return (tiles.column_squares(M), []) if box.is_leaf else (None, _roots(box, M))


def contract(
    term: Callable[..., Array], ordered: Ordered, box: Box, U: Array, R: Array | None
) -> tuple[Any, list[Array]]:
    """The step of ``Factor.contract_inverse``: a leaf's block, or those between children."""
    M, X = _whitened(ordered, box, R), ordered.matrix.X[box.own.rows]
    if box.is_leaf:
        return term(M.T @ M, X, None, U, U), []
    terms = [
        term(M[:, r].T @ M[:, : r.start], X[r], X[: r.start], U[r], U[: r.start])
        for r in _runs(box.own)
        if 0 < r.start < r.stop
    ]
    return tiles.total(*terms) if terms else None, _roots(box, M)
