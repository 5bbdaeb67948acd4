"""Data-parallel, variance-reduced SGD for least squares. See ``engine``."""

from .data import as_matrix, partition
from .engine import Solution, solve
from .history import History
from .policies import POLICIES
from .problem import Settings
from .sampling import LEVELS

__all__ = [
    "LEVELS",
    "POLICIES",
    "History",
    "Settings",
    "Solution",
    "as_matrix",
    "partition",
    "solve",
]
