"""Dense operations on one tile. Tiles reach BLAS and LAPACK only through here.

SciPy's wrappers hold the GIL, so these call the same routines through the function
pointers that SciPy publishes for Cython. Operands may be row- or column-major views.
Triangular operands are lower, and their upper parts are never read. Operations
are in place, in the precision of what they overwrite: float64 or float32. Those that
tasks call return it.
"""

import ctypes
from contextlib import nullcontext
from functools import cache, lru_cache
from typing import Any

import numpy as np
import scipy
from numba.extending import get_cython_function_address

from .._common.jit import compiled
from .._common.typing import Array
from .._runtime.workarounds import blas_kernels, one_blas_thread

# OpenBLAS's triangular routines can run at 25% to 75% of the rate of its matrix product.
# Halving a triangle until it is this small moves most of their work into products.
_SOLVE_LEAF = 96
_INVERT_LEAF = 64
# OpenBLAS 0.3.30's threaded Cholesky crashes the process on very large matrices.
_THREADED_ROWS = 8192
# Entries from which it shares a matrix-vector product between threads.
_THREADED_VECTOR = 460_800
_BUILD = scipy.show_config("dicts")["Build Dependencies"]["blas"]
_Integer = ctypes.c_int64 if _BUILD["cython blas ilp64"] else ctypes.c_int32


def _bind(library: str, name: str, n_arguments: int) -> dict[int, Any]:
    """Return a routine for float32 and for float64, by the bytes in a number."""
    module = f"scipy.linalg.cython_{library}"
    prototype = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * n_arguments)
    return {
        size: prototype(get_cython_function_address(module, prefix + name))
        for size, prefix in ((4, "s"), (8, "d"))
    }


_gemm = _bind("blas", "gemm", 13)
_gemv = _bind("blas", "gemv", 11)
_syrk = _bind("blas", "syrk", 10)
_trmm = _bind("blas", "trmm", 11)
_trsm = _bind("blas", "trsm", 11)
_trsv = _bind("blas", "trsv", 8)
_getrf = _bind("lapack", "getrf", 6)
_lauum = _bind("lapack", "lauum", 5)
_potrf = _bind("lapack", "potrf", 5)
_trtri = _bind("lapack", "trtri", 6)


@lru_cache(maxsize=4096)
def _int(value: int) -> Any:
    return ctypes.byref(_Integer(value))


@lru_cache(maxsize=16)
def _real(value: float, size: int) -> Any:
    return ctypes.byref((ctypes.c_double if size == 8 else ctypes.c_float)(value))


def _is_column_major(a: Array) -> bool:
    (rows, columns), (down, across), size = a.shape, a.strides, a.itemsize
    return (down == size or rows == 1) and (across >= size * rows or columns == 1)


