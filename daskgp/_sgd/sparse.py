"""A partition of sparse rows, with its columns renumbered to those that it uses."""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from .._common.jit import compiled
from .._common.typing import Array
from .block import Block, Table, labels_at, sample_rows
from .loops import NOTHING, fresh, frozen, prefetch
from .moments import Moments, extreme_keys, is_extreme
from .records import Frame, Round, Snapshot, Summary
from .resolution import precision, scattered
from .seen import Seen

_AHEAD = 12  # Rows between a prefetch and its use.
_ENTRIES_AHEAD = 48
# A key's steps shrink with its use, so that an epoch's add up to at most this
# many times ``eta`` full corrections. Hot keys then average their rows' noise.
_STEP_BUDGET = 3.0
_NEARLY_FULL = 0.8  # Only such a column can have a mean of over twice its spread.


class Compressed(NamedTuple):
    """The arrays of a CSR matrix. Unlike SciPy's, a range of rows is a view."""

    values: Array
    columns: Array
    starts: Array
    n_features: int

    @staticmethod
    def of(X: csr_array) -> Compressed:
        """Return the arrays of a SciPy matrix."""
        return Compressed(X.data, X.indices, X.indptr, X.shape[1])

    def cut(self, first: int, stop: int) -> Compressed:
        """Return a range of the rows."""
        low, high = self.starts[first], self.starts[stop]
        starts = self.starts[first : stop + 1] - low
        return Compressed(
            self.values[low:high], self.columns[low:high], starts, self[3]
        )


@compiled()
def _span(starts: Array, i: int) -> range:
    """Return a row's entries. Numba would check signed ones for wrapping around."""
    return range(np.uint64(starts[np.uint64(i)]), np.uint64(starts[np.uint64(i + 1)]))


@compiled()
def _count_bits(word: np.uint64) -> int:
    count = 0
    while word:  # LLVM turns this loop into one instruction.
        word &= word - np.uint64(1)
        count += 1
    return count


@compiled()
def _mark(columns: Array, used: Array, before: Array) -> None:
    for column in columns:
        used[column >> 6] |= np.uint64(1) << np.uint64(column & 63)
    for i in range(len(used)):
        before[i + 1] = before[i] + _count_bits(used[i])


@compiled()
def _rank(
    columns: Array, used: Array, before: Array, keys: Array, positions: Array
) -> None:
    unit = np.uint64(1)
    for k, column in enumerate(columns):
        lower = used[column >> 6] & ((unit << np.uint64(column & 63)) - unit)
        positions[k] = before[column >> 6] + _count_bits(lower)
    k = 0
    for i, word in enumerate(used):
        while word:
            keys[k] = 64 * i + _count_bits(~word & (word - unit))
            word &= word - unit
            k += 1


