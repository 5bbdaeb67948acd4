"""A kernel as a tree: constants, white noise, sums, products and powers.

Gradients are taken in reverse. A node is handed a matrix of weights and returns
weighted sums, so no array with one layer per hyperparameter is ever made.
"""

from enum import Enum
from itertools import compress
from typing import Any, Self

import numpy as np

from .._common.typing import Array
from ..linalg import _blas as blas
from ._scales import Scales
from ._strips import Strip

# A signal and a noise for each sample, or either as one number for all of them.
type Diagonal = tuple[Any, Any]

ZERO, ONE = (
    np.float64(0.0),
    np.float64(1.0),
)  # Any power of these follows NumPy's rules.


class Role(Enum):
    """What a hyperparameter does, as far as the search needs to know."""

    AMPLITUDE = "amplitude"
    NOISE = "noise"
    LENGTH = "length scale"
    PERIOD = "period"
    SHAPE = "shape"
    UNKNOWN = "unknown"


class Node:
    """A kernel at fixed hyperparameters, of which ``len(roles)`` are free."""

    roles: tuple[Role, ...] = ()
    is_compiled = True  # False if any part runs the kernel's own Python code.

    def at(self, theta: Array) -> Self:
        """Return this kernel with its free hyperparameters at ``exp(theta)``."""
        raise NotImplementedError

    def write(self, strip: Strip, out: Array, scale: float) -> None:
        """out = scale K, for a contiguous ``out``."""
        raise NotImplementedError

    def add(self, strip: Strip, out: Array, scale: float) -> None:
        """out += scale K."""
        out += self.values(strip, scale)

    def values(self, strip: Strip, scale: float = 1.0) -> Array:
        """Return scale K."""
        out = strip.empty()
        self.write(strip, out, scale)
        return out

    def multiply(self, strip: Strip, V: Array) -> Array:
        """Return K V."""
        return self.values(strip) @ V

    def contract(self, strip: Strip, W: Array) -> Array:
        """Return the row sums of W K, then of W dK/dtheta for each theta, as columns."""
        raise NotImplementedError

    def diagonal(self, X: Array, split: bool = True) -> Diagonal:
        """Return each sample's variance without white noise, and its white noise.

        Without ``split`` only their sum is right, which is less work for some kernels.
        """
        raise NotImplementedError

    def guess(self, scales: Scales) -> list[float]:
        """Return values of the free hyperparameters that suit the data."""
        raise NotImplementedError

    def precision(self) -> Array | float:
        """Return 1 / (shortest length scale)^2 by feature, or 0 if there is none."""
        return 0.0


class Leaf(Node):
    """A node with parameters of its own, in scikit-learn's order."""

    def __init__(self, params: Array, free: Array, roles: list[Role]) -> None:
        self.params = params
        self.free = free.nonzero()[0]
        self.roles = tuple(compress(roles, free))

    def at(self, theta: Array) -> Self:
        moved = object.__new__(type(self))
        vars(moved).update(vars(self), params=self.params.copy())
        moved.params[self.free] = np.exp(theta)
        return moved

    def contract(self, strip: Strip, W: Array) -> Array:
        sums = self._contract_all(strip, W)
        is_all = len(self.free) == len(self.params)
        return sums if is_all else sums[:, np.append(0, 1 + self.free)]

    def _contract_all(self, strip: Strip, W: Array) -> Array:
        """As ``contract``, with columns for the fixed parameters too."""
        raise NotImplementedError

    def guess(self, scales: Scales) -> list[float]:
        return list(np.asarray(self._guess_all(scales))[self.free])

    def _guess_all(self, scales: Scales) -> list[float]:
        return list(self.params)


def row_dots(P: Array, Q: Array) -> Array:
    """Return sum_j P[i, j] Q[i, j]."""
    return np.vecdot(P, Q)


