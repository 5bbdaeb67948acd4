"""The training data in the model's own units, and the way back to the user's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .._common.equal_rows import equal_rows, group_sums
from .._common.inputs import as_variances, joined
from .._common.typing import Array
from ..kernels._scales import Scales, data_scales, mean_and_std
from .trend import Basis, Trend

_DEFAULT_ALPHA = 1e-10  # scikit-learn's, in the model's units.
_ROUNDING = 1e-12  # Residuals this far below y are the rounding of a perfect trend.
# Merging new rows into old ones takes a new factor. That waits until the model has this
# many times the rows that it needs, which doubles the cost of a factorisation.
_MOST_EXCESS = 1.25
_LARGEST_WEIGHT = 1e100  # It, or its inverse, times any variance is still finite.
ALPHA_PER_ROW = (
    "partial_fit cannot tell what alpha the new rows have if it was given per row. Fit "
    "with a scalar alpha, and pass noise_variance with the rows."
)


class Repeats(NamedTuple):
    """The observations that each row of Y is the mean of."""

    counts: Array  # (n,) Their number, or their total weight.
    squares: Array  # (n, targets) The sum of their squared deviations from that mean.

    @classmethod
    def of(cls, weights: Array, Y: Array) -> Repeats | None:
        """Return those of rows that each stand for some copies of themselves."""
        return None if (weights == 1).all() else cls(weights.copy(), np.zeros(Y.shape))


class Merge(NamedTuple):
    """The rows as they were given, and the merged row that each went into."""

    given: Data
    group: Array


@dataclass(frozen=True)
class Data:
    """Rows, their targets ``Y = (y - y_mean) / y_scale``, and their known noise.

    Rows with equal inputs and equal known noise are merged: see ``spread.py``.
    """

    X: Array
    Y: Array  # (n, targets)
    noise: Array  # (n, 1) if the targets share it, else (n, targets). Includes jitter.
    y_mean: Array
    y_scale: Array
    trend: Trend | None = None
    basis: Basis | None = None  # The trend's, on these rows.
    base_noise: Array | None = None  # What alpha and the jitter add to a new row.
    jitter: float = 0.0
    is_flat: bool = False  # Whether y had one dimension.
    known: Array | None = None  # The part of ``noise`` that is ``noise_variance``.
    repeats: Repeats | None = None  # None if each row is one observation.
    merge: Merge | None = None  # None if these are the rows as they were given.

    @classmethod
    def of(
        cls,
        X: Array,
        y: Array,
        noise_variance: Any,
        weights: Array,
        *,
        trend: str | Callable[[Array], Any] | None,
        normalize: bool,
        alpha: Any,
        is_alpha_scaled: bool,
        is_category: Sequence[bool] = (),
    ) -> Data:
        """Scale and merge checked arrays, which are kept and not copied.

        ``noise_variance`` is in y's units, and so is ``alpha`` unless ``is_alpha_scaled``.
        Rows of zero weight are dropped.
        """
        Y = y.reshape(len(X), -1)
        base = None if alpha is None else as_variances(alpha, "alpha", Y.shape)
        X, Y, weights, base, known = _weighty(X, Y, weights, base, noise_variance)
        functions = None if trend is None else Trend.of(trend, X, is_category)
        basis = Basis.of(functions(X)) if functions else None
        repeats = Repeats.of(weights, Y)
        y_mean, y_scale = np.zeros(Y.shape[1]), np.ones(Y.shape[1])
        if normalize:
            mean, std = _weighted_moments(Y, weights) if repeats else mean_and_std(Y)
            y_scale = np.where(std > 0, std, 1.0)
            # Centring would add a constant that a basis without one leaves out on purpose.
            if basis is None or basis.constant() is not None:
                y_mean, Y = mean, (Y - mean) / y_scale * (std > 0)
            else:
                Y = Y / y_scale
        if base is None:
            share = _unexplained(Y, basis, weights, normalize)
            base = np.full((1, 1), _DEFAULT_ALPHA * share)
        elif not is_alpha_scaled:
            base = base / y_scale**2
        known = None if known is None else known / y_scale**2
        return cls(
            X,
            Y,
            _shared(_with_known(base, known, len(X))),
            y_mean,
            y_scale,
            functions,
            basis,
            base_noise=base[:1] if np.size(alpha) == 1 else None,
            is_flat=y.ndim == 1,
            known=known,
            repeats=repeats,
        ).merged()

    def __len__(self) -> int:
        return len(self.X)

    @property
    def counts(self) -> Array:
        """The observations in each row."""
        return self.repeats.counts if self.repeats else np.ones(len(self))

    @property
    def given(self) -> Data:
        """The rows before they were merged."""
        return self.merge.given if self.merge else self

    def merged(self, group: Array | None = None) -> Data:
        """Merge rows as given: all the equal ones, or else those of each ``group``."""
        if group is None:
            first, group = equal_rows(self.X, self.noise)
        else:
            first = np.unique(group, return_index=True)[1]
        if len(first) == len(self):
            return self
        weights, counts = self.counts[:, None], np.bincount(group, self.counts)
        # Measured from the first target, the mean of equal ones is exact.
        offsets = self.Y - self.Y[first][group]
        shift = group_sums(group, weights * offsets) / counts[:, None]
        squares = group_sums(group, weights * (offsets - shift[group]) ** 2)
        return replace(
            self,
            X=self.X[first],
            Y=self.Y[first] + shift,
            noise=self.noise[first],
            basis=self.basis and Basis.of(self.basis.H[first]),
            known=None,
            repeats=Repeats(counts, squares),
            merge=Merge(self, group),
        )

    @cached_property
    def X_by_column(self) -> Array:
        """X in column-major order. Making it would take most of a one-row prediction."""
        return np.asfortranarray(self.X)

    def residuals(self) -> Array:
        """Return what the trend leaves of Y."""
        residuals = _residuals(self.Y, self.basis)
        return np.sqrt(_ROUNDING) * self.Y if residuals is None else residuals

    def scales(self) -> Scales:
        """Return the scales of X and of the residuals."""
        residuals = self.residuals()
        if self.repeats:  # No row counts more than once, or a heavy one hides the rest.
            counts, squares = self.counts[:, None], self.repeats.squares
            shares = np.minimum(counts, 1.0)
            residuals = np.sqrt(
                (residuals**2 + squares / counts) * shares / shares.mean()
            )
        return data_scales(self.X, residuals, self.noise)

    def groups(self) -> list[slice]:
        """Return the targets that have each column of ``noise``, and so share a factor."""
        count = self.noise.shape[1]
        return [slice(t, t + 1) for t in range(count)] if count > 1 else [slice(None)]

    def subset(self, rows: Array) -> Data:
        """Return what the likelihood of some rows needs."""
        basis = self.basis and Basis.of(self.basis.H[rows])
        X, Y, noise = self.X[rows], self.Y[rows], self.noise[rows]
        repeats = self.repeats and Repeats(*(part[rows] for part in self.repeats))
        return Data(
            X, Y, noise, self.y_mean, self.y_scale, basis=basis, repeats=repeats
        )

    def with_targets(self, kept: Array) -> Data:
        """Return what the likelihood of some targets needs."""
        noise = self.noise[:, kept] if self.noise.shape[1] > 1 else self.noise
        parts = self.X, self.Y[:, kept], noise, self.y_mean[kept], self.y_scale[kept]
        repeats = self.repeats and Repeats(self.counts, self.repeats.squares[:, kept])
        return Data(*parts, basis=self.basis, repeats=repeats)

    def with_jitter(self, jitter: float) -> Data:
        """Return the data with more noise on every row, present and future."""
        return replace(
            self,
            noise=self.noise + jitter,
            base_noise=None if self.base_noise is None else self.base_noise + jitter,
            jitter=self.jitter + jitter,
            merge=self.merge
            and Merge(self.given.with_jitter(jitter), self.merge.group),
        )

    def extended(
        self, X: Array, y: Array, noise_variance: Any, weights: Array
    ) -> tuple[Data, bool]:
        """Return the data with more rows, and whether the old rows are still its first."""
        old, n = self.given, len(self.given)
        whole = old._joined(X, y, noise_variance, weights)
        first, group = equal_rows(whole.X, whole.noise)
        # The new rows are merged only with each other, so that the factor can grow.
        distinct, own = np.unique(group[n:], return_inverse=True)
        if len(self) + len(distinct) > _MOST_EXCESS * len(first):
            return whole.merged(group), False
        before = self.merge.group if self.merge else np.arange(n)
        return whole.merged(np.concatenate([before, len(self) + own])), True

    def _joined(self, X: Array, y: Array, noise_variance: Any, weights: Array) -> Data:
        """Return rows as given with more of them, at the same scaling."""
        if self.base_noise is None:
            raise ValueError(ALPHA_PER_ROW)
        Y, n_targets = y.reshape(len(X), -1), self.Y.shape[1]
        if Y.shape[1] != n_targets:
            raise ValueError(
                f"y has {Y.shape[1]} target(s), but the model was fitted on {n_targets}. "
                "Call fit to start afresh."
            )
        X, Y, weights, _, known = _weighty(X, Y, weights, None, noise_variance)

        def stacked(old: Array | None, new: Array | None) -> Array:
            both = np.zeros((len(self) + len(X), n_targets))
            both[: len(self)] = 0.0 if old is None else old
            both[len(self) :] = 0.0 if new is None else new
            return both

        known = None if known is None else known / self.y_scale**2
        is_known = known is not None or self.known is not None
        basis = self.basis
        if self.trend and basis:
            basis = Basis.of(np.concatenate([basis.H, self.trend(X)]))
        return replace(
            self,
            X=joined(self.X, X),
            Y=(Y := stacked(self.Y, (Y - self.y_mean) / self.y_scale)),
            noise=_shared(
                stacked(self.noise, _with_known(self.base_noise, known, len(X)))
            ),
            basis=basis,
            known=stacked(self.known, known) if is_known else None,
            repeats=Repeats.of(np.concatenate([self.counts, weights]), Y),
        )


def _weighty(
    X: Array, Y: Array, weights: Array, alpha: Array | None, noise_variance: Any
) -> tuple[Any, ...]:
    """Check weights and noise, and return the arguments less the rows of zero weight."""
    if noise_variance is not None:
        noise_variance = as_variances(noise_variance, "noise_variance", Y.shape)
    arrays = X, Y, weights, alpha, noise_variance
    if weights.max() > _LARGEST_WEIGHT or weights.max() < 1 / _LARGEST_WEIGHT:
        raise ValueError(
            "sample_weight is the number of times that each row counts, and its largest "
            f"value is {weights.max():.3g}. Rescale it."
        )
    if (kept := weights >= 1 / _LARGEST_WEIGHT).all():
        return arrays
    return tuple(None if array is None else array[kept] for array in arrays)


def _weighted_moments(Y: Array, weights: Array) -> tuple[Array, Array]:
    """Return ``mean_and_std`` as if each row were repeated by its weight."""
    mean, std = mean_and_std(Y)
    Z = (Y - mean) / np.where(std > 0, std, 1.0)
    shift = np.average(Z, axis=0, weights=weights)
    variance = np.average((Z - shift) ** 2, axis=0, weights=weights)
    return mean + std * shift, std * np.sqrt(variance)


def _residuals(Y: Array, basis: Basis | None) -> Array | None:
    """Return what the trend leaves for the kernel, or None if that is only rounding."""
    if basis is None:
        return Y
    residuals = Y - basis.Q @ (basis.Q.T @ Y)
    return residuals if np.abs(residuals).max() > _ROUNDING * np.abs(Y).max() else None


def _unexplained(
    Y: Array, basis: Basis | None, weights: Array, is_normalized: bool
) -> float:
    """Return the share of y's variance that is left. A steep trend takes nearly all."""
    if basis and np.ptp(weights):
        root = np.sqrt(weights / weights.mean())[:, None]
        Y, basis = root * Y, Basis.of(root * basis.H)
    residuals = _residuals(Y, basis)
    if residuals is None:
        return _ROUNDING
    return min(float(np.mean(residuals**2)), 1.0) if basis and is_normalized else 1.0


def _with_known(base: Array, known: Array | None, n: int) -> Array:
    """Return the noise of n rows."""
    return np.full((n, base.shape[1]), base) if known is None else base + known


def _shared(noise: Array) -> Array:
    """Keep one column if every target has the same noise, so they share a factor."""
    if noise.shape[1] > 1 and (noise == noise[:, :1]).all():
        return noise[:, :1].copy()
    return noise
