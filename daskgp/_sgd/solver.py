"""A whole fit, or one batch of a stream: epochs until the loss is near its least."""

from dataclasses import replace

import numpy as np

from .._runtime import stage
from .block import Table
from .conjugate import Conditioning, ConjugateGradients
from .engine import Engine, LinearFit
from .outliers import set_aside
from .partitions import Partitions
from .records import Model, Options
from .resolution import least_curvature
from .scaling import Scaling, require_no_overflow
from .seen import Seen
from .sparse import SparseRows
from .steps import StepSize
from .units import choose_units, model_in, rows_in, seen_in_units

# A batch gets another epoch while the last one took this part off its loss. It started
# far off, as after an outlier, and what is left of so large an error still matters.
_FAR_OFF = 0.25
# A batch that outweighs all before it, as the first does, is fitted roughly. It sets
# the columns' scales, so an outlier in it would freeze whatever error it left.
_BATCH_TOL, _BATCH_EPOCHS = 0.01, 20
_POOR_START = 1e4  # Times the loss at zero. The way back would cost digits and time.
_TRUSTED_GROWTH = 1e4  # Of rounding errors, which then leave twelve digits.


def solve(
    data: Partitions,
    options: Options,
    start: Model | None = None,
    before: Seen | None = None,
) -> LinearFit:
    """Minimise half the weighted mean squared error plus ``alpha |coef|^2 / 2``.

    Given ``before``, the data is the next batch of a stream.
    """
    with np.errstate(over="ignore", invalid="ignore"):  # ``Scaling`` checks.
        data, past, first = set_aside(data, before or Seen(), start)
    start = None if before and not past.weight else start
    size = max(np.abs(start[0]).max(), abs(start[1])) if before and start else 0.0
    if units := choose_units(data, past, size, bool(options.alpha)):
        data = data.map(rows_in, units)
        with np.errstate(over="ignore"):  # ``_minimise`` drops so poor a start.
            start = start and model_in(units, *start)
    before = before and seen_in_units(past, units)
    scaling = Scaling(data, options, before, past.outliers, units)
    if data.is_sparse and scaling.centre.size:
        data = data.map(SparseRows.centred, scaling.centred_keys, scaling.centre)
    # The penalty bounds the curvature only if it applies to every column.
    options = replace(options, alpha=0.0 if units else scaling.alpha)

    fit = _minimise(data, options, scaling, start, before)
    with np.errstate(over="ignore"):  # The loss of a huge target is beyond the floats.
        losses = scaling.share * np.array([fit.first_loss, *fit.losses])
        first_loss, *losses = np.ldexp(
            losses, 2 * units.get(data.n_features, 0)
        ).tolist()
    coef, intercept = model_in(units, fit.coef, fit.intercept, -1)
    seen = replace(
        fit.seen,
        units=units,
        outliers=past.outliers,
        first=first if before else Table(),
    )
    return replace(
        fit,
        coef=coef,
        intercept=intercept,
        seen=seen,
        first_loss=first_loss,
        losses=losses,
    )


def _minimise(
    data: Partitions,
    options: Options,
    scaling: Scaling,
    start: Model | None,
    before: Seen | None,
) -> LinearFit:
    """Run epochs until the loss is near its least, on a gradient that can be trusted."""
    engine = Engine(data, options, scaling, start)
    if start and not before and not engine.loss <= _POOR_START * scaling.null_loss:
        engine = Engine(data, options, scaling, None)
    require_no_overflow(engine.loss)
    # A batch with a long past moves the weights a little, and needs no tolerance.
    follows = before is not None and before.weight >= scaling.target.weight
    if before:
        max_iter = min(options.max_iter, _BATCH_EPOCHS)
        options = replace(options, tol=_BATCH_TOL, max_iter=max_iter)
    flattest = (
        0.0
        if follows
        else least_curvature(data.summaries, scaling.frame, options.alpha)
    )
    scale = max(engine.loss, scaling.null_loss)
    conditioning = Conditioning(scale, options.alpha, flattest, scaling.rounding)
    n_keys = min(data.n_features, data.n_values) + 1
    losses: list[float] = []
    sent = np.zeros(2, int)
    while True:
        search = ConjugateGradients(engine.loss, conditioning, data.n_values, n_keys)
        fit = engine.finish(losses, _epochs(engine, search, options, follows, losses))
        sent += fit.parameter_bytes, fit.row_bytes
        if before or not fit.converged or search.growth < _TRUSTED_GROWTH:
            break
        # The loss and the gradient are running sums, which may have drifted from the
        # rows' own. If they have, start again from a new snapshot.
        engine = Engine(data, options, scaling, (fit.coef, fit.intercept))
        losses[:] = [max(loss, engine.loss) for loss in losses]
        if search.agrees_with(engine.loss, options.tol):
            break
    return replace(fit, parameter_bytes=int(sent[0]), row_bytes=int(sent[1]))


def _epochs(
    engine: Engine,
    search: ConjugateGradients,
    options: Options,
    follows: bool,
    losses: list[float],
) -> bool:
    """Run epochs, add their losses to a list, and say whether they converged."""
    step = StepSize(options, engine.safe_step, engine.loss)
    converged = False
    while len(losses) < options.max_iter and not converged:
        stage(f"Epoch {len(losses) + 1}, loss {search.loss:.6g}")
        expects_more = not follows and len(losses) + 1 < options.max_iter
        engine.epoch(len(losses), step.eta, search, expects_more)
        losses.append(search.loss)
        if search.is_exact:
            return True
        step.review(search, len(losses))
        if follows:
            converged = search.gain <= _FAR_OFF * (search.loss + search.gain)
        elif options.tol is not None:
            search.observe(engine.sizes())
            converged = search.is_exact or search.is_within(options.tol)
    return converged
