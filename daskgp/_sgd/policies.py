"""Parameter management: three policies behind ``localize``, ``pull`` and ``push``.

A *key* is a column, or the intercept. ``pull`` takes vectors from the partitions
that hold the keys to those that use them, and ``push`` goes the other way. The
policies do the same arithmetic, and differ only in what they send where.
"""

import operator
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._common.jit import compiled
from .._common.typing import Array
from .._runtime import INLINE, Ref, identity
from .directory import TO_SERVERS, WHOLE, Directory, Intent, Routes, traffic
from .flow import Flow, Message
from .loops import fresh, frozen
from .partitions import Partitions
from .records import Round
from .sparse import SparseRows

POLICIES = ("auto", "replicate", "central")
_EVERY_SLOT = frozen(np.empty(0), np.int32)
_BYTES_PER_VALUE = 32  # Of sparse rows, if every value has a key of its own.
Name = tuple[str, int]


class _Part(NamedTuple):
    """Some positions of a vector. They are copied out only to leave the worker."""

    values: Array
    positions: Array = _EVERY_SLOT

    @property
    def nbytes(self) -> int:
        return self.values.nbytes


class _Vector(Message):
    """A vector, with the positions of it that each node gets."""

    def __init__(self, values: Array, routes: Routes, name: Name, end: str) -> None:
        positions = getattr(_links(routes, name), end)
        super().__init__(
            {i: _Part(values, own) for i, own in enumerate(positions) if len(own)}
        )
        self._values = values

    def __sizeof__(self) -> int:
        return self._values.nbytes

    def packed(self, nodes: tuple[int, ...]) -> Message:
        parts = super().packed(nodes).items
        block, first = fresh(sum(len(part.positions) for part in parts.values())), 0
        for node, (values, positions) in parts.items():
            own = block[first : (first := first + len(positions))]
            _take(own, frozen(values), _indices(positions))
            parts[node] = _Part(own)
        return Message(parts)


def _indices(positions: Array) -> Array:
    return frozen(positions, np.int32).view("u4")  # Numba checks a signed index.


@compiled()
def _take(taken: Array, values: Array, positions: Array) -> None:
    for k, position in enumerate(positions):
        taken[k] = values[position]


@compiled()
def _add(
    total: Array,
    user_weight: Array,
    slots: Array,
    values: Array,
    positions: Array,
    share: float,
) -> None:
    for k in range(positions.size or values.size):
        j = slots[k] if slots.size else np.uint64(k)
        value = values[positions[k]] if positions.size else values[k]
        total[j] += share * value
        if user_weight.size:
            user_weight[j] += share * (value != 0.0)


@compiled()
def _divide(total: Array, user_weight: Array, old: Array) -> None:
    for j in range(len(total)):
        if user_weight[j] > 0.0:
            total[j] /= user_weight[j]
        elif old.size:
            total[j] = old[j]


def _merge(
    size: int,
    slots: Sequence[Array],
    inbox: Sequence[_Part | None],
    shares: Array | None,
    old: Array | None,
) -> Array:
    """Sum the users' values or, given each user's share, average them.

    An average is over the users that changed the key; the others send 0. A sum
    would overshoot a hot key, and an average over everyone would starve a rare one.
    """
    total, user_weight = (
        fresh(n, fill=0.0) for n in (size, 0 if shares is None else size)
    )
    for node, part in enumerate(inbox):
        if part is not None:
            share = 1.0 if shares is None else shares[node]
            source = frozen(part.values), _indices(part.positions)
            _add(total, user_weight, _indices(slots[node]), *source, share)
    if shares is not None:
        _divide(total, user_weight, frozen(np.empty(0) if old is None else old))
    return total


def _merge_whole(shares: Array | None, old: Array | None, *inbox: Array) -> Array:
    parts = [_Part(values) for values in inbox]
    return _merge(len(inbox[0]), [_EVERY_SLOT] * len(inbox), parts, shares, old)


def _zero_filled(values: Array, keys: Array, n_keys: int) -> Array:
    whole = np.zeros(n_keys)
    whole[keys] = values
    return whole


def _own_part(whole: Array, keys: Array) -> Array:
    own = fresh(len(keys))
    _take(own, frozen(whole), _indices(keys))
    return own


class Routing:
    """What a policy needs to serve some rows, and how often it has done so."""

    def __init__(self, nodes: list[Ref], traffic: Sequence[Ref] = ()) -> None:
        self.nodes = nodes
        self.traffic = list(traffic)
        self.uses: Counter[Name] = Counter()


