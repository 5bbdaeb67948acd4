"""How a matrix is cut into tiles, and which worker owns each."""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

from dask.utils import format_bytes

from .._runtime import INLINE, Backend
from .._runtime.placement import MATRIX, place
from .._runtime.resources import SMALL, TASK_TILES

# New rows join a tile up to this size at least.
SMALLEST_GROWN_TILE = int(MATRIX.inline)
_SERIAL_TILE = 1280  # With one thread, tiles only spare the upper triangle's memory.


def factor_bytes(n: int) -> float:
    """Return the room that a factor of n rows takes: a triangle, and some to work in."""
    # Diagonal tiles are stored whole, which counts while there are few of them.
    return 4 * n * max(1.1 * n, n + min(n / 4, 1280))


def slices(sizes: Sequence[int]) -> list[slice]:
    """Return the rows that tiles of these sizes cover."""
    return [slice(a, b) for a, b in pairwise(accumulate(sizes, initial=0))]


def cut(n: int, size: int) -> list[slice]:
    """Cut ``range(n)`` into the fewest near-equal slices of at most ``size``."""
    count = max(math.ceil(n / size), 1)
    # Vector code is fastest on multiples of 8.
    step = min(8 * math.ceil(n / count / 8), size) if count > 1 else max(n, 1)
    return [slice(a, b) for a, b in pairwise([*range(0, max(n, 1), step), n])]


def automatic_block_size(n: int, backend: Backend) -> int:
    """Choose a tile size from the rows, the cores and the memory."""
    # Enough tiles a side to keep every thread busy. A grid of workers needs more, as
    # its steps wait for the network and its tiles in transit take up memory.
    n_groups, root = math.isqrt(backend.n_owners), math.sqrt(backend.n_threads)
    size = n / (4.5 + 2.5 * root if n_groups == 1 else 14.0 + 5.0 * root)
    # Each task must be worth scheduling. On a cluster the critical path shrinks as
    # n b^2 and the scheduler's work grows as n_groups (n / b)^2.
    size = max(
        size, max(640, 56 * (n * n_groups) ** 0.25) if backend.is_cluster else 256
    )
    # BLAS gains nothing past about 1,000, but the number of tasks grows as (n/b)^3.
    size = min(size, max(1280, n / 48))
    return math.ceil(min(size, backend.largest_tile()))


def arrange(n: int, block_size: int | None) -> tuple[Backend, list[int]]:
    """Return the backend for a factor of n rows, and the rows in each tile."""
    if block_size is None:
        backend = place(MATRIX, n)
        size = _SERIAL_TILE if backend is INLINE else automatic_block_size(n, backend)
        return backend, [rows.stop - rows.start for rows in cut(n, size)]
    # Whoever asks for tiles gets tasks, however small.
    backend = place(MATRIX, math.inf if n > block_size else 0)
    sizes = [rows.stop - rows.start for rows in cut(n, block_size)]
    held = 8 * sizes[0] ** 2 * min(math.comb(len(sizes) + 1, 2), TASK_TILES)
    if held > SMALL and held > (free := backend.memory() / backend.n_owners):
        raise MemoryError(
            f"With block_size={block_size:,}, one task holds {format_bytes(held)}, and it "
            f"has {format_bytes(int(free))} of memory. Lower block_size, or leave it out."
        )
    return backend, sizes


def _snake(turn: int, n_seats: int) -> int:
    """Deal in the order 0 1 2 2 1 0, which evens out amounts that rise or fall."""
    lap, seat = divmod(turn, n_seats)
    return n_seats - 1 - seat if lap % 2 else seat


class Layout:
    """A two-dimensional cyclic layout of a triangle's tiles, for any number of workers.

    P workers form about sqrt(P) groups. Tile columns are dealt to the groups, and
    within a group tile rows to its workers. A tile's data then crosses the network
    about 2 sqrt(P) times in a factorisation. Rows added later are dealt on.
    """

    def __init__(self, n_tiles: int, n_owners: int) -> None:
        self._n_tiles = n_tiles
        self._n_owners = n_owners
        self.n_groups = math.isqrt(n_owners)
        # Columns by which the sending of tiles may run ahead of the factorisation.
        self.lookahead = self.n_groups

    def owner(self, i: int, j: int) -> int:
        """Return the worker that keeps tile (i, j)."""
        # Solves gather on the diagonal, where the grid has few of the workers.
        if i == j:
            return _snake(self._n_tiles - 1 - i, self._n_owners)
        group = _snake(j, self._n_owners) % self.n_groups
        members = range(group, self._n_owners, self.n_groups)
        return members[_snake(self._n_tiles - 1 - i, len(members))]


def panels(sizes: Sequence[int], memory: float) -> Iterator[range]:
    """Group tile columns, so that a factorisation that spills reads the disk seldom.

    Every tile row below a panel is read once for all of its columns, while the panel's
    own rows stay in ``memory`` bytes. With no limit, a panel is one column.
    """
    kept, start = memory / (8 * max(sizes) ** 2), 0
    while start < len(sizes):
        stop = start + 1
        # Room for one more row of the panel, and for two that pass through.
        while stop < len(sizes) and (stop - start + 3) * (stop + 1) <= kept < math.inf:
            stop += 1
        yield range(start, stop)
        start = stop
