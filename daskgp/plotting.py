"""Pictures of a fitted GP, in the manner of scikit-learn's Display classes.

Each class holds the numbers that it draws. ``from_estimator`` computes and draws
them, and leaves ``ax_`` and ``figure_`` for further styling. Needs Matplotlib.
"""

import math
from collections.abc import Sequence
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.pipeline import Pipeline
lazy import matplotlib.pyplot as plt
lazy from matplotlib import dates

from ._common.inputs import (
    as_frame,
    as_targets,
    materialise,
    with_predictions,
)
from ._common.typing import Array
from ._gaussian.functionals import Value
from ._gaussian.prediction import Prediction
from ._gp import DistributedExactGPRegressor
from ._tables import Column, Encoding, as_rows, surveyed
from .metrics import _half_width, coverage

__all__ = [
    "CalibrationDisplay",
    "HistoryDisplay",
    "PredictionDisplay",
    "RelevanceDisplay",
]

_MOST_POINTS = 2000  # More would hide the prediction, and bloat vector files.
_MOST_LEVELS = 40  # Along an axis. The commonest are drawn.
_SHUFFLED_ROWS = 512  # They give a relevance to within about a tenth of itself.


def _literal(text: Any) -> str:
    """Keep a user's text from being read as Matplotlib's mathematics."""
    return str(text).replace("$", r"\$")


def _names(data: Any, count: int) -> list[str]:
    names = getattr(data, "columns", getattr(data, "feature_names_in_", None))
    return (
        [f"feature {i}" for i in range(count)]
        if names is None
        else list(map(str, names))
    )


def _typical(column: Column, values: Array) -> float:
    """Return a feature's median, or its commonest level, or NaN if it is all gaps."""
    known = values[~np.isnan(values)]
    if column.levels and len(known):
        return float(np.bincount(known.astype(int)).argmax())
    return float(np.median(known)) if len(known) else np.nan


def _span(column: Column, values: Array, count: int) -> Array:
    """Return a grid over a feature's range, or its levels."""
    if column.kind == "ignored" or not len(known := values[~np.isnan(values)]):
        raise ValueError(f"Column {column.name!r} has no values to draw an axis along.")
    if not column.levels:
        return np.linspace(known.min(), known.max(), count)
    levels, sizes = np.unique(known, return_counts=True)
    return levels[np.sort(np.argsort(-sizes, kind="stable")[:_MOST_LEVELS])]


def _frame_of(
    queries: Array, columns: Sequence[Column], frame: Any, rows: Array
) -> Any:
    """Return encoded queries as a frame like the one whose encoded ``rows`` are given."""
    made = {}
    for f, (name, column) in enumerate(zip(frame.columns, columns, strict=True)):
        if column.levels or column.kind == "ignored":  # The frame's own cells.
            codes, firsts = np.unique(rows[:, f], return_index=True)
            taken = frame.get_column(name)[firsts[codes.searchsorted(queries[:, f])]]
            made[name] = nw.maybe_reset_index(taken)
            continue
        values = column.decoded(queries[:, f])
        made[name] = nw.new_series(name, values, backend=frame.implementation)
        if column.is_zoned:
            made[name] = made[name].dt.replace_time_zone("UTC")
    return nw.from_dict(made).to_native()  # Naming a backend would lose the dtypes.


def _on_axis(column: Column, values: Array) -> Array:
    """Return what Matplotlib can draw. It has no axis for durations, which stay days."""
    return values if column.kind == "duration" else column.decoded(values)


def _position(column: Column, values: Array, grid: Array) -> Array:
    """Return where Matplotlib puts encoded values, on an axis with this grid."""
    if column.levels:
        return np.where(np.isin(values, grid), grid.searchsorted(values), np.nan)
    return dates.date2num(column.decoded(values)) if column.kind == "date" else values


def _fitted_gp(estimator: Any) -> DistributedExactGPRegressor:
    """Return the estimator, or the last step of a pipeline."""
    model = estimator[-1] if isinstance(estimator, Pipeline) else estimator
    if not isinstance(model, DistributedExactGPRegressor):
        raise TypeError(
            f"This picture needs a DistributedExactGPRegressor. Got {model!r}."
        )
    model._fitted()
    return model


class _Display:
    ax_: Any
    figure_: Any

    def _axes(self, ax: Any, panels: int = 1) -> Any:
        if ax is None:
            size = (6.4 if panels == 1 else 11.0, 4.4)
            ax = plt.subplots(ncols=panels, figsize=size, layout="constrained")[1]
        if np.size(ax) != panels:
            raise ValueError(
                f"This picture needs {panels} axes, but ax has {np.size(ax)}."
            )
        self.ax_, self.figure_ = ax, np.ravel(ax)[0].figure
        return ax


