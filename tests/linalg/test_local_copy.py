"""A loop of small predictions from a model whose tiles are on a cluster."""

from unittest import mock

import pytest

from daskgp._runtime import INLINE
from daskgp.linalg._layout import factor_bytes
from tests.support import ard, close, pair, table

X, y = table(122)
QUERIES = table(3, seed=1)[0]


def traffic(client, ours, theirs, **asked):
    """Check a prediction. Return the graphs that it sent, and the tiles that it fetched."""
    with (
        mock.patch.object(client, "get", wraps=client.get) as get,
        mock.patch.object(client, "gather", wraps=client.gather) as gather,
    ):
        found = ours.predict(QUERIES, **asked)
    close(found[1], theirs.predict(QUERIES, **asked)[1])
    fetched = [call.args[0] for call in gather.call_args_list]
    return get.call_count, sum(len(f) for f in fetched if isinstance(f, dict))


@pytest.mark.parametrize("asked", [{"return_std": True}, {"return_cov": True}])
def test_a_loop_stops_asking_the_workers_and_fetches_only_new_tiles(on_cluster, asked):
    ours, theirs = pair(ard(), X[:120], y[:120], 48)
    seen = [traffic(on_cluster, ours, theirs, **asked) for _ in range(3)]
    assert seen == [(1, 0), (0, 6), (0, 0)]
    models = ours.partial_fit(X[120:], y[120:]), theirs.fit(X, y)
    assert traffic(on_cluster, *models, **asked) == (0, 3)


def test_no_copy_is_made_in_short_memory(on_cluster, monkeypatch):
    models = pair(ard(), X, y, 48)
    monkeypatch.setattr(INLINE, "memory", lambda: 3 * factor_bytes(len(X)))
    for _ in range(3):
        assert traffic(on_cluster, *models, return_std=True) == (1, 0)
