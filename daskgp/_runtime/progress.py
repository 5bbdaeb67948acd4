"""One progress bar per public call, which shows the step in hand."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

# Notebooks show the text bar too, and tqdm.auto warns without ipywidgets.
lazy from tqdm import tqdm

_PATIENCE = 2.0  # Seconds of work before verbose="auto" shows anything.
_BAR_FORMAT = (
    "{desc}: {percentage:3.0f}%|{bar}| {elapsed} elapsed, {remaining} remaining"
)


class _Bar:
    def __init__(self, delay: float) -> None:
        self.label = "daskgp"
        self._visible_from = time.monotonic() + delay
        self._bar: Any = None

    def track(self, total: float) -> Callable[[float], None]:
        done = 0.0
        if self._bar is not None:
            self._bar.set_description_str(self.label, refresh=False)
            self._bar.initial = 0
            self._bar.reset(total)

        def advance(cost: float) -> None:
            nonlocal done
            done = min(done + cost, total)
            if self._bar is not None:
                self._bar.update(done - self._bar.n)
            elif time.monotonic() >= self._visible_from:
                self._bar = tqdm(
                    desc=self.label,
                    total=total,
                    initial=done,
                    bar_format=_BAR_FORMAT,
                    leave=False,
                    miniters=0,
                )

        return advance

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


_current: ContextVar[_Bar | None] = ContextVar("daskgp_progress", default=None)


def _someone_is_watching() -> bool:
    return "ipykernel" in sys.modules or (
        sys.stderr is not None and sys.stderr.isatty()
    )


@contextmanager
def reporting(verbose: bool | int | str) -> Iterator[None]:
    """Show the progress of the graphs that run inside this block."""
    if verbose == "auto":
        bar = _Bar(_PATIENCE) if _someone_is_watching() else None
    else:
        bar = _Bar(0.0) if verbose else None
    try:
        with _current.set(bar):
            yield
    finally:
        if bar is not None:
            bar.close()


def is_reporting() -> bool:
    """Say whether a bar is, or may be, shown."""
    return _current.get() is not None


def stage(label: str) -> None:
    """Name the work that follows."""
    if bar := _current.get():
        bar.label = label


def track(total: float) -> Callable[[float], None]:
    """Start a step of the given cost, and return the function that advances it."""
    bar = _current.get()
    return bar.track(total) if bar and total > 0 else lambda cost: None