class PredictionDisplay(_Display):
    """The mean and its band along one feature, or maps of mean and std over two.

    ``grid`` has one vector for each feature, and ``names`` their names. It holds numbers,
    dates or levels. ``points`` are observations to draw, with a column for each feature
    and, for a band, one for y. They give a level as its position in the grid.
    """

    is_slice = False  # Whether there are other features, held at typical values.

    def __init__(
        self,
        grid: Sequence[Array],
        mean: Array,
        std: Array,
        names: Sequence[str],
        points: Array | None = None,
    ) -> None:
        self.grid, self.mean, self.std = grid, mean, std
        self.names, self.points = names, points

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: Any = None,
        *,
        features: Sequence[int | str] | None = None,
        target: int = 0,
        level: float = 0.95,
        resolution: int | None = None,
        ax: Any = None,
    ) -> Self:
        """Draw predictions over the range of X, with other features at their medians.

        A category's is its commonest level. ``features`` picks one or two columns, by
        position or name, and is needed if X has more than two. The observations are
        drawn if y is given. A map takes two axes.
        """
        X, y = materialise(X=X, y=y)
        encoding, frame = Encoding.of(surveyed(X)), as_frame(X)
        rows, columns = as_rows(X, encoding), encoding.columns
        names = _names(frame, rows.shape[1])
        wanted = (
            range(len(names))
            if features is None
            else np.array(features, object, ndmin=1)
        )
        chosen = [names.index(f) if f in names else f for f in wanted]
        if len(chosen) not in (1, 2) or not set(chosen) <= set(range(len(names))):
            raise ValueError(
                f"features must pick one or two of {names}. Got {features}."
            )
        count = resolution or (400 if len(chosen) == 1 else 80)
        grid = [_span(columns[f], rows[:, f], count) for f in chosen]
        shape = [len(axis) for axis in reversed(grid)]
        queries = np.tile(
            [*map(_typical, columns, rows.T, strict=True)], (math.prod(shape), 1)
        )
        queries[:, chosen] = np.column_stack(
            [axis.ravel() for axis in np.meshgrid(*grid)]
        )
        if frame is not None:
            queries = _frame_of(queries, columns, frame, rows)
        mean, std = (
            values.reshape(*shape, -1)[..., target]
            for values in estimator.predict(queries, return_std=True)
        )
        points = None
        if y is not None:
            observed = as_targets(y, len(rows)).reshape(len(rows), -1)[:, target]
            points = np.column_stack([rows[:, chosen], observed])
            points = points[:: -(-len(points) // _MOST_POINTS)]
            for i, f in enumerate(chosen):
                points[:, i] = _position(columns[f], points[:, i], grid[i])
        grid = [
            _on_axis(columns[f], axis) for f, axis in zip(chosen, grid, strict=True)
        ]
        titles = [
            names[f] + " (days)" * (columns[f].kind == "duration") for f in chosen
        ]
        display = cls(grid, mean, std, titles, points)
        display.is_slice = len(chosen) < len(names)
        return display.plot(ax, level=level)

    def plot(self, ax: Any = None, *, level: float = 0.95) -> Self:
        """Draw, with a band of the given level."""
        half, names = _half_width(level) * self.std, list(map(_literal, self.names))
        ax = self._axes(ax, len(self.grid))
        grid = [
            [*map(_literal, g)] if g.dtype.kind == "U" else g
            for g in map(np.asarray, self.grid)
        ]
        for panel in np.ravel(ax) if np.asarray(grid[0]).dtype.kind == "M" else ():
            panel.xaxis.set_major_locator(ticks := dates.AutoDateLocator())
            panel.xaxis.set_major_formatter(dates.ConciseDateFormatter(ticks))
        held = "\n(other features at typical values)" if self.is_slice else ""
        if len(self.grid) == 1:
            x, band = grid[0], f"{100 * level:g}% interval"
            if self.points is not None:
                ax.plot(
                    *self.points.T, ".", color="0.3", markersize=3, label="observed"
                )
            if isinstance(x, list):
                ax.errorbar(x, self.mean, half, fmt="o", label=f"mean and {band}")
                ax.tick_params("x", labelrotation=90)
            else:
                ax.plot(x, self.mean, color="C0", label="mean")
                ax.fill_between(
                    x, self.mean - half, self.mean + half, alpha=0.25, label=band
                )
            ax.set(title=held.strip(), xlabel=names[0], ylabel="target")
            ax.legend()
            return self
        maps = ("Mean", self.mean, "viridis"), ("Standard deviation", self.std, "magma")
        for panel, (title, values, colours) in zip(ax, maps, strict=True):
            mesh = panel.pcolormesh(*grid, values, cmap=colours, rasterized=True)
            self.figure_.colorbar(mesh, ax=panel)
            panel.set(title=title + held, xlabel=names[0], ylabel=names[1])
        if self.points is not None:
            ax[1].plot(*self.points[:, :2].T, ".", color="white", markersize=1)
        return self


class CalibrationDisplay(_Display):
    """The fraction of targets ``observed`` inside the intervals of each of ``levels``."""

    def __init__(self, levels: Array, observed: Array) -> None:
        self.levels, self.observed = levels, observed

    @classmethod
    def from_predictions(
        cls, y_true: Any, y_pred: Any, y_std: Any, *, ax: Any = None
    ) -> Self:
        """Draw held-out or leave-one-out predictions."""
        y, mean, std = materialise(y_true=y_true, y_pred=y_pred, y_std=y_std)
        levels = np.linspace(0.01, 0.99, 50)
        observed = [coverage(y, mean, std, level) for level in levels]
        return cls(levels, np.array(observed)).plot(ax)

    @classmethod
    def from_estimator(cls, estimator: Any, X: Any, y: Any, *, ax: Any = None) -> Self:
        """Draw an estimator's predictions for held-out X and y."""
        mean, std, y, _ = with_predictions(estimator, X, y, return_std=True)
        return cls.from_predictions(y, mean, std, ax=ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw. Below the diagonal, the intervals are too narrow."""
        ax = self._axes(ax)
        ax.plot([0, 1], [0, 1], "--", color="0.5", label="calibrated")
        ax.plot(self.levels, self.observed, label="model")
        ax.set(xlabel="level of the interval", ylabel="fraction of targets inside")
        ax.set(xlim=(0, 1), ylim=(0, 1), aspect="equal")
        ax.legend()
        return self


class HistoryDisplay(_Display):
    """The likelihood of each step in a ``history_``, against time."""

    def __init__(self, history: Sequence[dict[str, Any]]) -> None:
        self.history = history

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None) -> Self:
        """Draw the search of a fitted ``DistributedExactGPRegressor``."""
        return cls(_fitted_gp(estimator).history_).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw, per row so that fits of different sizes can be compared."""
        if not self.history:
            raise ValueError(
                "There was no search: the model's hyperparameters were fixed."
            )
        ax, n = self._axes(ax), self.history[-1]["rows"]
        labels = {
            "local": "blocks of {:,}",
            "subsets": "subsets of {:,}",
            "full": "all {:,}",
        }
        series: dict[str, list[tuple[float, float]]] = {}
        for step in self.history:
            rows = step["rows"] if step["stage"] == "subsets" else n
            label = labels[step["stage"]].format(step["rows"]) + " rows"
            series.setdefault(label, []).append(
                (step["seconds"], step["likelihood"] / rows)
            )
        for label, points in series.items():
            ax.plot(*np.transpose(points), "o", markersize=4, label=label)
        # A poor start can be so far down that it would flatten everything else.
        values = [value for points in series.values() for _, value in points]
        if (span := 3 * (max(values) - np.quantile(values, 0.3))) > 0:
            ax.set_ylim(
                max(min(values), max(values) - span) - span / 30,
                max(values) + span / 30,
            )
        ax.set(xlabel="seconds", ylabel="log marginal likelihood per row")
        ax.legend()
        return self


class RelevanceDisplay(_Display):
    """How much the predicted mean varies with each feature, in the target's units.

    It is the root of half the mean squared change when the feature is shuffled among
    the training rows, which for a linear effect is the slope times the feature's std.
    """

    def __init__(self, relevance: Array, names: Sequence[str]) -> None:
        self.relevance, self.names = relevance, names

    @classmethod
    def from_estimator(cls, estimator: Any, *, target: int = 0, ax: Any = None) -> Self:
        """Draw the features of a fitted ``DistributedExactGPRegressor``."""
        estimator = _fitted_gp(estimator)
        posterior, X = estimator._fitted(), estimator.X_train_
        if X.ndim != 2:
            raise ValueError("The model's samples are not rows of features.")
        value = Value(posterior.hyperparameters.covariance)

        def mean(queries: Array) -> Array:
            means = Prediction(posterior, value, queries, mean_only=True).mean()
            return means.reshape(len(queries), -1)[:, target]

        rows, others = X[
            np.random.default_rng(0).integers(len(X), size=(2, _SHUFFLED_ROWS))
        ]
        before, features = mean(rows), np.arange(X.shape[1])
        changes = [
            mean(np.where(features == f, others, rows)) - before for f in features
        ]
        relevance = np.sqrt(np.square(changes).mean(axis=1) / 2)
        return cls(relevance, _names(estimator, len(relevance))).plot(ax)

    def plot(self, ax: Any = None, *, most: int = 20) -> Self:
        """Draw the ``most`` relevant features, the first at the top."""
        ax, order = self._axes(ax), np.argsort(self.relevance, kind="stable")[-most:]
        ax.barh(range(len(order)), self.relevance[order])
        ax.set_yticks(range(len(order)), [_literal(self.names[i]) for i in order])
        ax.set(xlabel="standard deviation of the mean due to the feature")
        return self
