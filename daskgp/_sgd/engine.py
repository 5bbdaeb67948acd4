"""Epochs of data-parallel SGD, as rounds of pure tasks.

With g the exact gradient at the weights w that an epoch starts from, each partition
builds up a move u by variance-reduced steps (SVRG), one for
each row x that it draws:

    u -= eta * (x (x . u) + alpha u + g)

That is the row's gradient at w + u, less its gradient at w, plus g. The partitions
average their moves after each round, and ``search`` decides how far to go.
"""

import functools
import math
import operator
import weakref
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .._common.typing import Array
from .._runtime import INLINE, Ref, stage
from .._runtime.graph import identity
from .._runtime.progress import track
from .data import Rows, centre_sparse, grain
from .flow import Flow
from .history import History
from .loops import NOTHING
from .partitions import Chunks
from .policies import Broadcast, Plan, Policy, Replicate, Routed
from .problem import Settings, Stride, look_up
from .resolution import flatness
from .sampling import make_sampler
from .scaling import Scaling, require_no_overflow
from .search import Landscape, Search, Shard
from .steps import StepSize, safe_step

_TASKS_PER_GRAPH = 1000  # Many short rounds are submitted a part at a time.
_GRAINS_PER_ROUND = 16  # Then merging takes a small part of the time.
# A batch gets another epoch while the last one took this part off its loss. It started
# far off, as after an outlier, and what is left of so large an error still matters.
_FAR_OFF = 0.25
# A batch that outweighs all before it, as the first does, is fitted roughly. It sets
# the columns' scales, so an outlier in it would freeze whatever error it left.
_BATCH_TOL, _BATCH_EPOCHS = 0.01, 20


@dataclass(frozen=True)
class Solution:
    """The outcome of a fit, in the caller's units."""

    coef: Array
    intercept: float
    history: History
    first_loss: float = math.nan
    losses: list[float] = field(default_factory=list)
    converged: bool = True
    is_swamped: bool = False  # By rows of huge values.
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


def _masses(keys: Array, shard: Shard, single: float) -> tuple[Array, Array]:
    """Return the mean squares of a home's keys, but for the many that are ``single``."""
    found = np.flatnonzero(shard.per_mass)
    found = found[np.abs(shard.per_mass[found] * single - 1) > 1e-6]
    return keys[found], 1 / shard.per_mass[found]


