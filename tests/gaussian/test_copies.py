"""Copies of a row are no evidence that the noise is zero."""

import numpy as np
import pytest

from daskgp import DistributedExactGPRegressor as GP
from daskgp._gaussian.copies import without_copies
from tests.support import close


def surface(seed, noise=0.2):
    r = np.random.default_rng(seed)
    X = r.uniform(0, 10, (150, 2))
    return X, np.sin(X[:, 0]) * np.cos(0.6 * X[:, 1]) + noise * r.normal(size=150)


def through_text(form):
    return lambda X, y: [np.char.mod(form, a).astype(float) for a in (X, y)]


COPIES = {
    "float32": lambda X, y: (X[:50].astype(np.float32), y[:50]),
    "all in float32": lambda X, y: (X.astype(np.float32), y.astype(np.float32)),
    "next y": lambda X, y: (X[:50], np.nextafter(y[:50], 9)),
    "five times": lambda X, y: (np.tile(X, (4, 1)), np.tile(y, 4)),
    "six digits": through_text("%g"),
    "three decimals": through_text("%.3f"),
    "two decimals of y": lambda X, y: (X, y.round(2)),
}


def n_counted(X, y):
    data = GP(optimizer=None).fit(X, y)._posterior.data
    return without_copies(data).counts.sum()


@pytest.mark.parametrize("kind", COPIES)
def test_copies_leave_the_learned_noise_and_length_scales_as_they_were(kind):
    X, y = surface(len(kind))
    X_copy, y_copy = COPIES[kind](X, y)
    model, alone = (
        GP().fit(np.vstack([X, X_copy]), np.append(y, y_copy)),
        GP().fit(X, y),
    )
    close(model.noise_variance_, alone.noise_variance_, 0.02)
    close(model.kernel_.length_scale, alone.kernel_.length_scale, 0.02)
    assert len(model.X_train_) == 150 + len(y_copy)


@pytest.mark.parametrize("d", [1, 2, 20])
def test_several_roundings_of_a_row_count_once_in_any_units(d):
    r = np.random.default_rng(0)
    X, y = r.normal(size=(200, d)), r.normal(size=200)
    versions = [(X, y), COPIES["all in float32"](X, y), COPIES["six digits"](X, y)]
    X, y = map(np.concatenate, zip(*versions, strict=True))
    assert n_counted(X * np.geomspace(1e-6, 1e6, d) + 0.01, 1e5 * y) == 200


def test_close_rows_of_a_smooth_function_are_not_copies():
    x = np.random.default_rng(0).uniform(size=600)
    assert n_counted(x[:, None], np.sin(x)) == n_counted(np.c_[:600], x.round()) == 600


def test_repeats_that_disagree_are_not_copies_and_neither_are_ties():
    X, y = np.c_[[1, 1, 2, 2, 2, 3, 3, 3, 4]], [5, 5, 6, 6, 7, 8, 8, 9, 8]
    assert n_counted(X, y) == n_counted(np.tile(X, (3, 1)), 3 * y) == 1 + 2 + 3 + 1


@pytest.mark.parametrize("count", [2, 50])
def test_ratings_that_tie_by_chance_all_count_but_their_copies_do_not(count):
    r = np.random.default_rng(0)
    X = np.repeat(r.uniform(0, 10, (100, 1)), count, axis=0)
    y = np.round(3 + np.sin(X[:, 0]) + 0.6 * r.normal(size=len(X)))
    assert n_counted(X, y) == len(y)
    rows = np.arange(150) % 100 * count
    assert n_counted(X[rows], y[rows]) == 100


@pytest.mark.parametrize("count", [2, 6])
def test_the_zeros_around_a_rare_event_are_not_copies(count):
    r = np.random.default_rng(0)
    X = np.repeat(r.uniform(size=(200, 1)), count, axis=0)
    y = (r.uniform(size=len(X)) < 0.03) * r.exponential(size=len(X))
    assert GP().fit(X, y).noise_variance_ == pytest.approx(y.var(), rel=0.1)
    rows = np.arange(300) % 200 * count
    assert n_counted(X[rows], y[rows]) == 200


def test_rounded_copies_of_real_repeats_count_once_and_many_repeats_in_full():
    r = np.random.default_rng(0)
    X, y = np.repeat(r.uniform(size=(30, 2)), 2, axis=0), r.normal(size=60)
    X_copy, y_copy = COPIES["six digits"](X, y)
    assert n_counted(np.vstack([X, X_copy]), np.append(y, y_copy)) == 60
    assert n_counted(np.zeros((20_000, 1)), r.normal(size=20_000)) == 20_000


def test_precise_measurements_are_not_taken_for_roundings():
    r = np.random.default_rng(0)
    x = np.repeat(r.uniform(0, 10, 12), 3)
    model = GP().fit(x[:, None], np.sin(x) + 1e-3 * r.normal(size=36))
    assert model.noise_variance_ == pytest.approx(1e-6, rel=0.4)


def test_a_simulator_that_is_run_twice_is_still_interpolated():
    X, y = surface(0, noise=0.0)
    model = GP().fit(np.vstack([X, X[:50].astype(np.float32)]), np.append(y, y[:50]))
    close(model.predict(X), y, 1e-4)
    assert model.noise_variance_ < 1e-7
