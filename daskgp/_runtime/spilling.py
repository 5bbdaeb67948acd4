"""A Dask worker inside this process, for results that do not fit in memory.

Dask's threaded scheduler never spills to disk, but a ``distributed`` worker does.
"""

import logging
import tempfile
import weakref

import dask
from distributed import Client, LocalCluster

from .cluster import Cluster
from .resources import spill_folder

_SETTINGS = {
    # Count only our results: the rest of this process's memory is the caller's.
    "distributed.worker.memory.target": 0.9,
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
    "distributed.worker.memory.spill-compression": False,
    "distributed.scheduler.worker-ttl": None,  # Spilling delays heartbeats.
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.worker.profile.enabled": False,
}


def _close(
    client: Client, cluster: LocalCluster, folder: tempfile.TemporaryDirectory[str]
) -> None:
    client.close()
    cluster.close()
    folder.cleanup()


class Spilling(Cluster):
    """Keeps ``memory`` bytes of results in memory, and the rest in a temporary folder.

    The worker and its folder go when this object does.
    """

    def __init__(self, n_threads: int, memory: float) -> None:
        folder = tempfile.TemporaryDirectory(prefix="daskgp-", dir=spill_folder())
        with dask.config.set(_SETTINGS | {"temporary-directory": folder.name}):
            cluster = LocalCluster(
                n_workers=1,
                threads_per_worker=n_threads,
                processes=False,
                memory_limit=int(memory),
                dashboard_address=None,
                # Tasks travel within the process. Dask's status pages still need a port.
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
                worker_dashboard_address="127.0.0.1:0",
                silence_logs=logging.ERROR,
            )
            super().__init__(Client(cluster, set_as_default=False))
        weakref.finalize(self, _close, self.client, cluster, folder)
