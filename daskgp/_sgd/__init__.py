"""Data-parallel, variance-reduced SGD for least squares. Start at ``solver``."""

from .data import partition
from .engine import LinearFit
from .features import Features, with_gaps_filled
from .policies import POLICIES
from .records import Options
from .sampling import LEVELS
from .seen import Seen
from .solver import solve

__all__ = [
    "LEVELS",
    "POLICIES",
    "Features",
    "LinearFit",
    "Options",
    "Seen",
    "partition",
    "solve",
    "with_gaps_filled",
]
