"""A partition of dense rows. They are centred and scaled as they are read."""

from dataclasses import dataclass

import numpy as np

from .._common.jit import compiled
from .._common.typing import Array
from .block import Block, Table, labels_at, sample_rows
from .loops import NOTHING, frozen, prefetch, reciprocal
from .moments import Moments, extreme_keys
from .records import Frame, Round, Snapshot, Summary
from .resolution import precision, scatter

_AHEAD = 32  # Rows between a prefetch and its use.
_BURN_IN = 0.25  # The part of an epoch that is left out of the average.


@compiled(reorder_sums=True)
def _gradient(
    X: Array, y: Array, weights: Array, centre: Array, one: float, w: Array
) -> tuple[Array, float]:
    n, d = X.shape
    total, intercept, squares = np.zeros(d + 1), 0.0, 0.0
    for i in range(n):
        error = one * w[d] - (y[i] if y.size else 0.0)
        for j in range(d):
            error += (X[i, j] - centre[j]) * w[j]
        weighted = error * weights[i] if weights.size else error
        squares += weighted * error
        intercept += weighted
        for j in range(d):
            total[j] += weighted * (X[i, j] - centre[j])
    total[d] = one * intercept
    return total, squares


@compiled(reorder_sums=True)
def _smoothness(
    X: Array, weights: Array, centre: Array, one: float, scale: Array
) -> Array:
    n, d = X.shape
    fourth, second = np.zeros(d + 1), np.zeros(d + 1)
    for i in range(n):
        weight = weights[i] if weights.size else 1.0
        norm = one
        for j in range(d):
            norm += (X[i, j] - centre[j]) ** 2 * scale[j]
        for j in range(d):
            square = weight * ((X[i, j] - centre[j]) ** 2 * scale[j])
            fourth[j] += square * norm
            second[j] += square
        fourth[d] += weight * one * norm
        second[d] += weight * one
    return np.stack((fourth, second))


@compiled(reorder_sums=True)
def _descend(
    X: Array,
    rows: Array,
    centre: Array,
    one: float,
    terms: Array,
    state: Array,
    batch_size: int,
    n_unaveraged: int,
    share: float,
) -> None:
    d = X.shape[1]
    gain, drift, decay = terms[0], terms[1], terms[2]
    average, u = state[0], state[1]
    errors = np.empty(batch_size)
    # In a chunk that came over the network, a value can straddle two cache lines.
    raw = X.view(np.uint8)
    for first in range(0, len(rows), batch_size):
        stop = min(first + batch_size, len(rows))
        for k in range(first, stop):
            soon = np.int64(rows[min(k + _AHEAD, len(rows) - 1)]) * 8 * d
            prefetch(raw, soon)
            prefetch(raw, soon + min(8 * d - 1, 64))
            i, error = np.uint64(rows[k]), one * u[d]
            for j in range(d):
                error += (X[i, j] - centre[j]) * u[j]
            errors[k - first] = error
        for k in range(first, stop):
            i, error = np.uint64(rows[k]), errors[k - first]
            part = share if k >= n_unaveraged else 0.0
            for j in range(d):
                step = gain[j] * (X[i, j] - centre[j]) * error
                u[j] = decay[j] * u[j] - drift[j] - step
                average[j] += part * u[j]
            u[d] = decay[d] * u[d] - drift[d] - gain[d] * error
            average[d] += part * u[d]


@dataclass(frozen=True)
class DenseRows:
    """Rows with their targets and weights. Vectors have an entry for every key."""

    X: Array
    y: Array
    weights: Array

    @property
    def keys(self) -> Array:
        return np.arange(self.X.shape[1] + 1)

    def __sizeof__(self) -> int:
        return self.X.nbytes + self.y.nbytes + self.weights.nbytes

    def __len__(self) -> int:
        return len(self.X)

    def take(self, rows: Array | slice, labelled: bool = False) -> Block:
        """Return some rows, with their targets and weights if ``labelled``."""
        return Block(self.X[rows], *labels_at(rows, labelled, self.y, self.weights))

    def summary(self) -> Summary:
        """Return the moments of the columns and of the target."""
        target = Moments.of(self.y[:, None], self.weights)
        columns = Moments.of(self.X, self.weights)
        size = np.append(columns.size, target.size)
        return Summary(
            is_sparse=False,
            n_features=self.X.shape[1],
            n_values=self.X.size,
            target=target,
            columns=columns,
            precision=precision(self.X),
            sample=Table.of(self.take(sample_rows(len(self), self.weights), True)),
            extreme=extreme_keys(self.keys, size, self.X, self.y),
            scatter=scatter(self.X, self.weights, columns.mean),
        )

    def snapshot(self, frame: Frame, w: Array) -> Snapshot:
        """Return the gradient and the error at ``w``, and what limits the step."""
        X, y, weights, centre = map(
            frozen, (self.X, self.y, self.weights, frame.centre)
        )
        gradient, squares = _gradient(X, y, weights, centre, frame.one, frozen(w))
        smoothness = _smoothness(X, weights, centre, frame.one, reciprocal(frame.gram))
        return Snapshot(gradient, squares, smoothness)

    def curvature(self, frame: Frame, u: Array) -> Array:
        """Return how much a move by ``u`` changes the rows' summed gradient."""
        X, weights, centre = frozen(self.X), frozen(self.weights), frozen(frame.centre)
        return _gradient(X, NOTHING, weights, centre, frame.one, frozen(u))[0]

    def descend(
        self,
        frame: Frame,
        order: Array,
        round_: Round,
        slope: Array,
        damping: Array,
        start: Array | None,
    ) -> Array:
        """Take one round's steps, and return the average move and the latest one.

        ``slope`` is the full gradient and ``damping`` the penalty, both divided by
        each column's mean square. ``start`` is the last round's merged result.
        """
        size = len(frame.gram)
        state = np.zeros((2, size))
        first, stop = round_.span(len(order))
        if first == stop:
            return state.ravel()
        if start is not None:
            state.ravel()[:] = start
        eta = round_.eta / (1.0 + damping)
        terms = np.array([eta * reciprocal(frame.gram), eta * slope, 1 - eta * damping])
        burn_in = int(_BURN_IN * len(order))
        _descend(
            frozen(self.X),
            frozen(order[first:stop], order.dtype),
            frozen(frame.centre),
            frame.one,
            terms,
            state,
            min(round_.batch_size, stop - first),
            burn_in - first,
            1.0 / (len(order) - burn_in),
        )
        return state.ravel()
