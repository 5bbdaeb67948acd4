"""A file from which a killed search resumes."""

import json
import operator
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
lazy import filelock

from .._common.typing import Array
from .._common.warnings import warn

FORMAT = 2


class SearchState(NamedTuple):
    """How far a search has come."""

    theta: Array
    n_iter: int
    history: list[dict[str, Any]]
    # The starts that led here, or None if some are still to be tried.
    starts: str | None


def _theta(values: Any, size: int) -> Array:
    return np.asarray_chkfinite(values, dtype=np.float64).reshape(size)


class Checkpoint:
    """A JSON file that belongs to the problem with this fingerprint."""

    def __init__(self, path: str | os.PathLike[str], fingerprint: str) -> None:
        self._path = Path(path).resolve()  # A link stays, and its target is replaced.
        self._fingerprint, self._has_warned = fingerprint, False
        is_file = self._path.is_file() or not self._path.exists()
        if not (is_file and os.access(self._path.parent, os.W_OK)):
            raise ValueError(
                f"Cannot write the checkpoint {path}. Give the path of a file in a "
                "folder that exists and is writable."
            )

    @contextmanager
    def locked(self) -> Iterator[Checkpoint]:
        """Keep other fits from the file. The system frees the lock of one that is killed."""
        path = self._path.with_name(f".{self._path.name}.lock")
        try:
            held: Any = filelock.FileLock(path, blocking=False).acquire()
        except filelock.Timeout:
            raise ValueError(
                f"Another fit is using the checkpoint {self._path}. Give each fit its own "
                "path, and use none under cross-validation."
            ) from None
        except OSError as error:
            self._warn_once(error)
            held = nullcontext()
        with held:
            try:
                yield self
            finally:
                with suppress(OSError):  # Windows keeps a file while it is open.
                    path.unlink()

    def load(self, size: int) -> SearchState | None:
        """Return the saved progress of ``size`` hyperparameters, or None if there is none."""
        if not self._path.exists():
            return None
        try:
            saved = json.loads(self._path.read_bytes())
            if saved["daskgp_checkpoint"] > FORMAT:
                fault = (
                    f"is in format {saved['daskgp_checkpoint']}, from a newer daskgp"
                )
            elif saved["fingerprint"] != self._fingerprint:
                fault = "belongs to other data, or to another kernel or noise"
            else:
                return self._state(saved, size)
        except ValueError, LookupError, TypeError:
            fault = "is not a daskgp checkpoint, or has been edited"
        raise ValueError(
            f"The file {self._path} {fault}. It was left as it is: give checkpoint "
            "another path, or delete the file to start afresh."
        )

    @staticmethod
    def _state(saved: dict[str, Any], size: int) -> SearchState:
        history = [
            {
                "stage": str(step["stage"]),
                "rows": operator.index(step["rows"]),
                "theta": _theta(step["theta"], size),
                "likelihood": float(step["likelihood"]),
                "exact": bool(step.get("exact", step["stage"] == "full")),
                "seconds": float(step["seconds"]),
            }
            for step in saved["history"]
        ]
        if not history or operator.index(saved["n_iter"]) < 0:
            raise ValueError
        # Format 1 did not record its starts, so any but the default are tried anew.
        starts = "local" if saved["daskgp_checkpoint"] == 1 else saved["starts"]
        return SearchState(
            _theta(saved["theta"], size), saved["n_iter"], history, starts
        )

    def save(self, state: SearchState) -> None:
        """Replace the file in one step, so that a kill leaves the old or the new."""
        header = {"daskgp_checkpoint": FORMAT, "fingerprint": self._fingerprint}
        text = json.dumps(header | state._asdict(), default=lambda a: a.tolist())
        try:
            with tempfile.TemporaryDirectory(dir=self._path.parent) as folder:
                draft = Path(folder) / self._path.name
                with draft.open("w", encoding="utf-8") as file:
                    file.write(text)
                    file.flush()
                    os.fsync(file.fileno())
                if self._path.exists():
                    shutil.copymode(self._path, draft)
                draft.replace(self._path)
        except OSError as error:
            self._warn_once(error)

    def _warn_once(self, error: OSError) -> None:
        if not self._has_warned:
            self._has_warned = True
            warn(
                f"The checkpoint {self._path} could not be written ({error}). The fit "
                "goes on, and tries again after each step.",
                RuntimeWarning,
            )
