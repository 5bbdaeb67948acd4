"""Counting what a cluster's workers really send."""

from contextlib import contextmanager
from types import SimpleNamespace

from benchmarks.harness.workers import sent_by_worker


@contextmanager
def bytes_sent(client):
    """Yield an object whose ``total`` will be the bytes that left the workers."""
    sent = SimpleNamespace(total=None)
    client.run(sent_by_worker)
    yield sent
    sent.total = sum(client.run(sent_by_worker).values())
