"""A ``distributed`` cluster: the user's, or one worker of our own that spills."""

import atexit
import logging
import os
import queue
import shutil
import tempfile
import threading
import uuid
import weakref
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from pkgutil import resolve_name
from typing import Any, ClassVar

import dask
from dask.typing import Key
from distributed import Client, Future, LocalCluster, as_completed
from distributed.spill import SpillBuffer

from .._common.warnings import warn
from .backend import Backend
from .graph import DaskGraph, Graph, Ref, identity
from .progress import is_reporting, track
from .resources import (
    KEPT_WHEN_SPILLING,
    Capacity,
    Usage,
    free_disk,
    spill_folder,
    worker_usage,
)
from .workarounds import VERSION, dask_settings, guard_scheduler, inherited_clients

# Tasks sent at once. Workers start on the first while the scheduler reads the rest.
PIECE = 1024
# The data has to leave the client somehow, so its size is no cause to warn.
_SHARING = {"distributed.admin.large-graph-warning-threshold": 2**62}
_SPILLING = {
    # Count only our results: the rest of this process's memory is the caller's.
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
    "distributed.worker.memory.spill-compression": False,
    "distributed.scheduler.worker-ttl": None,  # Spilling delays heartbeats.
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.worker.profile.enabled": False,
    "distributed.worker.use-file-locking": False,  # The folder is ours alone.
}
_SPILL_TARGET = 0.9  # Of our worker's memory. Tiles in use count towards it.


class Cluster(Backend):
    """Runs graphs on the workers that have our daskgp when this object is made."""

    is_cluster = True
    # Clients whose schedulers now check each new worker.
    checked: ClassVar = weakref.WeakSet[Client]()

    def __init__(self, client: Client) -> None:
        self.client, version = client, resolve_name(VERSION)
        try:
            self._workers, refusal = client.run_on_scheduler(
                guard_scheduler, client.id, version
            )
        # It may fail to unpickle the call.
        except (ImportError, AttributeError) as error:
            raise ImportError(
                f"The scheduler cannot run daskgp {version}: {error}. Install that "
                "version there, and restart it."
            ) from None
        if refusal and not self._workers:
            raise ImportError(refusal)
        if refusal:
            warn(f"{refusal} Until then they are left out.", RuntimeWarning)
        self.checked.add(client)
        self.addresses = sorted(self._workers)
        self.n_owners = max(len(self.addresses), 1)
        self.n_threads = max(sum(w["nthreads"] for w in self._workers.values()), 1)

    def graph(self) -> Graph:
        return _ClusterGraph(self)

    def measure(self) -> list[Capacity]:
        folders = [worker["local_directory"] for worker in self._workers.values()]
        found = self.client.run(
            worker_usage, folders, workers=self.addresses, on_error="ignore"
        )
        n_sharing = defaultdict[str, Counter[Hashable]](Counter)
        usages = [
            (self._workers[a]["host"], Usage(*usage)) for a, usage in found.items()
        ]
        for host, usage in usages:
            n_sharing[host].update(list(usage.free))
        # An adaptive cluster starts with no workers.
        return [u.capacity(n_sharing[host]) for host, u in usages] or super().measure()

    def memory(self) -> float:
        # Tiles are dealt evenly, so the smallest worker counts for all.
        return self.n_owners * min(c.memory for c in self.capacities)

    def holds(self, handles: Iterable[Ref]) -> bool:
        if self.client in inherited_clients or self.client.asynchronous:
            return False  # Nothing would answer.
        # A result that died with its worker is recomputed by the scheduler.
        return self.client.status == "running" and not any(
            future.status in ("cancelled", "error") for future in handles
        )

    def address(self, owner: int) -> list[str]:
        """Return the preferred worker of an owner, or none if there are no workers."""
        position = owner % self.n_owners
        return self.addresses[position : position + 1]


class Spilling(Cluster):
    """Keeps ``memory`` bytes of results in this process, and the rest in a folder.

    Dask's threaded scheduler never spills to disk, but a ``distributed`` worker does.
    The worker and its folder go when this object does.
    """

    def __init__(self, n_threads: int, memory: float) -> None:
        os.makedirs(spill_folder(), exist_ok=True)
        self._folder = folder = tempfile.mkdtemp(prefix="daskgp-", dir=spill_folder())
        self._memory = memory
        with dask_settings(_SPILLING | {"temporary-directory": folder}):
            cluster = LocalCluster(
                n_workers=1,
                threads_per_worker=n_threads,
                processes=False,
                memory_limit=int(memory),
                # Dask's own buffer is capped by its reading of the cgroup, and lies in a
                # directory that a forked child deletes as it exits.
                data=SpillBuffer(f"{folder}/tiles", int(_SPILL_TARGET * memory)),
                dashboard_address=None,
                # Tasks travel within the process. Dask's status pages still need a port.
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
                worker_dashboard_address="127.0.0.1:0",
                silence_logs=logging.ERROR,
            )
            client = Client(cluster, set_as_default=False)
        cluster.shutdown_on_close = False  # A forked child would try, as it exits.
        _close_with(self, client, cluster, folder)
        super().__init__(client)

    def measure(self) -> list[Capacity]:
        kept = KEPT_WHEN_SPILLING * self._memory
        return [Capacity(self._memory, kept, 0.0, free_disk(self._folder))]


def _close_with(
    owner: object, client: Client, cluster: LocalCluster, folder: str
) -> None:
    """Close a cluster and delete its folder, once the owner goes or the program ends.

    A finaliser may run on the cluster's own event loop, or in a forked child. So it only
    signals a thread, which can wait for that loop and which a child does not have.
    """
    signal = queue.SimpleQueue[None]()  # Its put is safe within a garbage collection.

    def close() -> None:
        signal.get()
        client.close()
        for server in (cluster.scheduler, *cluster.workers.values()):
            # Dask deletes these empty directories as a forked child exits, and misses them.
            with suppress(OSError):
                os.mkdir(server.local_directory)
        cluster.close()
        shutil.rmtree(folder, ignore_errors=True)
        atexit.unregister(finish)

    def finish() -> None:
        signal.put(None)
        thread.join()

    thread = threading.Thread(target=close, name="daskgp-spilling", daemon=True)
    thread.start()
    weakref.finalize(owner, signal.put, None)
    atexit.register(finish)


class _ClusterGraph(DaskGraph):
    def __init__(self, backend: Cluster) -> None:
        super().__init__()
        self._backend = backend
        self.n_owners = backend.n_owners
        self.n_threads = backend.n_threads
        self._shared: list[Future] = []

    def share(self, value: Any, owner: int = 0) -> Ref:
        # Unlike scattered data, a task's result comes back after its worker dies.
        with dask_settings(_SHARING):
            future = self._backend.client.submit(
                identity,
                value,
                key=f"daskgp-input-{uuid.uuid4().hex}",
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
