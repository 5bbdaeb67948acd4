"""Local worker processes for the cluster benchmarks."""

import logging
from contextlib import contextmanager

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
