"""Derivatives of a kernel with respect to its inputs. White noise has no part in them."""

import numpy as np

from .._common.typing import Array
from . import _loops as loops
from . import _nodes as nodes
from ._categorical import PerLevel
from ._maps import Mapped, Tied
from ._mixed import Isolating, Mixed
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


def slopes(
    node: Node, strip: Strip, W: Array | float, Vt: Array | None, out: Array
) -> None:
    """Add D[i, f, j] = W[i, j] dk(a_i, b_j) / da_if to ``out``, or add D Vt^T.

    As for hyperparameters, the weights W go down the tree. So the product with a few
    vectors, which are the rows of Vt, never forms D.
    """
    match node:
        case nodes.Sum():
            slopes(node.left, strip, W, Vt, out)
            slopes(node.right, strip, W, Vt, out)
        case nodes.Product():
            for part, other in (node.left, node.right), (node.right, node.left):
                if isinstance(other, nodes.Constant):
                    slopes(part, strip, W * other.params[0], Vt, out)
                elif not isinstance(part, nodes.Constant):
                    slopes(part, strip, W * other.values(strip), Vt, out)
        case nodes.Power():
            W = W * node.derivative(node.base.values(strip))
            slopes(node.base, strip, W, Vt, out)
        case Mapped():
            inner = np.zeros((len(out), node.change.n_outputs, out.shape[2]))
            slopes(node.inner, node.changed(strip), W, Vt, inner)
            out += node.change.jacobian(strip.A.X) @ inner
        case Tied():
            slopes(node.inner, strip, W, Vt, out)
        case nodes.Constant() | nodes.White() | PerLevel():
            pass
        case nodes.Dot():  # dk/da_f = b_f
            D = np.atleast_2d(W)[:, None] * strip.B.as_columns()
            out += D if Vt is None else D @ Vt.T
        case Radial():  # dk/da_f = S w_f (b_f - a_f)
            _add_radial(*node.slope(strip), strip, W, Vt, out)
        case Mixed() | Isolating() if node.is_plain(strip):
            slopes(node.inner, strip, W, Vt, out)
        case Mixed():
            _add_radial(*node.slope(strip), node.filled(strip), W, Vt, own := 0.0 * out)
            out += node.metric.jacobian(strip.A.X) @ own
        case Isolating():
            W = node.isolate(strip, W * np.ones((len(strip.A), len(strip.B))))
            slopes(node.inner, node.filled(strip), W, Vt, out)
        case _:
            raise _not_differentiable(node)


def _add_radial(
    S: Array, w: Array, strip: Strip, W: Array | float, Vt: Array | None, out: Array
) -> None:
    if isinstance(W, float):
        w = w * W
    else:
        S *= W
    A, Bt = strip.A.as_rows(), strip.B.as_columns()
    if Vt is None:
        loops.add_slopes(A, Bt, w, S, out)
    else:
        loops.add_slope_products(A, Bt, w, S, Vt, out)


def slope_moments(node: Node, X: Array, V: Array) -> tuple[Array, Array, Array]:
    """Return k, dk/da and d2k/da db at a = b = X. The last is the slope's variance.

    They are along the directions V, of shape (samples or 1, directions, features).
    """
    zero = np.zeros((len(X), V.shape[1]))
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
            return slope_moments(
                node.inner, node.change(X), V @ node.change.jacobian(X)
            )
        case Tied():
            return slope_moments(node.inner, X, V)
        case Mixed() | Isolating():
            X, V = node.metric.filled(X), V @ node.metric.jacobian(X)
            return slope_moments(node.inner, X, V)
        case nodes.Constant() | nodes.White() | PerLevel():
            return (np.zeros(len(X)) + node.diagonal(X)[0])[:, None], zero, zero
        case nodes.Dot():
            along = (V @ X[..., None])[..., 0]
            return node.diagonal(X)[0][:, None], along, zero + (V * V).sum(axis=2)
        case Radial() if not (isinstance(node, Matern) and node.nu <= 1):
            S, w = node.slope(Strip(Points(X[:1]), Points(X[:1])))
            return np.ones((len(X), 1)), zero, zero + S[0, 0] * ((V * V) @ w)
    raise _not_differentiable(node)
