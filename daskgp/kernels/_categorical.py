"""The public kernel for categories, and the node that learns a covariance by level."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from sklearn.gaussian_process.kernels import Hyperparameter, Kernel

from .._common.typing import Array
from .._tables import Column
from ._describe import describe
from ._nodes import Leaf, Role
from ._strips import Points, Strip

_MOST_LEVELS = 20  # They have 210 hyperparameters, and the count grows as the square.
_STEP = 1e-20  # Of a complex-step derivative, which has no cancellation to fear.


class Categorical(Kernel):
    """A kernel for columns whose values are only the same or different.

    By default all pairs of a column's levels are equally alike::

        k(a, b) = exp(-sum_f [a_f != b_f] / (2 length_scale_f^2))

    With ``per_level``, it takes one column and learns each level's standard deviation
    and each pair's correlation, which may be negative. A level that it has not seen is
    uncorrelated with the others. Either way, each missing value is a level of its own.

    Parameters
    ----------
    length_scale : float or array of shape (n_features,), default=1.0
        Larger values make the levels more alike. Not used with ``per_level``.
    per_level : bool, default=False
        Whether to learn a whole covariance matrix, between at most 20 levels.
    levels : array of shape (n_levels,), optional
        The column's values, in increasing order.
        :class:`~daskgp.DistributedExactGPRegressor` finds them. Anywhere else,
        ``per_level`` needs them.
    std : array of shape (n_levels,), optional
        Each level's standard deviation. It starts from that of its targets.
    odds : array of shape (n_levels (n_levels - 1) / 2,), optional
        (1 + r) / (1 - r) for the partial correlation r of each level with each earlier
        one, given those before that. Any positive values make a valid matrix.
    length_scale_bounds, std_bounds, odds_bounds : pair or "fixed", default=(1e-5, 1e5)
    """

    _in_units = "length_scale"

    def __init__(
        self,
        length_scale: Any = 1.0,
        length_scale_bounds: Any = (1e-5, 1e5),
        per_level: bool = False,
        levels: Any = None,
        std: Any = None,
        odds: Any = None,
        std_bounds: Any = (1e-5, 1e5),
        odds_bounds: Any = (1e-5, 1e5),
    ) -> None:
        self.length_scale = length_scale
        self.length_scale_bounds = length_scale_bounds
        self.per_level = per_level
        self.levels = levels
        self.std = std
        self.odds = odds
        self.std_bounds = std_bounds
        self.odds_bounds = odds_bounds

    def _values(self) -> dict[str, Array]:
        """Return the hyperparameters that are in use, in scikit-learn's order."""
        if not self.per_level:
            return {"length_scale": np.ravel(self.length_scale)}
        n = 0 if self.levels is None else len(self.levels)
        values = {}
        for name, size in ("odds", math.comb(n, 2)), ("std", n):
            value = np.ravel(1.0 if (given := getattr(self, name)) is None else given)
            if n and len(value) not in (1, size):
                raise ValueError(
                    f"{name} has {len(value)} entries, but {n} levels need {size}."
                )
            values[name] = np.resize(value.astype(np.float64), size)
        return {name: value for name, value in values.items() if len(value)}

    @property
    def hyperparameters(self) -> list[Hyperparameter]:
        """The length scale or, with ``per_level``, the odds and the std."""
        return [
            Hyperparameter(name, "numeric", getattr(self, f"{name}_bounds"), len(value))
            for name, value in self._values().items()
        ]

    @property
    def theta(self) -> Array:
        """The logarithms of the free hyperparameters."""
        free = [self._values()[h.name] for h in self.hyperparameters if not h.fixed]
        return np.log(np.concatenate([[], *free]))

    @theta.setter
    def theta(self, theta: Array) -> None:
        Kernel.theta.fset(self, theta)

    def _find_levels(self, columns: Sequence[Column], x: Array, Y: Array) -> None:
        """Fill in what was left at None from the training column x and the targets."""
        if self.levels is None:
            self.levels = np.unique(x[~np.isnan(x)])
        if not 0 < len(self.levels) <= _MOST_LEVELS:
            raise ValueError(
                f"per_level learns the correlations of 1 to {_MOST_LEVELS} levels, but "
                f"column {columns[0].name!r} of X has {len(self.levels)}. Leave it out, "
                "or merge the rare levels."
            )
        if self.std is None:
            groups = [Y[x == level] for level in self.levels]
            std = np.array(
                [rows.std(axis=0).mean() if len(rows) else 0 for rows in groups]
            )
            self.std = np.where(std > 0, std / (std.max() or 1.0), 1.0)
        names = dict(enumerate(columns[0].levels))
        self._names = [
            names.get(code, code) for code in np.asarray(self.levels).tolist()
        ]

    def _per_level(self, n_features: int) -> PerLevel:
        if n_features != 1:
            raise ValueError(
                f"per_level takes one column, but X has {n_features}. Choose it with "
                "OnColumns(Categorical(per_level=True), column)."
            )
        if self.levels is None or not (np.diff(self.levels) > 0).all():
            raise ValueError(
                "per_level needs the column's values as levels, in increasing order. "
                "Only DistributedExactGPRegressor.fit finds them itself."
            )
        free = [not h.fixed for h in self.hyperparameters for _ in range(h.n_elements)]
        params = np.concatenate(list(self._values().values()))
        return PerLevel(params, np.array(free), np.array(self.levels, dtype=np.float64))

    def _by_level(self) -> dict[str, Any]:
        """Return the stds and the correlations, under the levels' names."""
        B = self._per_level(1).table[0, :-1, :-1]
        std = np.sqrt(B.diagonal())

        def named(values: list[Any]) -> dict[Any, Any]:
            names = getattr(self, "_names", np.asarray(self.levels).tolist())
            return dict(zip(names, values, strict=True))

        correlation = named([*map(named, (B / np.outer(std, std)).tolist())])
        return {"std": named(std.tolist()), "correlation": correlation}

    def __call__(self, X: Any, Y: Any = None, eval_gradient: bool = False) -> Any:
        """Return k(X, Y) or k(X), and the gradient if asked."""
        X = np.atleast_2d(X)
        B = X if Y is None else np.atleast_2d(Y)
        if eval_gradient and Y is not None:
            raise ValueError("Gradient can only be evaluated when Y is None.")
        if self.per_level:
            node, strip = (
                self._per_level(X.shape[1]),
                Strip(Points(X), Points(B), Y is None),
            )
            a, b, is_linked = node.links(strip)
            layers = np.append(0, 1 + node.free) if eval_gradient else [0]
            K, *dK = node.table[layers][:, a][:, :, b] * is_linked
            return (K, np.reshape(dK, (-1, *K.shape)).T) if eval_gradient else K
        r2 = (X[:, None] != B) / np.square(self.length_scale)
        if Y is None:
            r2[np.diag_indices(len(X))] = 0.0
        K = np.exp(-0.5 * r2.sum(axis=2))
        r2 = r2 if np.size(self.length_scale) > 1 else r2.sum(axis=2, keepdims=True)
        return (K, K[..., None] * r2[..., : self.n_dims]) if eval_gradient else K

    def diag(self, X: Any) -> Array:
        """Return the diagonal of k(X)."""
        X = np.atleast_2d(X)
        return (
            self._per_level(X.shape[1]).diagonal(X)[0]
            if self.per_level
            else np.ones(len(X))
        )

    def is_stationary(self) -> bool:
        """Say whether all levels are treated alike."""
        return not self.per_level

    def __repr__(self) -> str:
        if not self.per_level:
            return describe(self, ["length_scale"])
        if self.levels is None:
            return f"{type(self).__name__}(per_level=True)"
        std, rows = self._by_level().values()
        stds = ", ".join(f"{level!r}: {value:.3g}" for level, value in std.items())
        pairs = ", ".join(
            f"{a, b}: {rows[a][b]:.2f}" for i, b in enumerate(std) for a in [*std][:i]
        )
        return f"{type(self).__name__}(std={{{stds}}}, correlation={{{pairs}}})"


