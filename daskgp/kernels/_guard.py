"""Parts of ``kernel_`` that refuse a direct call, which would take levels for numbers.

The model measures categories in its ``Metric``, of which scikit-learn's classes know
nothing. A guarded part is otherwise its plain class, and so is any copy of it.
"""

import copy
from functools import cache
from typing import Any, NoReturn

from sklearn.base import clone
from sklearn.gaussian_process.kernels import Kernel


class _Guard:
    _plain: type[Kernel]

    def __call__(self, X: Any, Y: Any = None, eval_gradient: bool = False) -> NoReturn:
        raise ValueError(
            f"This {self._plain.__name__} was fitted on categories, and a direct call "
            "would take their codes for numbers. Use the model's predict(X, "
            "return_cov=True), or its L_ for the covariance of the training rows."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return self._plain, (), vars(self)

    def __sklearn_clone__(self) -> Kernel:
        return clone(copy.copy(self))

    def __eq__(self, other: object) -> bool:
        return bool(copy.copy(self) == copy.copy(other))


@cache
def guarded(plain: Any) -> Any:
    """Return the class that prints and is saved as this one, but cannot be called."""
    own = {"_plain": plain, "__module__": plain.__module__}
    return type(plain.__name__, (_Guard, plain), own)
