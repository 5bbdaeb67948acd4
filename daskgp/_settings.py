"""The GP estimator's parameters, checked."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral
from os import PathLike
from typing import Any

from sklearn.gaussian_process.kernels import Kernel

from ._common import rules
from ._common.rules import AUTO, COUNT, FLAG, NONE, Rule, integer, one_of
from ._common.typing import Array
from ._selection.problem import SearchSettings
from ._selection.subsets import Subsets

_KERNEL = Rule(
    lambda v: isinstance(v, Kernel),
    "an instance of a scikit-learn kernel, such as RBF()",
)
_SUBSETS = Rule(lambda v: isinstance(v, Subsets), "a daskgp.Subsets")
_COLUMNS = Rule(
    lambda v: (
        isinstance(v, list | tuple)
        and len(v) > 0
        and all(isinstance(c, str | Integral) for c in v)
    ),
    "a list of columns' names or positions",
)
_RULES = {
    "kernel": _KERNEL | NONE,
    "optimizer": one_of("fmin_l_bfgs_b", None) | Rule(callable, "a callable"),
    "n_restarts_optimizer": integer(0),
    "normalize_y": FLAG | AUTO,
    "copy_X_train": FLAG,
    "n_targets": COUNT | NONE,
    "init": one_of("auto", "local", "subsets", "kernel") | _SUBSETS,
    "max_iter": integer(0) | NONE,
    "tol": rules.number(0) | AUTO,
    "trend": one_of(None, "constant", "linear")
    | _COLUMNS
    | Rule(callable, "a basis function"),
    "log_prior": Rule(callable, "a function of theta") | NONE,
    "checkpoint": Rule(lambda v: isinstance(v, str | PathLike), "a path") | NONE,
    "warm_start": FLAG,
    "solver": one_of("auto", "dense", "hierarchical"),
    "block_size": COUNT | AUTO,
    "verbose": rules.VERBOSE,
}
_PRIOR_RULES = {name: _RULES[name] for name in ("kernel", "n_targets", "verbose")}


def check_for_prior(parameters: object) -> None:
    """Raise ``ValueError`` for a bad parameter that the prior depends on."""
    rules.check_all(parameters, _PRIOR_RULES)


def check_parameter(name: str, value: Any) -> None:
    """Raise ``ValueError`` unless the estimator would take this value."""
    _RULES[name].check(value, name)


@dataclass(frozen=True)
class Settings(SearchSettings):
    """Each field is the parameter of that name. A bad one raises ``ValueError``."""

    kernel: Kernel | None
    alpha: Any
    normalize_y: bool | str
    copy_X_train: bool
    n_targets: int | None
    trend: str | Sequence[str | int] | Callable[[Array], Any] | None
    warm_start: bool
    checkpoint: str | PathLike[str] | None
    solver: str
    block_size: int | str
    verbose: bool | str

    @property
    def has_linear_trend(self) -> bool:
        """Whether the trend is linear in some or all of the columns."""
        return isinstance(self.trend, list | tuple) or self.trend == "linear"

    def __post_init__(self) -> None:
        rules.check_all(self, _RULES)
        if self.checkpoint is not None and callable(self.optimizer):
            raise ValueError(
                "A checkpoint cannot resume a callable optimizer. Drop one of them."
            )
