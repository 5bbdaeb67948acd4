"""What a parameter may be, and the message for one that is not."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Rule:
    """A test of a value, with the words for what passes it. ``|`` joins alternatives."""

    accepts: Callable[[Any], bool]
    words: str

    def __or__(self, other: Rule) -> Rule:
        return Rule(
            lambda v: self.accepts(v) or other.accepts(v),
            f"{self.words}, or {other.words}",
        )

    def check(self, value: Any, name: str) -> None:
        """Raise ``ValueError`` unless the value passes."""
        if not self.accepts(value):
            raise ValueError(f"{name} must be {self.words}. Got {value!r}.")


def one_of(*choices: str | None) -> Rule:
    """Return the rule for some strings, or None."""
    return Rule(
        lambda v: isinstance(v, str | None) and v in choices,
        ", ".join(map(repr, choices)),
    )


def integer(least: int) -> Rule:
    """Return the rule for whole numbers from ``least`` up."""
    return Rule(
        lambda v: isinstance(v, Integral) and type(v) is not bool and int(v) >= least,
        f"an integer of at least {least}",
    )


def number(least: float) -> Rule:
    """Return the rule for finite numbers from ``least`` up."""
    return Rule(
        lambda v: isinstance(v, Real) and least <= float(v) < math.inf,
        f"a finite number of at least {least}",
    )


NONE, AUTO, COUNT = one_of(None), one_of("auto"), integer(1)
FLAG = Rule(lambda v: isinstance(v, bool | np.bool_), "True or False")
VERBOSE = FLAG | integer(0) | AUTO


def check_all(parameters: object, rules: Mapping[str, Rule]) -> None:
    """Raise ``ValueError`` for the first parameter that breaks its rule."""
    for name, rule in rules.items():
        rule.check(getattr(parameters, name), name)
