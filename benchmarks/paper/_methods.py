"""The methods of the paper's experiment.

Each takes raw ``X, y, X_test`` and a setting, and yields a ``Fit`` for each model that
it makes. The two approximations get the exact GP's kernel, standardised data, and
several attempts, of which the best on the training rows is kept.
"""

import math
import time
from collections import namedtuple
from contextlib import suppress
from copy import deepcopy
from functools import partial

import numpy as np
from sklearn.base import clone
from sklearn.cluster import KMeans
lazy import gpytorch
lazy import torch
lazy from gpytorch import variational
lazy from linear_operator.utils.errors import NanError, NotPSDError

from daskgp import DistributedExactGPRegressor, ParallelSGDRegressor, Subsets

from ..gp._peers import NOISE
from ..harness.data import standardise

BUDGETS = (0, 3, 7)
SUBSETS = {budget: f"daskgp, subsets, budget {budget}" for budget in BUDGETS}
DEFAULT, SVGP, FOURIER, LINEAR = "daskgp, defaults", "SVGP", "Fourier GP", "Linear"
NAMES = [DEFAULT, *SUBSETS.values(), SVGP, FOURIER, LINEAR]

_RATES = (0.03, 0.1)  # Adam's first step in SVGP.
_LENGTHS = (
    1.0,
    3.0,
    9.0,
) * 2  # First length scales; each attempt draws new frequencies.
_BATCH = 1024
_BATCHES_PER_STEP = 3  # SVGP's minibatches, for each step of L-BFGS that it may take.

Fit = namedtuple("Fit", "method seconds mean std notes")


def _timed_fit(model, X, y):
    clone(model).fit(X[:300], y[:300])  # Loads the compiled loops.
    start = time.perf_counter()
    model.fit(X, y)
    return time.perf_counter() - start


def defaults(X, y, X_test, setting, seed):
    model = DistributedExactGPRegressor()
    seconds = _timed_fit(model, X, y)
    notes = {"likelihood": model.log_marginal_likelihood_value_}
    yield Fit(DEFAULT, seconds, *model.predict(X_test, return_std=True), notes)


def subsets(X, y, X_test, setting, seed):
    """The paper's start. A smaller budget's search is the beginning of a larger one's."""
    DistributedExactGPRegressor().fit(X[:300], y[:300])  # Loads the compiled loops.
    start = Subsets(setting.subset_sizes, setting.subset_repeats)
    model = DistributedExactGPRegressor(
        init=start, max_iter=max(BUDGETS), random_state=seed
    )
    steps = [step for step in model.fit(X, y).history_ if step["stage"] == "full"]
    for budget in sorted(BUDGETS, reverse=True):
        step = steps[min(budget, len(steps) - 1)]
        if not np.array_equal(step["theta"], model.kernel_.theta):
            kernel = model.kernel_.clone_with_theta(step["theta"])
            model.set_params(kernel=kernel, optimizer=None).fit(X, y)
        notes = {"likelihood": model.log_marginal_likelihood_value_}
        mean, std = model.predict(X_test, return_std=True)
        yield Fit(SUBSETS[budget], step["seconds"], mean, std, notes)


def linear(X, y, X_test, setting, seed):
    """Least squares, with the training residuals' spread as its std."""
    model = ParallelSGDRegressor(random_state=seed)
    seconds = _timed_fit(model, X, y)
    std = np.full(len(X_test), np.std(y - model.predict(X)))
    yield Fit(LINEAR, seconds, model.predict(X_test), std, {})


def _tuned(method, train, choices, X, y, X_test, steps, seed):
    """Train with each choice, and keep the highest objective. Only its time counts."""
    data = standardise(X), standardise(y), standardise(X_test, X)
    train = partial(train, *map(torch.tensor, data), size=round(math.sqrt(len(y))))
    train(choices[0], steps=1, seed=seed)  # PyTorch loads much on first use.
    attempts = []
    for attempt, choice in enumerate(choices):
        own_seed = seed * len(choices) + attempt
        torch.manual_seed(own_seed)
        start = time.perf_counter()
        objective, predict = train(choice, steps=steps, seed=own_seed)
        attempts.append((objective, time.perf_counter() - start, choice, predict))
    finite = (attempt for attempt in attempts if math.isfinite(attempt[0]))
    objective, seconds, choice, predict = max(finite, key=lambda attempt: attempt[0])
    with torch.no_grad():
        mean, variance = (values.numpy() for values in predict())
    tuning = sum(attempt[1] for attempt in attempts)
    notes = {"objective": objective, "choice": choice, "tuning_seconds": tuning}
    mean, std = mean * y.std() + y.mean(), np.sqrt(variance) * y.std()
    return Fit(method, seconds, mean, std, notes)


def _minimise(loss, parameters, steps):
    options = {"tolerance_change": 1e-7, "line_search_fn": "strong_wolfe"}
    torch.optim.LBFGS(parameters, max_iter=steps, **options).step(loss)


