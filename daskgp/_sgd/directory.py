"""Where each key lives, and the routes by which its value reaches its users.

The rows of a round are known before it starts, so routes are planned ahead, and
only values travel along them. Every key has a *server*, the node that keeps its weight
and gradient. During an epoch its move is kept by a *holder*: the server, unless the key
has been relocated. A holder's vector has a slot for each key that it serves, and then
one for each key that its rows use.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from .._common.jit import compiled
from .._common.typing import Array
from .loops import fresh, frozen

WHOLE = "whole", 0  # Names the route between the servers and all keys in use.
TO_SERVERS = "to_servers", 0  # Names the route that ends an epoch of relocations.


@dataclass(frozen=True)
class Intent:
    """The keys that a partition will use, and their positions in each round."""

    keys: Array
    rounds: Sequence[Array] = ()

    def __sizeof__(self) -> int:
        return self.keys.nbytes + sum(positions.nbytes for positions in self.rounds)


@dataclass
class Links:
    """One partition's ends of a route, with an array of positions for each peer."""

    n_held: int
    n_used: int
    as_holder: list[Array] = field(default_factory=list)
    as_user: list[Array] = field(default_factory=list)


class Routes(dict[tuple[str, int], Links]):
    """One partition's links, by the name of the route."""

    def __sizeof__(self) -> int:
        ends = (links.as_holder + links.as_user for links in self.values())
        return sum(positions.nbytes for end in ends for positions in end)


@compiled()
def _claim(
    ranks: Array, uses: Array, keys: Array, counts: Array, node: int, n_nodes: int
) -> None:
    # The user that comes first after ``key % n_nodes`` wins, which spreads the load.
    for k, key in enumerate(keys):
        rank = node - np.int64(np.uint32(key) % np.uint32(n_nodes))
        ranks[key] = min(ranks[key], rank + n_nodes * (rank < 0))
        uses[key] += counts[k]


@compiled()
def _assign_servers(
    keys: Array, ranks: Array, slots: Array, n_nodes: int, at_users: bool
) -> None:
    """Turn the keys' ranks into servers, in place, and give each a slot there."""
    sizes = np.zeros(n_nodes, np.int32)
    for key in keys:
        server = np.uint32(key + ranks[key] * at_users) % np.uint32(n_nodes)
        ranks[key], slots[key] = server, sizes[server]
        sizes[server] += 1


@compiled()
def _by_holder(
    keys: Array,
    holders: Array,
    slots: Array,
    n_nodes: int,
    positions: Array,
    found: Array,
) -> Array:
    """Sort keys by holder, into their old positions and slots. Return the groups' ends."""
    ends = np.zeros(n_nodes + 1, np.int64)
    for key in keys:
        ends[holders[key] + 1] += 1
    ends = np.cumsum(ends)
    for k, key in enumerate(keys):
        at = ends[holders[key]]
        positions[at], found[at] = k, slots[key]
        ends[holders[key]] += 1
    return ends[: n_nodes - 1]


