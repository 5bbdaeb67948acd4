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
def _dot(a: Array, b: Array) -> float:
    total = 0.0
    for j in range(len(a)):
        total += a[j] * b[j]
    return total


def dot(a: Array, b: Array) -> float:
    """Return the inner product. BLAS would round by its number of threads."""
    return _dot(frozen(a), frozen(b))


def look_up(keys: Array, known: Array, values: Array) -> Array:
    """Return the values of sorted ``keys``, along the last axis, and 0 if not known."""
    found = fresh((*values.shape[:-1], len(keys)), fill=0.0)
    at = np.searchsorted(keys, known)
    matches = keys[np.minimum(at, len(keys) - 1)] == known if len(keys) else at < 0
    found[..., at[matches]] = values[..., matches]
    return found


@compiled()
def _invert(values: Array, inverses: Array) -> None:
    for j, value in enumerate(values):
        inverses[j] = 1.0 / value if value > 1e-300 else 0.0


def reciprocal(values: Array) -> Array:
    """Return 1 / values, and 0 for a value that is too small to have an inverse."""
    inverses = fresh(len(values))
    _invert(frozen(values), inverses)
    return inverses


def union(*keys: Array) -> Array:
    """Return the sorted keys that are in any of some sorted arrays."""
    merged = np.sort(np.concatenate(keys), kind="stable")  # Merges the sorted runs.
    return merged[np.diff(merged, prepend=-1) > 0]
