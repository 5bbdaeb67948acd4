"""Long sums of tile products, cut into tasks that run where their tiles are."""

import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._runtime import Graph, Ref, identity
from . import _tiles as tiles
from ._triangle import Triangle

# Terms that one task takes. More would pin whole tile rows in memory; fewer would copy
# the running sum more often.
_FAN_IN = 4
# The critical path runs through terms up to this age.
_FRESH = 2


class Term(NamedTuple):
    """The tiles of one product, and the worker that has the first of them.

    ``age`` counts the steps of the algorithm since the tiles were finished.
    """

    inputs: tuple[Ref, ...]
    owner: int = 0
    age: int = _FAN_IN


def _runs(terms: Sequence[Term], n_threads: int) -> list[Sequence[Term]]:
    """Cut terms, oldest first, into tasks. A fresh term must not wait behind many."""
    runs, stop = [], len(terms)
    while stop > 0:
        size = _FAN_IN
        if n_threads > 1:
            size = min(size, 3 * terms[stop - 1].age - 1)
        runs.append(terms[max(stop - size, 0) : stop])
        stop -= size
    return runs[::-1]


def chain(
    graph: Graph,
    label: tuple[Any, ...],
    start: Ref,
    step: Callable[..., None],
    terms: Sequence[Term],
    owner: int,
) -> Ref:
    """Apply ``step`` to the inner call ``start`` for each term, all on one worker.

    The last few are left as an inner call, for the task that uses the result.
    """
    total = start
    for position, run in enumerate(_runs(terms, graph.n_threads)):
        if position:
            partial = graph.task(label, identity, total, owner=owner)
            total = graph.inner(tiles.copy, partial)
        inputs = [tile for term in run for tile in term.inputs]
        total = graph.inner(tiles.update, total, step, len(run[0].inputs), *inputs)
    return total


def distributed_sum(
    triangle: Triangle,
    label: tuple[Any, ...],
    start: Ref,
    step: Callable[..., None],
    terms: Sequence[Term],
    target: int,
    shape: tuple[int, int],
    order: str = "C",
) -> Ref:
    """Return what ``chain`` would at ``target``, for terms that live on several workers.

    Each worker sums its own terms, from zeros of the result's ``shape`` and ``order``,
    and sends only that sum.
    """
    graph, by_owner = triangle.graph, defaultdict(list)
    for term in terms:
        by_owner[term.owner].append(term)
    if by_owner.keys() <= {target}:
        return chain(graph, label, start, step, terms, target)
    parts = []
    for owner, own in by_owner.items():
        zeros = graph.inner(np.zeros, shape, triangle.dtype, order)
        part = chain(graph, label, zeros, step, own, owner)
        sent = graph.task(label, identity, part, owner=owner)
        parts.append(Term((sent,), age=own[-1].age))
    # A task's inputs travel only when all exist, so the old parts are added first.
    old = [part.inputs[0] for part in parts if part.age > _FRESH]
    fresh = [part.inputs[0] for part in parts if part.age <= _FRESH]
    if len(old) > 1 and fresh:
        most = graph.inner(tiles.update, start, operator.iadd, 1, *old)
        start = graph.inner(tiles.copy, graph.task(label, identity, most, owner=target))
        old = []
    return graph.inner(tiles.update, start, operator.iadd, 1, *old, *fresh)
