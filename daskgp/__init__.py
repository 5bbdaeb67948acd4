"""Exact Gaussian process regression on Dask, behind the scikit-learn API."""

from . import kernels, linalg, metrics
from ._gp import DistributedExactGPRegressor
from ._linear import ParallelSGDRegressor
from ._plan import Plan, plan
from ._selection.subsets import Subsets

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
