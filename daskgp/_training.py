"""From the estimator's parameters and checked data to a fitted model."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
from sklearn.gaussian_process.kernels import Kernel
from sklearn.utils import check_random_state

from ._common.inputs import joined
from ._common.typing import Array
from ._common.warnings import warn
from ._gaussian.problem import Problem
from ._gaussian.process import Process
from ._gaussian.trend import Span
from ._learning import Start, learn, solve_fixed
from ._model import Model
from ._observations import merged, observe, with_known
from ._parameters import check_kernel
from ._scaling import data_scales
from ._selection.checkpoint import Checkpoint
from ._selection.search import History, Settings
from .kernels import AutoMatern
from .kernels._covariance import Covariance
from .kernels._prepare import adapt, copied
from .linalg._factor import room_for_factors

_GROWTH = 10  # Rows may grow this many times before learned values count as stale.
_QUICK_ROWS = 640  # Up to here a fit is too short to check its kernel first.
ALPHA_PER_ROW = (
    "partial_fit cannot tell what alpha the new rows have if it was given per row. Fit "
    "with a scalar alpha, and pass noise_variance with the rows."
)


def _fingerprint(
    parameters: Any, X: Array, y: Array, span: Span | None, noise_variance: Any
) -> str:
    """Return a digest of all that defines the search's problem, the same on any machine."""
    kernel = parameters.kernel or AutoMatern()
    digest = hashlib.sha256(f"{kernel} {parameters.normalize_y}".encode())
    settings = [v for v in kernel.get_params().values() if not callable(v)]
    basis = span and span.H.astype(np.float32)  # Its last bits can vary.
    for value in (X, y, basis, parameters.alpha, noise_variance, *settings):
        array = np.asarray(value)
        is_numeric = array.dtype.kind in "iuf"
        digest.update(repr(array.shape if is_numeric else array.tolist()).encode())
        digest.update(array.astype("<f8").tobytes() if is_numeric else b"")
    return digest.hexdigest()


@contextmanager
def _explaining(kernel: Kernel, X: Array, at_once: bool = False) -> Iterator[None]:
    """Raise the kernel's own error, if it has one, at once or when the block fails."""
    if at_once:
        check_kernel(kernel, X)
    try:
        yield
    except Exception:
        check_kernel(kernel, X)
        raise


def _layout(kernel: Kernel) -> list[tuple[str, int]]:
    return [(h.name, h.n_elements) for h in kernel.hyperparameters if not h.fixed]


def _start(kernel: Kernel, given: Kernel | None, previous: Kernel | None) -> Start:
    is_auto = given is None or isinstance(given, AutoMatern)
    set_by_user = [
        k for k, v in (given or AutoMatern()).get_params().items() if v is not None
    ]
    has_own_bounds = not is_auto or any(
        name.endswith("_bounds") for name in set_by_user
    )
    with np.errstate(all="ignore"):
        theta = kernel.theta
    if previous is not None:
        if _layout(previous) != _layout(kernel):
            raise ValueError(
                f"warm_start continues from {previous}, which does not match this "
                "kernel and these features. Set warm_start=False to start afresh."
            )
        theta = previous.theta
    return Start(theta, bool(set_by_user), has_own_bounds)


def _settings(
    parameters: Any, checkpoint: Checkpoint | None, is_warm: bool
) -> Settings:
    return Settings(
        parameters.optimizer,
        parameters.init,
        parameters.n_restarts_optimizer,
        parameters.max_iter,
        parameters.tol,
        check_random_state(parameters.random_state),
        parameters.log_prior,
        checkpoint,
        is_warm,
    )


