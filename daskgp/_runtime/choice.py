"""Choosing the backend from Dask's own settings."""

import multiprocessing
from contextvars import ContextVar, Token
from functools import partial
from typing import Any

import dask
import dask.local
import dask.threaded
from dask.system import CPU_COUNT
lazy from distributed import Client

from .._common.pairing import dask_scheduler
from .backend import INLINE, Backend, Local
from .resources import running_worker
from .workarounds import callers_blas_threads, inherited_clients
lazy from .cluster import Cluster

_chosen: ContextVar[Backend | None] = ContextVar("daskgp_backend", default=None)


def running_on(backend: Backend) -> Token[Backend | None]:
    """Make a backend stand in for the current client's, within this block."""
    return _chosen.set(backend)


def _scheduler() -> tuple[Any, Client | None]:
    """Return Dask's local scheduler if it has been set, and the client if it can serve."""
    get = dask_scheduler()
    if not isinstance(client := getattr(get, "__self__", None), Client):
        return get, None
    return None, None if client in inherited_clients else client


def check_cluster() -> None:
    """Check the current client's cluster once, before Dask itself sends it our tasks."""
    client = None if running_worker() else _scheduler()[1]
    if client and client not in Cluster.checked:
        Cluster(client)


def current_backend(*, allow_cluster: bool = True) -> Backend:
    """Return the current client's cluster, or else Dask's local scheduler."""
    if running_worker():
        # Tasks that wait for tasks of their own can fill every slot and deadlock.
        return INLINE

    if chosen := _chosen.get():
        return chosen
    get, client = _scheduler()
    if client and allow_cluster:
        return Cluster(client)
    if get is dask.get:
        return Local(get, 1)
    if isinstance(get, partial) and get.func is dask.local.get_async:
        return Local(get, get.args[1])  # An executor, which has a size of its own.
    n_threads = _local_threads()
    return Local(partial(get or dask.threaded.get, num_workers=n_threads), n_threads)


def _local_threads() -> int:
    if chosen := dask.config.get("num_workers", None):
        return int(chosen)
    if multiprocessing.parent_process() is not None:
        # joblib gives each of its processes a share of the cores as a BLAS limit.
        return min(CPU_COUNT, callers_blas_threads())
    return CPU_COUNT
