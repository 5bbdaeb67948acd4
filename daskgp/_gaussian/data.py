"""The training data in the model's own units, and the way back to the user's."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._common.inputs import as_variances, joined
from .._common.typing import Array
from ..kernels._scales import Scales, data_scales, mean_and_std
from .trend import Basis, Trend

_DEFAULT_ALPHA = 1e-10  # scikit-learn's, in the model's units.
_ROUNDING = 1e-12  # Residuals this far below y are the rounding of a perfect trend.
ALPHA_PER_ROW = (
    "partial_fit cannot tell what alpha the new rows have if it was given per row. Fit "
    "with a scalar alpha, and pass noise_variance with the rows."
)


@dataclass(frozen=True)
class Data:
    """Rows, their targets ``Y = (y - y_mean) / y_scale``, and their known noise."""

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

    @classmethod
    def of(
        cls,
        X: Array,
        y: Array,
        noise_variance: Any,
        *,
        trend: str | Callable[[Array], Any] | None,
        normalize: bool,
        alpha: Any,
        is_alpha_scaled: bool,
    ) -> Data:
        """Scale checked arrays, which are kept and not copied.

        ``noise_variance`` is in y's units, and so is ``alpha`` unless ``is_alpha_scaled``.
        """
        functions = None if trend is None else Trend.of(trend, X)
        basis = Basis.of(functions(X)) if functions else None
        Y = y.reshape(len(X), -1)
        y_mean, y_scale = np.zeros(Y.shape[1]), np.ones(Y.shape[1])
        if normalize:
            mean, std = mean_and_std(Y)
            y_scale = np.where(std > 0, std, 1.0)
            # Centring would add a constant that a basis without one leaves out on purpose.
            if basis is None or basis.constant() is not None:
                y_mean, Y = mean, (Y - mean) / y_scale * (std > 0)
            else:
                Y = Y / y_scale
        if alpha is None:
            base = np.full((1, 1), _DEFAULT_ALPHA * _unexplained(Y, basis, normalize))
        else:
            base = as_variances(alpha, "alpha", Y.shape)
            base = base if is_alpha_scaled else base / y_scale**2
        noise = _shared(_with_known(base, noise_variance, Y, y_scale))
        for_new_rows = base[:1] if np.size(alpha) == 1 else None
        return cls(
            X,
            Y,
            noise,
            y_mean,
            y_scale,
            functions,
            basis,
            for_new_rows,
            0.0,
            y.ndim == 1,
        )

    def __len__(self) -> int:
        return len(self.X)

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
        return data_scales(self.X, self.residuals(), self.noise)

    def groups(self) -> list[slice]:
        """Return the targets that have each column of ``noise``, and so share a factor."""
        count = self.noise.shape[1]
        return [slice(t, t + 1) for t in range(count)] if count > 1 else [slice(None)]

    def subset(self, rows: Array) -> Data:
        """Return what the likelihood of some rows needs."""
        basis = self.basis and Basis.of(self.basis.H[rows])
        X, Y, noise = self.X[rows], self.Y[rows], self.noise[rows]
        return Data(X, Y, noise, self.y_mean, self.y_scale, basis=basis)

    def with_targets(self, kept: Array) -> Data:
        """Return what the likelihood of some targets needs."""
        noise = self.noise[:, kept] if self.noise.shape[1] > 1 else self.noise
        y_mean, y_scale = self.y_mean[kept], self.y_scale[kept]
        return Data(self.X, self.Y[:, kept], noise, y_mean, y_scale, basis=self.basis)

    def with_jitter(self, jitter: float) -> Data:
        """Return the data with more noise on every row, present and future."""
        base = None if self.base_noise is None else self.base_noise + jitter
        total = self.jitter + jitter
        return replace(self, noise=self.noise + jitter, base_noise=base, jitter=total)

    def extended(self, X: Array, y: Array, noise_variance: Any) -> Data:
        """Return the data with more rows, at the same scaling."""
        if self.base_noise is None:
            raise ValueError(ALPHA_PER_ROW)
        Y, n_targets = y.reshape(len(X), -1), self.Y.shape[1]
        if Y.shape[1] != n_targets:
            raise ValueError(
                f"y has {Y.shape[1]} target(s), but the model was fitted on {n_targets}. "
                "Call fit to start afresh."
            )
        noises = (
            self.noise,
            _with_known(self.base_noise, noise_variance, Y, self.y_scale),
        )
        wide = [np.broadcast_to(noise, (len(noise), n_targets)) for noise in noises]
        basis = self.basis
        if self.trend and basis:
            basis = Basis.of(np.concatenate([basis.H, self.trend(X)]))
        return replace(
            self,
            X=joined(self.X, X),
            Y=np.concatenate([self.Y, (Y - self.y_mean) / self.y_scale]),
            noise=_shared(np.concatenate(wide)),
            basis=basis,
        )


def _residuals(Y: Array, basis: Basis | None) -> Array | None:
    """Return what the trend leaves for the kernel, or None if that is only rounding."""
    if basis is None:
        return Y
    residuals = Y - basis.Q @ (basis.Q.T @ Y)
    return residuals if np.abs(residuals).max() > _ROUNDING * np.abs(Y).max() else None


def _unexplained(Y: Array, basis: Basis | None, is_normalized: bool) -> float:
    """Return the share of y's variance that is left. A steep trend takes nearly all."""
    residuals = _residuals(Y, basis)
    if residuals is None:
        return _ROUNDING
    return min(float(np.mean(residuals**2)), 1.0) if basis and is_normalized else 1.0


def _with_known(base: Array, noise_variance: Any, Y: Array, y_scale: Array) -> Array:
    """Add known noise, which is in y's units, to a base in the model's."""
    noise = np.full((len(Y), base.shape[1]), base)
    if noise_variance is None:
        return noise
    return noise + as_variances(noise_variance, "noise_variance", Y.shape) / y_scale**2


def _shared(noise: Array) -> Array:
    """Keep one column if every target has the same noise, so they share a factor."""
    if noise.shape[1] > 1 and (noise == noise[:, :1]).all():
        return noise[:, :1].copy()
    return noise
