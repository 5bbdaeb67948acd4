"""Frames of text, categories, times and gaps, in both estimators."""

import datetime
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import skops.io
from sklearn.base import clone

from daskgp import DistributedExactGPRegressor as GP
from daskgp import ParallelSGDRegressor as SGD
from tests.support import close, mixed_table

FRAME, y = mixed_table(60)
NEW = FRAME[:20].assign(town=["Oz", None, "b", "Ur"] * 5, x=[0.5, np.nan] * 10)
LIBRARIES = {
    "pandas on Arrow": lambda f: pa.table(f).to_pandas(types_mapper=pd.ArrowDtype),
    "Dask": lambda f: dd.from_pandas(f, npartitions=3),
    "Polars": lambda f: pl.DataFrame(f).cast({"size": pl.Enum(["S", "M", "L"])}),
    "lazy Polars": lambda f: LIBRARIES["Polars"](f).lazy(),
    "Arrow": pa.table,
}


@pytest.fixture(params=["GP", "SGD"])
def model(request):
    if request.param == "GP":
        return GP(optimizer=None, trend=["town", "x"])
    return SGD(random_state=0, n_partitions=1, tol=1e-12)


def encoded(column):
    frame = pd.DataFrame({"a": column})
    return GP(optimizer=None).fit(frame, np.arange(len(frame))).X_train_[:, 0]


def same(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-12)


@pytest.mark.parametrize("library", LIBRARIES)
def test_every_library_gives_the_same_answers(model, library):
    expected, convert = clone(model).fit(FRAME, y), LIBRARIES[library]
    model.fit(convert(FRAME), y)
    for queries in (NEW, NEW[1:2], NEW[:4]):  # A few rows are read another way.
        wanted = expected.predict(NEW)[queries.index]
        close(np.asarray(model.predict(convert(queries))), wanted, 1e-6)
        close(expected.predict(queries), wanted)


@pytest.mark.usefixtures("on_cluster")
def test_a_cluster_reads_partitions_with_the_same_encoding(model):
    expected, lazy = clone(model).fit(FRAME, y).predict(NEW), LIBRARIES["Dask"]
    close(model.fit(lazy(FRAME), y).predict(lazy(NEW)).compute(), expected, 1e-6)


def test_a_saved_model_keeps_its_encoding(model):
    model.fit(FRAME[:40], y[:40])
    dumped = skops.io.dumps(model)
    trusted = skops.io.get_untrusted_types(data=dumped)
    assert not any("_tables" in name or "_metric" in name for name in trusted)
    copies = pickle.loads(pickle.dumps(model)), skops.io.loads(dumped, trusted=trusted)
    expected = model.predict(NEW), model.partial_fit(NEW, y[:20]).predict(FRAME)
    for loaded in copies:
        close(loaded.predict(NEW), expected[0])
        close(loaded.partial_fit(NEW, y[:20]).predict(FRAME), expected[1])


def test_a_column_that_names_the_rows_changes_nothing(model):
    named = FRAME.assign(id=[f"row {i}" for i in range(60)])
    expected = clone(model).fit(FRAME, y).predict(FRAME[:9])
    close(model.fit(named, y).predict(named[:9]), expected, 1e-6)


def test_queries_must_be_frames_with_the_same_columns(model):
    model.fit(FRAME, y)
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(FRAME.iloc[:, ::-1])
    with (
        pytest.raises(ValueError, match="must be a frame"),
        pytest.warns(UserWarning, match="names"),
    ):
        model.predict(np.zeros((1, FRAME.shape[1])))
    for name, value in ("x", "many"), ("day", 3.0), ("wait", "2020-01-01"):
        for queries in (FRAME[:1], FRAME):
            with pytest.raises(ValueError, match=f"Column '{name}' of X held"):
                model.predict(queries.assign(**{name: value}))
    with pytest.raises(ValueError, match="with and without a time zone"):
        model.predict(FRAME.assign(day=FRAME["day"].dt.tz_localize("UTC")))


