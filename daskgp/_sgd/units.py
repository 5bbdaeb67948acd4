"""Other units for columns whose squares would overflow or vanish, as 1e-160 does.

A unit is a power of two, so converting is exact. Units are kept as the exponents of
the few keys that need one. The key after the last column stands for the target.
"""

from dataclasses import replace

import numpy as np

from .._common.typing import Array
from .loops import look_up, union
from .moments import is_extreme, largest
from .partitions import Partitions, Rows, as_rows
from .records import Model
from .seen import Seen

type Units = dict[int, int]


def exponents(units: Units, keys: Array) -> Array:
    """Return the exponent of each of some sorted keys."""
    known = np.array(list(units), int)
    return look_up(keys, known, np.array(list(units.values()))).astype(int)


def _largest(rows: Rows, keys: Array) -> Array:
    own = np.flatnonzero(np.isin(rows.keys, keys))
    return look_up(keys, rows.keys[own], largest(rows.X, rows.y, own))


def choose_units(data: Partitions, seen: Seen, model: float, penalised: bool) -> Units:
    """Return units that suit the rows, the earlier ones, and a ``model`` of this size.

    A penalty keeps a tiny column's weight near zero anyway, so that needs no unit.
    """
    keys = union(np.array(list(seen.units), int), *(s.extreme for s in data.summaries))
    if not len(keys):
        return {}
    _, mean, variance = seen.at(keys).moments
    is_target = keys == data.n_features
    past = (
        np.abs(mean) + np.sqrt(variance) + is_target * np.isin(keys, list(seen.units))
    )
    past = np.where(
        past > 0, np.ldexp(past, exponents(seen.units, keys)), is_target * model
    )
    size = np.max([past, *data.fetch("largest", _largest, keys)], axis=0)
    chosen = is_extreme(size) & ((size > 1) | is_target | (not penalised))
    return dict(
        zip(keys[chosen].tolist(), np.frexp(size[chosen])[1].tolist(), strict=True)
    )


def rows_in(rows: Rows, units: Units) -> Rows:
    """Return a copy of some rows, in units."""
    X, shift = rows.take(slice(None)).X, -exponents(units, rows.keys)
    if isinstance(X, np.ndarray):
        X = np.ldexp(X, shift[:-1])
    else:
        X.data = np.ldexp(X.data, shift[np.searchsorted(rows.keys, X.indices)])
    return as_rows(X, np.ldexp(rows.y, shift[-1]), rows.weights)


def seen_in_units(seen: Seen, units: Units) -> Seen:
    """Return the earlier rows' moments in other units."""
    if units == seen.units:
        return seen
    shift = exponents(seen.units, seen.keys) - exponents(units, seen.keys)
    return replace(seen, moments=np.ldexp(seen.moments, np.outer([0, 1, 2], shift)))


def model_in(units: Units, coef: Array, intercept: float, sign: int = 1) -> Model:
    """Return a model in units or, with a ``sign`` of -1, back from them."""
    if not units:
        return coef, intercept
    shift = sign * exponents(units, np.arange(len(coef) + 1))
    return np.ldexp(coef, shift[:-1] - shift[-1]), float(
        np.ldexp(intercept, -shift[-1])
    )
