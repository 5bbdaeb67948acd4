"""Process-wide settings that our tasks change only while they run."""

import threading
from collections.abc import Callable
from typing import Any


class Hold:
    """A block that is safe to nest, and to overlap between threads.

    The first user in calls ``make``, and the last one out passes its result to ``undo``.
    """

    def __init__(self, make: Callable[[], Any], undo: Callable[[Any], None]) -> None:
        self._make, self._undo = make, undo
        self._users = 0
        self.lock = threading.Lock()
        self.original: Any = None  # While it is held.

    def __enter__(self) -> None:
        with self.lock:
            if self._users == 0:
                self.original = self._make()
            self._users += 1

    def __exit__(self, *exc_info: object) -> None:
        with self.lock:
            self._users -= 1
            if self._users == 0:
                self._undo(self.original)
                self.original = None
