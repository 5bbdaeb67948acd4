"""Saved models still give the answers that they gave before saving.

Each file in ``fixtures/format-2`` was written under Python 3.11, NumPy 2.3 and
scikit-learn 1.9, and the later ones under Python 3.15. Each holds a model, new
rows X and y, and the ``answers`` for them. Never write one again.
"""

import pickle
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import skops.io

from daskgp import ParallelSGDRegressor, Plan
from tests.support import close

FOLDER = Path(__file__).parent / "fixtures" / "format-2"
MODELS = sorted(
    path for kind in ("gp", "linear") for path in FOLDER.parent.glob(f"*/{kind}-*")
)


def load(path):
    if path.suffix == ".skops":
        return skops.io.load(path, trusted=skops.io.get_untrusted_types(file=path))
    return (
        joblib.load(path)
        if path.suffix == ".joblib"
        else pickle.loads(path.read_bytes())
    )


def answers(model, X, y):
    """Use all that a fitted model offers, and then give it more rows."""
    if hasattr(model, "feature_names_in_"):
        X = pd.DataFrame(X, columns=model.feature_names_in_)
    found = {"mean": model.predict(X), "score": model.score(X, y)}
    if isinstance(model, ParallelSGDRegressor):
        found |= {"epochs": model.n_iter_, "losses": model.loss_curve_}
        return found | {"next coef": model.partial_fit(X, y).coef_}
    theta = model.kernel_.theta
    likelihood, gradient = model.log_marginal_likelihood(theta + 0.1, True)
    found |= {
        "theta": theta,
        "jitter": model.jitter_,
        "std": model.predict(X, return_std=True)[1],
        "covariance": model.predict(X, return_cov=True, include_noise=False)[1],
        "components": model.predict_components(X),
        "leave-one-out": model.loo_predict(return_std=True),
        "likelihood": [model.log_marginal_likelihood(), likelihood],
        "gradient": gradient,
    }
    if np.size(model.alpha) == 1:  # New rows have no alpha of their own.
        model.partial_fit(X, y, noise_variance=0.02)
        found["next mean"], found["next std"] = model.predict(X, return_std=True)
        found["next likelihood"] = model.log_marginal_likelihood()
    if model.jitter_:  # The least pivots are rounding errors, and these depend on them.
        for name in ("leave-one-out", "likelihood", "gradient", "next likelihood"):
            del found[name]
    return found


@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.name)
def test_an_old_model_gives_the_same_answers(path):
    saved = load(path)
    found = answers(saved["model"], saved["X"], saved["y"])
    assert found.keys() == saved["answers"].keys()
    for name, expected in saved["answers"].items():
        close(found[name], expected)


def test_an_old_scorer_gives_the_same_scores():
    saved = load(FOLDER / "gp-default.pickle")
    for scorer, expected in load(FOLDER / "scorers.pickle"):
        close(scorer(saved["model"], saved["X"], saved["y"]), expected)


def test_an_old_plan_opens():
    plan = load(FOLDER / "plan.pickle")
    assert isinstance(plan, Plan)
    fields = plan.block_size, plan.memory, plan.disk, plan.fits, plan.seconds
    assert fields == (500, 2**30, 0, True, 12.5)
    assert "Tiles of 500 rows" in str(plan)
