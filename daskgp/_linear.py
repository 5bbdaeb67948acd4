"""Data-parallel linear regression."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import r2_score
from sklearn.utils import Bunch, Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from . import _sgd
from ._common.inputs import (
    feature_attributes,
    is_lazy,
    materialise,
    require_same_features,
    require_table,
    whole_rows,
    with_predictions,
)
from ._common.rules import AUTO, COUNT, FLAG, NONE, VERBOSE, check_all, number, one_of
from ._common.state import SavedState
from ._common.typing import Array
from ._common.warnings import warn
from ._runtime import check_cluster, reporting
from ._tables import Encoding

_RULES = {
    "penalty": one_of(None, "l2"),
    "alpha": number(0),
    "fit_intercept": FLAG,
    "max_iter": COUNT,
    "tol": number(0) | NONE,
    "learning_rate": one_of("adaptive", "constant", "invscaling"),
    "eta0": number(1e-100) | AUTO,
    "shuffle": FLAG,
    "warm_start": FLAG,
    "verbose": VERBOSE,
    "n_partitions": COUNT | AUTO,
    "batch_size": COUNT,
    "sync_every": COUNT | AUTO,
    "parameter_management": one_of(*_sgd.POLICIES),
    "sampling": one_of("auto", *_sgd.LEVELS),
    "sample_reuse": COUNT,
}


def _given(value: Any, kind: type) -> Any:
    """Return a checked parameter as a plain number, or None if it is None or "auto"."""
    return None if isinstance(value, str | None) else kind(value)


class ParallelSGDRegressor(RegressorMixin, SavedState):
    """Least squares or ridge regression by data-parallel SGD, on raw data.

    Each partition of the rows takes variance-reduced SGD steps, and the partitions
    average their progress at intervals. Scaling and the step size are automatic.
    The objective is that of ``sklearn.linear_model.SGDRegressor``::

        weighted mean of (y - X @ coef - intercept)**2 / 2 + alpha * |coef|**2 / 2

    Parameters
    ----------
    penalty : {None, "l2"}, default=None
        With None, ``alpha`` is ignored.
    alpha : float, default=1e-4
        Strength of the penalty on the coefficients, in the caller's units.
        ``Ridge``'s ``alpha`` is this one times the total weight of the rows.
    fit_intercept : bool, default=True
        Whether to fit an intercept, which is never penalised.
    max_iter : int, default=1000
        The most epochs that a call runs.
    tol : float or None, default=1e-4
        Stop when the objective is estimated to be within this fraction of its
        minimum. With None, go on until only rounding errors are left.
    learning_rate : {"adaptive", "constant", "invscaling"}, default="adaptive"
        "adaptive" lowers the step after an epoch that overshoots. "invscaling"
        uses ``eta0 / epoch**0.25``. It and "constant" raise an error on divergence.
    eta0 : float or "auto", default="auto"
        The first step for one row, on the scaled data.
    shuffle : bool, default=True
        With False, each partition visits its rows in the order given.
    random_state : int, RandomState or None, default=None
        Seeds the order of the rows.
    warm_start : bool, default=False
        Whether ``fit`` starts from the last fit's coefficients.
    verbose : bool, int or "auto", default="auto"
        Whether to show the epoch and its loss. "auto" does so in a terminal or a
        notebook, once a fit has taken two seconds.
    n_partitions : int or "auto", default="auto"
        "auto" keeps the chunks of a Dask collection, and gives other data a
        partition for each thread if it is large. A number cuts the rows evenly.
    batch_size : int, default=1
        Rows whose errors are computed from the same weights.
    sync_every : int or "auto", default="auto"
        The most rows that a partition processes between merges. "auto" makes a
        round long enough to repay the scheduler's overhead.
    parameter_management : {"auto", "replicate", "central"}, default="auto"
        How the weights of sparse columns travel. "auto" replicates the frequent
        ones and relocates the others, "replicate" sends all of them everywhere, and
        "central" pulls and pushes each at a fixed server. The model is the same.
        Dense columns are always replicated.
    sampling : {"auto", "conform", "bounded", "long_term", "local"}, default="auto"
        Where a partition draws rows from. "conform": independently from all rows.
        "bounded": a pool of such draws, reused. "long_term": the same, postponing
        rows that have not arrived. "local" and "auto": its own rows.
    sample_reuse : int, default=16
        The uses of each pool, for "bounded" and "long_term".

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (len(coef_names_),)
        Coefficients, in the caller's units, and per day for times. A category has one
        for each level, and a feature with gaps in training has one more for those.
    coef_names_ : list of str
        What each coefficient is for.
    intercept_ : ndarray of shape (1,)
        The intercept.
    n_iter_ : int
        Epochs that the last call ran.
    loss_curve_ : list of float
        The objective after each epoch of ``fit``. Each ``partial_fit`` adds the
        objective on its batch before learning from it.
    communication_ : Bunch
        For the last call: ``hot_keys``, the replicated columns, and the
        ``parameter_bytes`` and ``row_bytes`` that went between partitions.
    n_features_in_ : int
        Number of columns of X.
    feature_names_in_ : ndarray of shape (n_features,)
        Names of the columns, if X had names that are all strings.

    Examples
    --------
    >>> from daskgp import ParallelSGDRegressor
    >>> X = [[1000.0], [2000.0], [3000.0]]
    >>> ParallelSGDRegressor().fit(X, [3.0, 5.0, 7.0]).predict([[4000.0]]).round(3)
    array([9.])
    """

    coef_: Array
    intercept_: Array
    loss_curve_: list[float]
    _seen: _sgd.Seen
    _features: _sgd.Features | None  # None if X held only numbers, and no gaps.
    _FORMAT = 4
    _derived = ("_seen", "_features")

    def __init__(
        self,
        *,
        penalty: str | None = None,
        alpha: float = 1e-4,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = 1e-4,
        learning_rate: str = "adaptive",
        eta0: float | str = "auto",
        shuffle: bool = True,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: bool | int | str = "auto",
        n_partitions: int | str = "auto",
        batch_size: int = 1,
        sync_every: int | str = "auto",
        parameter_management: str = "auto",
        sampling: str = "auto",
        sample_reuse: int = 16,
    ) -> None:
        self.penalty = penalty
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.tol = tol
        self.learning_rate = learning_rate
        self.eta0 = eta0
        self.shuffle = shuffle
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.n_partitions = n_partitions
        self.batch_size = batch_size
        self.sync_every = sync_every
        self.parameter_management = parameter_management
        self.sampling = sampling
        self.sample_reuse = sample_reuse

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Minimise the objective.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask collection of shape (n, n_features)
            Features, in any units, with gaps unless sparse. A frame may also hold
            text, categories, dates and durations.
        y : array-like or Dask collection of shape (n,)
            Targets.
        sample_weight : array-like or Dask collection of shape (n,), default=None
            Weights of the rows. Only their ratios matter.

        Returns
        -------
        self
        """
        resume = self.warm_start and hasattr(self, "coef_")
        solution, fitted = self._solve(X, y, sample_weight, resume, None)
        if not solution.converged and self.tol is not None:
            warn(
                f"The loss was not within tol={self.tol} of its minimum after "
                f"max_iter={self.max_iter} epochs. Raise max_iter or, if columns are "
                "nearly dependent, use penalty='l2'.",
                ConvergenceWarning,
            )
        self._commit(fitted | {"loss_curve_": solution.losses})
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Run one epoch on a batch, moving less the more rows have been seen.

        The first batch gets a few more epochs, and so does one that starts far off,
        as after an outlier. One with no rows or no weight changes nothing.

        The parameters are those of ``fit``.

        Returns
        -------
        self
        """
        resume = hasattr(self, "coef_")
        before = self._seen if resume else _sgd.Seen()
        solution, fitted = self._solve(X, y, sample_weight, resume, before)
        losses = list(getattr(self, "loss_curve_", ()))
        if solution.losses:
            losses.append(solution.first_loss)
        if resume or solution.losses:
            self._commit(fitted | {"loss_curve_": losses})
        return self

    def predict(self, X: Any) -> Any:
        """Return ``X @ coef_ + intercept_``.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask collection of shape (n, n_features)
            Features.

        Returns
        -------
        ndarray of shape (n,), or a lazy Dask array if X is a Dask collection.
        """
        check_is_fitted(self)
        if not is_lazy(X):
            rows = self._reader(X)(X, min_rows=1)
            if not self._features:  # Not before, as reading has the clearer errors.
                require_same_features(self, X)
            return rows @ self.coef_ + self.intercept_
        check_cluster()
        require_table(X)
        require_same_features(self, X)
        # Dask would cut a bare array of weights into chunks.
        model = partial(_predict, self._reader(X), self.coef_, self.intercept_)
        if hasattr(X, "chunks"):
            return whole_rows(X).map_blocks(model, drop_axis=1, meta=np.empty(0))
        return X.map_partitions(model, meta=np.empty(0), enforce_metadata=False)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the coefficient of determination, R^2, of the predictions.

        The parameters are those of ``fit``.
        """
        predictions, y, weights = with_predictions(self, X, y, sample_weight)
        return r2_score(y, predictions, sample_weight=weights)

    @property
    def coef_names_(self) -> list[str]:
        """What each entry of ``coef_`` is for."""
        check_is_fitted(self)
        if self._features:
            return list(self._features.design.names)
        unnamed = (f"x{i}" for i in range(len(self.coef_)))
        return list(getattr(self, "feature_names_in_", unnamed))

    def _reader(self, X: Any) -> Callable[..., Any]:
        """Return what makes a matrix of the rows of X, or of its chunks."""
        if self._features:
            require_same_features(self, X)
            return self._features
        return partial(_sgd.with_gaps_filled, seen=self._seen)

    def _solve(
        self, X: Any, y: Any, weights: Any, resume: bool, before: _sgd.Seen | None
    ) -> tuple[Any, dict[str, Any]]:
        """Return the solution and the fitted attributes, changing nothing."""
        options = self._options()
        with reporting(self.verbose):
            if not is_lazy(X):
                X, y, weights = materialise(X=X, y=y, sample_weight=weights)
            cut = partial(
                _sgd.partition, X, y, weights, options.n_partitions, int(not before)
            )
            start, layout = None, self._features if resume else None
            # Finding gaps beforehand would cost complete data another pass.
            data = None if layout or (not resume and Encoding.is_needed(X)) else cut()
            if data is None:
                layout = layout if resume else _sgd.Features.of(X)
                data = cut(self._reader(X) if resume else layout)
            assert data is not None
            if resume:
                require_same_features(self, X)
                start = self.coef_, float(self.intercept_[0])
            features = feature_attributes(X)
            if resume and hasattr(self, "feature_names_in_"):
                features["feature_names_in_"] = self.feature_names_in_
            if before and not data.refs:
                start = start or (np.zeros(features["n_features_in_"]), 0.0)
                solution = _sgd.LinearFit(*start, seen=before)
            else:
                solution = _sgd.solve(data, options, start, before)
        coef, intercept = solution.coef, solution.intercept
        # A penalty already pulls each category's effects to an average of 0.
        if (
            layout
            and data.refs
            and not resume
            and self.fit_intercept
            and not options.alpha
        ):
            coef, intercept = layout.centred(coef, intercept)
        return solution, features | {
            "_features": layout,
            "coef_": coef,
            "intercept_": np.array([intercept]),
            "n_iter_": len(solution.losses),
            "communication_": Bunch(
                hot_keys=solution.hot_keys,
                parameter_bytes=solution.parameter_bytes,
                row_bytes=solution.row_bytes,
            ),
            "_seen": solution.seen,
        }

    def _options(self) -> _sgd.Options:
        if isinstance(self.learning_rate, str) and self.learning_rate == "optimal":
            raise ValueError(
                "learning_rate='optimal' does not apply here. It shrinks the step as "
                "1 / (alpha * t) to average out the noise of plain SGD, and these steps "
                "are variance-reduced, so they converge without shrinking. Use the "
                "default, 'adaptive'."
            )
        check_all(self, _RULES)
        if not self.shuffle and self.sampling not in ("auto", "local"):
            raise ValueError(
                f"sampling={self.sampling!r} draws rows at random, so it cannot keep "
                "their order. Use shuffle=True or sampling='local'."
            )
        return _sgd.Options(
            alpha=float(self.alpha) if self.penalty else 0.0,
            fit_intercept=bool(self.fit_intercept),
            max_iter=int(self.max_iter),
            tol=_given(self.tol, float),
            learning_rate=self.learning_rate,
            eta0=_given(self.eta0, float),
            shuffle=bool(self.shuffle),
            seed=int(check_random_state(self.random_state).randint(2**31 - 1)),
            n_partitions=_given(self.n_partitions, int),
            batch_size=int(self.batch_size),
            sync_every=_given(self.sync_every, int),
            parameter_management=self.parameter_management,
            sampling=self.sampling,
            sample_reuse=int(self.sample_reuse),
        )

    def _essentials(self) -> dict[str, Any]:
        return self._seen.saved() | {
            "features": self._features and self._features.saved()
        }

    def _restore(self, essentials: dict[str, Any]) -> None:
        self._seen = _sgd.Seen.restored(essentials)
        saved = essentials.get("features")  # Since format 4.
        self._features = saved and _sgd.Features.restored(*saved)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags


def _predict(
    read: Callable[[Any], Any], coef: Array, intercept: Array, X: Any
) -> Array:
    return read(X) @ coef + intercept
