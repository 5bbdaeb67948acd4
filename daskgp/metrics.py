"""Scores for predictions that come with a standard deviation.

Each takes arrays of shape (n,) or (n, n_targets), in any form that the estimators
take, and averages over rows and targets. Lower is better, except for ``coverage``.
"""

import math
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri
from sklearn.utils.metadata_routing import MetadataRequest

from ._common.inputs import as_floats, as_weights, materialise, paired, with_predictions
from ._common.known_noise import noisy_std
from ._common.rules import one_of
from ._common.typing import Array

__all__ = ["coverage", "crps", "msll", "nlpd", "smse", "uncertainty_scorer"]


def _columns(**named: Any) -> list[Array]:
    """Return the arrays, checked and all in one shape (n, targets)."""
    arrays = [
        as_floats(values, name, table=False)
        for name, values in zip(named, materialise(**named), strict=True)
    ]
    columns = [array.reshape(len(array), -1) for array in arrays]
    if len({array.shape for array in columns}) > 1:
        shapes = ", ".join(f"{k} {a.shape}" for k, a in zip(named, arrays, strict=True))
        raise ValueError(f"The shapes must agree, but they are: {shapes}.")
    return columns


def _errors(y_true: Any, y_pred: Any, y_std: Any) -> tuple[Array, Array]:
    y, mean, std = _columns(y_true=y_true, y_pred=y_pred, y_std=y_std)
    if std.min() < 0:
        raise ValueError("y_std holds standard deviations, so it cannot be negative.")
    return y - mean, std


def _variance(y: Array, name: str) -> Array:
    if (y == y[0]).all(axis=0).any():
        raise ValueError(f"{name} is constant, so it cannot standardise a score.")
    return y.var(axis=0)


def smse(y_true: Any, y_pred: Any) -> float:
    """Return the mean squared error over the variance of ``y_true``.

    Always predicting the mean scores 1 (Rasmussen and Williams, section 2.5).
    """
    y, mean = _columns(y_true=y_true, y_pred=y_pred)
    return float(np.mean((y - mean) ** 2 / _variance(y, "y_true")))


def nlpd(y_true: Any, y_pred: Any, y_std: Any) -> float:
    """Return the negative log density of a normal prediction, in nats per row."""
    return float(np.mean(_log_losses(*_errors(y_true, y_pred, y_std))))


def _log_losses(error: Array, std: Array) -> Array:
    if std.min() == 0:
        raise ValueError(
            "y_std holds a zero, which has no density. Give the kernel a WhiteKernel, "
            "and predict with include_noise=True."
        )
    return np.log(std) + 0.5 * ((error / std) ** 2 + math.log(2 * math.pi))


def msll(y_true: Any, y_pred: Any, y_std: Any, y_train: Any) -> float:
    """Return ``nlpd`` less that of a normal fitted to ``y_train``.

    A model that ignores X scores about 0 (Rasmussen and Williams, section 2.5).
    """
    y, mean, std = _columns(y_true=y_true, y_pred=y_pred, y_std=y_std)
    (train,) = _columns(y_train=y_train)
    if train.shape[1] != y.shape[1]:
        raise ValueError(
            f"y_train has {train.shape[1]} targets, and y_true {y.shape[1]}."
        )
    trivial = train.mean(axis=0), np.sqrt(_variance(train, "y_train"))
    return nlpd(y, mean, std) - nlpd(y, *(np.broadcast_to(v, y.shape) for v in trivial))


def crps(y_true: Any, y_pred: Any, y_std: Any) -> float:
    """Return the continuous ranked probability score of a normal prediction.

    It is in y's units, and is the mean absolute error when ``y_std`` is 0.
    """
    return float(np.mean(_ranked_losses(*_errors(y_true, y_pred, y_std))))


def _ranked_losses(error: Array, std: Array) -> Array:
    z = np.divide(error, std, out=np.copysign(np.inf, error), where=std > 0)
    density = np.exp(-0.5 * z**2) / math.sqrt(2 * math.pi)
    spread = std * (2 * density - 1 / math.sqrt(math.pi))
    return error * (2 * ndtr(z) - 1) + spread


def _half_width(level: float) -> float:
    if not 0 < level < 1:
        raise ValueError(
            f"level is a fraction between 0 and 1, such as 0.95. Got {level}."
        )
    return float(ndtri(0.5 + level / 2))


def coverage(y_true: Any, y_pred: Any, y_std: Any, level: float = 0.95) -> float:
    """Return the fraction of ``y_true`` inside the central interval of that level."""
    error, std = _errors(y_true, y_pred, y_std)
    return float(np.mean(np.abs(error) <= _half_width(level) * std))


class _Scorer:
    def __init__(self, metric: str, level: float) -> None:
        self.metric, self.level = metric, level

    def __call__(
        self,
        estimator: Any,
        X: Any,
        y: Any,
        *,
        noise_variance: Any = None,
        sample_weight: Any = None,
    ) -> float:
        if noise_variance is not None:
            X, y, noise_variance, sample_weight = paired(
                X, y=y, noise_variance=noise_variance, sample_weight=sample_weight
            )
        mean, std, y, weights = with_predictions(
            estimator, X, y, sample_weight, return_std=True
        )
        error, std = _errors(y, mean, std)
        if noise_variance is not None:
            std = noisy_std(std, noise_variance)

        def average(values: Array) -> float:
            return float(
                np.average(values.mean(axis=1), weights=as_weights(weights, len(y)))
            )

        if self.metric == "coverage":
            is_inside = np.abs(error) <= _half_width(self.level) * std
            return -abs(average(is_inside) - self.level)
        losses = _log_losses if self.metric == "nlpd" else _ranked_losses
        return -average(losses(error, std))

    def get_metadata_routing(self) -> MetadataRequest:
        """Ask for the known noise and the weights of the rows that are scored."""
        request = MetadataRequest(owner=self)
        for name in ("noise_variance", "sample_weight"):
            request.score.add_request(param=name, alias=True)
        return request

    def _accept_sample_weight(self) -> bool:
        """A search with several scorers asks each this, unless routing is enabled."""
        return True

    def __repr__(self) -> str:
        return f"uncertainty_scorer({self.metric!r}, level={self.level})"


def uncertainty_scorer(metric: str = "nlpd", *, level: float = 0.95) -> Any:
    """Return a ``scoring`` callable for ``GridSearchCV`` and ``cross_val_score``.

    Greater is better, so it gives minus ``nlpd``, minus ``crps``, or minus the distance
    of ``coverage`` from ``level``. The estimator's ``predict`` must take ``return_std``.

    The scorer takes the keywords ``sample_weight`` and ``noise_variance``, which widens
    the std by the rows' known noise. Under metadata routing it requests both.
    """
    one_of("nlpd", "crps", "coverage").check(metric, "metric")
    _half_width(level)
    return _Scorer(metric, level)