def _matrix(a: Array) -> tuple[int, Any]:
    """Return the address and leading dimension of a column-major view."""
    rows, columns = a.shape
    return a.ctypes.data, _int(a.strides[1] // a.itemsize if columns > 1 else rows)


def _column_major(a: Array, like: Array) -> Array:
    # Arrays from another worker can be unaligned, and then round differently.
    if a.flags.aligned and a.dtype == like.dtype and _is_column_major(a):
        return a
    return np.array(a, dtype=like.dtype, order="F")


def _operand(a: Array, like: Array) -> tuple[Array, bytes]:
    """Return ``a`` or its transpose as a column-major view, and BLAS's flag for it."""
    if _is_column_major(a):
        return _column_major(a, like), b"N"
    return _column_major(a.T, like), b"T"


def _lapack(routine: Any, a: Array, *flags: bytes) -> None:
    info = _Integer()
    with one_blas_thread() if len(a) > _THREADED_ROWS else nullcontext():
        routine[a.itemsize](b"L", *flags, _int(len(a)), *_matrix(a), ctypes.byref(info))
    if info.value < 0:
        raise RuntimeError(f"A bug in daskgp: LAPACK refused argument {-info.value}.")
    if info.value:
        raise np.linalg.LinAlgError(f"LAPACK stopped with info = {info.value}.")


@compiled()
def add_columns(y: Array, At: Array, x: Array, scale: float) -> None:
    """y += scale A x. Reading eight columns at once keeps more loads in flight."""
    whole = len(At) - len(At) % 8
    for j in range(0, whole, 8):
        columns, factors = At[j : j + 8], x[j : j + 8]
        for i in range(len(y)):
            total = y.dtype.type(0)
            for c in range(8):
                total += columns[c, i] * factors[c]
            y[i] += scale * total
    for j in range(whole, len(At)):
        for i in range(len(y)):
            y[i] += scale * (At[j, i] * x[j])


def add_product(C: Array, A: Array, B: Array, scale: float = 1.0) -> None:
    """C += scale A B."""
    is_vector = C.shape[1] == 1 < len(C) and C.flags.c_contiguous
    if is_vector and A.flags.f_contiguous and A.size < _THREADED_VECTOR:
        add_columns(
            C.ravel(), _column_major(A, C).T, _column_major(B, C).ravel(), scale
        )
        return
    if len(C) == 1 or not _is_column_major(C):
        C, A, B = C.T, B.T, A.T
    (m, n), k, size = C.shape, A.shape[1], C.itemsize
    A, flag_a = _operand(A, C)
    alpha, one = _real(scale, size), _real(1.0, size)
    if n == 1 and _is_column_major(C):
        B, shape = _column_major(B, C), map(_int, A.shape)
        x, y, step = B.ctypes.data, C.ctypes.data, _int(1)
        _gemv[size](flag_a, *shape, alpha, *_matrix(A), x, step, one, y, step)
    elif _is_column_major(C):
        B, flag_b = _operand(B, C)
        sizes = _int(m), _int(n), _int(k)
        _gemm[size](
            flag_a, flag_b, *sizes, alpha, *_matrix(A), *_matrix(B), one, *_matrix(C)
        )
    else:  # One row of a column-major matrix.
        C += scale * ((A if flag_a == b"N" else A.T) @ B)


def add_square(C: Array, A: Array, scale: float = 1.0) -> None:
    """C += scale A A^T, in the lower triangle of a column-major C."""
    shape, size = map(_int, A.shape), C.itemsize
    A, flag = _operand(A, C)
    alpha, one = _real(scale, size), _real(1.0, size)
    _syrk[size](b"L", flag, *shape, alpha, *_matrix(A), one, *_matrix(C))


def _triangular(
    routine: Any, L: Array, B: Array, transpose: bool, scale: float = 1.0
) -> None:
    side = b"L"
    if not _is_column_major(B):
        side, B, transpose = b"R", B.T, not transpose
    flags = side, b"L", b"T" if transpose else b"N", b"N"
    shape, alpha = map(_int, B.shape), _real(scale, B.itemsize)
    routine[B.itemsize](*flags, *shape, alpha, *_matrix(L), *_matrix(B))


def multiply(L: Array, B: Array, transpose: bool = False, scale: float = 1.0) -> Array:
    """B = scale L B, or scale L^T B."""
    _triangular(_trmm, _column_major(L, B), B, transpose, scale)
    return B


def _half(n: int) -> int:
    return (n // 2 + 15) // 16 * 16


def solve_vector(L: Array, x: Array, transpose: bool) -> None:
    """x = L^-1 x, or L^-T x, for a contiguous x."""
    L, flag = _column_major(L, x), b"T" if transpose else b"N"
    _trsv[x.itemsize](
        b"L", flag, b"N", _int(len(L)), *_matrix(L), x.ctypes.data, _int(1)
    )


@cache
def _solve_leaf() -> int:
    """Return the most rows to solve at once. The AVX2 kernel needs little help."""
    return 640 if blas_kernels() <= {"Haswell", "Zen"} else _SOLVE_LEAF


def solve(L: Array, B: Array, transpose: bool = False) -> Array:
    """B = L^-1 B, or L^-T B. Fastest when B is row-major."""
    L = _column_major(L, B)
    n, columns = B.shape
    if columns == 1 and _is_column_major(B):
        solve_vector(L, B, transpose)
    elif n <= _SOLVE_LEAF or columns < _SOLVE_LEAF or n <= _solve_leaf():
        _triangular(_trsm, L, B, transpose)
    elif transpose:
        h = _half(n)
        solve(L[h:, h:], B[h:], True)
        add_product(B[:h], L[h:, :h].T, B[h:], -1.0)
        solve(L[:h, :h], B[:h], True)
    else:
        h = _half(n)
        solve(L[:h, :h], B[:h])
        add_product(B[h:], L[h:, :h], B[:h], -1.0)
        solve(L[h:, h:], B[h:])
    return B


def cholesky(A: Array) -> None:
    """Overwrite the lower triangle of a column-major A with its Cholesky factor."""
    _lapack(_potrf, A)
    if not np.isfinite(A.diagonal()).all():  # OpenBLAS lets NaN through.
        raise np.linalg.LinAlgError("The matrix is not finite.")


def lu(A: Array) -> Array:
    """Overwrite a column-major A with L and U of ``A[order]``, and return that order."""
    swaps, order = np.empty(min(A.shape), _Integer), list(range(len(A)))
    _getrf[A.itemsize](
        *map(_int, A.shape), *_matrix(A), swaps.ctypes.data, ctypes.byref(_Integer())
    )
    for i, j in enumerate(swaps.tolist()):
        order[i], order[j - 1] = order[j - 1], order[i]
    return np.array(order)


def invert(L: Array) -> Array:
    """L = L^-1, for a column-major L."""
    if len(L) <= _INVERT_LEAF:
        _lapack(_trtri, L, b"N")
        return L
    h = _half(len(L))
    invert(L[:h, :h])
    invert(L[h:, h:])
    multiply(L[h:, h:], L[h:, :h], scale=-1.0)
    multiply(L[:h, :h], L[h:, :h].T, transpose=True)
    return L


def gram(L: Array) -> Array:
    """L = L^T L, in the lower triangle of a column-major L."""
    _lapack(_lauum, L)
    return L
