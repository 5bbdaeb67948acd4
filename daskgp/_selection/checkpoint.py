"""A file from which a killed search resumes."""

import json
import os
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._common.typing import Array

FORMAT = 1


class Progress(NamedTuple):
    """How far a search has come."""

    theta: Array
    n_iter: int
    history: list[dict[str, Any]]


class Checkpoint:
    """A JSON file that belongs to the problem with this fingerprint."""

    def __init__(self, path: str | os.PathLike[str], fingerprint: str) -> None:
        self._path = Path(path)
        self._fingerprint = fingerprint
        if not os.access(self._path.parent, os.W_OK) or self._path.is_dir():
            raise ValueError(
                f"Cannot write the checkpoint {self._path}. Give the path of a file in "
                "a folder that exists and is writable."
            )

    def load(self) -> Progress | None:
        """Return the saved progress, or None if there is no file yet."""
        if not self._path.exists():
            return None
        try:
            saved = json.loads(self._path.read_bytes())
            version, fingerprint = saved["daskgp_checkpoint"], saved["fingerprint"]
        except ValueError, KeyError, TypeError:
            raise self._refusal("is not a daskgp checkpoint") from None
        if version > FORMAT:
            raise self._refusal(f"is in format {version}, from a newer daskgp")
        if fingerprint != self._fingerprint:
            raise self._refusal("belongs to other data, or to another kernel or noise")
        history = [
            step | {"theta": np.array(step["theta"])} for step in saved["history"]
        ]
        theta = np.array(saved["theta"])
        return Progress(theta, saved["n_iter"], history)

    def _refusal(self, reason: str) -> ValueError:
        return ValueError(
            f"The file {self._path} {reason}. It was left as it is: give checkpoint "
            "another path, or delete the file to start afresh."
        )

    def save(self, progress: Progress) -> None:
        """Replace the file in one step, so that a kill leaves the old or the new."""
        header = {"daskgp_checkpoint": FORMAT, "fingerprint": self._fingerprint}
        text = json.dumps(header | progress._asdict(), default=lambda a: a.tolist())
        with tempfile.TemporaryDirectory(dir=self._path.parent) as folder:
            draft = Path(folder) / self._path.name
            with draft.open("w", encoding="utf-8") as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self._path)
