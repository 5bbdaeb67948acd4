"""Every frame library gives the same model, and the same errors."""

import datetime
import decimal

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.gaussian_process import kernels as k

from daskgp import DistributedExactGPRegressor as GP
from daskgp import ParallelSGDRegressor, metrics
from tests.support import ard, close, table

X, y = table(12)
X[:, 1] = np.arange(12) % 2
TABLE = pa.table(dict(zip("abc", X.T, strict=True)))
DAY = datetime.datetime(2020, 1, 1)

FRAMES = {
    "pandas": lambda table: table.to_pandas(),
    "pandas on Arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "Dask": lambda table: dd.from_pandas(
        table.to_pandas(types_mapper=pd.ArrowDtype), npartitions=2
    ),
    "Polars": pl.DataFrame,
    "lazy Polars": pl.LazyFrame,
    "Arrow": lambda table: table,
    "Arrow batch": lambda table: table.to_batches()[0],
}
SERIES = {
    "pandas": lambda array: array.to_pandas(),
    "pandas index": lambda array: pd.Index(array.to_pandas()),
    "Polars": pl.Series,
    "Arrow": lambda array: array,
    "chunked Arrow": lambda array: pa.chunked_array([array]),
}
NUMBERS = {
    "integers": pa.array([0, 1] * 6, pa.uint8()),
    "booleans": pa.array([False, True] * 6),
    "decimals": pa.array([decimal.Decimal("0.0"), decimal.Decimal("1.0")] * 6),
}
CODES = pa.array([0, 1] * 6).dictionary_encode()
FAULTS = {
    "date": (pa.array([DAY.date()] * 12), "holds dates"),
    "timestamp": (pa.array([DAY] * 12), "holds dates"),
    "zoned": (pa.array([DAY] * 12, pa.timestamp("ns", "UTC")), "holds dates"),
    "time": (pa.array([DAY.time()] * 12), "holds dates"),
    "duration": (pa.array([DAY - DAY] * 12), "holds dates or durations"),
    "text": (pa.array(["1.5"] * 12), "holds text"),
    "bytes": (pa.array([b"1"] * 12), "holds text"),
    "levels": (pa.array(["1", "2"] * 6).dictionary_encode(), "holds text"),
    "nothing": (pa.nulls(12), "contains NaN"),
    **{
        f"null in {name}": (column.take([*range(11), None]), "contains NaN")
        for name, column in (NUMBERS | {"categories": CODES}).items()
    },
}


@pytest.fixture(params=["GP", "SGD"])
def model(request):
    if request.param == "GP":
        return GP(ard(), optimizer=None)
    return ParallelSGDRegressor(random_state=0, n_partitions=1)


def with_b(column):
    return TABLE.set_column(1, "b", column)


@pytest.mark.parametrize("library", FRAMES)
def test_every_kind_of_number_gives_the_model_of_an_array(model, library):
    expected, score = model.fit(X, y).predict(X), model.score(X, y)
    for column in NUMBERS.values():
        frame = FRAMES[library](with_b(column))
        close(np.asarray(model.fit(frame, y).predict(frame)), expected)
        close(model.score(frame, y), score)
        assert list(model.feature_names_in_) == ["a", "b", "c"]


@pytest.mark.parametrize("library", FRAMES)
def test_a_model_of_numbers_refuses_text_and_times_by_name(model, library):
    model.fit(TABLE, y)
    for column, message in FAULTS.values():
        frame = FRAMES[library](with_b(column))
        if column.null_count:  # A gap is no fault in a feature.
            assert np.isfinite(np.asarray(model.predict(frame))).all()
            continue
        for method in (model.partial_fit, model.score):
            with pytest.raises(ValueError, match=f"Column 'b' of X {message}"):
                method(frame, y)
        with pytest.raises(ValueError, match=f"Column 'b' of X {message}"):
            dask.compute(model.predict(frame))


