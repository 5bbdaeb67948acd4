"""The small records that describe a fit, and that travel to every partition."""

from dataclasses import dataclass

from .._common.typing import Array
from .block import Table
from .moments import Moments

type Model = tuple[Array, float]  # Coefficients and an intercept.


@dataclass(frozen=True)
class Options:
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
class Summary:
    """What the caller learns of a partition.

    ``columns`` covers every dense column, but only the ``nearly_full`` sparse ones.
    ``resolution`` describes ``precision`` and ``scatter``.
    """

    is_sparse: bool
    n_features: int
    n_values: int
    target: Moments
    columns: Moments
    precision: Array
    scatter: Array
    sample: Table
    extreme: Array  # The keys that need other ``units``. The last key is the target.
    largest_squares: float = 0.0  # The largest sum of them in another sparse column.
    typical_size: float = 0.0  # The median magnitude of the stored values, if sparse.
    nearly_full: tuple[int, ...] = ()


@dataclass(frozen=True)
class Frame:
    """How a row is read: less ``centre``, and with a last column of ``one``.

    ``one`` is 0 without an intercept. ``gram`` is the Gram matrix's diagonal: each
    column's mean square, the last one included. Sparse rows are not centred, and their
    keys are too many to send to everyone, so both arrays are empty.
    """

    one: float
    centre: Array
    gram: Array


@dataclass(frozen=True)
class Round:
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
class Snapshot:
    """A partition's weighted sums at the starting point: SVRG's snapshot."""

    gradient: Array
    squared_error: float
    # Sums of z_j^2 |z|^2 and of z_j^2 for scaled rows z. The step must stay below
    # their ratio's inverse. Empty for sparse rows, which limit their own steps.
    smoothness: Array
