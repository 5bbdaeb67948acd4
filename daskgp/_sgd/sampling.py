"""Which rows each partition visits in an epoch, and in what order.

The target distribution is proportional to the rows' weights, so a drawn row counts
once whatever its weight. The levels are those of NuPS (Renz-Wieland et al., 2022).
"""

import numpy as np

from .._common.jit import compiled
from .._common.typing import Array
from .._runtime import Ref
from .block import Block
from .flow import Flow, Message
from .loops import prefetch
from .partitions import Partitions, Rows, join
from .records import Options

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
        order = np.arange(n, dtype=index)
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

    def __init__(self, flow: Flow, data: Partitions, options: Options) -> None:
        self._flow, self._data, self._options = flow, data, options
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
        seed = self._options.seed, epoch, self._flow.nodes
        return self._flow.inner(
            _order, rows, self._passes, self._options.shuffle, *seed
        )


def _draw(rows: Rows, counts: Array, *seed: int) -> Message:
    random = np.random.default_rng([_DRAWS, *seed])
    # Sorted for the sake of the cache. The receiver shuffles them.
    draws = (_at_quantiles(rows, np.sort(random.random(count))) for count in counts)
    return Message(dict(enumerate(map(rows.take, draws))))


def _foreign(node: int, inbox: list[Block]) -> Message:
    """Return the blocks that a partition drew from the others."""
    return Message({i: block for i, block in enumerate(inbox) if i != node})


def _pool(*groups: Message) -> Rows:
    return join(*(block for group in groups for block in group.items.values()))


class PoolSampler(Sampler):
    """Each partition draws a pool from all rows, independently, every epoch.

    "conform" uses each draw once. "bounded" draws fewer and passes over them
    several times. So does "long_term", which never waits: rows that were asked for
    too late to have arrived are postponed to the next epoch.
    """

    moves_rows = True

    def __init__(self, flow: Flow, data: Partitions, options: Options) -> None:
        super().__init__(flow, data, options)
        self._passes = 1 if options.sampling == "conform" else options.sample_reuse
        self._prepared: dict[int, tuple[int, list[Ref], list[Ref]]] = {}
        self._postponed: list[list[Ref]] = []

    @property
    def pending(self) -> list[list[Ref]]:
        groups = [refs for _, *both in self._prepared.values() for refs in both]
        return groups + self._postponed

    def prepare(self, epoch: int) -> None:
        flow, seed = self._flow, self._options.seed
        targets = [summary.target for summary in self._data.summaries]
        weights = np.array([target.weight for target in targets])
        sizes = [-(-target.n_rows // self._passes) for target in targets]
        random = np.random.default_rng([_COUNTS, seed, epoch])
        by_source = list(random.multinomial(sizes, weights / weights.sum()).T)
        messages = flow.each(
            "draw", _draw, self._data.refs, by_source, seed, epoch, flow.nodes
        )
        own = flow.each(
            "own-rows", Message.packed, messages, [(i,) for i in flow.nodes]
        )
        fetched = flow.each("fetch-rows", _foreign, flow.nodes, flow.deliver(messages))
        self._prepared[epoch] = flow.n_runs, own, fetched

    def pull(self, epoch: int) -> list[Ref]:
        flow = self._flow
        asked_in, own, fetched = self._prepared.pop(epoch)
        foreign, self._postponed = self._postponed, []
        if self._options.sampling == "long_term" and asked_in == flow.n_runs:
            self._postponed.append(fetched)
        else:
            foreign.append(fetched)
        self.row_bytes = [
            size
            for group in foreign
            for size in flow.each("row-bytes", Message.__sizeof__, group)
        ]
        return flow.each("pool", _pool, own, *foreign)


def make_sampler(flow: Flow, data: Partitions, options: Options) -> Sampler:
    """Return the sampler of the level that the options ask for."""
    # Every epoch starts from the exact gradient, so local rows cause no bias.
    is_local = options.sampling in ("auto", "local")
    return (Sampler if is_local else PoolSampler)(flow, data, options)
