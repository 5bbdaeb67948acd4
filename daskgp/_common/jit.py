"""The one way in which daskgp compiles a loop."""

from collections.abc import Callable
from typing import Any

import numba


def compiled(*, reorder_sums: bool = False) -> Callable[[Callable[..., Any]], Any]:
    """Compile on first use, release the GIL, and cache the code where possible.

    ``reorder_sums`` lets reductions use vector registers. NaN and infinity keep
    their meaning either way.
    """
    flags = {"contract", "reassoc", "nsz"} if reorder_sums else {"contract"}
    options: dict[str, Any] = {"nogil": True, "fastmath": flags, "error_model": "numpy"}

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            return numba.njit(cache=True, **options)(function)
        except RuntimeError:  # Numba found no folder that it can write to.
            return numba.njit(**options)(function)

    return decorate
