"""Data-parallel, variance-reduced SGD for least squares. Start at ``solver``."""

from .data import as_matrix, partition
from .engine import LinearFit
from .policies import POLICIES
from .records import Options
from .sampling import LEVELS
from .seen import Seen
from .solver import solve

__all__ = [
    "LEVELS",
    "POLICIES",
    "LinearFit",
    "Options",
    "Seen",
    "as_matrix",
    "partition",
    "solve",
]
