"""How one column becomes numbers, and how that is chosen."""

import hashlib
import math
from dataclasses import astuple, dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any, Literal, NoReturn

import numpy as np

from .._common.inputs import where
from .._common.typing import Array
from .cells import Coded, Survey, Typed
from .values import label, meaning, spells_quantities

type Kind = Literal["number", "date", "duration", "category", "ordered", "ignored"]

DAY = timedelta(days=1)
_EPOCH = datetime(1970, 1, 1)
_KINDS: dict[Kind, type] = {"number": float, "date": datetime, "duration": timedelta}
# A column names its rows if it has this share of as many levels as rows, and enough
# rows that a true category would have repeated.
_IDENTIFIER_SHARE = 0.95
_IDENTIFIER_ROWS = 20
_HASH_BYTES = 6  # A float64 holds so many exactly.


@dataclass(frozen=True)
class Column:
    """A feature. Times become days, and a level becomes its position in ``levels``."""

    name: str | int
    kind: Kind = "number"
    levels: tuple[str, ...] = ()
    origin: int = 0  # The day, counted from 1970 in UTC, of the earliest date.
    is_zoned: bool = False

    @classmethod
    def of(cls, name: Any, survey: Survey) -> Column:
        """Choose how to read a column that holds these values."""
        name, counts = name if isinstance(name, str | int) else str(name), survey.counts
        labels = [
            each for each in dict.fromkeys(map(label, counts)) if each is not None
        ]
        if survey.is_ordered:
            return cls(name, "ordered", tuple(labels))
        meanings = [] if survey.is_category else [*map(meaning, counts)]
        if known := [m for m in meanings if m is not None]:
            for kind, type_ in _KINDS.items():
                if all(isinstance(m, type_) for m in known):
                    return (
                        cls._of_dates(name, known)
                        if kind == "date"
                        else cls(name, kind)
                    )
            if spells_quantities(known):
                _refuse_spelling(name, known)
        used = [n for value, n in counts.items() if n and label(value) is not None]
        is_unique = len(used) >= max(_IDENTIFIER_SHARE * sum(used), _IDENTIFIER_ROWS)
        if is_unique or not labels:
            return cls(name, "ignored")
        return cls(name, "category", tuple(sorted(labels)))

    @classmethod
    def _of_dates(cls, name: str | int, dates: list[Any]) -> Column:
        from_1970 = cls(name, "date", is_zoned=dates[0].tzinfo is not None)
        origin = math.floor(min(map(from_1970.number, dates)))
        return cls(name, "date", origin=origin, is_zoned=from_1970.is_zoned)

    @property
    def title(self) -> str:
        """Its name, or else scikit-learn's for its position."""
        return self.name if isinstance(self.name, str) else f"x{self.name}"

    @property
    def is_category(self) -> bool:
        """Whether its levels have no order."""
        return self.kind == "category"

    @property
    def is_time(self) -> bool:
        """Whether its unit is the day."""
        return self.kind in ("date", "duration")

    @cached_property
    def _codes(self) -> dict[str | None, float]:
        return {level: float(i) for i, level in enumerate(self.levels)} | {
            None: math.nan
        }

    def saved(self) -> list[Any]:
        """Return plain values, from which the constructor makes it again."""
        return list(astuple(self))

    def numbers(self, cells: Typed | Coded) -> Array:
        """Return a whole column's numbers, with NaN for its gaps."""
        if isinstance(cells, Coded):
            numbers, used = (
                np.empty(len(cells.values)),
                np.zeros(len(cells.values), bool),
            )
            used[cells.codes] = True
            numbers[used] = [self.number(cells.values[i]) for i in np.flatnonzero(used)]
            return numbers[cells.codes]
        values, kind = cells.values, cells.values.dtype.kind
        match kind, self.kind:
            case "f", "number":
                return values
            case "m", "duration":
                return values / np.timedelta64(1, "D")
            case "M", "date" if cells.is_zoned == self.is_zoned:
                # Nanoseconds would overflow in a span of three centuries.
                days, day = values.astype("M8[D]"), np.timedelta64(1, "D")
                return (days - np.datetime64(self.origin, "D")) / day + (
                    values - days
                ) / day
        distinct, codes = np.unique(values, return_inverse=True)
        read: list[Any] = [*map(meaning, distinct)]
        if cells.is_zoned:
            read = [each and each.replace(tzinfo=UTC) for each in read]
        return self.numbers(Coded(read, codes))

    def number(self, value: Any) -> float:
        """Return one cell's number, or NaN for a gap."""
        if self.levels:
            return self._code(value)
        if self.kind == "number" and isinstance(value, float | int | np.int64):
            return float(value)  # As below, but sooner.
        if self.kind == "ignored":
            return 0.0
        match meaning(value):
            case None:
                return math.nan
            case float(number) if self.kind == "number":
                return number
            case timedelta() as span if self.kind == "duration":
                return span / DAY
            case datetime() as moment if self.kind == "date":
                return self._days(moment)
        raise ValueError(
            f"{where('X', self.name)} held {self.kind}s in training, but now holds "
            f"{value!r}. Convert the column, or make that value a missing one."
        )

    def decoded(self, numbers: Array) -> Array:
        """Return the training levels' names, or the times, that numbers stand for."""
        if self.levels:
            return np.array(self.levels)[numbers.astype(int)]
        if not self.is_time:
            return numbers
        spans = numbers * np.timedelta64(DAY)
        return np.datetime64(self.origin, "D") + spans if self.kind == "date" else spans

    def _code(self, value: Any) -> float:
        if (code := self._codes.get(name := label(value))) is not None:
            return code
        if self.kind == "ordered":  # It has no place in the order.
            return math.nan
        # A new level has the same code in every call and partition, with nothing stored.
        digest = hashlib.blake2b(repr(name).encode(), digest_size=_HASH_BYTES).digest()
        return float(len(self.levels) + int.from_bytes(digest))

    def _days(self, moment: datetime) -> float:
        if (moment.tzinfo is not None) != self.is_zoned:
            raise ValueError(
                f"{where('X', self.name)} has times both with and without a time zone, "
                f"counting those in training: see {moment}. Give all of them a zone, as "
                "with dt.tz_localize, or none."
            )
        start = (
            _EPOCH.replace(tzinfo=UTC if self.is_zoned else None) + self.origin * DAY
        )
        return (moment - start) / DAY


def _refuse_spelling(name: str | int, meanings: list[Any]) -> NoReturn:
    example = next((m for m in meanings if isinstance(m, str)), meanings[0])
    raise ValueError(
        f"{where('X', name)} seems to hold numbers or dates, but {str(example)!r} cannot "
        "be read as one of them without guessing. Convert the column: see read_csv's "
        "decimal, thousands and na_values, or pandas.to_numeric, to_datetime and "
        "to_timedelta. If it holds categories, give it the category dtype."
    )
