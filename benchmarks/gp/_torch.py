"""GPyTorch's side of the benchmarks."""

from functools import cache

import numpy as np
lazy import gpytorch
lazy import torch
lazy from linear_operator.operators import DiagLinearOperator

from ._peers import NEW_ROWS, NOISE


class Torch:
    """GPyTorch's exact GP in float64, by Cholesky or by its default iterations."""

    def __init__(self, X, y, cholesky=True):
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
        mll = gpytorch.mlls.ExactMarginalLogLikelihood(
            self.model.likelihood, self.model
        )
        with self.solver(), torch.set_grad_enabled(gradient):
            value = mll(self.model.train()(self.X), self.y) * len(self.y)
            if gradient:
                value.backward()
        return value.item()

    def predict(self, queries, return_std=False):
        """Return the predictive mean, or the std."""
        skip = gpytorch.settings.skip_posterior_variances(not return_std)
        with self.solver(), torch.no_grad(), skip:
            result = self.model.eval()(torch.tensor(queries))
            return (result.stddev if return_std else result.mean).numpy()


def features(X, y, n):
    A, b, new, kernels = X[:n], y[:n], slice(n, n + NEW_ROWS), gpytorch.kernels
    noise, truth = torch.tensor(np.linspace(0, 1, n)), torch.tensor(b)

    def known_noise():
        peer = Torch(A, b)
        likelihood = gpytorch.likelihoods.FixedNoiseGaussianLikelihood(NOISE + noise)
        peer.model.likelihood = likelihood
        return peer.likelihood(gradient=False)

    def periodic():
        peer = Torch(A, b)
        season = kernels.PeriodicKernel(active_dims=[0, 1])
        peer.model.kernel = (season + kernels.RBFKernel(active_dims=[2, 3])).double()
        return peer.likelihood(gradient=False)

    def add_rows(peer):
        with torch.no_grad(), peer.solver():
            peer.model.get_fantasy_model(torch.tensor(X[new]), torch.tensor(y[new]))

    @cache
    def fitted():
        peer = Torch(A, b)
        peer.predict(X[-2:])
        add_rows(peer)  # The first call also inverts the factor.
        return peer

    normal = gpytorch.distributions.MultivariateNormal(
        0 * truth, DiagLinearOperator((1 + noise) ** 2)
    )
    return {
        "known noise": (None, known_noise),
        "periodic on columns": (None, periodic),
        "new rows": (fitted, lambda: add_rows(fitted())),
        "nlpd": (
            None,
            lambda: gpytorch.metrics.negative_log_predictive_density(normal, truth),
        ),
    }
