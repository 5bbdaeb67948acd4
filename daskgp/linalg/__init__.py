"""Cholesky factorisation and triangular solves for Dask arrays of any chunks."""

from ._arrays import cho_solve, cholesky, solve_triangular

__all__ = ["cho_solve", "cholesky", "solve_triangular"]