class Replicate:
    """Every key goes to every partition and back. The first partition serves them all.

    The other policies refine this one. ``flow`` runs tasks at the rows, and ``server``
    at the servers.
    """

    def __init__(self, flow: Flow, data: Partitions) -> None:
        self.flow = self.server = flow
        self.kept: list[list[Ref]] = []  # What must outlive each graph.
        self._n_keys = data.summaries[0].n_features + 1
        weights = np.array([summary.target.weight for summary in data.summaries])
        self._shares = weights / weights.sum()

    def server_keys(self) -> list[Ref]:
        """Return the keys of each server."""
        return self.server.each("keys", np.arange, self._n_keys)

    def hot_keys(self) -> list[Ref]:
        """Return a task that gives the replicated keys, or none if all are."""
        return []

    def own_routing(self, data: Partitions) -> Routing:
        """Return the routing for the partitions' own rows. Call this before any run."""
        return self.localize(data.refs)

    def localize(self, rows: list[Ref], order: list[Ref] | None = None) -> Routing:
        """Announce the rows that each partition will use, in rounds of this order."""
        return Routing(self.flow.each("own-keys", getattr, rows, "keys"))

    def pull(self, via: Routing, held: list[Ref], route: Name = WHOLE) -> list[Ref]:
        """Return calls that give each partition its part of the ``held`` vectors.

        Any calls among ``held`` may run several times, so they should be cheap.
        """
        via.uses[route] += 1
        (whole,) = self.flow.keep("pull", held)
        return self.flow.inner(_own_part, whole, via.nodes)

    def push(
        self,
        via: Routing,
        name: str,
        values: list[Ref],
        route: Name = WHOLE,
        old: Ref = None,
    ) -> list[Ref]:
        """Run calls in tasks of this name. Return calls that merge their values.

        The ``WHOLE`` route sums them. A round's route averages them, and keeps the
        ``old`` value of a key that nobody changed.
        """
        via.uses[route] += 1
        return self._push(via, name, values, route, old)

    def _push(self, via: Routing, name: str, values: Ref, route: Name, old: Ref) -> Ref:
        sent = self.flow.each(name, _zero_filled, values, via.nodes, self._n_keys)
        return self.flow.inner(_merge_whole, self._shares_on(route), old, *sent)

    def to_servers(self, via: Routing, held: list[Ref]) -> list[Ref]:
        """Return the moves of an epoch of several rounds, at their servers."""
        return held

    def bytes_sent(self, via: Routing, traffic: Sequence[Any]) -> int:
        """Return the bytes that went by some routes, given their ``traffic``."""
        return 8 * self._n_keys * (len(self._shares) - 1) * via.uses.total()

    def _shares_on(self, route: Name) -> Array | None:
        return None if route == WHOLE else self._shares


class Broadcast(Replicate):
    """Replication for dense rows, where every key is hot.

    The keys are few, so their server is the caller: merging there saves the scheduler
    several steps a round. ``fetch`` runs the tasks so far, and returns some results.
    """

    def __init__(
        self, flow: Flow, data: Partitions, fetch: Callable[[list[Ref]], list[Any]]
    ) -> None:
        super().__init__(flow, data)
        self.server, self._fetch = Flow(INLINE, data.owners), fetch
        self._bytes = 0

    def localize(self, rows: list[Ref], order: list[Ref] | None = None) -> Routing:
        return Routing([])

    def pull(self, via: Routing, held: list[Ref], route: Name = WHOLE) -> list[Ref]:
        self._bytes += held[0].nbytes * len(self._shares)
        return held * len(self._shares)

    def _push(self, via: Routing, name: str, values: Ref, route: Name, old: Ref) -> Ref:
        return self.merge(self._fetch(self.flow.keep(name, values)), route, old)

    def merge(
        self, sent: list[Array], route: Name = WHOLE, old: Ref = None
    ) -> list[Ref]:
        """Finish a ``push`` whose values have been fetched."""
        self._bytes += sent[0].nbytes * len(sent)
        return self.server.inner(_merge_whole, self._shares_on(route), old, *sent)

    def bytes_sent(self, via: Routing, traffic: Sequence[Any]) -> int:
        return self._bytes if len(self._shares) > 1 else 0


