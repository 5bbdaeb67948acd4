"""The same model in each peer: amplitude x Matern 5/2, a scale per feature, noise."""

import numpy as np
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

NOISE = 0.1


def sklearn_kernel(n_features):
    """Return the kernel, at the starting values that every library is given."""
    return ConstantKernel(1.0) * Matern(np.ones(n_features), nu=2.5) + WhiteKernel(
        NOISE
    )


def gpy_model(X, y):
    """Return GPy's model. Building it evaluates the likelihood and its gradient."""
    import GPy

    kernel = GPy.kern.Matern52(X.shape[1], ARD=True)
    return GPy.models.GPRegression(X, y[:, None], kernel, noise_var=NOISE)


def gpy_fixed_fit(X, y):
    """Return GPy's posterior: its least work, which still includes the inverse."""
    import GPy

    kernel = GPy.kern.Matern52(X.shape[1], ARD=True)
    likelihood = GPy.likelihoods.Gaussian(variance=NOISE)
    inference = GPy.inference.latent_function_inference.ExactGaussianInference()
    return inference.inference(kernel, X, likelihood, y[:, None])


class Torch:
    """GPyTorch's exact GP in float64, by Cholesky or by its default iterations."""

    def __init__(self, X, y, cholesky=True):
        import gpytorch
        import torch

        class Model(gpytorch.models.ExactGP):
            def forward(self, X):
                return gpytorch.distributions.MultivariateNormal(
                    torch.zeros(len(X), dtype=X.dtype), self.kernel(X)
                )

        self.X, self.y = torch.tensor(X), torch.tensor(y)
        self.model = Model(self.X, self.y, gpytorch.likelihoods.GaussianLikelihood())
        matern = gpytorch.kernels.MaternKernel(2.5, ard_num_dims=X.shape[1])
        self.model.kernel = gpytorch.kernels.ScaleKernel(matern)
        self.model.double()
        matern.lengthscale, self.model.kernel.outputscale = 1.0, 1.0
        self.model.likelihood.noise = NOISE
        self.solver = lambda: gpytorch.settings.max_cholesky_size(
            10**9 if cholesky else 800
        )

    def likelihood(self, gradient):
        """Return the log marginal likelihood, after computing its gradient if asked."""
        import torch
        from gpytorch.mlls import ExactMarginalLogLikelihood

        mll = ExactMarginalLogLikelihood(self.model.likelihood, self.model)
        with self.solver(), torch.set_grad_enabled(gradient):
            value = mll(self.model.train()(self.X), self.y) * len(self.y)
            if gradient:
                value.backward()
        return value.item()

    def predict(self, queries, return_std=False):
        """Return the predictive mean, or the std."""
        import gpytorch
        import torch

        skip = gpytorch.settings.skip_posterior_variances(not return_std)
        with self.solver(), torch.no_grad(), skip:
            result = self.model.eval()(torch.tensor(queries))
            return (result.stddev if return_std else result.mean).numpy()


def dask_array_fit(X, y):
    """Return the weights, from a GP written by hand with ``dask.array.linalg``."""
    import dask.array as da
    from threadpoolctl import threadpool_limits

    kernel, size = sklearn_kernel(X.shape[1]), min(len(X) // 5, 2000)
    blocks = [X[start : start + size] for start in range(0, len(X), size)]

    def tile(block_id=None):
        i, j = block_id
        if i < j:
            return np.zeros((size, size))
        return kernel(blocks[i], None if i == j else blocks[j])

    K = da.map_blocks(tile, chunks=((size,) * len(blocks),) * 2, meta=np.empty((0, 0)))
    with threadpool_limits(1):
        L = da.linalg.cholesky(K, lower=True)
        z = da.linalg.solve_triangular(L, da.from_array(y, chunks=size), lower=True)
        return da.linalg.solve_triangular(L.T, z).compute()
