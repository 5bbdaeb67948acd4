"""What a fit would take on the current resources, without running it."""

import math
import time
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from dask.utils import format_bytes, format_time
from sklearn.gaussian_process.kernels import Kernel

from ._common import inputs
from ._common.rules import COUNT
from ._fit import adapted
from ._gaussian.data import Data
from ._gaussian.estimate import n_factors_in_search
from ._gaussian.factor_cache import require_room
from ._gaussian.posterior import kernel_matrices
from ._runtime.placement import MATRIX, place
from ._runtime.room import Room
from ._settings import check_parameter
from ._tables import Column, Encoding, as_rows, surveyed
from .kernels import AutoMatern
from .kernels._prepare import copied
from .linalg._choice import choose_solver
from .linalg._hierarchical import LEAST_ROW_BYTES
from .linalg._layout import arrange, factor_bytes
from .linalg._ranks import Cost, estimate
from .linalg._tiled import TiledSolver

_EFFICIENCY = 0.85  # Of the rate of a bare matrix product.
_MOST_MERGED = 20_000_000  # Fewer are merged first, and refused after that.
_SEARCH_COST = 4  # A typical default fit, in factorisations.
_HIERARCHICAL_SEARCH_COST = (
    25  # Its factors are cheaper, but its search has no estimates.
)


@dataclass(frozen=True)
class Plan:
    """The resources that a fit needs. Sizes are in bytes.

    Attributes
    ----------
    block_size : int
        Rows in a tile.
    memory, disk : int
        What the tiles take of each, over all workers.
    fits : bool
        False if ``fit`` would refuse.
    seconds : float
        An estimate from the measured BLAS rate. It leaves out disk and network time.
    solver : "dense" or "hierarchical"
    """

    block_size: int
    memory: int
    disk: int
    fits: bool
    seconds: float
    solver: str = "dense"

    def __str__(self) -> str:
        tiles = f"Tiles of {self.block_size:,} rows"
        return (
            f"{tiles if self.solver == 'dense' else 'A hierarchical factor'}; "
            f"{format_bytes(self.memory)} of memory "
            f"and {format_bytes(self.disk)} of disk; "
            + (f"about {format_time(self.seconds)}." if self.fits else "does not fit.")
        )


def check_size(X: Any, n_freed: int, solver: str) -> None:
    """Refuse far too many rows before computing, copying or checking them.

    The fit will replace a model of ``n_freed`` rows.
    """
    n = len(X) if isinstance(X, list | tuple) else (*getattr(X, "shape", ()), 0)[0]
    if not (isinstance(n, int) and n > _MOST_MERGED):
        return
    if solver == "dense" or LEAST_ROW_BYTES * n > place(MATRIX, n).memory():
        require_room(n, n_freed)


def _flops_per_second() -> float:
    A, best = np.ones((512, 512)), math.inf
    for _ in range(4):
        start = time.perf_counter()
        A @ A
        best = min(best, time.perf_counter() - start)
    return 2 * len(A) ** 3 / best


def _measured(
    X: Any, kernel: Kernel | None, solver: str, learn: bool
) -> tuple[int, int, Cost | None]:
    """Return the distinct rows, the features, and any hierarchical factor's cost."""
    (X,) = inputs.materialise(X=X)
    encoding = Encoding.of(surveyed(X)) if Encoding.is_needed(X) else None
    rows = as_rows(X, encoding)
    names = inputs.feature_attributes(X).get("feature_names_in_", range(rows.shape[1]))
    # The targets are not known, and only set the scale of the default kernel.
    y, weights = np.resize([1.0, -1.0], len(rows)), np.ones(len(rows))
    data = Data.of(
        *(rows, y, None, weights),
        trend=None,
        normalize=True,
        alpha=None,
        is_alpha_scaled=False,
    )
    kernel = AutoMatern() if kernel is None else copied(kernel)
    columns = encoding.columns if encoding else [*map(Column, names)]
    (K,) = kernel_matrices(data, adapted(kernel, data, columns)[0])
    is_dense = isinstance(choose_solver(solver, None, K, learn), TiledSolver)
    return len(data), rows.shape[1], None if is_dense else estimate(K)


def plan(
    n_samples: Any,
    n_features: int | None = None,
    *,
    learn: bool = True,
    kernel: Kernel | None = None,
    solver: str = "auto",
) -> Plan:
    """Estimate a fit on the current Dask client, or on this machine if there is none.

    Parameters
    ----------
    n_samples : int, or array-like of shape (n_samples, n_features)
        Given X itself, the plan measures its ranks as ``fit`` does. Given only its
        shape, it plans for the dense solver.
    n_features : int, optional
        Needed unless X is given.
    learn : bool, default=True
        Whether hyperparameters are learned. False plans for ``optimizer=None``.
    kernel, solver
        As in :class:`DistributedExactGPRegressor`.

    Returns
    -------
    Plan
    """
    check_parameter("kernel", kernel)
    check_parameter("solver", solver)
    if n_features is None and np.ndim(n_samples) > 0:
        n, n_features, cost = _measured(n_samples, kernel, solver, learn)
    else:
        COUNT.check(n_samples, "n_samples")
        COUNT.check(n_features, "n_features")
        if solver == "hierarchical":
            raise ValueError("A hierarchical plan needs the data. Call plan(X).")
        n, cost = int(n_samples), None
    # The factor, then the kernel.
    dense = Cost(n**3 / 3 + n**2 * (50 + 2 * cast(int, n_features)), factor_bytes(n))
    flops, nbytes = cost or dense
    backend, sizes = arrange(n, None)
    room = Room.on(backend, nbytes * (n_factors_in_search(n) if learn else 1))
    graph = backend.graph()
    rate = graph.run([graph.task(("speed",), _flops_per_second)])[0][0]
    search = _HIERARCHICAL_SEARCH_COST if cost else _SEARCH_COST
    seconds = (
        flops * (search if learn else 1) / (_EFFICIENCY * rate * backend.n_threads)
    )
    sizes_in_bytes = int(room.in_memory), int(room.on_disk)
    name = "hierarchical" if cost else "dense"
    return Plan(sizes[0], *sizes_in_bytes, room.fits, seconds, name)
