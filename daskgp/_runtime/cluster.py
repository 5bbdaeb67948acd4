"""A ``distributed`` cluster."""

import math
import threading
import uuid
from collections.abc import Iterable, Sequence
from typing import Any

import dask
from dask.typing import Key
from distributed import Client, Future, Scheduler, SchedulerPlugin, as_completed

from .backend import Backend
from .graph import DaskGraph, Graph, Ref, identity
from .progress import is_reporting, track
from .resources import free_disk

# Tasks sent at once. Workers start on the first while the scheduler reads the rest.
PIECE = 1024
_WARNING_SIZE = "distributed.admin.large-graph-warning-threshold"
_config_lock = threading.Lock()  # Overlapping changes would restore the wrong value.


class _ForgetLostOwners(SchedulerPlugin):
    """Lets any worker take one of our tasks that found no worker running.

    The scheduler wakes such a task only for the worker that it prefers, even if the
    preference is loose, and a replacement worker has another address.
    """

    name = "daskgp"
    idempotent = True

    def start(self, scheduler: Scheduler) -> None:  # type: ignore[override]
        self._scheduler = scheduler

    def transition(
        self, key: Any, start: Any, finish: Any, *args: Any, **kwargs: Any
    ) -> None:
        if finish == "no-worker" and "daskgp" in (
            self._scheduler.tasks[key].annotations or ()
        ):
            self._scheduler.set_restrictions({key: None})


class Cluster(Backend):
    """Runs graphs on the workers that a client has when this object is made."""

    is_cluster = True

    def __init__(self, client: Client) -> None:
        self.client = client
        client.register_plugin(_ForgetLostOwners())
        self._workers = client.scheduler_info(n_workers=-1)["workers"]
        self.addresses = sorted(self._workers)
        self.n_owners = max(len(self.addresses), 1)
        self.n_threads = max(sum(w["nthreads"] for w in self._workers.values()), 1)

    def graph(self) -> Graph:
        return _ClusterGraph(self)

    def memory(self) -> float:
        limits = [w["memory_limit"] or math.inf for w in self._workers.values()]
        return sum(limits) or math.inf  # An adaptive cluster starts with no workers.

    def disk(self) -> float:
        on_each_host = {worker["host"]: a for a, worker in self._workers.items()}
        free = self.client.run(_worker_disk, workers=list(on_each_host.values()))
        return sum(free.values())

    def holds(self, handles: Iterable[Ref]) -> bool:
        # A result that died with its worker is recomputed by the scheduler.
        return self.client.status == "running" and not any(
            future.status in ("cancelled", "error") for future in handles
        )

    def address(self, owner: int) -> list[str]:
        """Return the preferred worker of an owner, or none if there are no workers."""
        position = owner % self.n_owners
        return self.addresses[position : position + 1]


def _worker_disk(dask_worker: Any) -> float:
    return free_disk(dask_worker.local_directory)


class _ClusterGraph(DaskGraph):
    def __init__(self, backend: Cluster) -> None:
        super().__init__()
        self._backend = backend
        self.n_owners = backend.n_owners
        self.n_threads = backend.n_threads
        self._shared: list[Future] = []

    def share(self, value: Any, owner: int = 0) -> Ref:
        # Unlike scattered data, a task's result comes back after its worker dies.
        # The data has to leave the client somehow, so its size is no cause to warn.
        with (
            _config_lock,
            dask.config.set({_WARNING_SIZE: 2**62}),
            dask.annotate(daskgp=True),
        ):
            future = self._backend.client.submit(
                identity,
                value,
                key=f"input-{uuid.uuid4().hex}",
                workers=self._backend.address(owner),
                allow_other_workers=bool(self._backend.addresses),
            )
        self._shared.append(future)
        return future

    def run(
        self, fetch: Sequence[Ref], keep: Sequence[Ref] = ()
    ) -> tuple[list[Any], list[Ref]]:
        wanted = [*fetch, *keep]
        made: dict[Key, Future] = {}
        try:
            self._submit({ref.key for ref in wanted}, made)
            futures = [made.get(ref.key, ref) for ref in wanted]
            if is_reporting():
                self._report(list(made.values()))
            values = self._backend.client.gather(futures[: len(fetch)])
            return values, futures[len(fetch) :]
        except BaseException:
            # Releasing stops our own work. Cancelling can reach other people's.
            for future in (*made.values(), *self._shared):
                future.release()
            raise

    def _submit(self, wanted: set[Key], made: dict[Key, Future]) -> None:
        """Send the tasks in pieces, and leave the wanted ones' futures in ``made``."""
        order = list(self.tasks)
        pieces = [order[i : i + PIECE] for i in range(0, len(order), PIECE)]
        last_use = {
            used: p
            for p, piece in enumerate(pieces)
            for key in piece
            for used in self.tasks[key].dependencies
        }
        for p, piece in enumerate(pieces):
            keys = [k for k in piece if k in wanted or last_use.get(k, p) > p]
            # Loose restrictions, because strict ones hang when a worker is replaced.
            with dask.annotate(
                daskgp=True,
                workers={k: self._backend.address(self.owners[k]) for k in piece}.get,
                allow_other_workers=True,
                priority={k: self.priorities[k] for k in piece}.get,
            ):
                tasks = {k: self.tasks[k] for k in piece}
                futures = self._backend.client.get(tasks, keys, sync=False)
            made.update(zip(keys, futures, strict=True))
            for used in {d for task in tasks.values() for d in task.dependencies}:
                if last_use[used] == p and used in made and used not in wanted:
                    made.pop(used).release()

    def _report(self, futures: list[Future]) -> None:
        """Credit each future with the cost of the tasks since the one before it."""
        credit = dict.fromkeys((future.key for future in futures), 0.0)
        pending = 0.0
        for key, cost in self.costs.items():
            pending += cost
            if key in credit:
                credit[key], pending = pending, 0.0
        advance = track(sum(credit.values()))
        for future in as_completed(futures, loop=self._backend.client.loop):
            if future.status != "finished":
                return
            advance(credit[future.key])
