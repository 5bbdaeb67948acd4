"""The small records that describe a fit, and that travel to every partition."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._common.jit import compiled
from .._common.typing import Array
from .loops import fresh, frozen


@dataclass(frozen=True)
class Settings:
    """The estimator's parameters. None stands for "auto", or for no tolerance."""

    alpha: float
    fit_intercept: bool
    max_iter: int
    tol: float | None
    learning_rate: str
    eta0: float | None
    shuffle: bool
    seed: int
    n_partitions: int | None
    batch_size: int
    sync_every: int | None
    parameter_management: str
    sampling: str
    sample_reuse: int


@dataclass(frozen=True)
class Moments:
    """The weighted mean and variance of each of some columns."""

    n_rows: int
    weight: float
    mean: Array
    variance: Array

    @staticmethod
    def merge(parts: Sequence[Moments]) -> Moments:
        """Return the moments of the parts' rows together."""
        n_rows = sum(part.n_rows for part in parts)
        parts = [part for part in parts if part.weight > 0] or parts[:1]
        weight = sum(part.weight for part in parts)
        weights = np.array([[part.weight] for part in parts])
        means = np.array([part.mean for part in parts])
        variances = np.array([part.variance for part in parts])
        return Moments(n_rows, weight, *pooled(weights, means, variances))


def pooled(weights: Array, means: Array, variances: Array) -> tuple[Array, Array]:
    """Return each column's mean and variance, given a row of them for each part."""
    total = weights.sum(axis=0)
    shares = weights / np.where(total > 0, total, 1.0)
    # Offsets from one of the means leave a constant column exactly constant.
    with np.errstate(over="ignore", invalid="ignore"):
        offsets = means - means[0]
        offset = (shares * offsets).sum(axis=0)
        variance = (shares * (variances + (offsets - offset) ** 2)).sum(axis=0)
    return means[0] + offset, variance


def is_far(mean: Array, variance: Array) -> Array:
    """Say which columns, such as years, would pass for the intercept if not centred."""
    return np.abs(mean) > 2 * np.sqrt(variance)


@dataclass(frozen=True)
class Summary:
    """What the caller learns of a partition.

    ``columns`` covers every dense column, but only the ``nearly_full`` sparse ones.
    ``resolution`` describes ``precision``, ``bulk`` and ``scatter``.
    """

    is_sparse: bool
    n_features: int
    n_values: int
    target: Moments
    columns: Moments
    precision: Array
    bulk: float
    scatter: Array
    sum_of_squares: float = 0.0  # Of the stored values, if sparse.
    typical_size: float = 0.0  # Their median magnitude, if there are any.
    nearly_full: tuple[int, ...] = ()


@dataclass(frozen=True)
class Frame:
    """How a row is read: less ``centre``, and with a last column of ``one``.

    ``one`` is 0 without an intercept. ``mass`` is each column's mean square, the
    last one included. Sparse rows are not centred, and their masses are too many
    to send to everyone, so both arrays are empty.
    """

    one: float
    centre: Array
    mass: Array


@dataclass(frozen=True)
class Stride:
    """One round's share of an epoch, and the size of its steps."""

    index: int
    n_rounds: int
    eta: float
    batch_size: int

    def span(self, n_rows: int) -> tuple[int, int]:
        """Return the round's range among the rows that a partition drew."""
        first, stop = n_rows * self.index, n_rows * (self.index + 1)
        return first // self.n_rounds, stop // self.n_rounds


@dataclass(frozen=True)
class Survey:
    """A partition's weighted sums at the starting point."""

    gradient: Array
    squared_error: float
    # Sums of z_j^2 |z|^2 and of z_j^2 for scaled rows z. The step must stay below
    # their ratio's inverse. Empty for sparse rows, which limit their own steps.
    reach: Array


def look_up(keys: Array, known: Array, values: Array) -> Array:
    """Return the values of sorted ``keys``, along the last axis, and 0 if not known."""
    found = fresh((*values.shape[:-1], len(keys)), fill=0.0)
    at = np.searchsorted(keys, known)
    matches = keys[np.minimum(at, len(keys) - 1)] == known if len(keys) else at < 0
    found[..., at[matches]] = values[..., matches]
    return found


@compiled()
def _invert(values: Array, inverses: Array) -> None:
    for j, value in enumerate(values):
        inverses[j] = 1.0 / value if value > 1e-300 else 0.0


def reciprocal(values: Array) -> Array:
    """Return 1 / values, and 0 for a value that is too small to have an inverse."""
    inverses = fresh(len(values))
    _invert(frozen(values), inverses)
    return inverses
