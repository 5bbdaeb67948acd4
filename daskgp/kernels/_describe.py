"""How our kernels print: by the names of their columns, and with times as durations."""

from typing import Any

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

# In days, with the least number of each that reads well.
_UNITS = [
    ("years", 365.25, 2),
    ("days", 1.0, 1),
    ("hours", 1 / 24, 1),
    ("minutes", 1 / 1440, 1),
    ("seconds", 1 / 86400, 0),
]


def _text(value: Any, is_time: bool) -> str:
    if not isinstance(value, int | float | np.floating | np.integer):
        return str(value)
    for unit, days, least in _UNITS if is_time else ():
        if value >= least * days:
            return f"{value / days:.3g} {unit}"
    return f"{value:.3g}"


def describe(kernel: Kernel, names: list[str]) -> str:
    """Return a kernel's class and those of the named values that are set.

    ``_columns`` has each feature's name and whether it is a time, after a fit on a frame.
    """
    shown, columns = [], getattr(kernel, "_columns", ())
    for name in names:
        if (value := getattr(kernel, name)) is None:
            continue
        values = np.array(value, dtype=object).ravel()
        own = columns if name == getattr(kernel, "_in_units", None) else ()
        if len(own) == len(values) > 1:
            pairs = zip(own, values, strict=True)
            text = ", ".join(f"{c!r}: {_text(v, is_time)}" for (c, is_time), v in pairs)
            shown.append(f"{name}={{{text}}}")
        else:
            is_time = bool(own) and all(is_time for _, is_time in own)
            text = ", ".join(_text(v, is_time) for v in values)
            shown.append(f"{name}=[{text}]" if len(values) > 1 else f"{name}={text}")
    return f"{type(kernel).__name__}({', '.join(shown)})"