class Constant(Leaf):
    """k = c."""

    def write(self, strip: Strip, out: Array, scale: float) -> None:
        out.fill(scale * self.params[0])

    def add(self, strip: Strip, out: Array, scale: float) -> None:
        out += scale * self.params[0]

    def multiply(self, strip: Strip, V: Array) -> Array:
        return (self.params[0] * V.sum(axis=0))[None].repeat(len(strip.A), axis=0)

    def _contract_all(self, strip: Strip, W: Array) -> Array:
        return (self.params[0] * W.sum(axis=1))[:, None].repeat(2, axis=1)

    def diagonal(self, X: Array, split: bool = True) -> Diagonal:
        return self.params[0], ZERO

    def _guess_all(self, scales: Scales) -> list[float]:
        return [scales.variance]


class White(Leaf):
    """k = c for an observation with itself, and 0 otherwise."""

    def write(self, strip: Strip, out: Array, scale: float) -> None:
        out.fill(0.0)
        self.add(strip, out, scale)

    def add(self, strip: Strip, out: Array, scale: float) -> None:
        if strip.same:
            out.reshape(-1)[:: out.shape[1] + 1] += scale * self.params[0]

    def multiply(self, strip: Strip, V: Array) -> Array:
        if strip.same:
            return self.params[0] * V[: len(strip.A)]
        return np.zeros((len(strip.A), V.shape[1]))

    def _contract_all(self, strip: Strip, W: Array) -> Array:
        if not strip.same:
            return np.zeros((len(W), 2))
        return (self.params[0] * W.diagonal())[:, None].repeat(2, axis=1)

    def diagonal(self, X: Array, split: bool = True) -> Diagonal:
        return ZERO, self.params[0]

    def _guess_all(self, scales: Scales) -> list[float]:
        return [0.1 * scales.variance]


class _Pair(Node):
    def __init__(self, left: Node, right: Node) -> None:
        self.left, self.right = left, right
        self.roles = left.roles + right.roles
        self.is_compiled = left.is_compiled and right.is_compiled

    def at(self, theta: Array) -> Self:
        split = len(self.left.roles)
        return type(self)(self.left.at(theta[:split]), self.right.at(theta[split:]))

    def precision(self) -> Array | float:
        return np.maximum(self.left.precision(), self.right.precision())


class Sum(_Pair):
    """k = k1 + k2."""

    def write(self, strip: Strip, out: Array, scale: float) -> None:
        first, second = self.left, self.right
        if isinstance(first, White | Constant):
            first, second = second, first
        first.write(strip, out, scale)
        second.add(strip, out, scale)

    def multiply(self, strip: Strip, V: Array) -> Array:
        return self.left.multiply(strip, V) + self.right.multiply(strip, V)

    def contract(self, strip: Strip, W: Array) -> Array:
        left, right = self.left.contract(strip, W), self.right.contract(strip, W)
        left[:, 0] += right[:, 0]
        return np.concatenate([left, right[:, 1:]], axis=1)

    def diagonal(self, X: Array, split: bool = True) -> Diagonal:
        (s1, n1), (s2, n2) = self.left.diagonal(X, split), self.right.diagonal(X, split)
        return s1 + s2, n1 + n2

    def guess(self, scales: Scales) -> list[float]:
        # Like terms that started alike would stay alike, so later ones start finer.
        earlier = Role.LENGTH in self.left.roles and Role.LENGTH in self.right.roles
        finer = (
            scales._replace(length_factor=scales.length_factor / 5)
            if earlier
            else scales
        )
        return self.left.guess(scales) + self.right.guess(finer)


