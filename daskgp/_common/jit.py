"""The one way in which daskgp compiles a loop."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numba
from numba.core.caching import FunctionCache


class _Cache(FunctionCache):
    """Numba's cache, but a full disk or a damaged file costs only a compilation."""

    @contextmanager
    def _guard_against_spurious_io_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception:
            # The index is written first, and may now point at another version's code.
            with suppress(OSError):
                os.remove(self._cache_file._index_path)


def compiled(*, reorder_sums: bool = False) -> Callable[[Callable[..., Any]], Any]:
    """Compile on first use, release the GIL, and cache the code where possible.

    ``reorder_sums`` lets reductions use vector registers. NaN and infinity keep
    their meaning either way.
    """
    flags = {"contract", "reassoc", "nsz"} if reorder_sums else {"contract"}
    options: dict[str, Any] = {"nogil": True, "fastmath": flags, "error_model": "numpy"}

    def decorate(function: Callable[..., Any]) -> Any:
        loop = numba.njit(**options)(function)
        with suppress(RuntimeError):  # Numba found no folder that it can write to.
            loop._cache = _Cache(function)
        return loop

    return decorate
