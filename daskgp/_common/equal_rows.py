"""Finding the rows of an array that are equal."""

import numpy as np

from .typing import Array


def equal_rows(*arrays: Array) -> tuple[Array, Array]:
    """Group the rows that are equal in every array, in order of first appearance.

    Returns each group's first row, and each row's group. NaN equals nothing.
    """
    n = len(arrays[0])
    columns = [column for array in arrays for column in _columns(array)]
    leading = np.sort(columns[0])
    if (leading[1:] != leading[:-1]).all():  # Most data, for the price of one sort.
        return np.arange(n), np.arange(n)
    order, is_first = np.lexsort(columns), np.arange(n) == 0
    for column in columns:
        values = column[order]
        is_first[1:] |= values[1:] != values[:-1]
    first_of_row = np.empty(n, dtype=np.intp)
    first_of_row[order] = order[is_first][is_first.cumsum() - 1]
    is_first = first_of_row == np.arange(n)
    return np.flatnonzero(is_first), (is_first.cumsum() - 1)[first_of_row]


def _columns(array: Array) -> Array:
    """Return columns of numbers that are equal where the array's rows are."""
    rows = array.reshape(len(array), -1)
    if rows.dtype.kind in "biuf":
        return rows.T
    # A kernel can tell apart other objects that compare equal, such as 1 and True.
    keys = (
        tuple(value if type(value) in (str, bytes) else id(value) for value in row)
        for row in rows.tolist()
    )
    codes: dict[tuple[object, ...], int] = {}
    return np.array([[codes.setdefault(key, len(codes)) for key in keys]])


def group_sums(group: Array, values: Array) -> Array:
    """Return the sum of each group's rows of a table."""
    return np.column_stack([np.bincount(group, column) for column in values.T])
