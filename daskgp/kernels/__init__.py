"""Kernels that add to scikit-learn's, and are valid in its own estimators too."""

from ._auto_matern import AutoMatern
from ._categorical import Categorical
from ._periodic import Periodic
from ._wrappers import OnColumns, OnSphere

__all__ = ["AutoMatern", "Categorical", "OnColumns", "OnSphere", "Periodic"]
