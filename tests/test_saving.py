"""Saved models and checkpoints.

The files in ``fixtures`` were written by the release that introduced their format.
They must open in every later one, so never write them again.
"""

import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pytest
import skops.io
from sklearn.gaussian_process import kernels as k

from daskgp import DistributedExactGPRegressor as GP
from daskgp.kernels import AutoMatern, OnColumns, OnSphere, Periodic
from daskgp.linalg._tiled import TiledSolver
from tests.support import ard, close, table

FIXTURES = Path(__file__).parent / "fixtures"


def through_skops(model, path):
    skops.io.dump(model, path)
    untrusted = skops.io.get_untrusted_types(file=path)
    assert all(
        name.startswith(("daskgp.", "sklearn.gaussian_process.")) for name in untrusted
    )
    return skops.io.load(path, trusted=untrusted)


def through_joblib(model, path):
    joblib.dump(model, path)
    return joblib.load(path, mmap_mode="r")


def through_pickle(model, path):
    path.write_bytes(pickle.dumps(model))
    return pickle.loads(path.read_bytes())


@pytest.mark.parametrize("through", [through_pickle, through_joblib, through_skops])
@pytest.mark.parametrize("trend", [None, "linear"])
def test_a_saved_model_is_whole_and_gives_means_without_a_factor(
    through, trend, tmp_path, monkeypatch
):
    X, Y = table(90, targets=2)
    model = GP(trend=trend, block_size=32).fit(
        X, Y, noise_variance=np.linspace(0, 0.01, 90)
    )
    with monkeypatch.context() as patch:
        patch.delattr(TiledSolver, "factorise")
        loaded = through(model, tmp_path / "model")
        close(loaded.predict(X + 0.1), model.predict(X + 0.1), 1e-13)
    assert vars(loaded).keys() == vars(model).keys()
    close(loaded.predict(X + 0.1, True), model.predict(X + 0.1, True), 1e-7)
    close(loaded.loo_predict(True), model.loo_predict(True), 1e-7)


def test_the_saved_state_is_linear_in_the_rows():
    X, y = table(3000, d=1)
    assert len(pickle.dumps(GP().fit(X, y))) < 4 * (X.nbytes + y.nbytes) + 20_000


def test_a_model_from_a_cluster_loads_in_a_process_with_none(on_cluster, tmp_path):
    X, y = table(200)
    model = GP(ard(), optimizer=None, block_size=64).fit(X, y)
    (tmp_path / "model").write_bytes(pickle.dumps(model))
    code = (
        "import pickle, sys; model = pickle.load(open(sys.argv[1], 'rb'));"
        "print(model.predict([[0, 1, 2]], return_std=True)[1][0])"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, tmp_path / "model"])
    close(float(printed), model.predict([[0, 1, 2]], return_std=True)[1][0])


def fixture_data():
    x = np.arange(40.0)
    X = np.column_stack([x, x * 7 % 11, x * 3 % 17])
    return X, (x - 20) ** 2 / 64 + X[:, 1] + x * 5 % 7 / 8


def fixture_model():
    kernel = (
        AutoMatern()
        + OnColumns(Periodic(2.0, 11.0), 1)
        + OnColumns(OnSphere(k.RBF(900.0)), [1, 2])
    )
    X, y = fixture_data()
    model = GP(kernel, optimizer=None, normalize_y=True, trend="linear")
    return model.fit(X, np.column_stack([y, 3 - y**2]), noise_variance=X[:, 0] / 100)


@pytest.mark.parametrize("version", [1, 2])
def test_a_model_in_each_format_opens(version):
    loaded = pickle.loads((FIXTURES / f"gp-format-{version}.pickle").read_bytes())
    fresh = fixture_model()
    queries = fixture_data()[0] + 0.5
    close(loaded.predict(queries, True), fresh.predict(queries, True))
    close(loaded.trend_coef_, fresh.trend_coef_)
    assert loaded.get_params().keys() == fresh.get_params().keys()


def test_a_newer_format_is_refused():
    state = GP().__getstate__() | {"daskgp_format": 99}
    with pytest.raises(ValueError, match="Upgrade daskgp"):
        GP().__setstate__(state)


@pytest.mark.parametrize("version", [1, 2])
def test_a_checkpoint_in_a_released_format_resumes(tmp_path, version):
    path = Path(shutil.copy(FIXTURES / f"checkpoint-format-{version}.json", tmp_path))
    saved = json.loads(path.read_text())
    model = GP(checkpoint=path, max_iter=2).fit(*fixture_data())
    close(model.kernel_.theta, saved["theta"])
    assert len(model.history_) == len(saved["history"])


@pytest.mark.filterwarnings("ignore:.*(jitter|bound)")
@pytest.mark.parametrize("seed", range(6))
def test_a_model_at_the_edge_of_singular_can_always_be_rebuilt(seed):
    X = np.random.default_rng(seed).uniform(size=(45, 1))
    y = 1000 * X[:, 0] ** 2
    model = GP(k.ConstantKernel(1, (1e-5, 1e12)) * k.RBF()).fit(X[:40], y[:40])
    for i in range(40, 45):
        model.partial_fit(X[[i]], y[[i]])
    mean, std = pickle.loads(pickle.dumps(model)).predict(X, return_std=True)
    close(mean, y, 1e-4)
    assert (std < 1).all()
