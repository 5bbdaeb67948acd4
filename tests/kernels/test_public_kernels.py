import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as k
from sklearn.metrics.pairwise import haversine_distances

from daskgp import DistributedExactGPRegressor as GP
from daskgp.kernels import AutoMatern, OnColumns, OnSphere, Periodic
from tests.support import C, White, close, table

KERNELS = [
    AutoMatern(),
    AutoMatern(2.0, [1.0, 2.0], 0.1, noise_level_bounds="fixed"),
    OnColumns(C() * k.RBF(), 1),
    OnSphere(k.RBF(200.0)),
    Periodic(),
    Periodic([1.0, 2.0], [3.0, 4.0]),
    Periodic(1.0, [3.0, 4.0], "fixed"),
]


@pytest.mark.parametrize("kernel", KERNELS, ids=str)
def test_gradient_diagonal_and_clone_agree_with_values(kernel):
    X = table(12, d=2)[0]
    K, gradient = kernel(X, eval_gradient=True)
    close(kernel.diag(X), np.diag(K))
    close(clone(kernel)(X), K)
    assert kernel.bounds.shape == (kernel.n_dims, 2)
    differences = [
        kernel.clone_with_theta(kernel.theta + step)(X)
        - kernel.clone_with_theta(kernel.theta - step)(X)
        for step in 1e-6 * np.eye(kernel.n_dims)
    ]
    close(gradient, np.stack(differences, axis=2) / 2e-6, 1e-6)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("kernel", KERNELS, ids=str)
def test_scikit_learn_can_learn_them(kernel):
    model = GaussianProcessRegressor(kernel, alpha=0.1).fit(*table(30, d=2))
    assert model.log_marginal_likelihood_value_ > model.log_marginal_likelihood(
        kernel.theta
    )


def test_periodic_follows_its_formula_and_is_valid_on_a_grid():
    X = np.indices((4, 4)).reshape(2, -1).T / 3
    sines = np.sin(np.pi * (X[:, None] - X) / [1.0, 0.7]) / [0.5, 2.0]
    K = Periodic([0.5, 2.0], [1.0, 0.7])(X)
    close(K, np.exp(-2 * (sines**2).sum(axis=2)))
    assert np.linalg.eigvalsh(K)[0] > -1e-12


def test_sphere_uses_the_chord_across_the_date_line_and_poles():
    X = np.array(
        [[0, 179.5], [0, -179.5], [89.9, 0], [89.9, 180], [51.5, 0], [48.9, 2.3]]
    )
    chord = 2 * 6371 * np.sin(haversine_distances(np.radians(X)) / 2)
    close(OnSphere(k.RBF(300.0))(X), np.exp(-0.5 * (chord / 300) ** 2))
    with pytest.raises(ValueError, match="Swap the columns"):
        GP(OnSphere(k.RBF())).fit(X[:, ::-1], np.zeros(6))


def test_columns_are_chosen_by_name_and_the_users_kernel_is_unchanged():
    X, y = table(80)
    frame = pd.DataFrame(X, columns=["a", "b", "c"])

    def kernel(first, rest, inner):
        return OnColumns(AutoMatern(), first) + OnColumns(
            C() * OnColumns(k.RBF(), inner), rest
        )

    named = GP(kernel("a", ["b", "c"], "c"), normalize_y=True).fit(frame, y)
    numbered = GP(kernel(0, [1, 2], 1), normalize_y=True).fit(X, y)
    close(named.predict(frame), numbered.predict(X))
    assert named.score(frame, y) > 0.95
    assert named.kernel.k1.columns == "a"


@pytest.mark.parametrize(
    ("columns", "message"),
    [("z", "no column named 'z'"), (3, "3 features"), ([], "positions")],
)
def test_a_missing_column_is_named(columns, message):
    with pytest.raises(ValueError, match=message):
        GP(OnColumns(k.RBF(), columns) + White()).fit(*table(10))
