"""Fitting a user's kernel to their data, before any hyperparameter is learned."""

from collections.abc import Sequence

from sklearn.gaussian_process.kernels import Kernel

from ._auto_matern import AutoMatern
from ._nodes import Scales
from ._wrappers import OnColumns, Wrapper


def adapt(kernel: Kernel, scales: Scales, names: Sequence[str]) -> None:
    """Fill in every ``AutoMatern`` and turn column names to positions, in place."""
    if isinstance(kernel, AutoMatern):
        kernel._adapt(scales)
    if isinstance(kernel, OnColumns):
        kernel._name_to_position(names)
    if isinstance(kernel, Wrapper):
        scales = kernel._change(len(scales.spread)).scales(scales)
        keeps_names = isinstance(kernel, OnColumns) and len(names) > 0
        names = [names[i] for i in kernel.columns] if keeps_names else []
    for part in kernel.get_params(deep=False).values():
        if isinstance(part, Kernel):
            adapt(part, scales, names)