def _count_rounds(data: Chunks, sync_every: int | None) -> int:
    """Return the number of merges in an epoch."""
    if sync_every is not None:
        return math.ceil(max(s.target.n_rows for s in data.summaries) / sync_every)
    # A sparse round needs new routes, and a streamed one reads the data again.
    if len(data.refs) == 1 or data.summaries[0].is_sparse or data.streamed:
        return 1
    values = sum(summary.n_values for summary in data.summaries) // len(data.refs)
    return max(1, values // (_GRAINS_PER_ROUND * grain(data.backend.is_cluster)))


def _flow(data: Chunks, n_rounds: int) -> Flow:
    """Return a flow on the data's backend, or inline if tasks would be too short."""
    values = sum(summary.n_values for summary in data.summaries)
    is_short = values < n_rounds * len(data.refs) * grain(False) // 4
    is_here = not (data.backend.is_cluster or data.streamed)
    return Flow(INLINE if is_short and is_here else data.backend, data.owners)


class _Fit:
    """The state of a fit, which stays at the workers from one graph to the next."""

    def __init__(
        self,
        data: Chunks,
        settings: Settings,
        scaling: Scaling,
        start: tuple[Array, float] | None,
    ) -> None:
        self._rows, self._settings, self._scaling = data.refs, settings, scaling
        self._is_sparse = data.summaries[0].is_sparse
        self._n_rounds = _count_rounds(data, settings.sync_every)
        self._flow = flow = _flow(data, self._n_rounds)
        self._sampler = make_sampler(flow, data, settings)
        self._parameter_bytes = self._row_bytes = 0
        self._is_prefetched = False
        self._live: list[list[Ref]] = []  # What the epoch in hand still needs.
        self._shards: list[Ref] = []
        self._damping: list[Ref] = []

        known, values = scaling.inward(start)
        is_cold = start is None and len(known) == 1
        intercept = float(values[0, -1])
        if not is_cold and self._is_sparse:
            known, values = flow.share(known), flow.share(values)
        self._policy: Policy
        if not self._is_sparse:
            # A cycle of references would keep the rows at the workers after the fit.
            fetch = functools.partial(_Fit._run, weakref.proxy(self))
            self._policy = Broadcast(flow, data, fetch)
        elif settings.parameter_management == "replicate":
            self._policy = Replicate(flow, data)
        else:
            relocate = settings.parameter_management == "auto"
            self._policy = Routed(flow, data, known, self._n_rounds, relocate)
        self._home = self._policy.home
        self._plan = self._policy.own_plan(data)
        self._keys = self._policy.home_keys()
        at_homes = self._home.inner(look_up, self._keys, known, values)
        if is_cold and self._is_sparse:
            self._start_cold(at_homes, intercept)
        else:
            self._survey(self._home.grouped("start", identity, at_homes))

    def _on_rows(self, rows: list[Ref], method: str, *args: Any) -> list[Ref]:
        return self._flow.inner(_call, rows, method, self._scaling.frame, *args)

    def _run(self, fetch: list[Ref], *keep: list[Ref]) -> list[Any]:
        plan = self._plan.sites, self._plan.traffic, *self._policy.kept
        state = self._keys, self._shards, self._damping, *self._sampler.pending
        return self._flow.run(fetch, *plan, *state, *self._live, *keep)

    def _survey(self, start: list[Ref]) -> None:
        """Find the loss, the gradient and a safe step at the starting point."""
        flow, policy, scaling = self._flow, self._policy, self._scaling
        w = self._home.inner(operator.getitem, start, 0)
        calls = self._on_rows(self._rows, "survey", policy.pull(self._plan, w))
        surveys = flow.keep("survey", calls)
        penalties = self._home.grouped("penalty", scaling.penalty, self._keys, w)
        if isinstance(policy, Broadcast):
            surveys = self._run(surveys)
            self._settle(start, policy.merge([survey.gradient for survey in surveys]))
            sums = [*(survey.squared_error for survey in surveys), *penalties]
            reach = np.sum([survey.reach for survey in surveys], axis=0)
        else:
            calls = flow.inner(getattr, surveys, "gradient")
            self._settle(start, policy.push(self._plan, "gradient", calls))
            errors = flow.grouped("errors", getattr, surveys, "squared_error")
            sums, reach = self._run(errors + penalties), NOTHING
        errors, penalties = sums[: len(surveys)], sums[len(surveys) :]
        self.loss = sum(errors) / (2 * scaling.target.weight) + sum(penalties)
        self.safe_step = safe_step(reach, scaling.width, self._settings.batch_size)

    def _start_cold(self, start: list[Ref], intercept: float) -> None:
        """As ``_survey``, with no weights to send and no sums to wait for."""
        calls = self._on_rows(self._rows, "cold_gradient", intercept)
        self._settle(start, self._policy.push(self._plan, "gradient", calls))
        self._run([])  # The workers begin while the first epoch's graph is built.
        self.loss = self._scaling.null_loss
        self.safe_step = safe_step(
            NOTHING, self._scaling.width, self._settings.batch_size
        )

    def _settle(self, start: list[Ref], gradient: list[Ref]) -> None:
        """Make the homes' state."""
        mass = None
        if self._is_sparse:
            mass = self._policy.push(
                self._plan, "mass", self._on_rows(self._rows, "mass")
            )
        self._shards = self._home.grouped(
            "shard", self._scaling.shard, self._keys, start, gradient, mass
        )
        self._damping = self._pull_damping(self._plan)

    def _pull_damping(self, plan: Plan) -> list[Ref]:
        damping = self._home.inner(getattr, self._shards, "damping")
        return self._home.grouped(
            "own-damping", identity, self._policy.pull(plan, damping)
        )

    def epoch(self, index: int, eta: float, search: Search, prefetch: bool) -> None:
        """Run an epoch of SGD, and move the weights as the search decides.

        With ``prefetch``, the next epoch's rows are fetched meanwhile.
        """
        home, policy, sampler = self._home, self._policy, self._sampler
        if not self._is_prefetched:
            sampler.prepare(index)
        rows = sampler.pull(index)
        if prefetch:
            sampler.prepare(index + 1)
        self._is_prefetched = prefetch
        order = sampler.order(rows, index)

        plan, damping = self._plan, self._damping
        if self._n_rounds > 1:
            order = self._flow.keep("order", order)
        if self._is_sparse and (sampler.moves_rows or self._n_rounds > 1):
            plan = policy.localize(rows, order if self._n_rounds > 1 else None)
            damping = self._pull_damping(plan) if sampler.moves_rows else damping
        self._live = [sampler.row_bytes, plan.traffic]
        merged = self._rounds(rows, order, plan, damping, eta)

        u = home.grouped("proposal", Shard.proposal, self._shards, merged)
        calls = self._on_rows(self._rows, "curvature", policy.pull(self._plan, u))
        summed = policy.push(self._plan, "curvature", calls)
        weight = self._scaling.target.weight
        trial = home.grouped("trial", Shard.trial, self._shards, u, summed, weight)
        products = home.grouped("products", Shard.products, self._shards, trial)
        traffic = [] if plan is self._plan else plan.traffic
        found = self._run([*products, *sampler.row_bytes, *traffic], trial)

        end = len(found) - len(traffic)
        self._row_bytes += sum(found[len(products) : end])
        if plan is not self._plan:
            self._parameter_bytes += policy.bytes_sent(plan, found[end:])
        factors = search.choose(found[: len(products)])
        if factors is not None:
            self._shards = home.grouped(
                "advance", Shard.advance, self._shards, trial, factors, search.n_kept
            )

    def sizes(self) -> list[Any]:
        """Return each home's ``Shard.sizes``, as they are after the last move."""
        return self._run(self._home.grouped("sizes", Shard.sizes, self._shards))

    def _rounds(
        self,
        rows: list[Ref],
        order: list[Ref],
        plan: Plan,
        damping: list[Ref],
        eta: float,
    ) -> list[Ref]:
        """Return the merged move of an epoch, at the homes."""
        home, policy, n_rounds = self._home, self._policy, self._n_rounds
        slope = policy.pull(plan, home.inner(getattr, self._shards, "slope"))
        outer = self._live
        if n_rounds > 1:
            slope = home.grouped("own-slope", identity, slope)
            self._live = [*outer, rows, order, slope, damping, plan.sites]
        advance = track(n_rounds)
        held: Any = None
        for r in range(n_rounds):
            stride = Stride(r, n_rounds, eta, self._settings.batch_size)
            start = policy.pull(plan, held, ("pull", r)) if r else None
            moves = self._on_rows(rows, "descend", order, stride, slope, damping, start)
            held = policy.push(plan, "sgd", moves, ("push", r), old=held)
            if n_rounds > 1:
                held = home.grouped("merge", identity, held)
            if (r + 1) % max(2, _TASKS_PER_GRAPH // len(rows)) == 0:
                self._run([], held)
            advance(1)
        self._live = outer
        return policy.homeward(plan, held) if n_rounds > 1 else held

    def finish(self, losses: list[float], converged: bool) -> Solution:
        """Fetch the weights from their homes."""
        flow, scaling, history = self._flow, self._scaling, self._scaling.history
        homes = self._keys, self._shards
        weights, masses = self._home.grouped("weights", _weights, *homes), []
        if typical := scaling.typical_square:
            # A stream treats a key that it has not seen as if one typical row held it.
            single = typical / history.n_rows
            masses = self._home.grouped("masses", _masses, *homes, single)
        hot = self._policy.hot_keys()
        found = flow.run([*masses, *weights, *hot, *self._plan.traffic])
        if masses:
            keys, mass = map(np.concatenate, zip(*found[: len(masses)], strict=True))
            order = np.argsort(keys, kind="stable")
            order = order[keys[order] < scaling.n_features]
            history = history.with_masses(keys[order], mass[order], typical)
        found = found[len(masses) :]
        w = np.zeros(scaling.n_features + 1)
        for keys, values in found[: len(weights)]:
            w[keys] = values
        hot_keys = found[len(weights)] if hot else np.arange(scaling.n_features)
        sent = self._policy.bytes_sent(self._plan, found[len(weights) + len(hot) :])
        return Solution(
            *scaling.outward(w),
            first_loss=self.loss,
            losses=losses,
            converged=converged,
            history=history,
            hot_keys=hot_keys[: np.searchsorted(hot_keys, scaling.n_features)],
            parameter_bytes=self._parameter_bytes + sent,
            row_bytes=self._row_bytes,
        )


def solve(
    data: Chunks,
    settings: Settings,
    start: tuple[Array, float] | None = None,
    before: History | None = None,
) -> Solution:
    """Minimise half the weighted mean squared error plus ``alpha |coef|^2 / 2``.

    ``start`` has coefficients and an intercept. Given ``before``, the data is the
    next batch of a stream.
    """
    if before and not before.weight:
        start = None
    scaling = Scaling(data, settings, before)
    if data.summaries[0].is_sparse and scaling.centre.size:
        data = centre_sparse(data, scaling.centred_keys, scaling.centre)
    fit = _Fit(data, settings, scaling, start)
    if start is not None and before is None and not fit.loss <= 1e4 * scaling.null_loss:
        # The way back from so poor a start would cost digits as well as time.
        fit = _Fit(data, settings, scaling, None)
    require_no_overflow(fit.loss)

    n_values = sum(summary.n_values for summary in data.summaries)
    n_keys = min(scaling.n_features, n_values) + 1
    # A batch with a long past moves the weights a little, and needs no tolerance.
    follows = before is not None and before.weight >= scaling.target.weight
    tol, max_iter = settings.tol, settings.max_iter
    if before:
        tol, max_iter = _BATCH_TOL, min(max_iter, _BATCH_EPOCHS)
    landscape = Landscape(
        scale=max(fit.loss, scaling.null_loss),
        alpha=settings.alpha,
        flatness=0.0
        if follows
        else flatness(data.summaries, scaling.frame, settings.alpha),
        rounding=scaling.rounding,
    )
    search = Search(fit.loss, landscape, n_values, n_keys)
    step = StepSize(settings, fit.safe_step, fit.loss)
    losses: list[float] = []
    converged = False
    while len(losses) < max_iter and not converged:
        stage(f"Epoch {len(losses) + 1}, loss {search.loss:.6g}")
        expects_more = not follows and len(losses) + 1 < max_iter
        fit.epoch(len(losses), step.eta, search, expects_more)
        losses.append(search.loss)
        if converged := search.is_exact:
            break
        step.review(search, len(losses))
        if follows:
            converged = search.gain <= _FAR_OFF * (search.loss + search.gain)
        elif tol is not None:
            search.observe(fit.sizes())
            converged = search.is_exact or search.is_within(tol)
    bulk = min(summary.bulk for summary in data.summaries)
    return replace(fit.finish(losses, converged), is_swamped=landscape.hides(bulk))
