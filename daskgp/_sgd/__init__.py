"""Data-parallel, variance-reduced SGD for least squares. See ``engine``."""

from .data import as_matrix, partition, whole_rows
from .engine import solve
from .policies import POLICIES
from .problem import Moments, Settings
from .sampling import LEVELS

__all__ = [
    "LEVELS",
    "POLICIES",
    "Moments",
    "Settings",
    "as_matrix",
    "partition",
    "solve",
    "whole_rows",
]
