"""Running task graphs inline, on threads or on a cluster. No mathematics."""

from .backend import INLINE, Backend
from .choice import check_cluster, current_backend
from .graph import Graph, Ref, identity
from .lazy import LazyGraph
from .parallel import ParallelMap
from .progress import reporting, stage
from .resources import require_memory

__all__ = [
    "INLINE",
    "Backend",
    "Graph",
    "LazyGraph",
    "ParallelMap",
    "Ref",
    "check_cluster",
    "current_backend",
    "identity",
    "reporting",
    "require_memory",
    "stage",
]
