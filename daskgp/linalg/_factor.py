"""All that the algebra above knows of a factor: factorise once, then solve many times."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from .._common.typing import Array


class Matrix(NamedTuple):
    """The symmetric matrix ``A = block(X) + diag(diagonal)``, which is never stored.

    ``block(P, Q)`` makes the entries between two runs of X's rows, as a new column-major
    array. ``block(P)`` makes the lower triangle of those within one run.

    Only a hierarchical factor reads the rest. ``precision()`` weighs X's squared columns
    in the distance between rows. ``nearby`` are blocks of other matrices, which its
    skeletons must give as well.
    """

    block: Callable[..., Array]
    X: Array
    diagonal: Array
    precision: Callable[[], Array | float] = float
    nearby: tuple[Callable[..., Array], ...] = ()


class Border(Protocol):
    """B and C in the matrix ``[[A, B], [B^T, C]]``, with ``width`` columns for each query."""

    @property
    def width(self) -> int: ...

    @property
    def size(self) -> int:
        """Entries of C for each query. Those beyond ``width`` have only zeros in B."""

    @property
    def is_compiled(self) -> bool:
        """Whether making entries is quick beside solving with them."""

    def cross(self, X: Array, queries: Array) -> Array:
        """Return a new array of B's entries for some rows of X and some queries."""

    def corner(self, P: Array, Q: Array | None = None) -> Array:
        """Return entries of C between queries, as ``Matrix.block`` does of A."""

    def diagonal(self, queries: Array, less: Array | None = None) -> Array:
        """Return C's diagonal less one number for each column of B, a row a query."""


class Factor(Protocol):
    """A Cholesky factor, ``A = L L^T``, which never changes.

    Queries in a Dask array of known chunks give a lazy Dask array.
    """

    @property
    def log_determinant(self) -> float:
        """log det A."""

    @property
    def is_local(self) -> bool:
        """Whether it is in this process's memory, so that arrays need not travel to it."""

    def is_alive(self) -> bool:
        """Say whether the factor can still be used. It can be lost with a cluster."""

    def local(self) -> Factor | None:
        """Return the factor in this process, for one small call, or None to go to it."""

    def solve(self, B: Array) -> Array:
        """Return A^-1 B, for a B with few columns."""

    def whiten(self, B: Array) -> Array:
        """Return L^-1 B, for a B with few columns. Any root of A may stand for L."""

    def schur_diagonal(self, border: Border, queries: Any) -> Any:
        """Return the diagonal of C - B^T A^-1 B, in memory that does not grow with B."""

    def schur_complement(self, border: Border, queries: Any) -> Any:
        """Return C - B^T A^-1 B, exactly symmetric, for a border of width 1."""

    def inverse_diagonal(self) -> Array:
        """Return the diagonal of A^-1."""

    def contract_inverse(
        self, term: Callable[..., Array], U: Array, n_probes: int = 0
    ) -> Array:
        """Return the sum of ``term(block, X_i, X_j, U_i, U_j)`` over blocks of A^-1.

        The blocks cover the lower triangle, and come with their rows of X and of U. One
        on the diagonal has None for ``X_j``, and only its lower triangle is defined.
        With ``n_probes``, A^-1 may be an unbiased estimate from so many random vectors.
        """

    def extended(self, matrix: Matrix) -> Factor | None:
        """Return the factor of a matrix that has A as its top left corner.

        None means that it is better to start afresh. May raise ``LinAlgError``.
        """

    def lower(self) -> Any:
        """Return L as a lazy Dask array."""


class Solver(Protocol):
    """A way to factorise."""

    @property
    def block_size(self) -> int | None:
        """The most rows in a tile, if the user has set that."""

    def factorise(self, matrix: Matrix) -> Factor:
        """Return the factor. Raises ``LinAlgError`` unless A is positive definite."""

    def for_subsets(self) -> Solver:
        """Return the solver for a small part of the rows, within one task."""

    def factor_bytes(self, n: int) -> float:
        """Return the room that a factor of n rows is expected to take."""
