"""A user's kernel and the columns that each of its parts sees: names, units and levels."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

import numpy as np
from sklearn.gaussian_process import kernels as stock
from sklearn.gaussian_process.kernels import Kernel

from .._common.typing import Array
from .._tables import Column
from ._auto_matern import AutoMatern
from ._categorical import Categorical
from ._guard import guarded
from ._periodic import Periodic
from ._prepare import copied, parameters, parts
from ._wrappers import OnColumns, OnSphere

_IN_METRIC = {stock.RBF, stock.Matern, stock.RationalQuadratic, AutoMatern}
_TAKES_LEVELS = {
    *(stock.Exponentiation, stock.ConstantKernel, stock.WhiteKernel),
    *(*_IN_METRIC, Categorical, OnColumns),
}


def _walk(
    kernel: Kernel, seen: list[int], prefix: str = ""
) -> Iterator[tuple[str, Kernel, list[int]]]:
    """Yield each part's prefix in ``get_params``, the part, and the columns that it sees.

    A part comes before its own parts are looked at, so the caller may change it.
    """
    yield prefix, kernel, seen
    if isinstance(kernel, OnColumns) and seen:
        seen = [seen[i] for i in kernel._change(len(seen)).positions]
    elif isinstance(kernel, OnSphere):
        seen = []
    for name, part in parts(kernel).items():
        yield from _walk(part, seen, f"{prefix}{name}__")


def _unit_bearer(kernel: Kernel) -> str | None:
    """Return the name of the parameter that is in the columns' units."""
    if isinstance(kernel, stock.ExpSineSquared):
        return "periodicity"
    is_radial = isinstance(kernel, stock.RBF | stock.RationalQuadratic)
    return "length_scale" if is_radial else getattr(kernel, "_in_units", None)


def _has_durations(value: Any) -> bool:
    if type(value) in (float, str):
        return False
    if isinstance(value, Kernel):
        return any(map(_has_durations, parameters(value).values()))
    if isinstance(value, list | tuple):
        return any(map(_has_durations, value))
    if isinstance(value, np.ndarray):
        is_objects = value.dtype.kind == "O"
        return _has_durations(value.tolist()) if is_objects else value.dtype.kind == "m"
    return isinstance(value, timedelta | np.timedelta64)


def _days(value: Any) -> Any:
    if np.ndim(np.array(value, dtype=object)):
        return [*map(_days, value)]
    if isinstance(value, np.timedelta64):
        return float(value / np.timedelta64(1, "D"))
    return value / timedelta(1) if isinstance(value, timedelta) else value


def _durations(kernel: Kernel) -> dict[str, Any]:
    own = parameters(kernel).items()
    return {k: v for k, v in own if not isinstance(v, Kernel) and _has_durations(v)}


def in_days(kernel: Kernel) -> Kernel:
    """Return the kernel or, if it has durations, a copy with them as numbers of days."""
    if not _has_durations(kernel):
        return kernel
    for _, part, _ in _walk(kernel := copied(kernel), []):
        for name, value in _durations(part).items():
            setattr(part, name, _days(value))
    return kernel


def attach(kernel: Kernel, columns: Sequence[Column], X: Array, Y: Array) -> None:
    """Turn names to positions and durations to days, and find levels, all in place."""
    for _, part, seen in _walk(kernel, [*range(len(columns))]):
        if type(part) in (stock.Sum, stock.Product):  # They have only other kernels.
            continue
        own = [columns[i] for i in seen]
        for name, value in _durations(part).items():
            _require_times(part, name, value, own)
            setattr(part, name, _days(value))
        if type(part) not in _TAKES_LEVELS:
            _require_no_category(part, own)
        if isinstance(part, OnColumns):
            part._name_to_position([column.name for column in own])
        elif isinstance(part, Categorical) and part.per_level and own:
            part._find_levels(own, X[:, seen[0]], Y)
        elif isinstance(part, AutoMatern | Categorical | Periodic):
            part._columns = [
                [c.name, c.is_time] for c in own if isinstance(c.name, str)
            ]


def guard(kernel: Kernel, columns: Sequence[Column]) -> None:
    """Make an attached kernel's parts refuse a call if it would miss the metric."""
    if not any(column.is_category for column in columns):
        return
    for _, part, seen in _walk(kernel, [*range(len(columns))]):
        if type(part) in _IN_METRIC and any(columns[i].is_category for i in seen):
            part.__class__ = guarded(part.__class__)


def _require_times(kernel: Kernel, name: str, value: Any, own: list[Column]) -> None:
    bearer, entries = _unit_bearer(kernel), [value] * len(own)
    if type(kernel).__module__.startswith(("sklearn.", "daskgp.")) and (
        name.removesuffix("_bounds") != bearer
    ):
        raise ValueError(
            f"The {name} of {type(kernel).__name__} has no unit, so it is not a duration."
        )
    if np.ndim(np.array(value, dtype=object)) > name.endswith("_bounds"):
        entries = value
    for column, entry in zip(own, entries, strict=False):
        if _has_durations(entry) and not column.is_time:
            raise ValueError(
                f"The {name} of {type(kernel).__name__} is a duration, but column "
                f"{column.name!r} of X is not a date or a duration. Give a number, or "
                "choose the kernel's columns with OnColumns."
            )


def _require_no_category(kernel: Kernel, own: list[Column]) -> None:
    for column in own:
        if column.is_category:
            raise ValueError(
                f"{type(kernel).__name__} takes numbers, but column {column.name!r} of X "
                "is a category. Keep it to other columns with OnColumns, and give this "
                "one to daskgp.kernels.Categorical."
            )


def in_units(kernel: Kernel, columns: Sequence[Column]) -> dict[str, Any]:
    """Return an attached kernel's hyperparameters, by column and with times as durations."""
    found: dict[str, Any] = {}
    for prefix, part, seen in _walk(kernel, [*range(len(columns))]):
        own = [columns[i] for i in seen]
        if isinstance(part, Categorical) and part.per_level:
            found |= {prefix + name: value for name, value in part._by_level().items()}
            continue
        for name in (h.name for h in part.hyperparameters if "__" not in h.name):
            values, has_unit = np.ravel(getattr(part, name)), name == _unit_bearer(part)
            if has_unit and len(values) == len(own) > 1:
                pairs = zip(own, values, strict=True)
                value: Any = {c.name: _read(v, c.is_time) for c, v in pairs}
            elif len(values) == 1:
                is_time = has_unit and bool(own) and all(c.is_time for c in own)
                value = _read(values[0], is_time)
            else:
                value = values.copy()
            found[prefix + name] = value
    return found


def _read(value: float, is_time: bool) -> float | timedelta:
    return timedelta(min(float(value), timedelta.max.days)) if is_time else float(value)
