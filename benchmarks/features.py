"""Leave-one-out, new rows, slopes and the rest, beside GPy's or GPyTorch's version.

Each is timed at 500 rows and at 20,000. GPy's own fit would not hold the larger size
in 24 GiB, so its posterior is assembled from a factor made beforehand.
"""

import copy
import warnings

import numpy as np
from sklearn.gaussian_process import kernels as k

from daskgp import DistributedExactGPRegressor
from daskgp.kernels import OnColumns, Periodic

from ._data import load, split, standardise
from ._harness import Run, best_time, options, print_table, print_targets
from ._peers import NOISE, Torch, sklearn_kernel

NEW_ROWS, QUERIES = 100, 100


def two_terms(n_features):
    return sklearn_kernel(n_features) + k.RBF(3.0)


def timings(works, n):
    return {
        name: best_time(work, 20 if n <= 500 else 1) for name, work in works.items()
    }


def ours(X, y, n):
    def fixed(kernel=None, **parameters):
        kernel = kernel or sklearn_kernel(X.shape[1])
        return DistributedExactGPRegressor(kernel, optimizer=None, **parameters)

    def works(n):
        A, b, new, queries = X[:n], y[:n], slice(n, n + NEW_ROWS), X[-QUERIES:]
        model, added = fixed().fit(A, b), fixed(two_terms(X.shape[1])).fit(A, b)
        columns = OnColumns(Periodic(1.0, 3.0), [0, 1]) + OnColumns(k.RBF(), [2, 3])
        return {
            "fit": lambda: fixed().fit(A, b),
            "known noise": lambda: fixed().fit(
                A, b, noise_variance=np.linspace(0, 1, n)
            ),
            "leave-one-out": lambda: model.loo_predict(return_std=True),
            # The copy shares the factor, and leaves the model itself as it is.
            "new rows": lambda: _sharing(model).partial_fit(X[new], y[new]),
            "slopes": lambda: model.predict_gradient(queries),
            "slopes with std": lambda: model.predict_gradient(queries, return_std=True),
            "components": lambda: added.predict_components(queries, return_std=True),
            "linear trend": lambda: fixed(trend="linear").fit(A, b),
            "periodic on columns": lambda: fixed(columns, alpha=NOISE).fit(A, b),
        }

    timings(works(200), 1000)
    return timings(works(n), n)


def _sharing(model):
    twin = object.__new__(type(model))
    vars(twin).update(vars(model))
    return twin


def gpy(X, y, n):
    import GPy
    from GPy.inference.latent_function_inference import ExactGaussianInference
    from GPy.inference.latent_function_inference.posterior import PosteriorExact

    warnings.simplefilter("ignore")
    A, b, queries = X[:n], y[:n, None], X[-QUERIES:]
    fitted = DistributedExactGPRegressor(two_terms(X.shape[1]), optimizer=None).fit(
        A, b
    )
    L, alpha = fitted.L_.T.compute().T, fitted.alpha_
    del fitted
    posterior = PosteriorExact(
        woodbury_chol=L, woodbury_vector=alpha, K=np.empty((0, 0))
    )
    matern, rbf = (
        GPy.kern.Matern52(X.shape[1], ARD=True),
        GPy.kern.RBF(X.shape[1], lengthscale=3.0),
    )

    def leave_one_out():
        # GPy keeps the inverse after its first use, so each run gets a fresh copy.
        return ExactGaussianInference().LOO(matern, A, b, None, copy.copy(posterior))

    # Copies of the queries keep GPy from answering out of its cache.
    works = {
        "leave-one-out": leave_one_out,
        "components": lambda: [
            posterior._raw_predict(part, queries.copy(), A) for part in (matern, rbf)
        ],
        "slopes": lambda: matern.gradients_X(alpha.T, queries.copy(), A),
    }
    return timings(works, n)


