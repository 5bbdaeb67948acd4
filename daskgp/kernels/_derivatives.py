"""Derivatives of a kernel with respect to its inputs, along given directions.

``V`` has shape (samples, directions, features). White noise has no part in them.
"""

import numpy as np

from .._typing import Array
from . import _nodes as nodes
from ._maps import Mapped, Tied
from ._nodes import Node
from ._opaque import Opaque
from ._radial import Matern, Radial
from ._strips import Points, Strip


def _not_differentiable(node: Node) -> ValueError:
    if isinstance(node, Opaque):
        return ValueError(
            f"The derivative of {type(node.kernel).__name__} with respect to X is not "
            "known. Use the kernels of scikit-learn (except PairwiseKernel) or daskgp."
        )
    return ValueError(
        "A Matern kernel with nu <= 1 is not differentiable, so the function has no "
        "gradient. Use nu=1.5 or more."
    )


def slopes(node: Node, strip: Strip, V: Array) -> tuple[Array, Array | float]:
    """Return k(a, b) and its derivative in a, each as (samples, directions, len(B))."""
    match node:
        case nodes.Sum():
            (K1, D1), (K2, D2) = (
                slopes(node.left, strip, V),
                slopes(node.right, strip, V),
            )
            return K1 + K2, D1 if isinstance(D2, float) else D1 + D2
        case nodes.Product():
            (K1, D1), (K2, D2) = (
                slopes(node.left, strip, V),
                slopes(node.right, strip, V),
            )
            return K1 * K2, K1 * D2 if isinstance(D1, float) else D1 * K2 + K1 * D2
        case nodes.Power():
            K, D = slopes(node.base, strip, V)
            return K**node.exponent, node.derivative(K) * D
        case Mapped():
            return slopes(
                node.inner, node.changed(strip), node.change.push(strip.A.X, V)
            )
        case Tied():
            return slopes(node.inner, strip, V)
        case nodes.Constant() | nodes.White():
            return node.values(strip)[:, None], 0.0
        case nodes.Dot():
            return node.values(strip)[:, None], V @ strip.B.as_columns()
        case Radial():
            # dk/da_f = -S w_f (a_f - b_f), measured from a nearby origin for accuracy.
            K, S, w = node.with_slope(strip)
            A, Bt, U = strip.A.as_rows(), strip.B.as_columns(), V * w
            D = (U.reshape(-1, len(w)) @ (Bt - A[0, :, None])).reshape(*U.shape[:2], -1)
            D -= U @ (A - A[0])[..., None]
            D *= S[:, None]
            return K[:, None], D
    raise _not_differentiable(node)


def slope_moments(node: Node, X: Array, V: Array) -> tuple[Array, Array, Array]:
    """Return k, dk/da and d2k/da db at a = b = X. The last is the slope's variance."""
    zero = np.zeros(V.shape[:2])
    match node:
        case nodes.Sum() | nodes.Product():
            k1, d1, c1 = slope_moments(node.left, X, V)
            k2, d2, c2 = slope_moments(node.right, X, V)
            if isinstance(node, nodes.Sum):
                return k1 + k2, d1 + d2, c1 + c2
            return k1 * k2, d1 * k2 + k1 * d2, c1 * k2 + 2 * d1 * d2 + k1 * c2
        case nodes.Power():
            k, d, c = slope_moments(node.base, X, V)
            bend = (node.exponent - 1) * d * d / np.where(k == 0, 1.0, k)
            return (
                k**node.exponent,
                node.derivative(k) * d,
                node.derivative(k) * (c + bend),
            )
        case Mapped():
            return slope_moments(node.inner, node.change(X), node.change.push(X, V))
        case Tied():
            return slope_moments(node.inner, X, V)
        case nodes.Constant() | nodes.White():
            return node.diagonal(X)[0][:, None], zero, zero
        case nodes.Dot():
            along = (V @ X[..., None])[..., 0]
            return node.diagonal(X)[0][:, None], along, (V * V).sum(axis=2)
        case Radial() if not (isinstance(node, Matern) and node.nu <= 1):
            _, S, w = node.with_slope(Strip(Points(X[:1]), Points(X[:1])))
            return np.ones((len(X), 1)), zero, S[0, 0] * ((V * V) @ w)
    raise _not_differentiable(node)
