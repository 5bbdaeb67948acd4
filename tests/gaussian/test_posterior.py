"""The fitted model is scikit-learn's, whatever its size, tiles and backend."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.gaussian_process import kernels as k

from daskgp._runtime.placement import MATRIX
from tests.support import (
    White,
    ard,
    assert_same_model,
    close,
    pair,
    sine,
    table,
)


@pytest.mark.parametrize("targets", [None, 1, 3])
def test_every_backend_gives_scikit_learns_model(any_factor, targets):
    X, y = table(151, targets=targets)
    noise = np.linspace(0.01, 0.2, 151)
    ours, theirs = pair(ard(), X, y, 24, alpha=noise, normalize_y=True)
    assert_same_model(ours, theirs, table(11, seed=1)[0])
    close(ours.L_.compute(), theirs.L_)
    close(ours.y_train_, theirs.y_train_)


@pytest.mark.parametrize("n", [1, 2, 15, 16, 17, 31, 33, 97])
def test_sizes_around_the_tile_size(n):
    assert_same_model(*pair(ard(), *table(n), 16), table(5, seed=1)[0])


@pytest.mark.parametrize("n", [MATRIX.inline, MATRIX.inline + 1])
@pytest.mark.parametrize("m", [1, 31, 32, 257])
def test_sizes_around_the_internal_thresholds(n, m):
    assert_same_model(*pair(ard(), *table(n)), table(m, seed=1)[0])


@given(st.integers(1, 30), st.integers(1, 8), st.integers(1, 32), st.integers(0, 99))
def test_any_shape_and_tile_size(n, d, block_size, seed):
    assert_same_model(
        *pair(ard(d), *table(n, d, seed), block_size), table(3, d, 100)[0]
    )


def test_equal_rows_in_different_tiles_share_no_noise():
    X, y = sine()
    X, y = np.vstack([X, X]), np.concatenate([y, y + 1])
    assert_same_model(*pair(k.RBF(1) + White(0.25), X, y, 60), np.vstack([X] * 3))