def _train_svgp(X, y, X_test, rate, size, steps, seed):
    """Return the ELBO and a predictor.

    On minibatches, natural gradients move the variational distribution q, and Adam the
    hyperparameters and the inducing points, which start from k-means. That stops tens of
    nats short, so L-BFGS finishes on all the rows.
    """
    # Under the default softplus, Adam takes thousands of steps to reach a long scale.
    in_logs = partial(gpytorch.constraints.Positive, torch.exp, torch.log)

    class Model(gpytorch.models.ApproximateGP):
        def __init__(self, points):
            q = variational.NaturalVariationalDistribution(size)
            super().__init__(variational.VariationalStrategy(self, points, q))
            matern = gpytorch.kernels.MaternKernel(
                2.5, ard_num_dims=X.shape[1], lengthscale_constraint=in_logs()
            )
            matern.lengthscale = math.sqrt(X.shape[1])
            self.kernel = gpytorch.kernels.ScaleKernel(
                matern, outputscale_constraint=in_logs()
            )
            self.likelihood = gpytorch.likelihoods.GaussianLikelihood()
            self.kernel.outputscale, self.likelihood.noise = 1.0, NOISE

        def forward(self, X):
            mean = X.new_zeros(len(X))
            return gpytorch.distributions.MultivariateNormal(mean, self.kernel(X))

    centres = KMeans(size, n_init=1, random_state=seed).fit(X.numpy()).cluster_centers_
    model = Model(torch.tensor(centres)).double()
    elbo = gpytorch.mlls.VariationalELBO(model.likelihood, model, len(y))
    natural = gpytorch.optim.NGD(model.variational_parameters(), len(y), lr=0.3)
    adam = torch.optim.Adam(model.hyperparameters(), lr=rate)
    decay = torch.optim.lr_scheduler.CosineAnnealingLR
    schedules = [decay(o, _BATCHES_PER_STEP * steps) for o in (natural, adam)]
    exact_step = gpytorch.optim.NGD(model.variational_parameters(), len(y), lr=1.0)

    def loss(rows=slice(None)):
        model.zero_grad()
        (value := -elbo(model(X[rows]), y[rows])).backward()
        return value

    best = {"elbo": -math.inf, "state": deepcopy(model.state_dict())}

    def loss_at_best_q():
        loss()
        exact_step.step()  # With Gaussian noise, this one step is enough.
        value = loss()
        if (total := -value.item() * len(y)) > best["elbo"]:
            best.update(elbo=total, state=deepcopy(model.state_dict()))
        return value

    with suppress(NanError, NotPSDError):  # A wild step ends the attempt at its best.
        for _ in range(_BATCHES_PER_STEP * steps):
            loss(torch.randperm(len(y))[:_BATCH])
            for stepper in (natural, adam, *schedules):
                stepper.step()
        _minimise(loss_at_best_q, model.hyperparameters(), steps)
    model.load_state_dict(best["state"])

    def predict():
        predictions = [model.likelihood(model.eval()(b)) for b in X_test.split(_BATCH)]
        means, variances = zip(
            *((p.mean, p.variance) for p in predictions), strict=True
        )
        return torch.cat(means), torch.cat(variances)

    return best["elbo"], predict


def _train_fourier(X, y, X_test, length, size, steps, seed):
    """Return the log marginal likelihood and a predictor.

    The features are a cosine and a sine at each of ``size`` random frequencies. Their
    weights are integrated out exactly, and L-BFGS learns the hyperparameters.
    """
    (n, d), rng = X.shape, np.random.default_rng(seed)
    # The spectrum of Matern 5/2 is Student's t with 5 degrees of freedom.
    spectrum = rng.normal(size=(d, size)) / np.sqrt(rng.chisquare(5, size) / 5)
    frequencies = torch.tensor(spectrum)
    theta = torch.tensor(np.log([1.0, *[length] * d, NOISE]), requires_grad=True)

    def solve():
        values = theta.clamp(-12, 12).exp()  # Keeps a wild trial step finite.
        amplitude, lengths, noise = values[0], values[1:-1], values[-1]

        def features(rows):
            angles = rows @ (frequencies / lengths[:, None])
            return (
                torch.cat([angles.cos(), angles.sin()], 1) * (amplitude / size).sqrt()
            )

        F = features(X)
        gram = F.T @ F
        ridge = noise + 1e-12 * gram.trace()
        L = torch.linalg.cholesky(gram + ridge * torch.eye(2 * size, dtype=X.dtype))
        z = torch.linalg.solve_triangular(L, (F.T @ y)[:, None], upper=False)[:, 0]
        log_det = 2 * L.diagonal().log().sum() + (n - 2 * size) * ridge.log()
        value = -0.5 * ((y @ y - z @ z) / ridge + log_det + n * math.log(2 * math.pi))

        def predict():
            V = torch.linalg.solve_triangular(L, features(X_test).T, upper=False)
            return V.T @ z, ridge * (1 + V.square().sum(0))

        return value, predict

    def loss():
        theta.grad = None
        (value := -solve()[0] / n).backward()
        return value

    _minimise(loss, [theta], steps)
    with torch.no_grad():
        value, predict = solve()
    return value.item(), predict


def svgp(X, y, X_test, setting, seed):
    yield _tuned(SVGP, _train_svgp, _RATES, X, y, X_test, setting.steps, seed)


def fourier(X, y, X_test, setting, seed):
    yield _tuned(FOURIER, _train_fourier, _LENGTHS, X, y, X_test, setting.steps, seed)


METHODS = [defaults, subsets, linear, svgp, fourier]