def torch(X, y, n):
    import gpytorch
    import torch

    warnings.simplefilter("ignore")
    A, b = X[:n], y[:n]
    kernels = gpytorch.kernels

    def known_noise():
        peer = Torch(A, b)
        noise = torch.tensor(NOISE + np.linspace(0, 1, n))
        peer.model.likelihood = gpytorch.likelihoods.FixedNoiseGaussianLikelihood(noise)
        return peer.likelihood(gradient=False)

    def periodic():
        peer = Torch(A, b)
        parts = (
            kernels.PeriodicKernel(active_dims=[0, 1]),
            kernels.RBFKernel(active_dims=[2, 3]),
        )
        peer.model.kernel = (parts[0] + parts[1]).double()
        return peer.likelihood(gradient=False)

    row = timings({"known noise": known_noise, "periodic on columns": periodic}, n)
    peer, new = Torch(A, b), slice(n, n + NEW_ROWS)
    peer.predict(X[-2:], return_std=True)

    def new_rows():
        with torch.no_grad(), peer.solver():
            peer.model.get_fantasy_model(torch.tensor(X[new]), torch.tensor(y[new]))

    new_rows()  # The first call also inverts the factor.
    return row | timings({"new rows": new_rows}, n)


def one_row_calls(X, y):
    """Time a prediction after 1,000 one-row calls, and after one fit on the same rows."""
    kernel, queries = sklearn_kernel(X.shape[1]), X[-1000:]
    grown = DistributedExactGPRegressor(kernel, optimizer=None).fit(X[:1000], y[:1000])
    for i in range(1000, 2000):
        grown.partial_fit(X[i : i + 1], y[i : i + 1])
    whole = DistributedExactGPRegressor(kernel, optimizer=None).fit(X[:2000], y[:2000])
    return {
        name: best_time(lambda model=model: model.predict(queries, return_std=True), 10)
        for name, model in (("grown", grown), ("whole", whole))
    }


def main():
    parser = options(__doc__)
    parser.add_argument(
        "--torch-rows", type=int, default=20_000, help="GPyTorch's larger size"
    )
    args = parser.parse_args()
    run = Run("features", args)
    X, y, _, _ = split(*map(standardise, load("protein", args.data)), 21_000, 0)
    sizes, own, peers, targets = sorted({500, args.torch_rows, 20_000}), {}, {}, []
    for n in sizes:
        own[n] = run.measure(f"daskgp {n}", ours, X=X, y=y, n=n)
        for name, workload in ("GPy", gpy), ("GPyTorch", torch):
            if n not in (500, 20_000 if name == "GPy" else args.torch_rows):
                continue
            row = run.measure(f"{name} {n}", workload, X=X, y=y, n=n)
            peers |= {
                (n, work): (name, row[work]) for work in row if work != "foreign_cores"
            }
    table = []
    for work in [work for work in own[500] if work != "foreign_cores"]:
        cells = [f"{own[n][work]:.3g} s" for n in sizes]
        for i, n in enumerate(sizes):
            if (n, work) in peers:
                name, seconds = peers[n, work]
                cells[i] += f" ({seconds / own[n][work]:.1f}x {name})"
                targets.append(
                    (
                        f"{work}, {n:,}: speed over {name}'s",
                        seconds / own[n][work],
                        ">=",
                        2,
                    )
                )
        table.append([work, *cells])
    print_table(["Work", *(f"n = {n:,}" for n in sizes)], table)
    big, calls = own[20_000], run.measure("one-row calls", one_row_calls, X=X, y=y)
    print_targets(
        [
            *targets,
            (
                "Leave-one-out, 20,000: time over a fit's",
                big["leave-one-out"] / big["fit"],
                "<=",
                1.3,
            ),
            (
                "100 new rows, 20,000: speed over a fit's",
                big["fit"] / big["new rows"],
                ">=",
                20,
            ),
            (
                "Prediction after 1,000 calls: time",
                calls["grown"] / calls["whole"],
                "<=",
                1.1,
            ),
        ]
    )


if __name__ == "__main__":
    main()
