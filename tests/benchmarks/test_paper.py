"""The comparisons with published work measure what they say. PyTorch is optional."""

import json
import sys
from dataclasses import replace

import matplotlib.image
import numpy as np
import pytest
from scipy.stats import norm

from benchmarks.paper import _methods, _report, paper, published
from benchmarks.paper._methods import DEFAULT, NAMES, SUBSETS, SVGP
from daskgp import DistributedExactGPRegressor as GP
from daskgp import Subsets, metrics
from tests.support import close, table

QUICK = paper.SETTINGS["quick"]


def test_each_budget_is_the_model_that_its_own_fit_gives():
    X, y = table(220)
    fits = {f.method: f for f in _methods.subsets(X, y, X[:9] + 0.1, QUICK, 1)}
    start = Subsets(QUICK.subset_sizes, QUICK.subset_repeats)
    for budget, name in SUBSETS.items():
        model = GP(init=start, max_iter=budget, random_state=1).fit(X, y)
        close((fits[name].mean, fits[name].std), model.predict(X[:9] + 0.1, True), 1e-6)
    assert fits[SUBSETS[0]].seconds < fits[SUBSETS[3]].seconds


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("method", [_methods.svgp, _methods.fourier])
def test_an_approximation_nears_the_exact_gp_on_easy_data(method):
    pytest.importorskip("gpytorch")
    rng = np.random.default_rng(0)
    X = rng.uniform(100, 600, size=(500, 1))
    y = 50 + 10 * np.sin(X[:, 0] / 100) + rng.normal(size=500)
    (fit,) = method(X[:200], y[:200], X[200:], replace(QUICK, steps=15), 0)
    exact = GP().fit(X[:200], y[:200]).predict(X[200:], return_std=True)
    assert metrics.nlpd(y[200:], fit.mean, fit.std) == pytest.approx(
        metrics.nlpd(y[200:], *exact), abs=0.03
    )


def test_the_first_fold_covers_every_size_before_the_second_begins():
    cells = paper.cells(paper.SETTINGS["full"], paper.DATA)
    first = [(rows, name) for fold, rows, name in cells if fold == 0]
    assert [cell[1:] for cell in cells] == first * 3
    assert (9469, "power_plant") in first
    assert first[-2:] == [(20_000, "airline_nyc2013"), (20_000, "protein")]


def run(module, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["benchmark", *map(str, arguments)])
    module.main()


@pytest.fixture
def stored(tmp_path):
    """Two whole folds, in which SVGP wins at 1,000 rows, and part of a third."""
    fits = [
        {"data": "protein", "rows": rows, "fold": fold, "method": method, "msll": -1.0}
        | {"smse": (0.3 if (method, rows) == (SVGP, 1000) else 0.5) + 0.1 * fold}
        | {"seconds": 2.0}
        for rows in (1000, 2000)
        for fold, methods in enumerate([NAMES, NAMES, [DEFAULT]])
        for method in methods
    ]
    (path := tmp_path / "paper-full.json").write_text(json.dumps({"a": {"fits": fits}}))
    return path


def test_the_report_uses_the_splits_that_every_method_saw(stored, monkeypatch, capsys):
    assert set(_report.stored_fits(stored)["fold"]) == {0, 1}
    run(paper, monkeypatch, "full", "--report", "--results", stored.parent)
    text = capsys.readouterr().out
    assert "| protein, 1,000 | 2 | 0.5500, -1.000, 2 |" in text
    assert f"| {DEFAULT}: as accurate as both approximations | 1 of 2 |" in text
    for name in ("accuracy", "time"):
        assert (
            matplotlib.image.imread(stored.parent / f"paper-full-{name}.png").std() > 0
        )


def test_a_new_run_does_not_overwrite_stored_results(stored, monkeypatch, capsys):
    with pytest.raises(SystemExit):
        run(paper, monkeypatch, "full", "--results", stored.parent, "--data", stored)
    assert "--resume" in capsys.readouterr().err


def test_the_split_has_the_published_sizes():
    for n, n_train in [(40_000, 25_600), (45_730, 29_267)]:
        _, train, _, test = published.published_split(np.arange(n), np.arange(n), 0)
        assert (len(train), len(test)) == (n_train, n // 5)
        assert not set(train) & set(test)


def test_published_scores_are_those_of_standardised_targets(tmp_path):
    X, y = table(150)
    y, test = 40 * y + 7, slice(90, None)  # The first ten test rows are training rows.
    row = published.fit_and_score(X[:100], y[:100], X[test], y[test], tmp_path / "a")
    z = (y - y[:100].mean()) / y[:100].std()
    mean, std = GP().fit(X[:100], z[:100]).predict(X[test], return_std=True)
    assert row["repeated"] == 10
    close(row["rmse"], np.sqrt(np.mean((mean - z[test]) ** 2)), 1e-4)
    close(row["new_nll"], -norm.logpdf(z[test], mean, std)[10:].mean(), 1e-4)
