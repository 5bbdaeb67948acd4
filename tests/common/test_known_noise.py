"""Known noise in predictions, leave-one-out and scores."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from daskgp import DistributedExactGPRegressor as GP
from daskgp import metrics
from tests.gaussian.support import fixed
from tests.support import close, table


def measured(n, seed=0):
    r = np.random.default_rng(seed)
    x, error = r.uniform(0, 10, n), r.uniform(0.1, 1, n)
    return x[:, None], 50 * (np.sin(x) + error * r.normal(size=n)), (50 * error) ** 2


def test_bands_with_known_noise_cover_what_they_claim():
    (X, y, noise), (X_new, y_new, noise_new) = measured(250), measured(3000, seed=1)
    model = GP().fit(X, y, noise_variance=noise)
    predicted = model.predict(X_new, return_std=True, noise_variance=noise_new)
    assert metrics.coverage(y_new, *predicted) == pytest.approx(0.95, abs=0.015)
    assert metrics.coverage(y, *model.loo_predict(True)) == pytest.approx(
        0.95, abs=0.03
    )


@pytest.mark.parametrize("container", [np.asarray, lambda a: da.from_array(a, 4)])
@pytest.mark.parametrize(
    ("targets", "shape"), [(None, ()), (None, (7,)), (2, (7, 1)), (2, (7, 2))]
)
def test_the_queries_noise_adds_to_their_variance(container, targets, shape):
    model = fixed(normalize_y=True).fit(*table(20, targets=targets))
    queries, noise = table(7, seed=1)[0], np.random.default_rng(0).uniform(size=shape)
    expected = model.predict(queries, return_cov=True)[1]
    expected[range(7), range(7)] += noise
    asked = {"X": container(queries), "noise_variance": container(noise)}
    std, cov = (
        model.predict(**asked, **{o: True})[1] for o in ("return_std", "return_cov")
    )
    assert type(std) is type(cov) is type(asked["X"])
    close(np.asarray(cov), expected)
    close(np.asarray(std) ** 2, expected.diagonal().T)
    close(
        np.asarray(model.predict(**asked, return_std=True, include_noise=False)[1]),
        model.predict(queries, return_std=True, include_noise=False)[1],
    )


@pytest.mark.parametrize("noise", [-1.0, [1.0, 2.0], pd.Series([1.0] * 3, [2, 1, 0])])
def test_the_queries_noise_is_checked(noise):
    X, y = table(3)
    with pytest.raises(ValueError, match="noise_variance"):
        fixed().fit(X, y).predict(pd.DataFrame(X), True, noise_variance=noise)


def test_routing_takes_known_noise_to_the_scorer_and_through_a_pipeline():
    (X, y, noise), folds = measured(60), KFold(3)
    with sklearn.config_context(enable_metadata_routing=True):
        model = GP(optimizer=None).set_fit_request(noise_variance=True)
        model = make_pipeline(StandardScaler(), model)
        scoring, params = metrics.uncertainty_scorer(), {"noise_variance": noise}
        scores = cross_val_score(model, X, y, cv=folds, scoring=scoring, params=params)
        for score, (a, b) in zip(scores, folds.split(X), strict=True):
            model.fit(X[a], y[a], noise_variance=noise[a])
            mean, std = model.predict(X[b], return_std=True)
            widened = model.predict(X[b], return_std=True, noise_variance=noise[b])[1]
            close(widened**2, std**2 + noise[b])
            close(score, -metrics.nlpd(y[b], mean, widened))


def test_a_weighted_search_weights_its_scores():
    (X, y), weights = table(40), np.arange(40) % 3
    scoring = {m: metrics.uncertainty_scorer(m) for m in ("nlpd", "crps", "coverage")}
    split = [(np.arange(20), np.arange(20, 40))]
    search = GridSearchCV(fixed(), {}, scoring=scoring, cv=split, refit=False)
    results = search.fit(X, y, sample_weight=weights).cv_results_
    model = fixed().fit(X[:20], y[:20], sample_weight=weights[:20])
    rows = np.repeat(np.arange(20, 40), weights[20:])
    for name, scorer in scoring.items():
        close(results[f"mean_test_{name}"][0], scorer(model, X[rows], y[rows]))
