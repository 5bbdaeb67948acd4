"""The float32 factor and the sampled inverse, against SciPy in float64."""

import numpy as np
import pytest
from scipy.linalg import solve_triangular
from sklearn.gaussian_process.kernels import RBF

from daskgp.kernels._covariance import Covariance
from daskgp.linalg._factor import Matrix
from daskgp.linalg._rounded import RoundedSolver, rounding
from daskgp.linalg._tiled import TiledSolver
from tests.support import C, ard, close, table


def matrix(kernel, X, noise):
    A = Matrix(Covariance.of(kernel, X).block, X, np.full(len(X), noise))
    return A, kernel(X) + noise * np.eye(len(X))


def assembled(factor):
    L = np.zeros((factor.n, factor.n))
    for (i, j), tile in factor.L.items():
        L[factor.rows[i], factor.rows[j]] = tile if factor.is_local else tile.result()
    return np.tril(L)


def test_the_correction_removes_most_of_the_rounding(any_backend):
    X = table(700, 5)[0]
    A, dense = matrix(C(1.0) * RBF(2.0), X, 1e-2)
    Y = np.linalg.cholesky(dense) @ np.random.default_rng(1).normal(0, 2, (700, 2))
    # True rounding errors depend on the BLAS, so a larger and known one is added.
    factor = RoundedSolver(200).factorise(A._replace(diagonal=1.03 * A.diagonal))
    solved = factor.solve(Y)
    exact = np.vdot(Y, np.linalg.solve(dense, Y)) + 2 * np.linalg.slogdet(dense)[1]
    rough = np.vdot(Y, solved) + 2 * factor.log_determinant
    correction, size = rounding(factor, A, Y, solved)

    L = assembled(factor)
    E = solve_triangular(L, solve_triangular(L, dense, lower=True).T, lower=True)
    assert size == pytest.approx(np.linalg.norm(E - np.eye(700)), rel=0.15)
    assert abs(rough - exact) > 20
    assert abs(rough + correction - exact) < 0.5


def test_a_smooth_kernel_with_little_noise_is_within_reach():
    X, y = table(600)
    A, _ = matrix(C(1e4) * RBF(5.0), X, 1e-4)  # Plain float32 cannot factorise this.
    factor = RoundedSolver(200).factorise(A)
    assert rounding(factor, A, y[:, None], factor.solve(y[:, None])).size < 0.5
    assert {t.dtype for (_, j), t in factor.L.items() if j} == {np.dtype("float32")}


def test_short_length_scales_leave_no_subnormal_numbers():
    X = np.linspace(0, 400, 600)[:, None]
    L = np.abs(assembled(RoundedSolver(200).factorise(matrix(RBF(), X, 0.1)[0])))
    assert L[128:, 128:][np.tril_indices(472)].min() ** 2 > np.finfo("float32").tiny


def test_a_matrix_beyond_float32_is_not_positive_definite():
    with pytest.raises(np.linalg.LinAlgError):
        RoundedSolver(100).factorise(matrix(C(1e60) * RBF(0.1), table(300)[0], 1.0)[0])


def weighted_trace(inverse, A, B, U, V):
    W = U @ V.T * inverse
    return np.array([np.tril(W).sum() * 2 - W.trace() if B is None else 2 * W.sum()])


def test_the_sampled_inverse_tends_to_the_inverse_whatever_the_tiles(any_backend):
    X, U = table(500, targets=2)
    A, dense = matrix(ard(), X, 0.0)
    factors = [TiledSolver(size).factorise(A) for size in (170, 250)]
    tiled, whole = (f.contract_inverse(weighted_trace, np.abs(U), 400) for f in factors)
    close(tiled, whole)
    W = np.abs(U) @ np.abs(U).T
    assert tiled[0] == pytest.approx((W * np.linalg.inv(dense)).sum(), rel=0.3)
    Z = factors[0].probes(400)
    close(tiled[0], (W * (Z @ Z.T)).sum() / 400)
    assert np.vdot(Z, dense @ Z) / 400 == pytest.approx(500)
