"""Checkpoints: resuming, and everything that can happen to the file."""

import errno
import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.gaussian_process import kernels as k

from daskgp import DistributedExactGPRegressor as GP
from daskgp import Subsets
from tests.support import C, White, close, sine, table

KILLED = """
import os, signal, sys
from daskgp import DistributedExactGPRegressor
from daskgp._selection.checkpoint import Checkpoint
from tests.support import table

def save_then_die(checkpoint, progress, save=Checkpoint.save):
    save(checkpoint, progress)
    if progress.n_iter == 2:
        os.kill(os.getpid(), signal.SIGKILL)

Checkpoint.save = save_then_die
DistributedExactGPRegressor(init="kernel", checkpoint=sys.argv[1]).fit(*table(200))
"""


def test_a_killed_search_resumes_and_other_data_is_refused(tmp_path):
    path, (X, y) = tmp_path / "search.json", table(200)
    process = subprocess.run(
        [sys.executable, "-c", KILLED, path], cwd=Path(__file__).parents[2]
    )
    assert process.returncode == -signal.SIGKILL
    saved = path.read_text()
    with pytest.raises(ValueError, match="other data"):
        GP(checkpoint=path).fit(X, y + 1)
    assert path.read_text() == saved
    resumed, unbroken = (
        GP(init="kernel", checkpoint=path).fit(X, y),
        GP(init="kernel").fit(X, y),
    )
    close(
        [s["theta"] for s in resumed.history_[:3]],
        [s["theta"] for s in unbroken.history_[:3]],
    )
    close(
        resumed.log_marginal_likelihood_value_,
        unbroken.log_marginal_likelihood_value_,
        1e-4,
    )
    assert list(tmp_path.iterdir()) == [path]


def test_a_write_that_is_cut_short_leaves_the_old_checkpoint(tmp_path, monkeypatch):
    def cut_short(descriptor):
        raise KeyboardInterrupt

    path, (X, y) = tmp_path / "search.json", table(300)
    GP(checkpoint=path, init="kernel", max_iter=1).fit(X, y)
    before = path.read_bytes()
    monkeypatch.setattr("os.fsync", cut_short)
    with pytest.raises(KeyboardInterrupt):
        GP(checkpoint=path, init="kernel").fit(X, y)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [before]


def test_a_checkpoint_never_overwrites_another_file(tmp_path):
    path = tmp_path / "notes.txt"
    path.write_text("mine")
    with pytest.raises(ValueError, match="not a daskgp checkpoint"):
        GP(checkpoint=path).fit(*table(20))
    assert path.read_text() == "mine"
    with pytest.raises(ValueError, match="Cannot write"):
        GP(checkpoint=tmp_path / "missing" / "file").fit(*table(20))


def test_a_checkpoint_belongs_to_its_bounds_and_its_trend(tmp_path):
    def fit(bounds, trend):
        model = GP(
            k.RBF(1.0, bounds), alpha=0.1, trend=trend, checkpoint=tmp_path / "file"
        )
        return model.fit(*table(30))

    fit((0.1, 10.0), lambda X: X)
    fit((0.1, 10.0), lambda X: 1 * X)
    for other in ((0.1, 9.0), lambda X: X), ((0.1, 10.0), lambda X: X**2):
        with pytest.raises(ValueError, match="belongs to other"):
            fit(*other)


def stuck(**options):
    """A model whose own start takes the whole sine for noise."""
    return GP(C() * k.RBF(1e4) + White(), **{"init": "kernel"} | options)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "starts",
    [
        {"init": "auto"},
        {"init": Subsets(2, 2, 0.6, 0.9), "random_state": 0},
        {"n_restarts_optimizer": 12, "random_state": 0},
    ],
    ids=str,
)
def test_new_starts_are_tried_once_after_a_finished_search(tmp_path, starts):
    path, (X, y) = tmp_path / "search.json", sine()
    poor = stuck(checkpoint=path).fit(X, y).log_marginal_likelihood_value_
    best = stuck(**starts).fit(X, y).log_marginal_likelihood_value_
    assert best > poor + 30
    first, again = (stuck(checkpoint=path, **starts).fit(X, y) for _ in range(2))
    assert first.log_marginal_likelihood_value_ == pytest.approx(best, abs=1e-3)
    assert len(again.history_) <= len(first.history_) + 1
    worse_starts = stuck(checkpoint=path).fit(X, y)
    assert worse_starts.log_marginal_likelihood_value_ == pytest.approx(best, abs=1e-3)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_restarts_that_a_kill_came_before_are_still_tried(tmp_path):
    path, (X, y) = tmp_path / "search.json", sine()

    def interrupt(theta):
        if path.exists():
            raise KeyboardInterrupt
        return 0.0

    starts = {"n_restarts_optimizer": 12, "random_state": 0}
    with pytest.raises(KeyboardInterrupt):
        stuck(checkpoint=path, log_prior=interrupt, **starts).fit(X, y)
    resumed, unbroken = stuck(checkpoint=path, **starts), stuck(**starts)
    close(resumed.fit(X, y).kernel_.theta, unbroken.fit(X, y).kernel_.theta, 1e-3)


def test_a_second_fit_on_a_path_in_use_is_refused_before_any_work(tmp_path):
    path, (X, y), refusals = tmp_path / "search.json", sine(), []
    (link := tmp_path / "link.json").symlink_to(path)

    def meanwhile(theta):
        if not refusals:
            with pytest.raises(ValueError, match="Another fit") as refusal:
                GP(checkpoint=link).fit(X, -y)
            refusals.append(refusal)
        return 0.0

    first = GP(checkpoint=path, log_prior=meanwhile).fit(X, y)
    assert refusals
    close(json.loads(path.read_text())["theta"], first.kernel_.theta)


def test_a_link_and_the_files_permissions_are_kept(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    target, link = tmp_path / "elsewhere" / "search.json", tmp_path / "link.json"
    link.symlink_to(target)
    GP(checkpoint=link, max_iter=0).fit(*sine())
    target.chmod(0o600)
    model = GP(checkpoint=link).fit(*sine())
    assert link.is_symlink()
    assert target.stat().st_mode & 0o777 == 0o600
    close(json.loads(target.read_text())["theta"], model.kernel_.theta)


def test_a_failed_write_warns_once_and_the_fit_goes_on(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.warns(RuntimeWarning, match="No space left") as caught:
        model = GP(checkpoint=tmp_path / "search.json").fit(*sine())
    assert len(caught) == 1
    np.testing.assert_array_equal(model.kernel_.theta, GP().fit(*sine()).kernel_.theta)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("field", ["daskgp_checkpoint", "theta", "n_iter", "history"])
@pytest.mark.parametrize("value", [..., None, "text", [], [{}], [float("nan")] * 3, {}])
def test_an_edited_checkpoint_is_refused_and_kept(tmp_path, field, value):
    path = tmp_path / "search.json"
    GP(checkpoint=path, max_iter=0).fit(*sine())
    saved = json.loads(path.read_text()) | {field: value}
    path.write_text(
        text := json.dumps({k: v for k, v in saved.items() if v is not ...})
    )
    with pytest.raises(ValueError, match="has been edited"):
        GP(checkpoint=path).fit(*sine())
    assert path.read_text() == text


def test_a_lock_that_cannot_be_made_does_not_end_the_fit(tmp_path):
    (tmp_path / ".search.json.lock").mkdir()
    with pytest.warns(RuntimeWarning, match="could not be written"):
        GP(checkpoint=tmp_path / "search.json").fit(*sine())
    assert (tmp_path / "search.json").exists()
