"""Measurements in new processes. GPy's environment needs the benchmark extra."""

import json
import os
import platform
import subprocess
import sys
from functools import partial
from importlib.util import find_spec

import pytest
from sklearn.gaussian_process import GaussianProcessRegressor

from benchmarks.__main__ import main
from benchmarks.gp import _gpy, _timers
from benchmarks.gp._peers import sklearn_kernel
from benchmarks.harness.processes import call
from tests.support import close, table

needs_peers = pytest.mark.skipif(
    find_spec("dask_ml") is None,
    reason="installs GPy, so only with the benchmark extra",
)
# As text, since a peer's environment cannot import the tests.
BLAS = "__import__('scipy.linalg') and __import__('threadpoolctl').threadpool_info()"


def test_a_call_has_a_new_process_and_our_variables(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    assert call(os.getpid) != os.getpid()
    assert call(partial(os.getenv, "OPENBLAS_NUM_THREADS")) == "1"


def test_a_failed_call_raises_and_shows_why(capfd):
    with pytest.raises(subprocess.CalledProcessError):
        call(partial(int, "ten"))
    assert "ValueError" in capfd.readouterr().err


def test_timings_without_peers_are_stored(monkeypatch, tmp_path):
    options = "calls --no-peers --sizes 60 --features 1 --kernels RBF --inputs numpy"
    options += " --backends inline --calls fit mean --others --results"
    monkeypatch.setattr(sys, "argv", ["benchmarks", *options.split(), str(tmp_path)])
    main()
    (row,) = json.loads((tmp_path / "calls.json").read_text()).values()
    found = [(name, ours > 0, theirs) for name, _, _, ours, theirs, _ in row["cells"]]
    assert found == [("fit", True, None), ("mean", True, None)]


@needs_peers
def test_gpy_runs_on_its_own_python_and_agrees_with_scikit_learn():
    assert call(platform.python_version, _gpy.ENVIRONMENT).startswith("3.14.")
    X, y = table(80)
    work = partial(_timers.time_and_peak, _gpy.fit_work, X, y, repeats=1)
    model = GaussianProcessRegressor(sklearn_kernel(X.shape[1]), optimizer=None)
    expected = model.fit(X, y).log_marginal_likelihood_value_
    close(call(work, _gpy.ENVIRONMENT)["likelihood"], expected, 1e-6)


@needs_peers
@pytest.mark.parametrize("threads", ["1", "2"])
def test_a_peer_has_our_blas_and_threads(monkeypatch, threads):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", threads)
    theirs, ours = (
        sorted(
            (pool["version"], pool["architecture"], pool["num_threads"])
            for pool in call(partial(eval, BLAS), environment)
            if pool["user_api"] == "blas"
        )
        for environment in (_gpy.ENVIRONMENT, None)
    )
    assert theirs == ours != []
