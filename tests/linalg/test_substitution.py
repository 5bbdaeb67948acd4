"""Substitution for one vector, which plain threads share."""

import subprocess
import sys

import dask
import numpy as np
import pytest

from daskgp._runtime.placement import Work
from daskgp.linalg import _blas, _tiled
from tests.support import ard, assert_same_model, pair, table


@pytest.mark.parametrize("n_threads", [1, 2, 5])
def test_threads_that_share_one_vector_give_scikit_learns_model(n_threads, monkeypatch):
    monkeypatch.setattr(_tiled, "VECTOR_SOLVE", Work(100))
    (X, y), query = table(403), table(1, seed=1)[0]
    with dask.config.set(num_workers=n_threads):
        ours, theirs = pair(ard(), X, y, 29, alpha=0.01)
        assert_same_model(ours, theirs, query)
        ours.partial_fit(query, [0.5])  # Its last tile row is then a joined one.
        theirs.fit(np.vstack([X, query]), np.append(y, 0.5))
        assert_same_model(ours, theirs, query + 0.3)


def test_an_error_in_one_of_those_threads_reaches_the_caller(monkeypatch):
    model = pair(ard(), *table(203), 29)[0]
    monkeypatch.setattr(_tiled, "VECTOR_SOLVE", Work(100))
    monkeypatch.setattr(_blas, "solve_vector", lambda *args: 1 / 0)
    with dask.config.set(num_workers=2), pytest.raises(ZeroDivisionError):
        model.predict(table(1)[0], return_std=True)


def test_a_thread_that_outlives_the_main_one_can_ask_for_a_std():
    program = """
import threading, dask, numpy as np, daskgp.linalg._tiled
from sklearn.gaussian_process.kernels import RBF
daskgp.linalg._tiled.VECTOR_SOLVE = daskgp.linalg._tiled.Work(0)
dask.config.set(num_workers=2)
model = daskgp.DistributedExactGPRegressor(RBF(), alpha=3, optimizer=None, block_size=1)
model.fit([[0], [100]], [0, 0])
def serve():
    threading.main_thread().join()
    print(model.predict([[0]], return_std=True)[1][0] ** 2)
threading.Thread(target=serve).start()
"""
    printed = subprocess.check_output([sys.executable, "-c", program])
    assert float(printed) == pytest.approx(0.75)