class Directory:
    """The server of every key that is in use, or that starts away from zero.

    ``usage`` has each partition's keys and their numbers of rows. Without
    ``hot_from``, servers ignore who uses a key, and nothing relocates. With it, a key's
    server is one of its users, and keys with fewer rows than that relocate.
    """

    def __init__(
        self,
        n_keys: int,
        extra: Array,
        hot_from: int | None,
        *usage: tuple[Array, Array],
    ) -> None:
        self._n_nodes, self._relocates = len(usage), hot_from is not None
        self._servers = fresh(n_keys, np.min_scalar_type(self._n_nodes), self._n_nodes)
        uses = fresh(n_keys, np.int32, 0)
        for node, (keys, counts) in enumerate(usage):
            _claim(
                self._servers,
                uses,
                frozen(keys, np.int32),
                frozen(counts, counts.dtype),
                node,
                self._n_nodes,
            )
        self._servers[extra[self._servers[extra] == self._n_nodes]] = 0
        self._hot = uses >= hot_from if hot_from else np.zeros(n_keys, bool)
        keys = np.flatnonzero(self._servers < self._n_nodes).astype(np.int32)
        self._slots = uses  # Its memory has been touched already.
        _assign_servers(
            keys, self._servers, self._slots, self._n_nodes, self._relocates
        )
        groups, _ = self._group(keys, self._servers, self._slots)
        self._keys_at = [keys[positions] for positions in groups]

    def __sizeof__(self) -> int:
        arrays = self._servers, self._slots, self._hot, *self._keys_at
        return sum(array.nbytes for array in arrays)

    def keys_at(self, node: int) -> Array:
        """Return the sorted keys whose server is a partition."""
        return self._keys_at[node]

    def hot_keys(self) -> Array:
        """Return the keys that are replicated."""
        return np.flatnonzero(self._hot)

    def plan(self, *intents: Intent) -> tuple[Routes, ...]:
        """Return each partition's routes for an epoch."""
        servers = [len(keys) for keys in self._keys_at]
        used = [intent.keys for intent in intents]
        routes = {WHOLE: self._route(used, None, self._servers, self._slots, servers)}
        if intents[0].rounds:
            routes |= self._plan_rounds(intents, servers)
        return tuple(
            Routes({name: route[node] for name, route in routes.items()})
            for node in range(self._n_nodes)
        )

    def _plan_rounds(
        self, intents: Sequence[Intent], servers: list[int]
    ) -> dict[tuple[str, int], list[Links]]:
        holders, slots = self._servers.copy(), self._slots.copy()
        used = [intent.keys for intent in intents]
        sizes = [
            n + self._relocates * len(k) for n, k in zip(servers, used, strict=True)
        ]
        hot = [self._hot[keys] for keys in used]
        replicas = [np.flatnonzero(is_hot).astype(np.int32) for is_hot in hot]
        claimed = np.full(len(holders), -1, np.int32)
        routes = {}
        for r, wanted in enumerate(zip(*(i.rounds for i in intents), strict=True)):
            tails = [own[~is_hot[own]] for own, is_hot in zip(wanted, hot, strict=True)]
            active = [
                np.concatenate(both) for both in zip(replicas, tails, strict=True)
            ]
            if r > 0:  # Before that, every move is zero.
                routes["pull", r] = self._route(used, active, holders, slots, sizes)
            if self._relocates:
                # A key stays with a holder that uses it. Else its first user takes it.
                for node, tail in enumerate(tails):
                    keys = used[node][tail]
                    claimed[keys[holders[keys] == node]] = r
                for node, tail in enumerate(tails):
                    taken = tail[claimed[used[node][tail]] != r]
                    keys = used[node][taken]
                    holders[keys] = node
                    slots[keys] = servers[node] + taken
                    claimed[keys] = r
            routes["push", r] = self._route(used, active, holders, slots, sizes)
        routes[TO_SERVERS] = self._route(self._keys_at, None, holders, slots, sizes)
        return routes

    def _group(
        self, keys: Array, holders: Array, slots: Array
    ) -> tuple[list[Array], list[Array]]:
        arrays = (
            frozen(keys, np.int32),
            frozen(holders, holders.dtype),
            frozen(slots, np.int32),
        )
        positions, found = fresh((2, len(keys)), np.int32)
        ends = _by_holder(*arrays, self._n_nodes, positions, found)
        return np.split(positions, ends), np.split(found, ends)

    def _route(
        self,
        used: Sequence[Array],
        active: Sequence[Array] | None,
        holders: Array,
        slots: Array,
        sizes: Sequence[int],
    ) -> list[Links]:
        """Link each partition's active keys, by default all, to their holders."""
        route = [Links(n, len(keys)) for n, keys in zip(sizes, used, strict=True)]
        for node, keys in enumerate(used):
            groups, found = self._group(
                keys if active is None else keys[active[node]], holders, slots
            )
            route[node].as_user = [
                g if active is None else active[node][g] for g in groups
            ]
            for links, held in zip(route, found, strict=True):
                links.as_holder.append(held)
        return route


def traffic(plan: Sequence[Routes]) -> dict[tuple[str, int], int]:
    """Return the number of values that each route carries between partitions."""
    return {
        name: sum(
            len(positions)
            for node, routes in enumerate(plan)
            for holder, positions in enumerate(routes[name].as_user)
            if holder != node
        )
        for name in plan[0]
    }