@pytest.mark.parametrize("library", FRAMES)
def test_columns_in_another_order_are_refused(model, library):
    with pytest.raises(ValueError, match="feature names should match"):
        model.fit(TABLE, y).predict(FRAMES[library](TABLE.select(["b", "a", "c"])))


@pytest.mark.parametrize("library", ["Polars", "Arrow", "pandas on Arrow"])
@pytest.mark.parametrize("value", [[1.0, 2.0], {"p": 1.0, "q": 2.0}])
def test_a_nested_column_is_refused_by_name(library, value):
    with pytest.raises(ValueError, match="Column 'b' of X holds lists or structs"):
        GP().fit(FRAMES[library](with_b(pa.array([value] * 12))), y)


@pytest.mark.parametrize("library", SERIES)
def test_targets_weights_and_noise_are_read_as_features_are(library):
    gp, sgd = GP(ard(), optimizer=None), ParallelSGDRegressor(random_state=0)
    uses = [
        ("y", lambda v: gp.fit(X, v).predict(X)),
        ("y", lambda v: sgd.fit(X, v).predict(X)),
        ("y", lambda v: gp.fit(X, y).score(X, v)),
        ("sample_weight", lambda v: sgd.fit(X, y, v).predict(X)),
        ("sample_weight", lambda v: gp.fit(X, y).score(X, y, v)),
        ("y_pred", lambda v: metrics.smse(y, v)),
        ("noise_variance", lambda v: gp.fit(X, y, v).predict(X)),
    ]
    for name, use in uses:
        close(use(SERIES[library](NUMBERS["decimals"])), use(X[:, 1]))
        for column, message in FAULTS.values():
            with pytest.raises(ValueError, match=f"^{name} ({message}|is a variance)"):
                use(SERIES[library](column))


@pytest.mark.parametrize(
    "labels", [range(3), pd.MultiIndex.from_product([["p"], list("abc")])]
)
def test_pandas_columns_need_not_be_named_by_text(model, labels):
    frame = pd.DataFrame(X, columns=labels, dtype="Float64")
    close(model.fit(frame, y).predict(frame), model.fit(X, y).predict(X))


@pytest.mark.parametrize("series", [pd.Series, pl.Series])
def test_the_remedy_for_dates_gives_days(series):
    column = series([DAY, DAY + datetime.timedelta(hours=36)])
    with pytest.raises(ValueError, match="holds dates") as error:
        GP().fit(X[:2], column)
    remedy = str(error.value).split("such as ")[1].removesuffix(" for days.")
    close(eval(remedy, {"column": column, "start": DAY, "numpy": np}), [0, 1.5])


class SameDay(k.GenericKernelMixin, k.RBF):
    """A user's kernel on rows of any objects."""

    def __call__(self, X, Y=None, eval_gradient=False):
        days = [
            np.array([np.datetime64(day, "D") for day in rows[:, 1]])
            for rows in (X, X if Y is None else Y)
        ]
        return np.equal.outer(*days).astype(float)


@pytest.mark.parametrize("library", ["pandas", "Polars", "lazy Polars", "Arrow"])
def test_a_kernel_on_objects_gets_dates_as_dates(library):
    days = [DAY, DAY + datetime.timedelta(1)] * 6
    dates, times = (
        FRAMES[library](with_b(pa.array(days).cast(kind)))
        for kind in (pa.date32(), pa.timestamp("us"))
    )
    model = GP(SameDay(), alpha=1e-6, optimizer=None).fit(dates, X[:, 1])
    close(model.predict(times), X[:, 1], 1e-5)


def test_polars_rows_of_equal_length_and_wide_integers_are_numbers():
    model = GP(ard(), optimizer=None)
    expected = model.fit(X, y).alpha_
    close(model.fit(pl.Series(X), y).alpha_, expected)
    wide = pl.DataFrame(TABLE).with_columns(pl.col("b").cast(pl.Int128))
    close(model.fit(wide, y).alpha_, expected)
