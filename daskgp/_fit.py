"""From settings and checked arrays to a posterior: the data, the search, then any jitter."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cache
from itertools import cycle
from typing import Any, NamedTuple, cast

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process.kernels import Kernel
from sklearn.utils import check_random_state

from ._common.typing import Array
from ._common.warnings import warn
from ._gaussian.copies import without_copies
from ._gaussian.data import Data
from ._gaussian.estimate import SearchLikelihood, n_factors_in_search
from ._gaussian.factor_cache import FactorCache, require_room, room_for_factors
from ._gaussian.hyperparameters import Hyperparameters
from ._gaussian.likelihood import Evaluation
from ._gaussian.posterior import (
    Posterior,
    condition,
    condition_with_jitter,
    kernel_matrices,
)
from ._runtime import stage
from ._runtime.placement import MATRIX
from ._selection.checkpoint import Checkpoint
from ._selection.diagnosis import bound_complaints
from ._selection.objective import Space
from ._selection.prior import check_prior
from ._selection.problem import Problem, Start
from ._selection.search import Optimum, maximise
from ._settings import Settings
from ._tables import Column, Design
from .kernels import AutoMatern
from .kernels._columns import attach, in_days
from .kernels._covariance import Covariance
from .kernels._metric import Metric
from .kernels._nodes import Role
from .kernels._prepare import adapt, check_kernel, copied
from .kernels._scales import Scales, has_gaps
from .linalg._choice import choose_solver
from .linalg._factor import Solver
from .linalg._tiled import TiledSolver

_MANY_ROWS = 100_000  # Fewer are prepared in a moment, and refused after that.
_GROWTH = 10  # Rows may grow this many times before learned values count as stale.


class Fit(NamedTuple):
    """A posterior, and how the search came to it."""

    posterior: Posterior
    n_iter: int
    history: list[dict[str, Any]]


def fit(
    settings: Settings,
    X: Array,
    y: Array,
    noise_variance: Any,
    weights: Array,
    columns: Sequence[Column],
    previous: Posterior | None,
    warm: Kernel | None,
) -> Fit:
    """Fit X and y, which are kept and not copied.

    The factors of the ``previous`` fit go once the arguments have passed their checks.
    ``warm`` is the kernel that a warm start continues from.
    """
    kernel = AutoMatern() if settings.kernel is None else copied(settings.kernel)
    is_auto = isinstance(settings.normalize_y, str)
    normalize = (
        isinstance(kernel, AutoMatern) if is_auto else bool(settings.normalize_y)
    )
    data = Data.of(
        *(X, y, noise_variance, weights),
        trend=_trend(settings, columns, X),
        normalize=normalize,
        alpha=settings.alpha,
        is_alpha_scaled=not is_auto,
        is_category=[column.is_category for column in columns],
    )
    covariance, scales = adapted(kernel, data, columns)
    is_free = settings.optimizer is not None and len(covariance.roles) > 0
    hyperparameters = Hyperparameters(
        kernel, covariance, n_learned=len(data.given) * is_free
    )
    size = None if isinstance(settings.block_size, str) else int(settings.block_size)
    with _explaining(kernel, X):
        K = kernel_matrices(data, covariance)[0]
        solver = choose_solver(settings.solver, size, K, is_free)
    if len(data) > _MANY_ROWS and isinstance(solver, TiledSolver):
        require_room(len(data), len(previous.data) if previous else 0)

    # One row has no variance to learn.
    is_one = len(data) == 1 and not (data.repeats and data.repeats.squares.any())
    learns = is_free and not (normalize and is_one)
    start = _start(kernel, settings.kernel, warm) if learns else None
    lock: AbstractContextManager[Checkpoint | None] = nullcontext()
    if learns and settings.checkpoint:
        fingerprint = _fingerprint(settings, data.given, y, noise_variance, weights)
        lock = Checkpoint(settings.checkpoint, fingerprint).locked()

    count = len(data.groups()) * (n_factors_in_search(len(data)) if learns else 1)
    with lock as checkpoint:
        if previous is not None:
            previous.release()
        with room_for_factors(solver, len(data), count), _explaining(kernel, X):
            if start is None:
                return Fit(_condition(data, hyperparameters, solver), 0, [])
            return _learn(
                data, hyperparameters, solver, settings, start, scales(), checkpoint
            )


def adapted(
    kernel: Kernel, data: Data, columns: Sequence[Column]
) -> tuple[Covariance, Callable[[], Scales]]:
    """Fit a kernel to the data in place. Return its covariance, and the scales on demand."""
    X = data.given.X
    is_category = [column.is_category for column in columns]
    metric = Metric.of(X, is_category) if any(is_category) or has_gaps(X) else None
    attach(kernel, columns, X, data.given.Y)
    adapt(kernel, scales := cache(lambda: _scales(data, metric)))
    if len(X) > MATRIX.inline:  # A smaller fit is too short to check its kernel first.
        check_kernel(kernel, X)
    with _explaining(kernel, X):
        return Covariance.of(kernel, X).in_metric(metric), scales


def _trend(settings: Settings, columns: Sequence[Column], X: Array) -> Any:
    """Return the parameter, or a design if it is linear in more or less than X itself."""
    if not settings.has_linear_trend:
        return settings.trend
    if isinstance(settings.trend, list | tuple) and X.dtype.kind in "biuf":
        return Design.of_rows(X, columns, settings.trend)
    if has_gaps(X) or any(column.levels for column in columns):
        return Design.of_rows(X, columns, range(len(columns)))
    return "linear"


def _scales(data: Data, metric: Metric | None) -> Scales:
    return metric.scales(data.scales()) if metric else data.scales()


def prior(kernel: Kernel, X: Array, n_targets: int) -> Posterior:
    """Return the GP before any data, for inputs like X."""
    none = np.empty((0, n_targets))
    data = Data(np.empty(0), none, none, np.zeros(n_targets), np.ones(n_targets))
    hyperparameters = Hyperparameters(kernel, Covariance.of(kernel, X))
    return Posterior(data, hyperparameters, TiledSolver(), [], none, None, 0.0)


def extend(
    posterior: Posterior,
    solver_name: str,
    X: Array,
    y: Array,
    noise_variance: Any,
    weights: Array,
) -> Posterior:
    """Return the posterior with more rows, at the same hyperparameters and scaling."""
    hyperparameters, solver = posterior.hyperparameters, posterior.solver
    if has_gaps(X):
        covariance = hyperparameters.covariance.with_gaps(posterior.data.given.X)
        hyperparameters = replace(hyperparameters, covariance=covariance)
    data, is_appended = posterior.data.extended(X, y, noise_variance, weights)
    matrices = kernel_matrices(data, hyperparameters.covariance)
    if len(data).bit_length() > len(posterior.data).bit_length():  # Once a doubling.
        size = cast(TiledSolver, solver).block_size
        solver = choose_solver(solver_name, size, matrices[0], learns=False)
        is_appended &= type(solver) is type(posterior.solver)
    stage(f"Factorising {len(data):,} rows")
    extended = None
    with suppress(np.linalg.LinAlgError):
        if is_appended:
            factors = map(FactorCache.extended, cycle(posterior.factors), matrices)
            extended = condition(data, hyperparameters, solver, factors)
    if extended is None:
        posterior.release()
        with room_for_factors(solver, len(data), len(matrices)):
            afresh = condition_with_jitter if is_appended else _condition
            extended = afresh(data, hyperparameters, solver)
    n = len(data.given)
    if len(posterior.data.given) < _GROWTH * hyperparameters.n_learned <= n:
        warn(
            f"The hyperparameters were learned on {hyperparameters.n_learned:,} rows, and "
            f"there are now {n:,}. Call fit on all the rows to learn them again.",
            UserWarning,
        )
    return extended


def _condition(
    data: Data, hyperparameters: Hyperparameters, solver: Solver
) -> Posterior:
    stage(f"Factorising {len(data):,} rows")
    with suppress(np.linalg.LinAlgError):
        return condition(data, hyperparameters, solver)
    return condition_with_jitter(data, hyperparameters, solver)


def _learn(
    data: Data,
    hyperparameters: Hyperparameters,
    solver: Solver,
    settings: Settings,
    start: Start,
    scales: Scales,
    checkpoint: Checkpoint | None,
) -> Fit:
    """Maximise the likelihood. The best point's factor becomes the posterior's."""
    kernel, covariance = hyperparameters.template, hyperparameters.covariance
    space = Space.of(kernel, start.theta, covariance.roles, settings.log_prior)
    if settings.n_restarts_optimizer:
        space.require_finite()
    check_prior(space, start.theta, kernel)
    rng = check_random_state(settings.random_state)
    climbs = not callable(settings.optimizer) and settings.max_iter != 0

    def search(data: Data) -> Optimum | None:
        likelihood = SearchLikelihood(data, hyperparameters, solver, climbs)
        problem = Problem(likelihood, space, scales, start, settings, rng, is_whole)
        return maximise(problem, checkpoint)

    searched = (
        without_copies(data) if _minds_copies(settings, data, covariance) else data
    )
    scales = scales if searched is data else _scales(searched, covariance.metric)
    # A target that is all zeros would only pull every variance down.
    varies = data.given.Y.any(axis=0)
    if varies.any() and not varies.all():
        searched = searched.with_targets(varies)
    is_whole = searched is data
    if (optimum := search(searched)) is None:
        at_start = hyperparameters.at(space.clip(start.theta))
        searched = condition_with_jitter(searched, at_start, solver).data
        optimum = search(searched)
    if optimum is None:
        raise np.linalg.LinAlgError(
            f"The optimizer ended where the kernel {kernel} does not give a positive "
            "definite matrix. Add a WhiteKernel, raise alpha, or use the default optimizer."
        )
    found = hyperparameters.at(optimum.theta)
    if not optimum.converged and settings.max_iter is None:
        warn(
            f"The search for {found.to_kernel()} stopped after "
            f"{optimum.n_iter} steps without converging. Check that the kernel's gradient "
            "is right and finite, or continue with warm_start=True.",
            ConvergenceWarning,
        )
    # Bounds that all came from the data hold any fit.
    given = settings.kernel or AutoMatern()
    if not isinstance(given, AutoMatern) or any(
        n.endswith("_bounds") for n in _set_by_user(given)
    ):
        typical = covariance.guess(scales)
        for message in bound_complaints(kernel, optimum.theta, typical, space):
            warn(message, ConvergenceWarning)
    n_iter, history = optimum.n_iter, optimum.history
    if not is_whole:
        del optimum  # Its factor must go before the next is made.
        data = data.with_jitter(searched.jitter)
        return Fit(_condition(data, found, solver), n_iter, history)
    posterior = cast(Evaluation, optimum.point).posterior
    for held in posterior.factors:  # They went if a later point was tried in vain.
        held.factor()
    return Fit(posterior, n_iter, history)


def _minds_copies(settings: Settings, data: Data, covariance: Covariance) -> bool:
    """Say whether noise is learned, and by another search than scikit-learn's own."""
    if settings.init == "kernel" or (
        settings.init == "auto" and callable(settings.optimizer)
    ):
        return False
    if Role.UNKNOWN in covariance.roles:  # A user's kernel may hold white noise.
        return bool(covariance.diagonal(data.X)[1].any())
    return Role.NOISE in covariance.roles


