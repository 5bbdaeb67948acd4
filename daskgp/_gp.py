"""The exact GP estimator: parameters, validation and fitted attributes."""

from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from os import PathLike
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin
from sklearn.gaussian_process.kernels import Kernel
from sklearn.utils import Tags

from . import _attributes, _features, _fit
from ._common import inputs
from ._common.state import SavedState
from ._common.typing import Array
from ._gaussian.data import ALPHA_PER_ROW
from ._gaussian.factor_cache import room_for_factors
from ._gaussian.likelihood import Likelihood
from ._plan import check_size
from ._predictions import PredictionMixin
from ._runtime import reporting, stage
from ._selection.subsets import Subsets
from ._settings import Settings
from ._tables import Encoding
from .kernels._columns import guard, in_days, in_units

_PARAMETERS = [field.name for field in fields(Settings)]


class DistributedExactGPRegressor(MultiOutputMixin, PredictionMixin, SavedState):
    """Exact Gaussian process regression, in tiles, on threads or a Dask cluster.

    It replaces scikit-learn's ``GaussianProcessRegressor``. Work runs on the current
    Dask client if there is one, and otherwise on local threads. A fit on n rows takes
    a few times n^3 flops, and the fitted model holds 4 n^2 bytes. Time series and maps
    take far less of both: see ``solver``.

    Parameters
    ----------
    kernel : scikit-learn kernel, optional
        By default :class:`daskgp.kernels.AutoMatern`, which suits raw data.
    alpha : float or array of shape (n_samples,), optional
        Variance added to the training rows only. It is in y's units, unless
        ``normalize_y=True``. By default it is 1e-10 in the kernel's units.
    optimizer : "fmin_l_bfgs_b", callable or None, default="fmin_l_bfgs_b"
        None keeps the kernel's values. A callable is as in scikit-learn.
    n_restarts_optimizer : int, default=0
        Random starts to try as well.
    normalize_y : bool or "auto", default="auto"
        Give y zero mean and unit variance. "auto" does so only for ``AutoMatern``.
    copy_X_train : bool, default=True
        If False, the model keeps X itself, which must then stay unchanged.
    n_targets : int, optional
        The number of targets of the prior. ``fit`` checks y against it.
    random_state : int, RandomState or None
        Seeds restarts and ``init="subsets"``. Nothing else in a fit is random.
    trend : None, "constant", "linear", list or callable
        A mean function, with coefficients by generalised least squares. A list has the
        names or positions of the columns in which it is linear. A callable takes rows
        of X as an array, and returns one column per basis function.
    log_prior : callable, optional
        Takes ``kernel.theta`` and returns a log density, for a MAP estimate.
    init : "auto", "local", "subsets", "kernel" or Subsets, default="auto"
        Where the search starts: from fits on local blocks of rows ("auto" and
        "local"), from fits on random subsets, or at the kernel's own values.
    max_iter : int, optional
        The most steps of the search on all the data. 0 keeps the start.
    tol : float or "auto", default="auto"
        The search stops when it expects to gain less than this many nats. "auto" is
        at most 1e-5 up to 1,000 rows, and above that n / 12,500, up to 1.5.
    warm_start : bool, default=False
        Start from ``kernel_``, if there is one, and elsewhere only if that is poor.
    checkpoint : path, optional
        A file that records the search, and from which a later fit resumes.
    solver : "auto", "dense" or "hierarchical", default="auto"
        How the kernel matrix is factorised. Both ways are exact. "auto" measures the
        matrix's ranks, and takes the hierarchical factor where it is much cheaper.
    block_size : int or "auto", default="auto"
        The most rows in a tile. A number also makes ``solver="auto"`` dense.
    verbose : bool or "auto", default="auto"
        Show progress. "auto" does so for long work in a terminal or notebook.

    Attributes
    ----------
    kernel_ : kernel
        The kernel with its learned hyperparameters.
    X_train_, y_train_ : arrays
        The training data, with X as numbers. ``y_train_`` is ``(y - y_mean_) / y_scale_``.
    y_mean_, y_scale_ : float or array of shape (n_targets,)
    alpha_ : array in the shape of y
        The weights of the posterior mean.
    log_marginal_likelihood_value_ : float
        That of ``y_train_``, summed over targets.
    noise_variance_ : float or array of shape (n_targets,)
        The kernel's white noise, in y's units.
    trend_coef_ : array of shape (n_basis,) or (n_basis, n_targets)
        In the units of X and y, the intercept first. Only with a ``trend``.
    solver_ : "dense" or "hierarchical"
        The kind of factor that the model has.
    jitter_ : float
        What had to be added to the diagonal because of rounding. Usually 0.
    n_iter_ : int
        Steps of the search on all the data, or a callable optimizer's evaluations.
    history_ : list of dict
        Each point of the search: "stage", "rows", "theta", "likelihood", "exact",
        "seconds".
    n_features_in_, feature_names_in_
        As in scikit-learn.
    """

    _FORMAT = 3
    _derived = ("_posterior", "_encoding")
    _optional = (*SavedState._optional, "trend_coef_")
    _encoding: Encoding | None  # None if X held only numbers.
    kernel_: Kernel
    X_train_: Array

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        alpha: Any = None,
        optimizer: str | Callable[..., Any] | None = "fmin_l_bfgs_b",
        n_restarts_optimizer: int = 0,
        normalize_y: bool | str = "auto",
        copy_X_train: bool = True,
        n_targets: int | None = None,
        random_state: Any = None,
        trend: str | Sequence[str | int] | Callable[[Array], Any] | None = None,
        log_prior: Callable[[Array], float] | None = None,
        init: str | Subsets = "auto",
        max_iter: int | None = None,
        tol: float | str = "auto",
        warm_start: bool = False,
        checkpoint: str | PathLike[str] | None = None,
        solver: str = "auto",
        block_size: int | str = "auto",
        verbose: bool | str = "auto",
    ) -> None:
        self.kernel = kernel
        self.alpha = alpha
        self.optimizer = optimizer
        self.n_restarts_optimizer = n_restarts_optimizer
        self.normalize_y = normalize_y
        self.copy_X_train = copy_X_train
        self.n_targets = n_targets
        self.random_state = random_state
        self.trend = trend
        self.log_prior = log_prior
        self.init = init
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.checkpoint = checkpoint
        self.solver = solver
        self.block_size = block_size
        self.verbose = verbose

    def fit(
        self, X: Any, y: Any, noise_variance: Any = None, sample_weight: Any = None
    ) -> Self:
        """Learn the hyperparameters, and condition on the data.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), or a sequence of objects
            It may have gaps. A frame may hold text, categories, dates and durations.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
        noise_variance : float, or array-like of shape (n_samples,) or that of y
            Known noise of each row, in y's units. It adds to the other noise in
            training and in ``loo_predict``. ``predict`` takes that of its queries.
        sample_weight : float or array-like of shape (n_samples,)
            How many times each row counts. 0 drops it.
        """
        settings, previous = self._settings(), vars(self).get("_posterior")
        n_freed = len(previous.data) if previous else 0
        check_size(X, n_freed, self.solver)
        X, y, noise_variance, sample_weight, alpha = inputs.materialise(
            X=X,
            y=y,
            noise_variance=noise_variance,
            sample_weight=sample_weight,
            alpha=self.alpha,
        )
        if alpha is not settings.alpha:
            settings = replace(settings, alpha=alpha)
        check_size(X, n_freed, self.solver)  # Dask may only now have counted the rows.
        rows, encoding = _features.training_rows(X, settings)
        y = inputs.as_targets(y, len(rows))
        if not (weights := inputs.as_weights(sample_weight, len(rows))).any():
            raise ValueError(inputs.NO_WEIGHT)
        if self.n_targets not in (None, y.size // len(y)):
            raise ValueError(
                f"y has {y.size // len(y)} target(s), but n_targets is {self.n_targets}."
            )
        features = inputs.feature_attributes(X) if rows.ndim > 1 else {}
        if self.copy_X_train:
            rows, y = rows.copy(), y.copy()
        features["_encoding"] = encoding
        columns = _features.columns(features)
        warm = self.kernel_ if self.warm_start and previous else None
        with reporting(self.verbose):
            fit = _fit.fit(
                settings, rows, y, noise_variance, weights, columns, previous, warm
            )
        guard(kernel := fit.posterior.hyperparameters.to_kernel(), columns)
        search = {"kernel_": kernel, "n_iter_": fit.n_iter, "history_": fit.history}
        self._commit(_attributes.attributes(fit.posterior) | search | features)
        return self

    def partial_fit(
        self, X: Any, y: Any, noise_variance: Any = None, sample_weight: Any = None
    ) -> Self:
        """Add rows, holding the hyperparameters and the scaling of y.

        The first call is a ``fit``. Later ones take n^2 flops for each new row.
        """
        if np.prod(np.shape(self.alpha)) > 1:
            raise ValueError(ALPHA_PER_ROW)
        if "_posterior" not in vars(self):
            return self.fit(X, y, noise_variance, sample_weight)
        X, y, noise_variance, sample_weight = inputs.materialise(
            X=X, y=y, noise_variance=noise_variance, sample_weight=sample_weight
        )
        rows = self._queries(X)
        y = inputs.as_targets(y, len(rows))
        if not (weights := inputs.as_weights(sample_weight, len(rows))).any():
            return self
        with reporting(self.verbose):
            posterior = _fit.extend(
                self._posterior, self.solver, rows, y, noise_variance, weights
            )
        self._update(_attributes.attributes(posterior))
        return self

    def log_marginal_likelihood(
        self, theta: Any = None, eval_gradient: bool = False, clone_kernel: bool = True
    ) -> Any:
        """Return the log marginal likelihood at theta and, if asked, its gradient.

        It is -inf where the kernel matrix is not positive definite. With
        ``clone_kernel=False``, ``kernel_`` takes the new theta; predictions do not.
        """
        posterior = self._fitted()
        if theta is None:
            if eval_gradient:
                raise ValueError("Gradient can only be evaluated for theta!=None.")
            return posterior.log_likelihood
        data, hyperparameters = posterior.data, posterior.hyperparameters
        theta = hyperparameters.checked(theta)
        if not clone_kernel:
            self.kernel_.theta = theta
        room = room_for_factors(posterior.solver, len(data), len(data.groups()))
        with reporting(self.verbose), room:
            stage("Log marginal likelihood")
            point = Likelihood(data, hyperparameters, posterior.solver, eval_gradient)(
                theta
            )
            if point is None:
                return (-np.inf, np.zeros_like(theta)) if eval_gradient else -np.inf
            return (point.value, point.gradient()) if eval_gradient else point.value

    @property
    def L_(self) -> Any:
        """The lower Cholesky factor, as a lazy Dask array of shape (n, n).

        Targets whose noise differs have a factor each, stacked on a first axis. If
        rows were merged, each access factorises all n of them. So it does with a
        hierarchical factor, which is not triangular, and that takes 4 n^2 bytes.
        """
        factors = [
            cache.factor().lower() for cache in self._fitted().factors_as_given()
        ]
        return factors[0] if len(factors) == 1 else np.stack(factors)

    @property
    def trend_coef_std_(self) -> Array:
        """The standard errors of ``trend_coef_``, given the hyperparameters."""
        return _attributes.trend_coef_std(self._fitted())

    @property
    def kernel_params_(self) -> dict[str, Any]:
        """The hyperparameters of ``kernel_``, by column, and as ``timedelta`` for times."""
        kernel = self._fitted().hyperparameters.to_kernel()
        return in_units(kernel, _features.columns(vars(self)))

    @property
    def trend_names_(self) -> list[str]:
        """What each entry of ``trend_coef_`` is for."""
        return _attributes.trend_names(self._fitted(), _features.columns(vars(self)))

    def _settings(self) -> Settings:
        return Settings(*[getattr(self, name) for name in _PARAMETERS])

    def _essentials(self) -> dict[str, Any]:
        encoding = self._encoding and self._encoding.saved()
        return _attributes.essentials(self._posterior) | {"encoding": encoding}

    def _restore(self, essentials: dict[str, Any]) -> None:
        self.solver_ = vars(self).get("solver_", "dense")  # Since format 3.
        self._posterior = _attributes.restore(vars(self), essentials)
        saved = essentials.get("encoding")  # Since format 3.
        self._encoding = Encoding.restored(saved) if saved else None
        guard(self.kernel_, _features.columns(vars(self)))
        for step in self.history_:  # Up to format 2, steps on all the rows were exact.
            step.setdefault("exact", step["stage"] == "full")

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        shown = object.__new__(type(self))  # scikit-learn's kernels print only numbers.
        kernel = (
            in_days(self.kernel) if isinstance(self.kernel, Kernel) else self.kernel
        )
        shown.__dict__ = {**vars(self), "kernel": kernel}
        return super(DistributedExactGPRegressor, shown).__repr__(N_CHAR_MAX)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.allow_nan = True
        return tags
