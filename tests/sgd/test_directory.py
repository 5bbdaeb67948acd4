"""Routes: where keys live, and when they move."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from daskgp._sgd.directory import Directory, Intent, traffic

KEY = 4  # Its fixed server among three partitions is partition 1.


def transfers(users_by_round, hot_from):
    """Return the values that cross partitions in each round, for one key."""
    used = [[node in users for users in users_by_round] for node in range(3)]
    keys = [np.full(int(any(rounds)), KEY) for rounds in used]
    usage = [
        (k, np.full(len(k), sum(rounds))) for k, rounds in zip(keys, used, strict=True)
    ]
    directory = Directory(10, np.empty(0, int), hot_from, *usage)
    intents = [
        Intent(k, [np.zeros(int(now), np.int32) for now in rounds])
        for k, rounds in zip(keys, used, strict=True)
    ]
    counts = traffic(directory.plan(*intents))
    return [counts.get(("pull", r), 0) + counts["push", r] for r in range(len(used[0]))]


@pytest.mark.parametrize(
    ("users_by_round", "expected"),
    [
        ([[0], [0], [], [0]], [0, 0, 0, 0]),
        ([[0], [0], [2], [2], [], [0]], [0, 0, 1, 0, 0, 1]),
        # While its holder needs it too, another user pulls and pushes.
        ([[2], [0, 2], [2]], [0, 2, 0]),
    ],
)
def test_a_tail_key_moves_only_when_another_partition_needs_it(
    users_by_round, expected
):
    assert transfers(users_by_round, hot_from=100) == expected


def test_a_central_key_is_pulled_and_pushed_for_every_use():
    assert transfers([[0], [0], [], [1], [2]], hot_from=None) == [1, 2, 0, 0, 2]


def test_a_hot_key_is_merged_in_every_round():
    assert transfers([[0], [1], [], [2]], hot_from=3) == [2, 4, 4, 4]


def test_servers_are_users_and_share_the_load():
    everyone, last_only = np.arange(300), np.arange(300, 310)
    keys = [everyone, everyone, np.append(everyone, last_only)]
    directory = Directory(
        400, np.array([399]), 3, *((k, np.ones(len(k))) for k in keys)
    )
    servers = [directory.keys_at(node) for node in range(3)]
    assert [len(np.intersect1d(server, everyone)) for server in servers] == [
        100,
        100,
        100,
    ]
    assert np.isin(last_only, servers[2]).all()
    assert_array_equal(np.sort(np.concatenate(servers)), [*range(310), 399])
    assert_array_equal(directory.hot_keys(), everyone)