def _set_by_user(given: Kernel | None) -> list[str]:
    """Return the names of a kernel's parameters that were not left to the data."""
    parameters = {} if given is None else given.get_params()
    return [name for name, value in parameters.items() if value is not None]


def _start(kernel: Kernel, given: Kernel | None, warm: Kernel | None) -> Start:
    def layout(kernel: Kernel) -> list[tuple[str, int]]:
        return [(h.name, h.n_elements) for h in kernel.hyperparameters if not h.fixed]

    if warm is not None and layout(warm) != layout(kernel):
        raise ValueError(
            f"warm_start continues from {warm}, which does not match this kernel and "
            "these features. Set warm_start=False to start afresh."
        )
    with np.errstate(all="ignore"):
        theta = (kernel if warm is None else warm).theta
    return Start(theta, bool(_set_by_user(given)), warm is not None)


def _fingerprint(
    settings: Settings, data: Data, y: Array, noise_variance: Any, weights: Array
) -> str:
    """Return a digest of all that defines the search's problem, the same on any machine."""
    kernel = in_days(settings.kernel or AutoMatern())
    digest = hashlib.sha256(f"{kernel} {settings.normalize_y}".encode())
    parameters = [v for v in kernel.get_params().values() if not callable(v)]
    parameters += [weights] if (weights != 1).any() else []
    basis = data.basis and data.basis.H.astype(np.float32)  # Its last bits can vary.
    for value in (data.X, y, basis, settings.alpha, noise_variance, *parameters):
        array = np.asarray(value)
        is_numeric = array.dtype.kind in "iuf"
        digest.update(repr(array.shape if is_numeric else array.tolist()).encode())
        digest.update(array.astype("<f8").tobytes() if is_numeric else b"")
    return digest.hexdigest()


@contextmanager
def _explaining(kernel: Kernel, X: Array) -> Iterator[None]:
    """If the block fails, raise the kernel's own error instead, if it has one."""
    try:
        yield
    except Exception:
        check_kernel(kernel, X)
        raise
