"""Which rows each partition visits in an epoch, and in what order.

The target distribution is proportional to the rows' weights, so a drawn row counts
once whatever its weight. The levels are those of NuPS (Renz-Wieland et al., 2022).
"""

from typing import Any

import numpy as np

from .._common.jit import compiled
from .._common.typing import Array
from .._runtime import Ref
from .data import Rows, join
from .flow import Flow, Mail
from .loops import fresh, prefetch
from .partitions import Chunks
from .problem import Settings

LEVELS = ("conform", "bounded", "long_term", "local")
_ORDER, _COUNTS, _DRAWS = range(3)  # Independent streams of random numbers.


@compiled()
def _partner(seed: np.uint64, i: int) -> int:
    """Return a position from 0 to i, from the i-th number of SplitMix64."""
    z = seed + np.uint64(i) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return int(np.int64(z >> np.uint64(12)) * 2.0**-52 * (i + 1))


@compiled()
def _count_up(order: Array) -> None:
    for i in range(len(order)):
        order[i] = i


@compiled()
def _shuffle(order: Array, seed: np.uint64) -> None:
    """Fisher and Yates's shuffle, which looks ahead once it outgrows the cache."""
    for i in range(1, len(order)):
        if i > 2**20:
            prefetch(order, _partner(seed, i + 64))
        j = _partner(seed, i)
        order[i], order[j] = order[j], order[i]


def _at_quantiles(rows: Rows, quantiles: Array) -> Array:
    """Return the rows at these quantiles of the partition's weight."""
    if not rows.weights.size:
        return (quantiles * len(rows)).astype(np.int64)
    cumulative = np.cumsum(rows.weights)
    return np.searchsorted(cumulative[:-1], quantiles * cumulative[-1], side="right")


def _order(rows: Rows, passes: int, shuffle: bool, *seed: int) -> Array:
    """Return passes over the rows, each with visits in proportion to the weights."""
    random, n = np.random.default_rng([_ORDER, *seed]), len(rows)
    index = np.int32 if n < 2**31 else np.int64  # Half the memory to shuffle.
    if rows.weights.size:
        order = _at_quantiles(rows, (np.arange(n) + random.random()) / n).astype(index)
    else:
        order = fresh(n, index)
        _count_up(order)
    orders = np.tile(order, (passes, 1)) if passes > 1 else order[None]
    for one_pass in orders if shuffle else ():
        _shuffle(one_pass, random.integers(2**64, dtype=np.uint64))
    return orders.ravel()


class Sampler:
    """Each partition visits its own rows: the level "local", which promises nothing.

    ``prepare`` starts fetching an epoch's rows, and ``pull`` hands them over. The
    engine prepares an epoch while it works on the one before.
    """

    moves_rows = False

    def __init__(self, flow: Flow, data: Chunks, settings: Settings) -> None:
        self._flow, self._data, self._settings = flow, data, settings
        self._passes = 1
        self.row_bytes: list[Ref] = []  # What the last pull took from elsewhere.

    @property
    def pending(self) -> list[list[Ref]]:
        """What has been prepared and not yet pulled."""
        return []

    def prepare(self, epoch: int) -> None:
        """Start fetching the rows of an epoch."""

    def pull(self, epoch: int) -> list[Ref]:
        """Return the rows that each partition has for an epoch."""
        return list(self._data.refs)

    def order(self, rows: list[Ref], epoch: int) -> list[Ref]:
        """Return calls that give the order of the visits to the pulled rows."""
        seed = self._settings.seed, epoch, self._flow.sites
        return self._flow.inner(
            _order, rows, self._passes, self._settings.shuffle, *seed
        )


def _draw(rows: Rows, counts: Array, *seed: int) -> Mail:
    random = np.random.default_rng([_DRAWS, *seed])
    # Sorted for the sake of the cache. The receiver shuffles them.
    draws = (_at_quantiles(rows, np.sort(random.random(count))) for count in counts)
    return Mail(dict(enumerate(map(rows.take, draws))))


class _Pieces:
    """The pieces that a partition drew from itself, or from the others."""

    def __init__(self, inbox: list[Any], site: int, own: bool) -> None:
        self.items = [piece for i, piece in enumerate(inbox) if (i == site) == own]

    def __sizeof__(self) -> int:
        return sum(piece.nbytes for piece in self.items)


def _own(mail: Mail, site: int) -> _Pieces:
    return _Pieces([mail.items[site]], 0, own=True)


def _pool(*groups: _Pieces) -> Rows:
    return join(*(piece for group in groups for piece in group.items))


class PoolSampler(Sampler):
    """Each partition draws a pool from all rows, independently, every epoch.

    "conform" uses each draw once. "bounded" draws fewer and passes over them
    several times. So does "long_term", which never waits: rows that were asked for
    too late to have arrived are postponed to the next epoch.
    """

    moves_rows = True

    def __init__(self, flow: Flow, data: Chunks, settings: Settings) -> None:
        super().__init__(flow, data, settings)
        self._passes = 1 if settings.sampling == "conform" else settings.sample_reuse
        self._prepared: dict[int, tuple[int, list[Ref], list[Ref]]] = {}
        self._postponed: list[list[Ref]] = []

    @property
    def pending(self) -> list[list[Ref]]:
        groups = [refs for _, *both in self._prepared.values() for refs in both]
        return groups + self._postponed

    def prepare(self, epoch: int) -> None:
        flow, seed = self._flow, self._settings.seed
        targets = [summary.target for summary in self._data.summaries]
        weights = np.array([target.weight for target in targets])
        sizes = [-(-target.n_rows // self._passes) for target in targets]
        random = np.random.default_rng([_COUNTS, seed, epoch])
        by_source = list(random.multinomial(sizes, weights / weights.sum()).T)
        mail = flow.each(
            "draw", _draw, self._data.refs, by_source, seed, epoch, flow.sites
        )
        own = flow.each("own-rows", _own, mail, flow.sites)
        fetched = flow.each(
            "fetch-rows", _Pieces, flow.deliver(mail), flow.sites, False
        )
        self._prepared[epoch] = flow.n_runs, own, fetched

    def pull(self, epoch: int) -> list[Ref]:
        flow = self._flow
        asked_in, own, fetched = self._prepared.pop(epoch)
        foreign, self._postponed = self._postponed, []
        if self._settings.sampling == "long_term" and asked_in == flow.n_runs:
            self._postponed.append(fetched)
        else:
            foreign.append(fetched)
        self.row_bytes = [
            size
            for group in foreign
            for size in flow.each("row-bytes", _Pieces.__sizeof__, group)
        ]
        return flow.each("pool", _pool, own, *foreign)


def make_sampler(flow: Flow, data: Chunks, settings: Settings) -> Sampler:
    """Return the sampler of the level that the settings ask for."""
    # Every epoch starts from the exact gradient, so local rows cause no bias.
    is_local = settings.sampling in ("auto", "local")
    return (Sampler if is_local else PoolSampler)(flow, data, settings)
