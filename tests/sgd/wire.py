"""Counting what a cluster's workers really send."""

from contextlib import contextmanager
from types import SimpleNamespace


def _drain(dask_worker):
    total = sum(entry["compressed"] for entry in dask_worker.transfer_outgoing_log)
    dask_worker.transfer_outgoing_log.clear()
    return total


@contextmanager
def bytes_sent(client):
    """Yield an object whose ``total`` will be the bytes that left the workers."""
    sent = SimpleNamespace(total=None)
    client.run(_drain)
    yield sent
    sent.total = sum(client.run(_drain).values())