TIMES = pd.Series(pd.to_datetime(["2020-03-01 06:00", None, "2020-04-01 18:00"]))
DAYS = [0.25, np.nan, 31.75]
READINGS = {
    "seconds": (TIMES.dt.as_unit("s"), DAYS),
    "nanoseconds": (TIMES.dt.as_unit("ns"), DAYS),
    "centuries": (np.array(["1700-01-01", "2100-01-01"], "M8[ns]"), [0, 146097]),
    "zoned": (TIMES.dt.tz_localize("UTC").dt.tz_convert("Europe/Paris"), DAYS),
    "objects": (TIMES.astype(object), DAYS),
    "dates": (TIMES.dt.date, [0, np.nan, 31]),
    "periods": (TIMES.dt.to_period("M"), [0, np.nan, 31]),
    "durations": (TIMES - pd.Timestamp("2020-03-01"), DAYS),
    "times of day": ([datetime.time(6), None], DAYS[:2]),
    "ISO": (["2020-03-01T06:00", "NaT", "2020/04/01 18:00:00"], DAYS),
    "ISO in zones": (["2020-03-01T07:00+01:00", "", "2020-04-01T18:00Z"], DAYS),
    "months": (["2020-03", "2020-04"], [0, 31]),
    "clock": (["06:00", "18:00:00"], [0.25, 0.75]),
    "numbers": ([" 1.5", "?", "-2e3", "\N{MINUS SIGN}1"], [1.5, np.nan, -2000, -1]),
    "numbers and text": ([1, "2", None], [1, 2, np.nan]),
    "truths": ([True, None, "False"], [1, np.nan, 0]),
    "levels": (["b", "None", " b ", "", "a"], [2, 0, 2, np.nan, 1]),
    "accents": (["caf\xe9", "cafe\u0301"], [0, 0]),
    "levels like numbers": (["1", "2", "3+"], [0, 1, 2]),
    "ranges": (["18-24", "25-34", "4wd"], [0, 1, 2]),
    "numbers as levels": (pd.Categorical([7, 2, None]), [1, 0, np.nan]),
    "ordered": (pd.Categorical(["hi", "lo"], ["lo", "mid", "hi"], True), [2, 0]),
}


@pytest.mark.parametrize("case", READINGS)
def test_a_column_is_read_rightly(case):
    column, expected = map(pd.Series, READINGS[case])
    same(encoded(column), expected)
    same(encoded(column.repeat(20)), expected.repeat(20))


@pytest.mark.parametrize(
    "spelling",
    [
        *("{},5", "1,{}00.5", "${}", "{} %", "({})", "{} kg", "EUR {}", "1 00{}"),
        *("{}/02/2024", "1.2.20{}", "Jan {}, 2020", "{}-Jan-20", "1/2/20{} 3:00 PM"),
        *("{} days 04:00:00", "20{}Q1", "P{}D", "{}. Oktober 2020", "1h {}m"),
    ],
)
def test_numbers_and_dates_that_cannot_be_read_are_refused_by_name(spelling):
    column = [spelling.format(i) for i in range(10, 31)]
    with pytest.raises(ValueError, match=r"Column 'a' of X seems to hold numbers"):
        encoded(column)
    assert len(set(encoded(pd.Categorical(column * 2)))) == len(column)


@pytest.mark.parametrize("numbers", [range(30), [1.5, 2, 3]])
def test_one_stray_word_among_numbers_is_shown(numbers):
    with pytest.raises(ValueError, match=r"Column 'a' of X .* 'broken'"):
        encoded([*map(str, numbers), "broken"])


def test_a_level_is_the_same_as_an_integer_and_as_a_float():
    frame = pd.DataFrame({"zip": pd.Categorical([10, 20] * 15)})
    model = GP(optimizer=None).fit(frame, np.arange(30) % 2)
    for rows in (2, 30):
        close(model.predict(frame[:rows].astype(float)), model.predict(frame[:rows]))
