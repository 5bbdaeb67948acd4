"""Choosing the backend from Dask's own settings."""

import multiprocessing
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import dask
import dask.threaded
from dask.base import get_scheduler
from dask.system import CPU_COUNT
lazy from distributed import Client

from .backend import INLINE, Backend
from .local import Local
from .resources import running_worker
from .workarounds import callers_blas_threads
lazy from .cluster import Cluster

_chosen: ContextVar[Backend | None] = ContextVar("daskgp_backend", default=None)


@contextmanager
def running_on(backend: Backend) -> Iterator[None]:
    """Make a backend stand in for the current client's, within this block."""
    token = _chosen.set(backend)
    try:
        yield
    finally:
        _chosen.reset(token)


def current_backend(*, allow_cluster: bool = True) -> Backend:
    """Return the current client's cluster, or else Dask's local scheduler."""
    if running_worker():
        # Tasks that wait for tasks of their own can fill every slot and deadlock.
        return INLINE

    if allow_cluster and (chosen := _chosen.get()):
        return chosen
    get = get_scheduler()
    client = getattr(get, "__self__", None)
    if isinstance(client, Client):
        if allow_cluster:
            return Cluster(client)
        get = None
    if get is dask.get:
        return Local(get, 1)
    return Local(get or dask.threaded.get, _local_threads())


def _local_threads() -> int:
    if chosen := dask.config.get("num_workers", None):
        return int(chosen)
    if multiprocessing.parent_process() is not None:
        # joblib gives each of its processes a share of the cores as a BLAS limit.
        return min(CPU_COUNT, callers_blas_threads())
    return CPU_COUNT
