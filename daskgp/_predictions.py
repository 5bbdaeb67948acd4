"""The GP estimator's methods that predict: from the user's queries to ``_gaussian``."""

from typing import Any, ClassVar

from sklearn import config_context
from sklearn.base import RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.gaussian_process.kernels import RBF, Kernel
from sklearn.metrics import r2_score
from sklearn.utils import check_random_state

from . import _features, _fit
from ._common import inputs
from ._common.known_noise import noisy_covariance, noisy_std
from ._common.rules import COUNT
from ._features import covariance_for
from ._gaussian.functionals import Components, Slopes, Value
from ._gaussian.leave_one_out import leave_one_out
from ._gaussian.posterior import Posterior
from ._gaussian.prediction import Prediction
from ._gaussian.sampling import sample
from ._runtime import reporting, stage
from ._settings import check_for_prior
from .kernels._columns import in_days
from .kernels._translate import additive_terms


class PredictionMixin(RegressorMixin):
    """They read the estimator's posterior, or its prior before a fit, and change nothing."""

    # Lets a Pipeline pass return_std on when metadata routing is enabled.
    __metadata_request__predict: ClassVar = dict.fromkeys(
        ["return_std", "return_cov", "include_noise", "noise_variance"], True
    )
    _posterior: Posterior
    kernel: Kernel | None
    n_targets: int | None
    trend: Any
    verbose: bool | str

    def predict(
        self,
        X: Any,
        return_std: bool = False,
        return_cov: bool = False,
        *,
        include_noise: bool = True,
        noise_variance: Any = None,
    ) -> Any:
        """Predict from the posterior, or from the prior before a fit.

        The std or covariance includes the kernel's white noise and ``noise_variance``, the
        queries' known noise as in ``fit``. With ``include_noise=False`` it is the
        function's own, without either. A Dask query gives lazy Dask arrays.

        Returns
        -------
        mean : array of shape (n_queries,) or (n_queries, n_targets)
        std : array in the shape of ``mean``, if ``return_std``
        cov : array of shape (n_queries, n_queries[, n_targets]), if ``return_cov``
        """
        if return_std and return_cov:
            raise RuntimeError(
                "At most one of return_std or return_cov can be requested."
            )
        is_noisy = (
            noise_variance is not None and include_noise and (return_std or return_cov)
        )
        if is_noisy:
            X, noise_variance = inputs.paired(X, noise_variance=noise_variance)
        queries = self._queries(X)
        posterior = self._posterior_or_prior(queries)
        value = Value(covariance_for(posterior, queries), include_noise)
        made = self._predict(posterior, value, queries, return_std, return_cov)
        widen = noisy_std if return_std else noisy_covariance
        return (made[0], widen(made[1], noise_variance)) if is_noisy else made

    def sample_y(
        self,
        X: Any,
        n_samples: int = 1,
        random_state: Any = 0,
        *,
        include_noise: bool = True,
    ) -> Any:
        """Draw functions, as an array of shape (n_queries[, n_targets], n_samples)."""
        COUNT.check(n_samples, "n_samples")
        queries, random = self._queries(X), check_random_state(random_state)
        posterior = self._posterior_or_prior(queries)
        value = Value(covariance_for(posterior, queries), include_noise)
        with reporting(self.verbose):
            return sample(Prediction(posterior, value, queries), n_samples, random)

    def predict_gradient(self, X: Any, return_std: bool = False) -> Any:
        """Return the mean's derivative by each feature and, if asked, its std.

        Each has shape (n_queries, n_features[, n_targets]). A time's is per day, and a
        category's or a gap's is 0.
        """
        posterior, queries = self._fitted(), self._queries(X)
        slopes = Slopes(covariance_for(posterior, queries), posterior.data.X[:1])
        return self._predict(posterior, slopes, queries, return_std)

    def predict_components(self, X: Any, return_std: bool = False) -> Any:
        """Return the mean of each term of the kernel's sum and, if asked, its std.

        Each has shape (n_queries, len(component_names_)[, n_targets]). The last
        component is the mean function, so the means add up to the prediction.
        """
        posterior, queries = self._fitted(), self._queries(X)
        terms = Components(covariance_for(posterior, queries))
        return self._predict(posterior, terms, queries, return_std)

    def loo_predict(
        self, return_std: bool = False, *, include_noise: bool = True
    ) -> Any:
        """Predict each training row from all the others, in n^3 / 3 flops.

        The hyperparameters and the scaling of y stay as they were fitted. The noise in
        the std is the kernel's white noise and the row's ``noise_variance``.
        """
        with reporting(self.verbose):
            stage("Leave-one-out")
            mean, std = leave_one_out(self._fitted(), include_noise)
        if mean.shape[1] == 1:
            mean, std = mean[:, 0], std[:, 0]
        return (mean, std) if return_std else mean

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the coefficient of determination of the predicted mean."""
        mean, y, weights = inputs.with_predictions(self, X, y, sample_weight)
        with config_context(skip_parameter_validation=True):  # They are checked arrays.
            return r2_score(y, mean, sample_weight=weights)

    @property
    def component_names_(self) -> list[str]:
        """What each column of ``predict_components`` is."""
        kernel = self._fitted().hyperparameters.to_kernel()
        return [*map(str, additive_terms(kernel)), "mean function"]

    def _fitted(self) -> Posterior:
        if "_posterior" not in vars(self):
            raise NotFittedError(
                f"This {type(self).__name__} is not fitted. Call fit first."
            )
        return self._posterior

    def _queries(self, X: Any) -> Any:
        if "_posterior" in vars(self):
            kernel = self._posterior.hyperparameters.template
        else:
            check_for_prior(self)
            kernel = self.kernel
        return _features.query_rows(self, X, kernel)

    def _posterior_or_prior(self, queries: Any) -> Posterior:
        # A trend's prior is flat.
        if "_posterior" in vars(self) or self.trend is not None:
            return self._fitted()
        # With no data to take scales from, the default is scikit-learn's prior.
        return _fit.prior(in_days(self.kernel or RBF()), queries, self.n_targets or 1)

    def _predict(
        self,
        posterior: Posterior,
        functional: Value,
        queries: Any,
        std: bool,
        cov: bool = False,
    ) -> Any:
        with reporting(self.verbose):
            stage("Predicting")
            prediction = Prediction(
                posterior, functional, queries, mean_only=not (std or cov)
            )
            if not (std or cov):
                return prediction.mean()
            second = prediction.std() if std else prediction.covariance()
            return prediction.mean(), second
