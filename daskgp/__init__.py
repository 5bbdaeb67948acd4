"""Exact Gaussian process regression on Dask, behind the scikit-learn API."""
