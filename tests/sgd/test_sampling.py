"""Each sampling level keeps its promise, and the level below it does not."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.stats import binomtest, chisquare

from daskgp import ParallelSGDRegressor
from daskgp._runtime import INLINE
from daskgp._sgd import LEVELS, partition
from daskgp._sgd.flow import Flow
from daskgp._sgd.sampling import make_sampler

N, REUSE = 48, 4
WEIGHTS = {"uniform": None, "weighted": 1.0 + np.arange(N) % 5 + np.arange(N) // 12}
SIGNIFICANCE = 1e-3


@cache
def data(target):
    return partition(np.arange(N)[:, None] * 1.0, np.zeros(N), WEIGHTS[target], 3)


def odds(target):
    weights = np.ones(N) if WEIGHTS[target] is None else WEIGHTS[target]
    return weights / weights.sum()


@cache
def epochs(level, target, seed, count, shuffle=True):
    """Return the first partition's visits, calling the sampler as the engine does."""
    model = ParallelSGDRegressor(
        sampling=level, sample_reuse=REUSE, random_state=seed, shuffle=shuffle
    )
    flow = Flow(INLINE, range(3))
    sampler = make_sampler(flow, data(target), model._options())
    sampler.prepare(0)
    visits = []
    for epoch in range(count):
        rows = sampler.pull(epoch)
        sampler.prepare(epoch + 1)
        visits.append(rows[0].X[sampler.order(rows, epoch)[0], 0].astype(int))
        flow.run([], *sampler.pending)
    return visits


def follows(draws, target):
    counts = np.bincount(draws, minlength=N)
    return chisquare(counts, len(draws) * odds(target)).pvalue > SIGNIFICANCE


def unrelated(first, second, target):
    """Say whether pairs of draws coincide as often as independent ones would."""
    chance = odds(target) @ odds(target)
    return (
        binomtest(int(np.sum(first == second)), len(first), chance).pvalue
        > SIGNIFICANCE
    )


def long_run_frequencies_match(level, target):
    visits = epochs(level, target, 0, 600)
    # One pass of each epoch, since the test's statistic needs independent draws.
    once = [
        v if level in ("conform", "local") else v[: len(v) // REUSE] for v in visits
    ]
    return follows(np.concatenate(once), target)


def every_draw_follows_the_target_given_the_distant_past(level, target):
    runs = [np.concatenate(epochs(level, target, seed, 3)) for seed in range(400)]
    first, later = (np.array([run[i] for run in runs]) for i in (0, N // 3))
    return (
        follows(first, target)
        and follows(later, target)
        and unrelated(first, later, target)
    )


def draws_are_independent(level, target):
    draws = np.concatenate(epochs(level, target, 0, 600))
    lags = (1, 2, N // 3 // REUSE)
    return follows(draws, target) and all(
        unrelated(draws[k:], draws[:-k], target) for k in lags
    )


@pytest.mark.parametrize("target", WEIGHTS)
@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize(
    ("promise", "weakest"),
    [
        (draws_are_independent, "conform"),
        (every_draw_follows_the_target_given_the_distant_past, "bounded"),
        (long_run_frequencies_match, "long_term"),
    ],
)
def test_a_promise_holds_down_to_its_level_and_no_further(
    promise, weakest, level, target
):
    assert promise(level, target) == (LEVELS.index(level) <= LEVELS.index(weakest))


def test_a_pool_is_reused_in_fresh_orders():
    passes = np.array(epochs("bounded", "uniform", 0, 600)).reshape(600, REUSE, -1)
    assert (np.sort(passes) == np.sort(passes[:, :1])).all()
    assert (passes[:, 0] == passes[:, 1]).all(axis=1).mean() < 0.1


def test_rows_that_have_not_arrived_are_postponed_and_not_dropped():
    for seed in range(10):
        waiting, eager = (epochs(level, "uniform", seed, 2) for level in LEVELS[1:3])
        assert (eager[0] < N // 3).all()
        assert_array_equal(
            np.sort(np.concatenate(eager)), np.sort(np.concatenate(waiting))
        )


def test_local_visits_each_of_its_own_rows_once_in_a_uniform_order():
    visits = np.array(epochs("local", "uniform", 0, 600))
    assert (np.sort(visits) == np.arange(N // 3)).all()
    for position in (0, -1):
        assert chisquare(np.bincount(visits[:, position])).pvalue > SIGNIFICANCE


def test_local_visits_follow_the_weights():
    counts = np.bincount(np.concatenate(epochs("local", "weighted", 0, 600)))
    own = WEIGHTS["weighted"][: N // 3]
    assert counts / counts.sum() == pytest.approx(own / own.sum(), abs=0.005)


@pytest.mark.parametrize("target", WEIGHTS)
def test_without_shuffling_time_order_is_kept(target):
    for visits in epochs("local", target, 0, 3, shuffle=False):
        assert (np.diff(visits) >= 0).all()
        assert len(visits) == N // 3