def _usage(rows: SparseRows, most: int) -> tuple[Array, Array]:
    # Weighted counts, scaled to the draws of an epoch and cut to few bytes.
    counts = fresh(len(rows.keys))
    np.multiply(rows.usage[:, 1], len(rows) / rows.usage[-1, 1], out=counts)
    np.minimum(np.rint(counts, out=counts), most, out=counts)
    return rows.keys, counts.astype(np.min_scalar_type(most))


def _intent(rows: SparseRows, order: Array | None, n_rounds: int) -> Intent:
    if order is None:
        return Intent(rows.keys)
    spans = (Round(r, n_rounds, 0.0, 1).span(len(order)) for r in range(n_rounds))
    return Intent(rows.keys, [rows.keys_of(order[first:stop]) for first, stop in spans])


def _links(routes: Routes, name: Name) -> Any:
    return routes.get(name) or routes[WHOLE]  # An epoch of one round has one route.


def _receive(inbox: list[_Part], routes: Routes, name: Name) -> Array:
    links = routes[name]
    return _merge(links.n_used, links.as_user, inbox, None, None)


def _collect(inbox: list[_Part], routes: Routes, name: Name, *average: Any) -> Array:
    links = _links(routes, name)
    return _merge(links.n_held, links.as_holder, inbox, *average)


class Routed(Replicate):
    """A partition gets only the keys that it uses, from their holders.

    Without ``relocate`` this is the classic parameter server: a key's holder is a
    fixed server, whoever uses it. With it, keys that each partition can expect to use
    in every round are replicated, and the rest move to the partition that uses them.
    """

    def __init__(
        self, flow: Flow, data: Partitions, extra: Ref, n_rounds: int, relocate: bool
    ) -> None:
        super().__init__(flow, data)
        self._n_rounds = n_rounds
        hot_from = n_rounds * len(flow.nodes)
        # A worker loads all of a task's rows at once, so rows that may spill stay apart.
        size = _BYTES_PER_VALUE * data.n_values
        may_spill = data.backend.is_cluster and 4 * size > data.backend.memory()
        self._over_rows = flow.each if may_spill else flow.grouped
        self._usage = self._over_rows("usage", _usage, data.refs, hot_from)
        self._directory = flow.each(
            "directory",
            Directory,
            self._n_keys,
            extra,
            hot_from * relocate or None,
            *self._usage,
        )
        self.kept = [self._directory]

    def _from_directory(self, name: str, function: Any, source: Ref) -> list[Ref]:
        """Split something where the directory is, so that only the parts travel."""
        return self.flow.grouped(name, function, source, self.flow.nodes, at=0)

    def server_keys(self) -> list[Ref]:
        return self._from_directory(
            "server-keys", Directory.keys_at, self._directory[0]
        )

    def hot_keys(self) -> list[Ref]:
        return self.flow.each("hot-keys", Directory.hot_keys, self._directory)

    def own_routing(self, data: Partitions) -> Routing:
        # The keys are at the directory already.
        return self._routing(
            self.flow.inner(Intent, self.flow.inner(operator.getitem, self._usage, 0))
        )

    def localize(self, rows: list[Ref], order: list[Ref] | None = None) -> Routing:
        return self._routing(
            self.flow.each("intent", _intent, rows, order, self._n_rounds)
        )

    def _routing(self, intents: list[Ref]) -> Routing:
        flow = self.flow
        (whole,) = flow.each("plan", Directory.plan, self._directory, *intents)
        nodes = self._from_directory("routes", operator.getitem, whole)
        return Routing(nodes, flow.each("traffic", traffic, whole))

    def pull(self, via: Routing, held: list[Ref], route: Name = WHOLE) -> list[Ref]:
        via.uses[route] += 1
        messages = self.flow.inner(_Vector, held, via.nodes, route, "as_holder")
        return self.flow.inner(_receive, self.flow.deliver(messages), via.nodes, route)

    def _push(self, via: Routing, name: str, values: Ref, route: Name, old: Ref) -> Ref:
        flow, shares = self.flow, self._shares_on(route)
        # Apart from the routes, the work can start before they are planned.
        vectors = self._over_rows(name, identity, values)
        messages = flow.inner(_Vector, vectors, via.nodes, route, "as_user")
        return flow.inner(
            _collect, flow.deliver(messages), via.nodes, route, shares, old
        )

    def to_servers(self, via: Routing, held: list[Ref]) -> list[Ref]:
        return self.pull(via, held, TO_SERVERS)

    def bytes_sent(self, via: Routing, traffic: Sequence[Any]) -> int:
        (counts,) = traffic
        return 8 * sum(n * counts.get(r, counts[WHOLE]) for r, n in via.uses.items())
