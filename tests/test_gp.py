"""The estimator's contract with scikit-learn and with its users."""

import dask.array as da
import numpy as np
import pytest
import sklearn
from sklearn.exceptions import NotFittedError
from sklearn.gaussian_process import kernels as k
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from daskgp import DistributedExactGPRegressor as GP
from daskgp.kernels import AutoMatern
from tests.support import SINE_GRID, Laplacian, ard, close, pair, sine, table


@parametrize_with_checks([GP()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_pipelines_and_model_selection():
    X, y = table(150)
    folds, pipeline = KFold(3), make_pipeline(StandardScaler(), GP())
    assert cross_val_score(pipeline, X, y, cv=folds).mean() > 0.9
    assert pipeline.fit(X, y).predict(X, return_std=True)[1].shape == (150,)
    model = GP(k.RBF(), alpha=0.01, optimizer=None)
    search = GridSearchCV(model, {"kernel__length_scale": [0.01, 1.5, 100.0]}, cv=folds)
    assert search.fit(X, y).best_params_ == {"kernel__length_scale": 1.5}


@pytest.mark.parametrize("kernel", [None, ard(1)])
def test_the_learned_kernel_reproduces_the_model(kernel):
    X, y = sine()
    y = 30 * y + (1000 if kernel is None else 0)
    model = GP(kernel).fit(X, y)
    again = GP(model.kernel_, optimizer=None).fit(X, y)
    assert isinstance(model.kernel_, AutoMatern) == (kernel is None)
    assert (model.y_scale_ != 1) == (kernel is None)
    np.testing.assert_array_equal(
        again.predict(SINE_GRID, True), model.predict(SINE_GRID, True)
    )
    assert again.log_marginal_likelihood_value_ == model.log_marginal_likelihood_value_


def test_alpha_is_in_ys_units_unless_normalize_y_is_true():
    X, Y = table(50, targets=2)
    kernel = AutoMatern(1.0, [1.0, 2.0, 3.0], 0.01)
    model = GP(kernel, alpha=0.5, optimizer=None).fit(X, Y)
    for t, y in enumerate(Y.T):
        ours, theirs = pair(kernel, X, y, alpha=0.5 / y.var(), normalize_y=True)
        close(model.predict(X)[:, t], theirs.predict(X))
        close(ours.predict(X), theirs.predict(X))
    close(model.noise_variance_, 0.01 * Y.var(axis=0))


@pytest.mark.parametrize("level", [0.3, 1e20])
def test_a_spread_that_is_only_rounding_counts_as_none(level):
    X = sine()[0]
    y = np.where(np.arange(60) % 2, level, np.nextafter(level, np.inf))
    model = GP().fit(X, y)
    assert model.y_scale_ == 1
    assert not model.y_train_.any()
    close(model.predict(SINE_GRID), np.full(200, level), 1e-15)


def test_data_is_copied_unless_asked_and_never_changed():
    X, y = table(30)
    X.flags.writeable = y.flags.writeable = False
    assert GP(ard(), optimizer=None, copy_X_train=False).fit(X, y).X_train_ is X
    model = GP(ard(), optimizer=None).fit(X, y)
    assert not np.shares_memory(model.X_train_, X)
    assert not np.shares_memory(model.y_train_, y)


def test_changing_the_fitted_kernel_leaves_predictions_alone():
    X, y = table(30)
    model = GP(Laplacian(), optimizer=None).fit(X, y)
    before = model.predict(X + 0.1)
    model.log_marginal_likelihood([1.0], clone_kernel=False)
    assert model.kernel_.theta == pytest.approx([1.0])
    np.testing.assert_array_equal(model.predict(X + 0.1), before)


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_a_failed_fit_leaves_the_model_as_it_was(error):
    def failing(objective, theta, bounds):
        objective(theta)
        raise error

    X, y = table(30)
    model = GP(optimizer=failing)
    with pytest.raises(error):
        model.fit(X, y)
    assert vars(model) == vars(GP(optimizer=failing))
    before = model.set_params(optimizer=None).fit(X, y).predict(X, return_std=True)
    with pytest.raises(error):
        model.set_params(optimizer=failing).fit(*table(40, d=2))
    np.testing.assert_array_equal(model.predict(X, return_std=True), before)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("kernel", k.RBF),
        ("kernel", k.CompoundKernel([k.RBF()])),
        ("alpha", -1.0),
        ("alpha", np.ones(3)),
        ("optimizer", "adam"),
        ("n_restarts_optimizer", -1),
        ("normalize_y", "yes"),
        ("n_targets", 2),
        ("block_size", 0),
        ("block_size", 2.5),
        ("init", "random"),
        ("max_iter", -1),
        ("tol", np.nan),
        ("trend", "quadratic"),
        ("trend", lambda X: X[:3]),
        ("log_prior", lambda theta: -np.inf),
        ("verbose", "loud"),
    ],
)
def test_a_bad_parameter_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        GP(**{name: value}).fit(*sine())


def test_bad_hyperparameters_are_named():
    with pytest.raises(ValueError, match="must be positive"):
        GP(k.RBF(-1.0)).fit(*sine())
    with pytest.raises(ValueError, match="number of dimensions"):
        GP(k.RBF([1.0, 2.0])).fit(*sine())
    with pytest.raises(ValueError, match="NaN"):
        GP(k.RBF(0.0), optimizer=None).fit(*sine())
    with pytest.raises(ValueError, match="3 free"):
        GP().fit(*sine()).log_marginal_likelihood([0.0])


def test_results_that_need_a_fit_say_so():
    assert not hasattr(GP(), "L_")
    with pytest.raises(NotFittedError):
        GP().loo_predict()


def test_work_past_memory_and_disk_is_refused_before_it_starts():
    never = da.zeros((10**8, 2)).map_blocks(lambda block: 1 / 0, meta=np.empty((0, 0)))
    with pytest.raises(MemoryError, match=r"100,000,000 rows needs .* PiB.* of disk"):
        GP().fit(never, never[:, 0])
    with pytest.raises(MemoryError, match="100,000,000 rows"):
        GP().fit(*sine()).fit(never, never[:, 0])
    with pytest.raises(MemoryError, match="5,000,000 rows"):
        GP(solver="dense").fit(np.arange(5e6)[:, None], np.zeros(5_000_000))
    with pytest.raises(MemoryError, match=r"1,000,000 queries.*return_std"):
        GP().fit(*sine()).predict(np.zeros((10**6, 1)), return_cov=True)


def test_a_pipeline_passes_return_std_on_under_metadata_routing():
    X, y = sine()
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(StandardScaler(), GP()).fit(X, y)
        close(
            pipeline.predict(X, return_std=True), GP().fit(X, y).predict(X, True), 1e-3
        )


def test_a_refit_keeps_a_subclasss_attributes_and_drops_stale_ones():
    model = GP(trend="constant").fit(*sine())
    model.own_ = 1
    model.set_params(trend=None).fit(*sine())
    assert model.own_ == 1
    assert not hasattr(model, "trend_coef_")
