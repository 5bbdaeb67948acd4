"""Rows with the caller's column numbers, as they are cut, sent and joined."""

from dataclasses import dataclass
from typing import Any

import scipy.sparse

from .._common.typing import Array


@dataclass(frozen=True)
class Block:
    """An array or a CSR matrix, with its targets and weights unless they are empty."""

    X: Any
    y: Array
    weights: Array

    @property
    def nbytes(self) -> int:
        X = self.X
        arrays = (X.data, X.indices, X.indptr) if scipy.sparse.issparse(X) else (X,)
        return sum(array.nbytes for array in (*arrays, self.y, self.weights))

    def __sizeof__(self) -> int:
        return self.nbytes


def labels_at(rows: Any, labelled: bool, *labels: Array) -> list[Array]:
    """Return the targets and weights of some rows, or none unless ``labelled``."""
    return [
        values[rows] if labelled and values.size else values[:0] for values in labels
    ]
