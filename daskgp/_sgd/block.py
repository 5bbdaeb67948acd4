"""Rows with the caller's column numbers, as they are cut, sent and joined."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.sparse

from .._common.typing import Array
from .loops import look_up, union

SAMPLE_ROWS = 32  # Enough to show what an ordinary value of a column is.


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


@dataclass(frozen=True)
class Table:
    """A few dense rows: the sorted columns ``keys``, then the target and the weight."""

    keys: Array = field(default_factory=lambda: np.empty(0, int))
    values: Array = field(default_factory=lambda: np.empty((0, 2)))

    @staticmethod
    def of(block: Block) -> Table:
        """Return a labelled block, without the columns that a sparse one does not use."""
        X = block.X
        keys = (
            np.unique(X.indices) if scipy.sparse.issparse(X) else np.arange(X.shape[1])
        )
        if scipy.sparse.issparse(X):
            arrays = X.data, np.searchsorted(keys, X.indices), X.indptr
            X = scipy.sparse.csr_array(arrays, (X.shape[0], len(keys))).toarray()
        weights = block.weights if block.weights.size else np.ones(len(X))
        return Table(keys, np.column_stack([X, block.y, weights]))

    @staticmethod
    def stack(*tables: Table) -> Table:
        """Return the rows of several tables."""
        keys = union(*(table.keys for table in tables))
        parts = [
            np.hstack([look_up(keys, t.keys, t.values[:, :-2]), t.values[:, -2:]])
            for t in tables
        ]
        return Table(keys, np.vstack(parts))

    def block(self, n_features: int, is_sparse: bool) -> Block:
        """Return the rows with all their columns."""
        X = scipy.sparse.csr_array(self.values[:, :-2])
        shape = len(self.values), n_features
        X = scipy.sparse.csr_array((X.data, self.keys[X.indices], X.indptr), shape)
        return Block(X if is_sparse else X.toarray(), *self.values[:, -2:].T)


def sample_rows(n_rows: int, weights: Array) -> Array:
    """Return up to ``SAMPLE_ROWS`` evenly spaced rows that have weight."""
    rows = np.flatnonzero(weights) if weights.size else range(n_rows)
    return np.array(rows[:: max(1, -(-len(rows) // SAMPLE_ROWS))], int)
