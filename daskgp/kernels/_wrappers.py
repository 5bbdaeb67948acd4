"""Public kernels that apply another kernel in other coordinates."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.gaussian_process.kernels import Hyperparameter, Kernel

from .._common.typing import Array
from ._maps import Columns, Sphere


class Wrapper(Kernel):
    """A kernel whose hyperparameters are all those of ``self.kernel``."""

    kernel: Kernel

    def _change(self, n_features: int) -> Columns | Sphere:
        raise NotImplementedError

    def _changed(self, X: Any) -> Array:
        X = np.atleast_2d(X)
        return self._change(X.shape[1])(X)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters, with those of the inner kernel if ``deep``."""
        inner = self.kernel.get_params() if deep else {}
        return super().get_params() | {f"kernel__{k}": v for k, v in inner.items()}

    @property
    def hyperparameters(self) -> list[Hyperparameter]:
        """The inner kernel's hyperparameters."""
        return [
            h._replace(name=f"kernel__{h.name}") for h in self.kernel.hyperparameters
        ]

    @property
    def theta(self) -> Array:
        """The logarithms of the free hyperparameters."""
        return self.kernel.theta

    @theta.setter
    def theta(self, theta: Array) -> None:
        self.kernel.theta = theta

    def __call__(self, X: Any, Y: Any = None, eval_gradient: bool = False) -> Any:
        """Return k(X, Y) or k(X), and the gradient if asked."""
        Y = None if Y is None else self._changed(Y)
        return self.kernel(self._changed(X), Y, eval_gradient=eval_gradient)

    def diag(self, X: Any) -> Array:
        """Return the diagonal of k(X)."""
        return self.kernel.diag(self._changed(X))


class OnColumns(Wrapper):
    """Any kernel, applied to some of the features.

    Parameters
    ----------
    kernel : Kernel
    columns : int, str or a sequence of them
        Positions or, in :class:`~daskgp.DistributedExactGPRegressor`, the names of a
        DataFrame's columns. Its ``kernel_`` prints those, and holds positions.
    """

    def __init__(self, kernel: Kernel, columns: Any) -> None:
        self.kernel = kernel
        self.columns = columns

    def _listed(self) -> list[Any]:
        return [self.columns] if np.ndim(self.columns) == 0 else list(self.columns)

    def _name_to_position(self, names: Sequence[str | int]) -> None:
        """Replace the names that are among ``names`` by their positions."""
        self._as_given = self.columns
        self.columns = [
            names.index(c) if isinstance(c, str) and c in names else c
            for c in self._listed()
        ]

    def _change(self, n_features: int) -> Columns:
        for column in self._listed() or [None]:
            if isinstance(column, str):
                raise ValueError(
                    f"X has no column named {column!r}. Names work when "
                    "DistributedExactGPRegressor is fitted on a DataFrame that has "
                    "them. Otherwise give positions."
                )
            is_position = isinstance(column, Integral) and not isinstance(column, bool)
            if not is_position or not -n_features <= column < n_features:
                raise ValueError(
                    f"columns must hold positions among X's {n_features} features, or "
                    f"names. Got {self.columns!r}."
                )
        return Columns(tuple(map(int, self._listed())), n_features)

    def is_stationary(self) -> bool:
        """Say whether the inner kernel is stationary."""
        return self.kernel.is_stationary()

    def __repr__(self) -> str:
        columns = getattr(self, "_as_given", self.columns)
        return f"{type(self).__name__}({self.kernel}, columns={columns!r})"


class OnSphere(Wrapper):
    """Any kernel, applied to latitude and longitude as points on a sphere.

    X has two columns, latitude then longitude, in degrees. Distance is the straight
    line through the sphere, which keeps every kernel valid; the great circle does
    not. On the Earth the two agree to 0.1% up to 1,000 km.

    Parameters
    ----------
    kernel : Kernel
        Takes three coordinates, so give it a single length scale.
    radius : float, default=6371.0
        Sets the unit of length. The default is the Earth's, in kilometres.
    """

    def __init__(self, kernel: Kernel, radius: float = 6371.0) -> None:
        self.kernel = kernel
        self.radius = radius

    def _change(self, n_features: int) -> Sphere:
        if n_features != 2:
            raise ValueError(
                f"OnSphere takes two columns, latitude and longitude, but X has "
                f"{n_features}. Choose them with OnColumns(OnSphere(...), columns)."
            )
        return Sphere(float(self.radius))

    def is_stationary(self) -> bool:
        """Return False: a degree of longitude shrinks towards the poles."""
        return False

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.kernel}, radius={self.radius:g})"
