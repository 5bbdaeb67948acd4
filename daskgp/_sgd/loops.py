"""Helpers for the compiled loops."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .._common.jit import compiled
from .._common.typing import Array


def frozen(values: Array, dtype: Any = np.float64) -> Array:
    """Return a read-only view, or a copy where the type or layout must change.

    No loop can then write to the caller's data, and Numba compiles one version
    of each loop, whether an array was made here or came from another worker.
    """
    view = np.ascontiguousarray(values, dtype).view()
    view.flags.writeable = False
    return view


NOTHING = frozen(np.empty(0))  # Stands for absent targets or weights.
_HUGE_PAGE = 2**21


def fresh(
    shape: int | tuple[int, ...], dtype: Any = np.float64, fill: Any = None
) -> Array:
    """Return a new array, on huge pages if it is large enough to fill half of one.

    Dask's workers hand all freed memory back to the system, so each new array costs
    a fault for every page: more than most loops over it. NumPy asks for huge pages
    from 4 MiB up, and Numba never does. The padding is not touched, so it is free.
    """
    size = np.dtype(dtype).itemsize * (
        math.prod(shape) if isinstance(shape, tuple) else shape
    )
    if 2 * size < _HUGE_PAGE:
        array = np.empty(shape, dtype)
    else:
        block = np.empty(size + 2 * _HUGE_PAGE, np.uint8)
        first = -block.ctypes.data % _HUGE_PAGE
        array = block[first : first + size].view(dtype).reshape(shape)
    if fill is not None:
        array.fill(fill)
    return array


def _prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """Start loading ``array.flat[index]`` of a C-ordered array into the cache.

    Rows are visited in a random order, which the processor cannot foresee.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        pointer, flag = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, flag, flag, flag])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        address = builder.bitcast(builder.gep(data, [args[1]]), pointer)
        builder.call(function, [address, flag(0), flag(3), flag(1)])  # Read, keep.
        return context.get_dummy_value()

    return types.void(array, types.int64), generate


prefetch: Any = intrinsic(_prefetch)


@compiled(reorder_sums=True)
def _moments(X: Array, weights: Array) -> tuple[float, Array, Array]:
    n, d = X.shape
    first, second, total = np.zeros(d), np.zeros(d), 0.0
    # Sums about one of the rows do not cancel, however far the data is from zero.
    origin = X[np.argmax(weights) if weights.size else 0].copy()
    for i in range(n):
        weight = weights[i] if weights.size else 1.0
        total += weight
        for j in range(d):
            z = X[i, j] - origin[j]
            first[j] += weight * z
            second[j] += weight * z * z
    first /= total
    return total, origin + first, np.maximum(second / total - first * first, 0.0)


def moments(X: Array, weights: Array) -> tuple[int, float, Array, Array]:
    """Return the rows' number and weight, and each column's mean and variance."""
    if len(X) == 0 or (weights.size and not weights.any()):
        return len(X), 0.0, np.zeros(X.shape[1]), np.zeros(X.shape[1])
    weight, mean, variance = _moments(frozen(X), frozen(weights))
    return len(X), weight, mean, variance
