import ctypes
from unittest import mock

import numpy as np
import pytest
import scipy.linalg
from hypothesis import given, settings
from hypothesis import strategies as st
from threadpoolctl import threadpool_limits

from daskgp.linalg import _blas as blas
from tests.runtime.support import blas_threads
from tests.support import close

sizes = st.sampled_from([1, 2, 7, 65, 97, 200])
layouts = st.sampled_from(["C", "F", "C view", "F view"])


def matrix(rows, columns, layout, seed):
    values = np.random.default_rng(seed).normal(size=(rows + 2, columns + 3))
    view = np.array(values, order=layout[0])[1:-1, 2:-1]
    return view if "view" in layout else np.array(view, order=layout)


@settings(max_examples=300)
@given(sizes, sizes, sizes, layouts, layouts, layouts)
def test_product_in_any_layout(m, n, k, a, b, c):
    A, B, C = matrix(m, k, a, 0), matrix(k, n, b, 1), matrix(m, n, c, 2)
    expected = C - A @ B
    blas.add_product(C, A, B, -1.0)
    close(C, expected, 1e-13)


@settings(max_examples=200)
@given(sizes, sizes, layouts, layouts, st.booleans(), st.sampled_from(["Zen", None]))
def test_solve_and_multiply_in_any_layout(n, k, a, b, transpose, processor):
    L, B = matrix(n, n, a, 0), matrix(n, k, b, 1)
    np.fill_diagonal(L, n + 1)
    original = B.copy()
    with mock.patch.multiple(
        blas, blas_kernels=lambda: {processor}, _solve_leaf=blas._solve_leaf.__wrapped__
    ):
        blas.solve(L, B, transpose)
    close(B, scipy.linalg.solve_triangular(L, original, int(transpose), True), 1e-13)
    blas.multiply(L, B, transpose)
    close(B, original, 1e-13)


@given(sizes)
def test_inverse_of_a_triangle(n):
    L = matrix(n, n, "F", 0) + (n + 1) * np.eye(n, order="F")
    expected = np.linalg.inv(np.tril(L))
    blas.invert(L)
    close(np.tril(L), expected, 1e-13)


def test_unaligned_operands_round_like_aligned_ones():
    A = matrix(50, 50, "C", 0)
    shifted = np.frombuffer(b"x" + A.tobytes(), offset=1).reshape(A.shape)
    results = np.zeros((2, 50, 50))
    blas.add_product(results[0], A, A)
    blas.add_product(results[1], shifted, shifted)
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize(("rows", "threads"), [(8192, 5), (8193, 1)])
def test_a_very_large_cholesky_gets_one_thread(monkeypatch, rows, threads):
    seen = []
    monkeypatch.setitem(blas._potrf, 8, lambda *args: seen.append(blas_threads()))
    with threadpool_limits(5, "blas"):
        blas.cholesky(np.broadcast_to(1.0, (rows, rows)))
        assert (seen, blas_threads()) == ([{threads}], {5})


def test_a_bad_argument_is_not_taken_for_a_bad_matrix():
    with pytest.raises(np.linalg.LinAlgError):
        blas.cholesky(-np.eye(3, order="F"))
    with pytest.raises(RuntimeError, match=r"bug in daskgp.* argument 4"):
        blas.cholesky(np.eye(3, order="C"))  # Its leading dimension comes out as 1.


def test_integers_are_as_wide_as_scipys_signatures_say():
    is_narrow = "(char *, int *," in repr(
        scipy.linalg.cython_lapack.__pyx_capi__["dpotrf"]
    )
    assert ctypes.sizeof(blas._Integer) == (4 if is_narrow else 8)
