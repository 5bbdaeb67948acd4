"""What one cell of a table means: a number, a time, a label or nothing."""

import re
import unicodedata
from collections.abc import Collection
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

type Meaning = float | datetime | timedelta | str | None

# Among numbers or times these stand for a gap. Among other text they are levels.
_GAPS = {
    "",
    "-",
    "--",
    ".",
    "?",
    "na",
    "n/a",
    "#n/a",
    "<na>",
    "nan",
    "nat",
    "none",
    "null",
}
_TRUTHS = {"true": 1.0, "false": 0.0}
_NUMBER = re.compile(
    r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)", re.IGNORECASE
)
_YEAR_FIRST = re.compile(r"(\d{4})[-/](\d\d)(?:[-/](\d\d)(.*))?")

# Spellings that we recognise, but whose value depends on the locale.
_AMOUNT = r"\W*\d+([.,'\u2019\s]\d+)*(e[+-]?\d+)?\W*"
_CURRENCY = r"(usd|eur|gbp|jpy|cny|chf|cad|aud|inr|rs|kr|[a-z]{1,2}\$)"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = (
    rf"([a-z]+,?\s)?(\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}|\d\d?[/.]\d{{4}}"
    rf"|(\d{{1,4}}[a-z]*\W+)?{_MONTH}\W*\d+([a-z]*\W+\d+)?)"
)
_CLOCK = r"(-?\d+\s[a-z]+,?\s)?\+?\d+:\d\d.*"
_SURELY = re.compile(rf"{_AMOUNT}|{_DAY}(\W*[\st].*)?|{_CLOCK}", re.IGNORECASE)
# These are often levels, such as "4wd" and "2020Q1", unless there are many of them.
_PERHAPS = re.compile(
    rf"{_AMOUNT}[^\W\d]{{1,8}}(/\w+)?\W*|{_CURRENCY}{_AMOUNT}|\d{{4}}\W?[qw]\d\d?"
    r"|\d\d?\W+[^\W\d]{3,}\W+\d{4}|\d{4}[\u5e74\ub144].*"  # Dates in other languages.
    r"|-?p(t?[\d.]+[wdhms])+|(\d+\s?([dhms'\"]|min|ft|in)\s?){2,}",
    re.IGNORECASE,
)
_FEW_LEVELS = 20


def is_missing(value: Any) -> bool:
    """Say whether a value is None, NaN, NaT or pandas' NA, which has no truth value."""
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def meaning(value: Any) -> Meaning:
    """Return a value as a float, a datetime or a timedelta if it is one, even in text."""
    if isinstance(value, str | bytes):
        return _read(label(value) or "")
    if is_missing(value):
        return None
    match value:
        case datetime() | timedelta():
            return value
        case date():
            return datetime.combine(value, time())
        case time():
            return datetime.combine(date.min, value, None) - datetime.min
        case np.datetime64() | np.timedelta64():
            return value.astype(f"{value.dtype.char}8[us]").item()
        case Real() | Decimal() | np.bool_():
            return float(value)
    return getattr(value, "start_time", None) or str(value)  # Of a pandas Period.


def _read(text: str) -> Meaning:
    if (word := text.lower()) in _GAPS:
        return None
    if word in _TRUTHS:
        return _TRUTHS[word]
    if _NUMBER.fullmatch(number := text.replace("\N{MINUS SIGN}", "-")):
        return float(number)
    with suppress(ValueError):
        if found := _YEAR_FIRST.fullmatch(text):
            year, month, day, rest = found.groups("")
            return datetime.fromisoformat(f"{year}-{month}-{day or '01'}{rest}")
        if text[2:3] == ":":
            return meaning(time.fromisoformat(text))
    return text


def label(value: Any) -> str | None:
    """Return a level's name, or None for a gap. A gap can turn a column's 1 into 1.0."""
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value.strip()) or None
    if is_missing(value):
        return None
    is_whole = isinstance(value, float | np.floating) and value.is_integer()
    return str(int(value) if is_whole else value)


def spells_quantities(meanings: Collection[Meaning]) -> bool:
    """Say whether a column's distinct values are mostly numbers or times, read or not."""
    texts = [m for m in meanings if isinstance(m, str)]
    doubtful = [text for text in texts if not _SURELY.fullmatch(text)]
    are_codes = all(
        isinstance(m, str) or (isinstance(m, float) and m.is_integer())
        for m in meanings
    )
    if len(meanings) <= _FEW_LEVELS and are_codes:  # Such as "1", "2" and "3+".
        return not doubtful and not any(re.search(r"[<>+]", text) for text in texts)
    return 2 * sum(not _PERHAPS.fullmatch(text) for text in doubtful) < len(meanings)
