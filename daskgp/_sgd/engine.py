"""Epochs of data-parallel SGD, as rounds of pure tasks.

With g the exact gradient at the weights w that an epoch starts from, each partition
builds up a move u by variance-reduced steps (SVRG), one for
each row x that it draws:

    u -= eta * (x (x . u) + alpha u + g)

That is the row's gradient at w + u, less its gradient at w, plus g. The partitions
average their moves after each round, and ``conjugate`` decides how far to go.
"""

import functools
import math
import operator
import weakref
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._common.typing import Array
from .._runtime import Ref
from .._runtime.graph import identity
from .._runtime.progress import track
from .conjugate import ConjugateGradients
from .flow import Flow
from .granularity import count_rounds, place_rounds
from .loops import NOTHING, look_up
from .partitions import Partitions, Rows
from .policies import Broadcast, Replicate, Routed, Routing
from .records import Model, Options, Round
from .sampling import make_sampler
from .scaling import Scaling
from .seen import Seen
from .shard import Shard
from .steps import safe_step

_TASKS_PER_GRAPH = 1000  # Many short rounds are submitted a part at a time.


@dataclass(frozen=True)
class LinearFit:
    """The outcome of a fit, in the caller's units."""

    coef: Array
    intercept: float
    seen: Seen
    first_loss: float = math.nan
    losses: list[float] = field(default_factory=list)
    converged: bool = True
    hot_keys: Array = field(default_factory=lambda: np.empty(0, int))
    parameter_bytes: int = 0
    row_bytes: int = 0


def _call(rows: Rows, method: str, *args: Any) -> Any:
    return getattr(rows, method)(*args)


def _weights(keys: Array, shard: Shard) -> tuple[Array, Array]:
    if 2 * np.count_nonzero(shard.w) > len(keys):
        return keys, shard.w
    nonzero = np.flatnonzero(shard.w)
    return keys[nonzero], shard.w[nonzero]


def _grams(keys: Array, shard: Shard, single: float) -> tuple[Array, Array]:
    """Return the mean squares of a server's keys, but for the many that are ``single``."""
    found = np.flatnonzero(shard.per_gram)
    found = found[np.abs(shard.per_gram[found] * single - 1) > 1e-6]
    return keys[found], 1 / shard.per_gram[found]


