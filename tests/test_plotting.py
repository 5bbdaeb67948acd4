import io
import subprocess
import sys

import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.stats import norm
from sklearn.inspection import permutation_importance

from daskgp import DistributedExactGPRegressor as GP
from daskgp import plotting
from tests.support import close, mixed_table, table

NAMES = [r"cost $\bad$", "unused", "<b>size</b>"]


@pytest.fixture(scope="module")
def fitted():
    X, y = table(400)
    frame = pd.DataFrame(X, columns=NAMES)
    yield GP().fit(frame[:300], y[:300]), frame, y
    plt.close("all")


def render(display):
    """Draw the figure, which fails if a name is read as mathematics."""
    display.figure_.savefig(io.BytesIO())
    return display


def test_a_band_is_the_prediction_with_other_features_at_their_medians(fitted):
    model, X, y = fitted
    display = render(
        plotting.PredictionDisplay.from_estimator(model, X, y, features=NAMES[:1])
    )
    x, mean = display.ax_.lines[1].get_data()
    queries = pd.DataFrame(dict(X.median()) | {NAMES[0]: x})
    close((mean, display.std), model.predict(queries, return_std=True))


def test_a_map_has_its_first_feature_across(fitted):
    model, X, y = fitted
    display = plotting.PredictionDisplay.from_estimator(model, X, y, features=[2, 0])
    corner = pd.DataFrame(
        [[X.iloc[:, 0].min(), X.iloc[:, 1].median(), X.iloc[:, 2].max()]], columns=NAMES
    )
    close(render(display).mean[0, -1], model.predict(corner)[0])
    assert display.ax_[0].get_xlabel() == NAMES[2]
    with pytest.raises(ValueError, match="one or two"):
        plotting.PredictionDisplay.from_estimator(model, X)


def test_calibration_tells_honest_intervals_from_narrow_ones(fitted):
    model, X, y = fitted
    honest = render(plotting.CalibrationDisplay.from_estimator(model, X[300:], y[300:]))
    assert np.abs(honest.observed - honest.levels).max() < 0.15
    mean, std = model.loo_predict(return_std=True)
    narrow = plotting.CalibrationDisplay.from_predictions(y[:300], mean, std / 3)
    assert narrow.observed[-5] < 0.6


def test_history_draws_every_step(fitted):
    display = render(plotting.HistoryDisplay.from_estimator(fitted[0]))
    assert sum(len(line.get_xdata()) for line in display.ax_.lines) == len(
        fitted[0].history_
    )


def test_relevance_puts_the_unused_feature_last(fitted):
    display = render(plotting.RelevanceDisplay.from_estimator(fitted[0]))
    assert display.ax_.get_yticklabels()[0].get_text() == "unused"
    assert display.relevance[1] < 0.05 * display.relevance[0]


@pytest.fixture(scope="module")
def mixed():
    frame, y = mixed_table(300)
    frame["rare"] = ["odd"] + ["usual"] * 299
    yield GP().fit(frame[:200], y[:200]), frame, y
    plt.close("all")


def test_relevance_ranks_as_permutation_importance_and_is_in_the_targets_units(mixed):
    model, frame, y = mixed
    relevance = plotting.RelevanceDisplay.from_estimator(model).relevance
    lost = permutation_importance(
        model, frame, y, scoring="neg_mean_squared_error", n_repeats=3, random_state=0
    ).importances_mean
    close(relevance, np.sqrt(np.abs(lost) / 2), 0.15)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
def test_pictures_have_levels_and_dates_on_their_axes(mixed, library):
    model, frame, y = mixed
    draw = plotting.PredictionDisplay.from_estimator
    towns = render(draw(model, library(frame), y, features="town"))
    assert [label.get_text() for label in towns.ax_.get_xticklabels()] == list("abc")
    held = {c: frame[c].mode()[0] for c in ("size", "rare")}
    held |= {c: frame[c].median() for c in ("x", "day", "wait", "flag")}
    queries = pd.DataFrame(held | {"town": list("abc")})[frame.columns]
    close((towns.mean, towns.std), model.predict(queries, return_std=True))
    days = render(
        draw(model, library(frame), y, features=["day", "town"], resolution=9)
    )
    assert days.grid[0][0] == frame["day"].min()
    assert days.mean.shape == (3, 9)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_dates_with_a_time_zone_are_drawn(library):
    frame, y = mixed_table(40)
    frame = frame[["day", "town"]].assign(day=frame["day"].dt.tz_localize("Asia/Tokyo"))
    model = GP(optimizer=None).fit(frame, y)
    draw = plotting.PredictionDisplay.from_estimator
    display = render(draw(model, library(frame), y, resolution=5))
    first = pd.DataFrame({"day": [frame["day"].min()], "town": "a"})
    close(display.mean[:1, 0], model.predict(first))
    plt.close("all")


def test_the_demo_prints_its_scores_and_saves_a_picture(tmp_path):
    picture = tmp_path / "demo.png"
    command = [
        sys.executable,
        "-m",
        "daskgp.demo",
        "--rows",
        "1500",
        "--output",
        picture,
    ]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert float(printed.split("Held-out error: ")[1].split()[0]) < 70
    assert 90 < float(printed.split("cover ")[1].split("%")[0]) < 98
    assert plt.imread(picture).shape[1] > 800


@pytest.mark.parametrize("library", [pl.DataFrame, pl.LazyFrame, pa.table])
def test_a_band_is_the_same_from_any_frame_library(fitted, library):
    model, X, y = fitted
    ours, theirs = (
        plotting.PredictionDisplay.from_estimator(model, rows, y, features=NAMES[2])
        for rows in (X, library(X))
    )
    close(theirs.mean, ours.mean)
    assert theirs.names == [NAMES[2]]


def test_calibration_pairs_the_rows_of_a_shuffled_dask_frame(fitted):
    model, X, y = fitted
    frame = dd.from_pandas(X.assign(y=y), npartitions=8).shuffle(NAMES[1])
    display = plotting.CalibrationDisplay.from_estimator(
        model, frame[NAMES], frame["y"]
    )
    mean, std = model.predict(X, return_std=True)
    widths = norm.ppf(0.5 + display.levels / 2)[:, None] * std
    close(display.observed, np.mean(np.abs(y - mean) <= widths, axis=1))


def test_a_band_takes_columns_that_are_numbered():
    X, y = table(30, d=1)
    model, draw = GP().fit(X, y), plotting.PredictionDisplay.from_estimator
    close(draw(model, pd.DataFrame(X)).mean, draw(model, X).mean)