class PerLevel(Leaf):
    """k(a, b) = B[a, b]. B has one more row and column, for all the other levels."""

    def __init__(self, params: Array, free: Array, levels: Array) -> None:
        super().__init__(params, free, [Role.SHAPE] * len(params))
        self.levels = levels

    def at(self, theta: Array) -> Self:
        moved = super().at(theta)
        vars(moved).pop("table", None)
        return moved

    @cached_property
    def table(self) -> Array:
        """B, and then dB/dlog(parameter) for each parameter.

        The Cholesky factor of the correlations comes from the partial ones, as in the
        C-vine of Lewandowski, Kurowicka and Joe (2009).
        """
        n, p = len(self.levels), len(self.params)
        stepped = self.params * (1 + 1j * _STEP * np.eye(p))
        odds, std = stepped[:, : p - n], stepped[:, p - n :]
        partial, B = np.zeros((p, n, n), complex), np.zeros((p, n + 1, n + 1), complex)
        partial[:, *np.tril_indices(n, -1)] = (odds - 1) / (odds + 1)
        left = np.sqrt(1 - partial**2)
        L = std[..., None] * (partial + np.eye(n)) * left.cumprod(axis=2) / left
        B[:, :n, :n], B[:, n, n] = L @ L.mT, (std**2).mean(axis=1)
        return np.concatenate([B[:1].real, B.imag / _STEP])

    def _rows(self, X: Array) -> Array:
        found = np.searchsorted(self.levels, X[:, 0]) % len(self.levels)
        return np.where(self.levels[found] == X[:, 0], found, len(self.levels))

    def links(self, strip: Strip) -> tuple[Array, Array, Array | bool]:
        """Return the rows of B for both sides, and False where two other levels differ."""
        a, b = self._rows(strip.A.X), self._rows(strip.B.X)
        if not (is_other := a == len(self.levels)).any():
            return a, b, True
        is_linked = ~is_other[:, None] | (strip.A.X == strip.B.X.T)
        if strip.is_diagonal():
            np.fill_diagonal(is_linked, True)
        return a, b, is_linked

    def write(self, strip: Strip, out: Array, scale: float) -> None:
        a, b, is_linked = self.links(strip)
        np.multiply((scale * self.table[0, a])[:, b], is_linked, out=out)

    def _contract_all(self, strip: Strip, W: Array) -> Array:
        a, b, is_linked = self.links(strip)
        W = W * is_linked
        by_level = [
            W[:, b == level].sum(axis=1) for level in range(len(self.levels) + 1)
        ]
        return np.einsum("li,pil->ip", by_level, self.table[:, a])

    def diagonal(self, X: Array, split: bool = True) -> tuple[Array, Array]:
        return self.table[0].diagonal()[self._rows(X)], np.zeros(len(X))
