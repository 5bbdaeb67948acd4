"""The one decision of where work runs."""

import math

import pytest

from daskgp._runtime import INLINE, ParallelMap
from daskgp._runtime.placement import MATRIX, SOLVE, place


def where(work, size):
    backend = place(work, size)
    return (
        "inline"
        if backend is INLINE
        else "cluster"
        if backend.is_cluster
        else "threads"
    )


@pytest.mark.parametrize(
    ("work", "size", "expected"),
    [
        (MATRIX, 640, "inline"),
        (MATRIX, 641, "threads"),
        (MATRIX, 2000, "threads"),
        (MATRIX, 2001, "cluster"),
        (SOLVE, math.inf, "threads"),
    ],
)
def test_work_goes_further_as_it_grows(on_cluster, work, size, expected):
    assert where(work, size) == expected


def test_our_own_tasks_start_no_others():
    each = ParallelMap(place(MATRIX, 10_000), [MATRIX] * 3)
    assert each(where, 10_000) == ["inline"] * 3
    assert where(MATRIX, 10_000) == "threads"
