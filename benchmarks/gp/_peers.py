"""The same model in each peer: amplitude x Matern 5/2, a scale per feature, noise.

GPy's environment imports this too.
"""

import numpy as np
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

NOISE = 0.1
NEW_ROWS, QUERIES = 100, 100  # In the benchmark of features.
PRIOR_STD = 2.0  # Of each log length scale, in a fit with a prior.


def sklearn_kernel(n_features):
    """Return the kernel, at the starting values that every library is given."""
    return ConstantKernel(1.0) * Matern(np.ones(n_features), nu=2.5) + WhiteKernel(
        NOISE
    )