class Product(_Pair):
    """k = k1 k2. A constant factor costs no pass over the strip."""

    def _constant_first(self) -> tuple[Node, Node]:
        if isinstance(self.right, Constant):
            return self.right, self.left
        return self.left, self.right

    def write(self, strip: Strip, out: Array, scale: float) -> None:
        first, second = self._constant_first()
        if isinstance(first, Constant):
            second.write(strip, out, scale * first.params[0])
        else:
            first.write(strip, out, scale)
            out *= second.values(strip)

    def contract(self, strip: Strip, W: Array) -> Array:
        first, second = self._constant_first()
        if isinstance(first, Constant):
            of_second = first.params[0] * second.contract(strip, W)
            of_first = of_second[:, : len(first.roles)]
        else:
            of_second = second.contract(strip, W * first.values(strip))
            of_first = first.contract(strip, W * second.values(strip))[:, 1:]
        parts = [of_first, of_second[:, 1:]][:: 1 if first is self.left else -1]
        return np.concatenate([of_second[:, :1], *parts], axis=1)

    def diagonal(self, X: Array, split: bool = True) -> Diagonal:
        (s1, n1), (s2, n2) = self.left.diagonal(X, split), self.right.diagonal(X, split)
        return s1 * s2, n1 * (s2 + n2) + s1 * n2

    def guess(self, scales: Scales) -> list[float]:
        # One factor carries y's variance, divided by the size of the other.
        carrier, other = self.left, self.right
        if Role.AMPLITUDE not in carrier.roles:
            carrier, other = other, carrier
        of_other = other.guess(scales._replace(variance=1.0))
        signal, noise = other.at(np.log(of_other)).diagonal(scales.X)
        size = float(np.mean(signal + noise))
        variance = scales.variance / size if size > 0 else scales.variance
        of_carrier = carrier.guess(scales._replace(variance=variance))
        return of_carrier + of_other if carrier is self.left else of_other + of_carrier


class Power(Node):
    """k = base^exponent."""

    def __init__(self, base: Node, exponent: float) -> None:
        self.base, self.exponent = base, exponent
        self.roles, self.is_compiled = base.roles, base.is_compiled

    def at(self, theta: Array) -> Self:
        return type(self)(self.base.at(theta), self.exponent)

    def write(self, strip: Strip, out: Array, scale: float) -> None:
        self.base.write(strip, out, 1.0)
        out **= self.exponent
        out *= scale

    def derivative(self, K: Array) -> Array:
        """Return d(K^exponent)/dK, as a factor for the derivatives of K."""
        # Where a kernel has underflowed, so have its derivatives.
        base = np.where(K == 0.0, 1.0, K) if self.exponent < 1 else K
        return self.exponent * base ** (self.exponent - 1)

    def contract(self, strip: Strip, W: Array) -> Array:
        K = self.base.values(strip)
        sums = self.base.contract(strip, W * self.derivative(K))
        sums[:, 0] = row_dots(W, K**self.exponent)
        return sums

    def diagonal(self, X: Array, split: bool = True) -> Diagonal:
        signal, noise = self.base.diagonal(X, split)
        powered = signal**self.exponent
        return powered, (signal + noise) ** self.exponent - powered

    def guess(self, scales: Scales) -> list[float]:
        variance = scales.variance ** (1 / max(self.exponent, 0.5))
        return self.base.guess(scales._replace(variance=variance))

    def precision(self) -> Array | float:
        return self.base.precision()


class Dot(Leaf):
    """k = sigma_0^2 + a . b.

    Large products use the factor's BLAS. NumPy has a second one, whose idle threads
    would spin on the cores that the factorisation is about to need.
    """

    def write(self, strip: Strip, out: Array, scale: float) -> None:
        if strip.is_cached:
            np.multiply(self._cached(strip), scale, out=out)
            return
        out.fill(scale * self.params[0] ** 2)
        blas.add_product(out, strip.A.X, strip.B.X.T, float(scale))

    def _cached(self, strip: Strip) -> Array:
        return strip.A.derived(self, lambda _: self.values(Strip(strip.A, strip.B)))

    def multiply(self, strip: Strip, V: Array) -> Array:
        inner = strip.B.as_columns() @ V
        return strip.A.as_rows() @ inner + self.params[0] ** 2 * V.sum(axis=0)

    def _contract_all(self, strip: Strip, W: Array) -> Array:
        offset = self.params[0] ** 2 * W.sum(axis=1)
        if strip.is_cached:
            return np.array([row_dots(W, self._cached(strip)), 2.0 * offset]).T
        A = strip.A.as_rows()
        blas.add_product(weighted := np.zeros_like(A), W, strip.B.as_rows())
        return np.column_stack([offset + row_dots(weighted, A), 2.0 * offset])

    def diagonal(self, X: Array, split: bool = True) -> Diagonal:
        return row_dots(X, X) + self.params[0] ** 2, ZERO
