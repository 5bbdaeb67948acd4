import dask.array as da
import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st

from daskgp.linalg import cho_solve, cholesky, solve_triangular
from tests.support import close


def positive_definite(n, seed=0):
    A = np.random.default_rng(seed).normal(size=(n, n))
    return A @ A.T + n * np.eye(n)


@given(
    n=st.integers(1, 40),
    chunks=st.tuples(st.integers(5, 50), st.integers(5, 50)),
    block_size=st.none() | st.integers(5, 45),
    lower=st.booleans(),
)
def test_cholesky_equals_lapack_for_any_chunks(n, chunks, block_size, lower):
    A = positive_definite(n)
    half = np.where(np.tri(n, dtype=bool), A, np.nan)
    lazy = da.from_array(half if lower else half.T, chunks=chunks)
    L = cholesky(lazy, lower, block_size=block_size)
    close(L.compute(), scipy.linalg.cholesky(A, lower), 1e-13)


@given(
    n=st.integers(1, 40),
    columns=st.sampled_from([(), (1,), (2,), (9,)]),
    block_size=st.integers(5, 45),
    lower=st.booleans(),
    trans=st.sampled_from([0, 1, "N", "T"]),
)
def test_triangular_solve_reads_only_its_triangle(n, columns, block_size, lower, trans):
    A = positive_definite(n) + np.triu(np.ones((n, n)))
    b = np.random.default_rng(1).normal(size=(n, *columns))
    x = solve_triangular(
        da.from_array(A, chunks=7), b, trans, lower, block_size=block_size
    )
    close(x.compute(), scipy.linalg.solve_triangular(A, b, trans, lower), 1e-12)


@pytest.mark.parametrize("lower", [True, False])
def test_cho_solve_with_many_columns_leaves_inputs_unchanged(any_backend, lower):
    A, B = positive_definite(430), np.random.default_rng(1).normal(size=(430, 1100))
    a, b = da.from_array(A, chunks=(100, 170)).persist(), da.from_array(B, chunks=300)
    x = cho_solve((cholesky(a, lower, block_size=220), lower), b, block_size=220)
    close(x.compute(), np.linalg.solve(A, B), 1e-12)
    np.testing.assert_array_equal(a.compute(), positive_definite(430))


def test_integers_and_unknown_chunks_are_accepted():
    A = np.array([[4, 2, 0], [2, 5, 2], [0, 2, 10]])
    lazy = da.from_array(A, chunks=2)
    L = cholesky(lazy[lazy[:, 0] >= 0], lower=True)
    close(L.compute(), [[2, 0, 0], [1, 2, 0], [0, 1, 3]], 1e-15)


@pytest.mark.parametrize("bad", [-1.0, np.nan, np.inf])
def test_breakdown_is_an_error_and_never_nan(bad):
    A = np.eye(12)
    A[7, 7] = bad
    with pytest.raises(np.linalg.LinAlgError, match="not positive definite"):
        cholesky(A, block_size=3).compute()


def test_bad_operands_are_named():
    with pytest.raises(ValueError, match="square"):
        cholesky(np.ones((3, 4)))
    with pytest.raises(TypeError, match="real"):
        cholesky(np.eye(2, dtype=complex))
    with pytest.raises(ValueError, match=r"shape \(3,\)"):
        solve_triangular(np.eye(3), np.ones(4))
    with pytest.raises(TypeError, match="side"):
        cho_solve(np.eye(2), np.ones(2))
    with pytest.raises(np.linalg.LinAlgError, match="singular"):
        solve_triangular(np.diag([1.0, 0.0]), np.ones(2)).compute()
