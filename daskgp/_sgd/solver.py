"""A whole fit, or one batch of a stream: epochs until the loss is near its least."""

from dataclasses import replace

from .._common.typing import Array
from .._runtime import stage
from .conjugate import Conditioning, ConjugateGradients
from .engine import Engine, LinearFit
from .partitions import Partitions
from .records import Options
from .resolution import least_curvature
from .scaling import Scaling, require_no_overflow
from .seen import Seen
from .sparse import SparseRows
from .steps import StepSize

# A batch gets another epoch while the last one took this part off its loss. It started
# far off, as after an outlier, and what is left of so large an error still matters.
_FAR_OFF = 0.25
# A batch that outweighs all before it, as the first does, is fitted roughly. It sets
# the columns' scales, so an outlier in it would freeze whatever error it left.
_BATCH_TOL, _BATCH_EPOCHS = 0.01, 20


def solve(
    data: Partitions,
    options: Options,
    start: tuple[Array, float] | None = None,
    before: Seen | None = None,
) -> LinearFit:
    """Minimise half the weighted mean squared error plus ``alpha |coef|^2 / 2``.

    ``start`` has coefficients and an intercept. Given ``before``, the data is the
    next batch of a stream.
    """
    if before and not before.weight:
        start = None
    scaling = Scaling(data, options, before)
    if data.is_sparse and scaling.centre.size:
        data = data.map(SparseRows.centred, scaling.centred_keys, scaling.centre)
    fit = Engine(data, options, scaling, start)
    if start is not None and before is None and not fit.loss <= 1e4 * scaling.null_loss:
        # The way back from so poor a start would cost digits as well as time.
        fit = Engine(data, options, scaling, None)
    require_no_overflow(fit.loss)

    n_keys = min(scaling.n_features, data.n_values) + 1
    # A batch with a long past moves the weights a little, and needs no tolerance.
    follows = before is not None and before.weight >= scaling.target.weight
    tol, max_iter = options.tol, options.max_iter
    if before:
        tol, max_iter = _BATCH_TOL, min(max_iter, _BATCH_EPOCHS)
    conditioning = Conditioning(
        scale=max(fit.loss, scaling.null_loss),
        alpha=options.alpha,
        least_curvature=0.0
        if follows
        else least_curvature(data.summaries, scaling.frame, options.alpha),
        rounding=scaling.rounding,
    )
    search = ConjugateGradients(fit.loss, conditioning, data.n_values, n_keys)
    step = StepSize(options, fit.safe_step, fit.loss)
    losses: list[float] = []
    converged = False
    while len(losses) < max_iter and not converged:
        stage(f"Epoch {len(losses) + 1}, loss {search.loss:.6g}")
        expects_more = not follows and len(losses) + 1 < max_iter
        fit.epoch(len(losses), step.eta, search, expects_more)
        losses.append(search.loss)
        if converged := search.is_exact:
            break
        step.review(search, len(losses))
        if follows:
            converged = search.gain <= _FAR_OFF * (search.loss + search.gain)
        elif tol is not None:
            search.observe(fit.sizes())
            converged = search.is_exact or search.is_within(tol)
    bulk = min(summary.bulk for summary in data.summaries)
    return replace(fit.finish(losses, converged), is_swamped=conditioning.hides(bulk))
