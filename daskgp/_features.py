"""The GP's X as rows: read in a fit, and read the same way ever after."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.gaussian_process.kernels import Kernel

from ._common import inputs
from ._common.typing import Array
from ._gaussian.posterior import Posterior
from ._settings import Settings
from ._tables import Column, Encoding, as_rows, surveyed
from .kernels._covariance import Covariance
from .kernels._scales import has_gaps, is_vectors


def training_rows(X: Any, settings: Settings) -> tuple[Array, Encoding | None]:
    """Return the rows of X in memory, and their encoding if they need one."""
    vectors = settings.kernel is None or settings.kernel.requires_vector_input
    if (vectors or settings.has_linear_trend) and Encoding.is_needed(X):
        encoding = Encoding.of(surveyed(X))
        return as_rows(X, encoding), encoding
    return inputs.as_features(X, vectors=vectors, allow_nan=True), None


def query_rows(model: BaseEstimator, X: Any, kernel: Kernel | None) -> Any:
    """Return the rows of X, lazily if it is lazy. Only a fitted model takes gaps."""
    read: Any
    if encoding := vars(model).get("_encoding"):
        inputs.require_same_features(model, X)
        vectors, read = True, partial(as_rows, encoding=encoding)
    else:
        vectors = kernel is None or kernel.requires_vector_input
        is_fitted = "_posterior" in vars(model)
        read = partial(inputs.as_features, vectors=vectors, allow_nan=is_fitted)
    if inputs.is_lazy(X):
        rows = inputs.lazy_features(X, partial(read, min_rows=0), vectors=vectors)
    else:
        rows = read(X)
    # Samples that are not vectors may have any length.
    if not encoding and (vectors or hasattr(type(X), "columns")):
        inputs.require_same_features(model, X)
    return rows


def columns(fitted: Mapping[str, Any]) -> Sequence[Column]:
    """Return the features of a model that has these attributes."""
    if encoding := fitted["_encoding"]:
        return encoding.columns
    names = fitted.get("feature_names_in_", range(fitted.get("n_features_in_", 0)))
    return [*map(Column, names)]


def covariance_for(posterior: Posterior, queries: Any) -> Covariance:
    """Return the kernel for these queries. Lazy ones may turn out to have gaps."""
    covariance = posterior.hyperparameters.covariance
    if isinstance(queries, np.ndarray) and not has_gaps(queries):
        return covariance
    X = posterior.data.given.X
    return covariance.with_gaps(X) if is_vectors(X) else covariance
