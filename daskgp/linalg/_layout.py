"""How a matrix is cut into tiles, and which worker owns each."""

import math
from itertools import pairwise

from .._runtime import Backend

# Up to this many rows one tile in the calling thread beats any scheduler.
INLINE_ROWS = 640
INLINE_ROWS_BESIDE_CLUSTER = 2000


def cut(n: int, size: int) -> list[slice]:
    """Cut ``range(n)`` into the fewest near-equal slices of at most ``size``."""
    count = max(math.ceil(n / size), 1)
    # Vector code is fastest on multiples of 8.
    step = min(8 * math.ceil(n / count / 8), size) if count > 1 else max(n, 1)
    return [slice(a, b) for a, b in pairwise([*range(0, max(n, 1), step), n])]


def automatic_block_size(n: int, backend: Backend) -> int:
    """Choose a tile size from the rows, the cores and the memory."""
    if backend.is_cluster and n <= INLINE_ROWS_BESIDE_CLUSTER:
        return n
    # Enough tiles a side to keep every thread busy, each worth scheduling.
    per_side = 4.0 + 2.5 * math.sqrt(backend.n_threads) + 0.5 * backend.n_owners
    size = max(n / per_side, 640 if backend.is_cluster else 256)
    # BLAS gains nothing past about 1,000, but the number of tasks grows as (n/b)^3.
    size = min(size, max(1280, n / 48))
    # A running task holds up to ten tiles. Allow them a quarter of the memory.
    fitting = math.sqrt(backend.memory() / backend.n_threads / (4 * 10 * 8))
    return math.ceil(min(size, max(fitting, 128)))


def row_owner(row: int, n_rows: int, n_owners: int) -> int:
    """Deal tile rows in snake order (0 1 2 2 1 0), from the longest row up."""
    lap, seat = divmod(n_rows - 1 - row, n_owners)
    return n_owners - 1 - seat if lap % 2 else seat
