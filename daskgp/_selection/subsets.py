"""The multi-fidelity start of Nguyen, Filippone and Michiardi (2019), section 7."""

from dataclasses import dataclass
from numbers import Integral

import numpy as np

from .._common.typing import Array
from .._runtime import ParallelMap, stage
from .._runtime.placement import STARTS, place
from .objective import Likelihood, Record, Space, Step
from .optimizer import optimise

_FEWEST_ROWS = 30
_ITERATIONS = 50
_TOL = 0.05


@dataclass(frozen=True)
class Subsets:
    """Settings for the start from random subsets, to pass as ``init``.

    Hyperparameters are learned on random subsets of growing size, and a power law
    for each is extrapolated to all n rows.

    Parameters
    ----------
    n_sizes : int, default=4
        How many sizes, evenly spaced from ``k1 * n`` to ``k2 * n``. The paper has 10.
    n_repeats : int, default=3
        Subsets of each size. The paper has 30.
    k1 : float, optional
        The smallest size as a fraction of n. By default ``min(0.3 * k2, 1000 / n)``.
    k2 : float, optional
        The largest size as a fraction of n. By default ``min(0.2, 6000 / n)``.
    """

    n_sizes: int = 4
    n_repeats: int = 3
    k1: float | None = None
    k2: float | None = None

    def __post_init__(self) -> None:
        for name in ("n_sizes", "n_repeats"):
            value = getattr(self, name)
            if not isinstance(value, Integral) or value < 1:
                raise ValueError(
                    f"{name} must be an integer, at least 1. Got {value!r}."
                )
        k2 = 1.0 if self.k2 is None else self.k2
        if not 0 < (k2 if self.k1 is None else self.k1) <= k2 <= 1:
            raise ValueError(
                "k1 and k2 are fractions of the rows, with 0 < k1 <= k2 <= 1. "
                f"Got k1={self.k1!r} and k2={self.k2!r}."
            )

    def _sizes(self, n: int) -> list[int]:
        k2 = self.k2 or max(min(0.2, 6000 / n), self.k1 or 0.0)
        k1 = self.k1 or min(0.3 * k2, 1000 / n)
        sizes = np.linspace(k2 * n, k1 * n, self.n_sizes).round()
        return sorted({min(max(int(size), _FEWEST_ROWS), n) for size in sizes})


def draw_subsets(n: int, settings: Subsets, rng: np.random.RandomState) -> list[Array]:
    """Return the rows of each subset, the largest first.

    The rows are dealt into shards, and the subsets take turns at the shards, so they
    cover the data evenly. None repeats a row: that would drive the noise to zero.
    """
    sizes = settings._sizes(n)[::-1]
    shards = np.array_split(rng.permutation(n), n // sizes[0])
    return [
        rng.choice(shards[turn % len(shards)], size, replace=False)
        for turn, size in enumerate(np.repeat(sizes, settings.n_repeats))
    ]


def extrapolate(sizes: Array, thetas: Array, n: int) -> Array:
    """Fit theta = w0 + w1 log(size), weighting by size, and return it at size n."""
    if len(set(sizes)) == 1:
        return thetas.mean(axis=0)
    return np.polyfit(np.log(sizes / n), thetas, 1, w=np.sqrt(sizes))[1]


def _subset_fit(subset: Likelihood, starts: list[Array], space: Space) -> list[Step]:
    return optimise(subset, starts, space, _ITERATIONS, _TOL)


def subset_starts(
    likelihood: Likelihood,
    starts: list[Array],
    settings: Subsets,
    rng: np.random.RandomState,
    space: Space,
    record: Record,
) -> list[Array]:
    """Return the extrapolated theta, and the largest subsets' own as a safeguard."""
    stage("Start: random subsets")
    subsets = draw_subsets(n := len(likelihood.X), settings, rng)
    each = ParallelMap(place(STARTS, n), [likelihood.subset(rows) for rows in subsets])
    climbs = each(_subset_fit, starts, space)
    fits = [
        (len(rows), steps) for rows, steps in zip(subsets, climbs, strict=True) if steps
    ]
    if not fits:
        return starts
    for size, steps in reversed(fits):
        record("subsets", size, steps[-1:])
    sizes = np.array([size for size, _ in fits])
    thetas = np.array([steps[-1].theta for _, steps in fits])
    largest = np.median(thetas[sizes == sizes.max()], axis=0)
    return [largest, space.clip(extrapolate(sizes, thetas, n))]
