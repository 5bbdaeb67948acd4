"""Telling a search that went wrong from one that ended at a bound for good reason."""

import math
from collections.abc import Iterator

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from .._common.typing import Array
from ..kernels._nodes import Role
from .objective import Space

_AT_BOUND = 1e-4


def _is_harmless(role: Role, is_upper: bool, excess: float) -> bool:
    """Say whether a bound only stands in for zero or infinity.

    ``excess`` is the log of the value over the one that the data's scale suggests.
    """
    if role is Role.LENGTH:  # A feature that does not matter.
        return is_upper and excess > math.log(10)
    if role is Role.NOISE:  # Data with no noise.
        return not is_upper and excess < math.log(1e-2)
    if role is Role.AMPLITUDE:  # A term that is not needed.
        return not is_upper and excess < math.log(1e-3)
    return role is Role.SHAPE and abs(excess) > math.log(1e3)  # A limiting form.


def bound_complaints(
    kernel: Kernel, theta: Array, typical: Array, space: Space
) -> Iterator[str]:
    """Yield a message for each hyperparameter that a bound is holding back."""
    at_upper, at_lower = (
        theta > space.upper - _AT_BOUND,
        theta < space.lower + _AT_BOUND,
    )
    held = [
        i
        for i in np.flatnonzero(at_upper ^ at_lower)
        if not _is_harmless(space.roles[i], at_upper[i], theta[i] - typical[i])
    ]
    if not held:
        return
    names = [
        (h.name, f"{h.name}[{i}]" if h.n_elements > 1 else h.name)
        for h in kernel.hyperparameters
        if not h.fixed
        for i in range(h.n_elements)
    ]
    for i in held:
        side, verb = ("upper", "Raise") if at_upper[i] else ("lower", "Lower")
        others = {
            Role.AMPLITUDE: ", or pass normalize_y=True",
            Role.NOISE: ", or pass normalize_y=True",
            Role.LENGTH: ", rescale X, or add a WhiteKernel if y is noisy",
        }
        yield (
            f"{names[i][1]} stopped at its {side} bound, {math.exp(theta[i]):.3g}, so "
            f"the fit may be poor. {verb} that bound in {names[i][0]}_bounds"
            f"{others.get(space.roles[i], '')}."
        )
