"""Exact Gaussian process regression on Dask, behind the scikit-learn API."""

# First, because deep within our own imports it causes page faults that cost 0.2 s.
import sklearn.gaussian_process as _  # noqa: F401

from . import kernels, linalg, metrics
from ._gp import DistributedExactGPRegressor
from ._linear import ParallelSGDRegressor
from ._plan import Plan, plan
from ._selection.subsets import Subsets

__version__ = "0.2.0.dev0"
__all__ = [
    "DistributedExactGPRegressor",
    "ParallelSGDRegressor",
    "Plan",
    "Subsets",
    "kernels",
    "linalg",
    "metrics",
    "plan",
]