class Engine:
    """The state of a fit, which stays at the workers from one graph to the next."""

    def __init__(
        self, data: Partitions, options: Options, scaling: Scaling, start: Model | None
    ) -> None:
        self._rows, self._options, self._scaling = data.refs, options, scaling
        self._is_sparse = data.is_sparse
        self._n_rounds = count_rounds(data, options.sync_every)
        self._flow = flow = Flow(place_rounds(data, self._n_rounds), data.owners)
        self._sampler = make_sampler(flow, data, options)
        self._parameter_bytes = self._row_bytes = 0
        self._is_prefetched = False
        self._live: list[list[Ref]] = []  # What the epoch in hand still needs.
        self._shards: list[Ref] = []
        self._damping: list[Ref] = []

        known, values, self._deflation = scaling.inward(start)
        is_cold = start is None and len(known) == 1
        intercept = float(values[0, -1])
        if not is_cold and self._is_sparse:
            known, values = flow.share(known), flow.share(values)
        self._policy: Replicate
        if not self._is_sparse:
            # A cycle of references would keep the rows at the workers after the fit.
            fetch = functools.partial(Engine._run, weakref.proxy(self))
            self._policy = Broadcast(flow, data, fetch)
        elif options.parameter_management == "replicate" or self._deflation:
            # Outliers tie the keys together, so they need a single server.
            self._policy = Replicate(flow, data)
        else:
            relocate = options.parameter_management == "auto"
            self._policy = Routed(flow, data, known, self._n_rounds, relocate)
        self._server = self._policy.server
        self._routing = self._policy.own_routing(data)
        self._keys = self._policy.server_keys()
        at_servers = self._server.inner(look_up, self._keys, known, values)
        if is_cold and self._is_sparse:
            self._start_cold(at_servers, intercept)
        else:
            self._snapshot(self._server.grouped("start", identity, at_servers))

    def _on_rows(self, rows: list[Ref], method: str, *args: Any) -> list[Ref]:
        return self._flow.inner(_call, rows, method, self._scaling.frame, *args)

    def _run(self, fetch: list[Ref], *keep: list[Ref]) -> list[Any]:
        routing = self._routing.nodes, self._routing.traffic, *self._policy.kept
        state = self._keys, self._shards, self._damping, *self._sampler.pending
        return self._flow.run(fetch, *routing, *state, *self._live, *keep)

    def _snapshot(self, start: list[Ref]) -> None:
        """Find the loss, the gradient and a safe step at the starting point."""
        flow, policy, scaling = self._flow, self._policy, self._scaling
        w = self._server.inner(operator.getitem, start, 0)
        calls = self._on_rows(self._rows, "snapshot", policy.pull(self._routing, w))
        snapshots = flow.keep("snapshot", calls)
        penalties = self._server.grouped("penalty", scaling.penalty, self._keys, w)
        if isinstance(policy, Broadcast):
            snapshots = self._run(snapshots)
            self._init_shards(
                start, policy.merge([snapshot.gradient for snapshot in snapshots])
            )
            sums = [*(snapshot.squared_error for snapshot in snapshots), *penalties]
            smoothness = np.sum([snapshot.smoothness for snapshot in snapshots], axis=0)
        else:
            calls = flow.inner(getattr, snapshots, "gradient")
            self._init_shards(start, policy.push(self._routing, "gradient", calls))
            errors = flow.grouped("errors", getattr, snapshots, "squared_error")
            sums, smoothness = self._run(errors + penalties), NOTHING
        errors, penalties = sums[: len(snapshots)], sums[len(snapshots) :]
        self.loss = sum(errors) / (2 * scaling.target.weight) + sum(penalties)
        self.loss += self._deflation.loss if self._deflation else 0.0
        self.safe_step = safe_step(smoothness, scaling.width, self._options.batch_size)

    def _start_cold(self, start: list[Ref], intercept: float) -> None:
        """As ``_snapshot``, with no weights to send and no sums to wait for."""
        calls = self._on_rows(self._rows, "cold_gradient", intercept)
        self._init_shards(start, self._policy.push(self._routing, "gradient", calls))
        self._run([])  # The workers begin while the first epoch's graph is built.
        self.loss = self._scaling.null_loss
        self.safe_step = safe_step(
            NOTHING, self._scaling.width, self._options.batch_size
        )

    def _init_shards(self, start: list[Ref], gradient: list[Ref]) -> None:
        """Make the servers' state."""
        gram = None
        if self._is_sparse:
            gram = self._policy.push(
                self._routing, "gram", self._on_rows(self._rows, "gram")
            )
        self._shards = self._server.grouped(
            "shard",
            self._scaling.shard,
            self._keys,
            start,
            gradient,
            gram,
            self._deflation,
        )
        self._damping = self._pull_damping(self._routing)

    def _pull_damping(self, routing: Routing) -> list[Ref]:
        damping = self._server.inner(getattr, self._shards, "damping")
        return self._server.grouped(
            "own-damping", identity, self._policy.pull(routing, damping)
        )

    def epoch(
        self, index: int, eta: float, search: ConjugateGradients, prefetch: bool
    ) -> None:
        """Run an epoch of SGD, and move the weights as the search decides.

        With ``prefetch``, the next epoch's rows are fetched meanwhile.
        """
        server, policy, sampler = self._server, self._policy, self._sampler
        if not self._is_prefetched:
            sampler.prepare(index)
        rows = sampler.pull(index)
        if prefetch:
            sampler.prepare(index + 1)
        self._is_prefetched = prefetch
        order = sampler.order(rows, index)

        routing, damping = self._routing, self._damping
        if self._n_rounds > 1:
            order = self._flow.keep("order", order)
        if self._is_sparse and (sampler.moves_rows or self._n_rounds > 1):
            routing = policy.localize(rows, order if self._n_rounds > 1 else None)
            damping = self._pull_damping(routing) if sampler.moves_rows else damping
        self._live = [sampler.row_bytes, routing.traffic]
        merged = self._rounds(rows, order, routing, damping, eta)

        u = server.grouped("proposal", Shard.proposal, self._shards, merged)
        change = server.inner(Shard.change, self._shards, u) if self._deflation else u
        calls = self._on_rows(
            self._rows, "curvature", policy.pull(self._routing, change)
        )
        summed = policy.push(self._routing, "curvature", calls)
        weight = self._scaling.target.weight
        trial = server.grouped("trial", Shard.trial, self._shards, u, summed, weight)
        products = server.grouped("products", Shard.products, self._shards, trial)
        traffic = [] if routing is self._routing else routing.traffic
        found = self._run([*products, *sampler.row_bytes, *traffic], trial)

        end = len(found) - len(traffic)
        self._row_bytes += sum(found[len(products) : end])
        if routing is not self._routing:
            self._parameter_bytes += policy.bytes_sent(routing, found[end:])
        factors = search.choose(found[: len(products)])
        if factors is not None:
            self._shards = server.grouped(
                "advance", Shard.advance, self._shards, trial, factors, search.n_kept
            )

    def sizes(self) -> list[Any]:
        """Return each server's ``Shard.sizes``, as they are after the last move."""
        return self._run(self._server.grouped("sizes", Shard.sizes, self._shards))

    def _rounds(
        self,
        rows: list[Ref],
        order: list[Ref],
        routing: Routing,
        damping: list[Ref],
        eta: float,
    ) -> list[Ref]:
        """Return the merged move of an epoch, at the servers."""
        server, policy, n_rounds = self._server, self._policy, self._n_rounds
        slope = policy.pull(routing, server.inner(getattr, self._shards, "slope"))
        outer = self._live
        if n_rounds > 1:
            slope = server.grouped("own-slope", identity, slope)
            self._live = [*outer, rows, order, slope, damping, routing.nodes]
        advance = track(n_rounds)
        held: Any = None
        for r in range(n_rounds):
            round_ = Round(r, n_rounds, eta, self._options.batch_size)
            start = policy.pull(routing, held, ("pull", r)) if r else None
            moves = self._on_rows(rows, "descend", order, round_, slope, damping, start)
            held = policy.push(routing, "sgd", moves, ("push", r), old=held)
            if n_rounds > 1:
                held = server.grouped("merge", identity, held)
            if (r + 1) % max(2, _TASKS_PER_GRAPH // len(rows)) == 0:
                self._run([], held)
            advance(1)
        self._live = outer
        return policy.to_servers(routing, held) if n_rounds > 1 else held

    def finish(self, losses: list[float], converged: bool) -> LinearFit:
        """Fetch the weights from their servers."""
        flow, scaling, seen = self._flow, self._scaling, self._scaling.seen
        servers = self._keys, self._shards
        weights, grams = self._server.grouped("weights", _weights, *servers), []
        if typical := scaling.typical_square:
            # A stream treats a key that it has not seen as if one typical row held it.
            single = typical / seen.n_rows
            grams = self._server.grouped("grams", _grams, *servers, single)
        hot = self._policy.hot_keys()
        found = flow.run([*grams, *weights, *hot, *self._routing.traffic])
        if grams:
            keys, gram = map(np.concatenate, zip(*found[: len(grams)], strict=True))
            order = np.argsort(keys, kind="stable")
            order = order[keys[order] < scaling.n_features]
            seen = seen.with_rare_keys(keys[order], gram[order], typical)
        found = found[len(grams) :]
        w = np.zeros(scaling.n_features + 1)
        for keys, values in found[: len(weights)]:
            w[keys] = values
        hot_keys = found[len(weights)] if hot else np.arange(scaling.n_features)
        sent = self._policy.bytes_sent(self._routing, found[len(weights) + len(hot) :])
        return LinearFit(
            *scaling.outward(w),
            first_loss=self.loss,
            losses=losses,
            converged=converged,
            seen=seen,
            hot_keys=hot_keys[: np.searchsorted(hot_keys, scaling.n_features)],
            parameter_bytes=self._parameter_bytes + sent,
            row_bytes=self._row_bytes,
        )
