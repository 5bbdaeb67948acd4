"""From a scikit-learn kernel to a tree of nodes."""

import math

import numpy as np
from sklearn.gaussian_process import kernels as stock

from .._common.typing import Array
from . import _nodes as nodes
from . import _radial as radial
from ._auto_matern import AutoMatern
from ._bessel import BesselMatern
from ._categorical import Categorical
from ._maps import Mapped, Tied
from ._metric import Metric
from ._mixed import Mixed
from ._nodes import Node, Role
from ._opaque import Opaque, Pairwise
from ._periodic import Periodic
from ._wrappers import OnColumns, OnSphere


def _parameters(kernel: stock.Kernel, *names: str) -> tuple[Array, Array]:
    """Return the values of the named hyperparameters, and which of them are free."""
    values: list[float] = []
    free: list[bool] = []
    for name in names:
        value, bounds = getattr(kernel, name), getattr(kernel, f"{name}_bounds")
        own = [value] if isinstance(value, float) else np.ravel(value).tolist()
        values += own
        free += [not (isinstance(bounds, str) and bounds == "fixed")] * len(own)
    return np.array(values, dtype=np.float64), np.array(free)


def translate(kernel: stock.Kernel, d: int) -> Node:
    """Return a tree for d features, with hyperparameters ordered as ``kernel.theta``."""
    # The exact class decides: Matern subclasses RBF, and users subclass both.
    match type(kernel):
        case stock.Sum:
            return nodes.Sum(translate(kernel.k1, d), translate(kernel.k2, d))
        case stock.Product:
            return nodes.Product(translate(kernel.k1, d), translate(kernel.k2, d))
        case stock.Exponentiation:
            return nodes.Power(translate(kernel.kernel, d), float(kernel.exponent))
        case stock.ConstantKernel:
            return nodes.Constant(
                *_parameters(kernel, "constant_value"), [Role.AMPLITUDE]
            )
        case stock.WhiteKernel:
            return nodes.White(*_parameters(kernel, "noise_level"), [Role.NOISE])
        case stock.DotProduct:
            return nodes.Dot(*_parameters(kernel, "sigma_0"), [Role.SHAPE])
        case stock.RBF:
            return radial.Matern(*_parameters(kernel, "length_scale"), math.inf)
        case stock.Matern if kernel.nu in (0.5, 1.5, 2.5, math.inf):
            return radial.Matern(*_parameters(kernel, "length_scale"), kernel.nu)
        case stock.Matern:
            return BesselMatern(*_parameters(kernel, "length_scale"), kernel.nu)
        case stock.RationalQuadratic if np.size(kernel.length_scale) == 1:
            own = _parameters(kernel, "alpha", "length_scale")
            return radial.RationalQuadratic(*own, [Role.SHAPE, Role.LENGTH])
        case stock.ExpSineSquared if np.size(kernel.length_scale) == 1:
            own = _parameters(kernel, "length_scale", "periodicity")
            return radial.ExpSineSquared(*own, [Role.SHAPE, Role.PERIOD])
        case stock.PairwiseKernel if kernel.metric == "rbf" and kernel.gamma:
            return radial.PairwiseRBF(*_parameters(kernel, "gamma"))
        case stock.PairwiseKernel:
            return Pairwise(kernel)
    if type(kernel) is AutoMatern:
        return translate(kernel._expanded(), d)
    if type(kernel) in (OnColumns, OnSphere):
        change = kernel._change(d)
        return Mapped(translate(kernel.kernel, change.n_outputs), change)
    if type(kernel) is Periodic:
        product, sources = kernel._expanded(d)
        return Tied(translate(product, d), sources)
    if type(kernel) is Categorical and kernel.per_level:
        return kernel._per_level(d)
    if type(kernel) is Categorical:
        rbf = radial.Matern(*_parameters(kernel, "length_scale"), math.inf)
        return Mixed(rbf, Metric.of_levels(d))
    return Opaque(kernel)


def additive_terms(kernel: stock.Kernel) -> list[stock.Kernel]:
    """Return the kernels that ``Covariance.terms`` splits this one into."""
    if type(kernel) is AutoMatern:
        kernel = kernel._expanded()
    if type(kernel) is stock.Sum:
        return additive_terms(kernel.k1) + additive_terms(kernel.k2)
    return [kernel]