def train(
    parameters: Any,
    X: Array,
    y: Array,
    noise_variance: Any,
    names: Sequence[str],
    previous: Model | None,
) -> tuple[Model, dict[str, Any]]:
    """Return the model, and the attributes that describe its search.

    ``parameters`` is the estimator, which is only read. X and y are kept, not copied.
    """
    history, given = History(), parameters.kernel
    kernel = AutoMatern() if given is None else copied(given)
    normalize = parameters.normalize_y
    if isinstance(normalize, str):
        normalize = isinstance(kernel, AutoMatern)
    Y, scaling, trend, span, residuals, floor, noise = observe(
        parameters, X, y, noise_variance, normalize
    )
    scales = cache(partial(data_scales, X, residuals, noise))
    adapt(kernel, scales, names)
    block_size = (
        None if isinstance(parameters.block_size, str) else int(parameters.block_size)
    )
    with _explaining(kernel, X, at_once=len(X) > _QUICK_ROWS):
        problem = Problem(Covariance.of(kernel, X), X, Y, noise, span, block_size)
    learns = parameters.optimizer is not None and len(problem.covariance.roles) > 0
    # One row has no spread to learn.
    learns = learns and not (normalize and len(X) == 1)
    if learns:
        is_warm = parameters.warm_start and previous is not None
        start = _start(kernel, given, parameters.kernel_ if is_warm else None)
        checkpoint = parameters.checkpoint and Checkpoint(
            parameters.checkpoint, _fingerprint(parameters, X, y, span, noise_variance)
        )
        settings = _settings(parameters, checkpoint, is_warm)

    if previous is not None:
        previous.release()
    # The search holds the best point's factor while it tries the next.
    n_factors = noise.shape[1] * (2 if learns else 1)
    with room_for_factors(len(X), n_factors), _explaining(kernel, X):
        if learns:
            climbs = not callable(settings.optimizer) and settings.max_iter != 0
            problem = replace(problem, for_gradients=climbs)
            solved = learn(problem, kernel, start, scales(), settings, history)
        else:
            solved = solve_fixed(problem, kernel)
    problem, evaluation = solved.problem, solved.evaluation
    for solution in evaluation.solutions:
        solution.K.covariance.forget()
    model = Model(
        kernel,
        problem,
        Process(problem.covariance, scaling, evaluation.solutions, trend),
        evaluation.value,
        solved.jitter,
        floor[:1] + solved.jitter if np.size(parameters.alpha) == 1 else None,
        len(X) if parameters.optimizer is not None and problem.covariance.roles else 0,
        y.ndim == 1,
    )
    search = {
        "kernel_": copied(kernel),
        "n_iter_": solved.n_iter,
        "history_": history.entries,
    }
    return model, search


def extend(model: Model, X: Array, y: Array, noise_variance: Any) -> Model:
    """Return the model with more rows, at the same hyperparameters and scaling."""
    if model.floor is None:
        raise ValueError(ALPHA_PER_ROW)
    old, scaling, trend = model.problem, model.process.scaling, model.process.trend
    Y = y.reshape(len(X), -1)
    if Y.shape[1] != old.Y.shape[1]:
        raise ValueError(
            f"y has {Y.shape[1]} target(s), but the model was fitted on {old.Y.shape[1]}. "
            "Call fit to start afresh."
        )
    noises = old.noise, with_known(model.floor, noise_variance, Y, scaling.scale)
    wide = [np.broadcast_to(noise, (len(noise), Y.shape[1])) for noise in noises]
    span = old.span
    if trend and span:
        span = Span.of(np.concatenate([span.H, trend(X)]))
    problem = replace(
        old,
        X=joined(old.X, X),
        Y=np.concatenate([old.Y, (Y - scaling.centre) / scaling.scale]),
        noise=merged(np.concatenate(wide)),
        span=span,
    )
    solved = solve_fixed(problem, model.kernel, model.process.solutions)
    if len(old) < _GROWTH * model.n_learned <= len(problem):
        warn(
            f"The hyperparameters were learned on {model.n_learned:,} rows, and there "
            f"are now {len(problem):,}. Call fit on all the rows to learn them again.",
            UserWarning,
        )
    return replace(
        model,
        problem=solved.problem,
        process=replace(model.process, solutions=solved.evaluation.solutions),
        log_likelihood=solved.evaluation.value,
        jitter=model.jitter + solved.jitter,
        floor=model.floor + solved.jitter,
    )
