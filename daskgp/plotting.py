"""Pictures of a fitted GP, in the manner of scikit-learn's Display classes.

Each class holds the numbers that it draws. ``from_estimator`` computes and draws
them, and leaves ``ax_`` and ``figure_`` for further styling. Needs Matplotlib.
"""

from collections.abc import Sequence
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.pipeline import Pipeline
lazy import matplotlib.pyplot as plt

from ._common.inputs import (
    as_features,
    as_frame,
    as_targets,
    materialise,
    with_predictions,
)
from ._common.typing import Array
from ._gp import DistributedExactGPRegressor
from .metrics import _half_width, coverage

__all__ = [
    "CalibrationDisplay",
    "HistoryDisplay",
    "PredictionDisplay",
    "RelevanceDisplay",
]

_MOST_POINTS = 2000  # More would hide the prediction, and bloat vector files.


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

    ``grid`` has one vector for each feature, and ``names`` their names. ``points`` are
    observations to draw, with a column for each feature and, for a band, one for y.
    """

    is_slice = False  # Whether there are other features, held at their medians.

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

        ``features`` picks one or two columns, by position or name, and is needed if X
        has more than two. The observations are drawn if y is given. A map takes two axes.
        """
        X, y = materialise(X=X, y=y)
        rows, frame = as_features(X), as_frame(X)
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
        grid = [np.linspace(rows[:, f].min(), rows[:, f].max(), count) for f in chosen]
        queries = np.tile(np.median(rows, axis=0), (count ** len(chosen), 1))
        queries[:, chosen] = np.column_stack(
            [axis.ravel() for axis in np.meshgrid(*grid)]
        )
        if frame is not None:
            columns = dict(zip(frame.columns, queries.T, strict=True))
            queries = nw.from_dict(columns, backend=frame.implementation).to_native()
        mean, std = (
            values.reshape(*[count] * len(chosen), -1)[..., target]
            for values in estimator.predict(queries, return_std=True)
        )
        points = None
        if y is not None:
            observed = as_targets(y, len(rows)).reshape(len(rows), -1)[:, target]
            points = np.column_stack([rows[:, chosen], observed])
            points = points[:: -(-len(points) // _MOST_POINTS)]
        display = cls(grid, mean, std, [names[f] for f in chosen], points)
        display.is_slice = len(chosen) < len(names)
        return display.plot(ax, level=level)

    def plot(self, ax: Any = None, *, level: float = 0.95) -> Self:
        """Draw, with a band of the given level."""
        half, names = _half_width(level) * self.std, list(map(_literal, self.names))
        ax = self._axes(ax, len(self.grid))
        held = "\n(other features at their medians)" if self.is_slice else ""
        if len(self.grid) == 1:
            x, band = self.grid[0], f"{100 * level:g}% interval"
            if self.points is not None:
                ax.plot(
                    *self.points.T, ".", color="0.3", markersize=3, label="observed"
                )
            ax.plot(x, self.mean, color="C0", label="mean")
            ax.fill_between(
                x, self.mean - half, self.mean + half, alpha=0.25, label=band
            )
            ax.set(title=held.strip(), xlabel=names[0], ylabel="target")
            ax.legend()
            return self
        maps = ("Mean", self.mean, "viridis"), ("Standard deviation", self.std, "magma")
        for panel, (title, values, colours) in zip(ax, maps, strict=True):
            mesh = panel.pcolormesh(*self.grid, values, cmap=colours, rasterized=True)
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
    """Each feature's standard deviation over its (shortest) length scale.

    It has no unit, and is near 0 for a feature that the model ignores.
    """

    def __init__(self, relevance: Array, names: Sequence[str]) -> None:
        self.relevance, self.names = relevance, names

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None) -> Self:
        """Draw the length scales of a fitted ``DistributedExactGPRegressor``."""
        estimator = _fitted_gp(estimator)
        precision = estimator._fitted().hyperparameters.covariance.precision()
        if not np.any(precision):
            raise ValueError(f"No length scales are known for {estimator.kernel_}.")
        relevance = estimator.X_train_.std(axis=0) * np.sqrt(precision)
        return cls(relevance, _names(estimator, len(relevance))).plot(ax)

    def plot(self, ax: Any = None, *, most: int = 20) -> Self:
        """Draw the ``most`` relevant features, the first at the top."""
        ax, order = self._axes(ax), np.argsort(self.relevance, kind="stable")[-most:]
        ax.barh(range(len(order)), self.relevance[order])
        ax.set_yticks(range(len(order)), [_literal(self.names[i]) for i in order])
        ax.set(xlabel="standard deviation / length scale")
        return self
