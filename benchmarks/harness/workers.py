"""Local worker processes for the cluster benchmarks."""

import logging
from contextlib import contextmanager

import dask
from distributed import Client, LocalCluster


@contextmanager
def workers(count, **settings):
    """Give the client of some workers with one thread each."""
    cluster = LocalCluster(
        n_workers=count,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        silence_logs=logging.WARNING,
        **settings,
    )
    with cluster, Client(cluster) as client:
        yield client


@contextmanager
def running(place, count, **settings):
    """Run on "threads", or on a "cluster" of workers. Give its client, if any."""
    if place == "cluster":
        with workers(count, **settings) as client:
            yield client
    else:
        with dask.config.set(num_workers=count):
            yield None


def sent_by_worker(dask_worker):
    """Return the bytes that a worker has written to its peers since the last call."""
    total = sum(entry["compressed"] for entry in dask_worker.transfer_outgoing_log)
    dask_worker.transfer_outgoing_log.clear()
    return total