def _renumber(columns: Array, n_features: int) -> tuple[Array, Array]:
    """Return the sorted keys in use, and each entry's position among them."""
    # A bit for each column stays in the cache where a table of positions would not.
    used = np.zeros(n_features // 64 + 1, np.uint64)
    before = np.zeros(len(used) + 1, np.int32)
    columns = columns.view("u4")
    _mark(columns, used, before)
    keys = fresh(int(before[-1]) + 1, np.int32)
    positions = fresh(len(columns), np.int32)
    _rank(columns, used, before, keys, positions)
    keys[-1] = n_features
    return keys, positions


@compiled()
def _add_usage(
    values: Array, columns: Array, starts: Array, s: Array, usage: Array
) -> None:
    total, last = 0.0, len(columns) - 1
    for i in range(len(starts) - 1):
        weight = s[i] if s.size else 1.0
        total += weight
        for k in _span(starts, i):
            soon = min(int(np.int64(k)) + _ENTRIES_AHEAD, last)
            prefetch(usage, 2 * np.int64(columns[soon]))
            usage[columns[k], 0] += weight * values[k] ** 2
            usage[columns[k], 1] += weight
    usage[-1] = total


@compiled()
def _key_moments(
    values: Array, columns: Array, starts: Array, s: Array, size: int
) -> Array:
    """Return each key's weight, mean and variance, by Welford's recurrence."""
    found = np.zeros((size, 3))
    for i in range(len(starts) - 1):
        weight = s[i] if s.size else 1.0
        for k in range(starts[i], starts[i + 1]):
            if weight > 0.0 and values[k] != 0.0:
                j = columns[k]
                found[j, 0] += weight
                share, offset = weight / found[j, 0], values[k] - found[j, 1]
                found[j, 1] += share * offset
                found[j, 2] = (1.0 - share) * (found[j, 2] + share * offset**2)
    return found


@compiled()
def _gradient(
    values: Array,
    columns: Array,
    starts: Array,
    y: Array,
    s: Array,
    one: float,
    intercept: float,
    w: Array,
    total: Array,
) -> float:
    """Add the rows' gradient to ``total``. An empty ``y`` or ``w`` stands for zeros."""
    errors, squares = 0.0, 0.0
    for i in range(len(starts) - 1):
        error = one * intercept - (y[i] if y.size else 0.0)
        if w.size:
            for k in _span(starts, i):
                error += values[k] * w[columns[k]]
        weighted = error * s[i] if s.size else error
        squares += weighted * error
        errors += weighted
        for k in _span(starts, i):
            total[columns[k]] += weighted * values[k]
    total[-1] = one * errors
    return squares


@compiled()
def _fill_table(
    table: Array,
    usage: Array,
    visits: float,
    eta: float,
    u: Array,
    slope: Array,
    damping: Array,
) -> None:
    """Put each key's move, step, slope and damping side by side in the cache."""
    for j in range(len(usage)):
        gram, count = usage[j, 0], usage[j, 1]
        size = (1.0 + damping[j]) * gram * (1.0 / count + visits / _STEP_BUDGET)
        table[j, 0] = u[j] if u.size else 0.0
        table[j, 1] = eta / size if size > 1e-300 else 0.0
        table[j, 2], table[j, 3] = slope[j], damping[j]


@compiled()
def _descend(
    values: Array,
    columns: Array,
    starts: Array,
    rows: Array,
    one: float,
    table: Array,
    batch_size: int,
) -> None:
    last, n_keys = len(rows) - 1, np.uint64(len(table) - 1)
    errors, limits = np.empty(batch_size), np.empty(batch_size)
    for first in range(0, len(rows), batch_size):
        stop = min(first + batch_size, len(rows))
        for r in range(first, stop):
            # Three loads depend on each other: a row's start, entries and keys.
            prefetch(starts, rows[min(r + 3 * _AHEAD, last)])
            soon = starts[rows[min(r + 2 * _AHEAD, last)]]
            prefetch(columns, soon)
            prefetch(columns, soon + 12)
            prefetch(values, soon)
            prefetch(values, soon + 8)
            for k in _span(starts, rows[min(r + _AHEAD, last)]):
                prefetch(table, 4 * np.int64(columns[k]))

            error, smoothness, own = one * table[n_keys, 0], one * table[n_keys, 1], 0.0
            for k in _span(starts, rows[r]):
                j, x = columns[k], values[k]
                error += x * table[j, 0]
                smoothness += x * x * table[j, 1]
                own = max(own, x * x * table[j, 1] * table[j, 3])
            # No step may carry a row's prediction past its goal.
            errors[r - first] = error
            limits[r - first] = 1.0 / max(1.0, smoothness + own)
        for r in range(first, stop):
            error, limit = errors[r - first], limits[r - first]
            for k in _span(starts, rows[r]):
                j, x = columns[k], values[k]
                pull = table[j, 2] + table[j, 3] * table[j, 0]
                table[j, 0] -= limit * table[j, 1] * x * (error + x * pull)
            pull = table[n_keys, 2] + table[n_keys, 3] * table[n_keys, 0]
            table[n_keys, 0] -= limit * table[n_keys, 1] * one * (error + pull)


class SparseRows:
    """Rows with their targets and weights.

    Vectors have an entry for each of ``keys``: the columns that these rows use,
    then the intercept. ``usage`` has each key's weighted sum of squares and count.
    """

    def __init__(self, X: Compressed, y: Array, weights: Array) -> None:
        self.y, self.weights = y, weights
        self.keys, columns = _renumber(frozen(X.columns, np.int32), X.n_features)
        # With indices of two types, SciPy would copy the columns to view them.
        starts = frozen(X.starts, np.int32 if len(columns) < 2**31 else np.int64)
        self._X = Compressed(frozen(X.values), columns, starts, X.n_features)
        self.usage = fresh((len(self.keys), 2), fill=0.0)
        _add_usage(*self._arrays, frozen(weights), self.usage)

    @property
    def _arrays(self) -> tuple[Array, Array, Array]:
        values, columns, starts, _ = self._X
        # Numba checks a signed index for wrapping around.
        return (
            frozen(values),
            frozen(columns.view("u4"), "u4"),
            frozen(starts, starts.dtype),
        )

    def __sizeof__(self) -> int:
        arrays = *self._X[:3], self.y, self.weights, self.keys, self.usage
        return sum(array.nbytes for array in arrays)

    def __len__(self) -> int:
        return len(self._X.starts) - 1

    def take(self, rows: Array | slice, labelled: bool = False) -> Block:
        """Return some rows, with their targets and weights if ``labelled``."""
        X = self.X[rows]
        shape = X.shape[0], self._X.n_features
        X = csr_array((X.data, self.keys[X.indices], X.indptr), shape)
        return Block(X, *labels_at(rows, labelled, self.y, self.weights))

    def keys_of(self, rows: Array) -> Array:
        """Return the positions, among ``keys``, of those that some rows use."""
        columns = frozen(self.X[rows].indices, np.int32)
        return _renumber(columns, len(self.keys) - 1)[0]

    def summary(self) -> Summary:
        """Return the sizes, and the moments of the target and of the full columns."""
        target = Moments.of(self.y[:, None], self.weights)
        squares, counts = self.usage[:-1].T
        is_full = counts > _NEARLY_FULL * self.usage[-1, 1]
        full = np.flatnonzero(is_full)
        values = np.empty((len(self), 0))
        if len(full):
            values = self.X[:, full].toarray()
        columns = Moments.of(values, self.weights)
        sample = scattered(self._X.values)
        finest = precision(values).max(initial=precision(sample[:, None])[0])
        sizes = np.sort(np.abs(sample[sample != 0]))
        return Summary(
            is_sparse=True,
            n_features=self._X.n_features,
            n_values=len(self._X.values),
            target=target,
            columns=columns,
            precision=np.array([finest]),
            sample=Table.of(self.take(sample_rows(len(self), self.weights), True)),
            extreme=self._extreme_keys(target),
            scatter=NOTHING,
            largest_squares=float(squares.max(where=~is_full, initial=0.0)),
            typical_size=float(sizes[len(sizes) // 2]) if len(sizes) else 0.0,
            nearly_full=tuple(self.keys[full].tolist()),
        )

    def _extreme_keys(self, target: Moments) -> Array:
        squares, row = self.usage[:-1, 0], target.weight / max(target.n_rows, 1)
        with np.errstate(all="ignore"):
            ends = np.sqrt(
                np.array([squares.min(initial=row), squares.max(initial=row)]) / row
            )
            if not is_extreme(ends).any():  # Spares some passes over the many keys.
                return extreme_keys(
                    self.keys[-1:], target.size, NOTHING[:, None].T, self.y
                )
            size = np.append(np.sqrt(squares / row), target.size)
        return extreme_keys(self.keys, size, self.X, self.y)

    def seen(self) -> Seen:
        """Return the moments of each column's non-zero values."""
        found = _key_moments(*self._arrays, frozen(self.weights), len(self.keys))
        used = np.flatnonzero(found[:, 0])
        weight, keys = float(self.usage[-1, 1]), self.keys[used].astype(np.int64)
        return Seen(len(self), weight, 0.0, keys, found[used].T)

    def centred(self, keys: Array, centre: Array) -> SparseRows:
        """Return these rows less ``centre`` in a few columns."""
        n, n_features = len(self), self._X.n_features
        starts = np.arange(n + 1) * len(keys)
        shift = csr_array(
            (np.tile(centre, n), np.tile(keys, n), starts), (n, n_features)
        )
        X = self.take(slice(None)).X.copy()
        X.sum_duplicates()  # Else SciPy subtracts through a dense row.
        return SparseRows(Compressed.of(X - shift), self.y, self.weights)

    @property
    def X(self) -> csr_array:
        """A view of the rows, with a column for each key but the intercept."""
        return csr_array(self._X[:3], (len(self), len(self.keys) - 1))

    def gram(self, frame: Frame) -> Array:
        """Return each key's weighted sum of squares."""
        gram = fresh(len(self.keys))
        gram[:] = self.usage[:, 0]
        gram[-1] *= frame.one
        return gram

    def _gradient(self, y: Array, *point: Any) -> tuple[Array, float]:
        total, weights = fresh(len(self.keys), fill=0.0), frozen(self.weights)
        return total, _gradient(*self._arrays, frozen(y), weights, *point, total)

    def snapshot(self, frame: Frame, w: Array) -> Snapshot:
        """Return the gradient and the error at ``w``."""
        return Snapshot(*self._gradient(self.y, frame.one, w[-1], frozen(w)), NOTHING)

    def cold_gradient(self, frame: Frame, intercept: float) -> Array:
        """Return the gradient where every weight but the intercept is zero."""
        return self._gradient(self.y, frame.one, intercept, NOTHING)[0]

    def curvature(self, frame: Frame, u: Array) -> Array:
        """Return how much a move by ``u`` changes the rows' summed gradient."""
        return self._gradient(NOTHING, frame.one, u[-1], frozen(u))[0]

    def descend(
        self,
        frame: Frame,
        order: Array,
        round_: Round,
        slope: Array,
        damping: Array,
        start: Array | None,
    ) -> Array:
        """Take one round's steps, and return the keys' moves: 0 where unchanged.

        A row carries the part of a key's full gradient and penalty that it has of
        the key's squares, so a step touches only the row's own keys.
        """
        first, stop = round_.span(len(order))
        if first == stop:
            return np.zeros(len(self.keys))
        u = NOTHING if start is None else frozen(start)
        visits = len(order) / self.usage[-1, 1]
        vectors = u, frozen(slope), frozen(damping)
        table = fresh((len(self.keys), 4))
        _fill_table(table, frozen(self.usage), visits, round_.eta, *vectors)
        rows = frozen(order[first:stop], order.dtype)
        batch_size = min(round_.batch_size, len(rows))
        _descend(*self._arrays, rows, frame.one, table, batch_size)
        moves = fresh(len(self.keys))
        moves[:] = table[:, 0]
        if start is not None:
            moves[moves == u] = 0.0
        return moves
